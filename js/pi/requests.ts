// The latest provider requests of this process, from Node's diagnostics channels. Pi's
// `after_provider_response` event is not enough: most providers throw before it on an HTTP error.
// Bun publishes nothing on these channels.

import channels from "node:diagnostics_channel";
import type { ClientRequest, IncomingMessage } from "node:http";

import { getSharedValue } from "../shared-state.js";
import { BEDROCK_API, type HttpResponse, type Model } from "./api.js";

const MAX_REQUEST_COUNT = 64;
/** An error body or frame that is longer than this is not kept. */
const MAX_BODY_LENGTH = 16_384;
const BEDROCK_PATH_SUFFIX = "/converse-stream";

/** An error frame on a WebSocket may have no `status`. Only an error has `headers` and `body`. */
export interface ObservedResponse {
  status?: number;
  headers?: HttpResponse["headers"];
  body?: string;
}

export interface HttpRequest {
  url: string;
  startedAt: number;
  endedAt?: number;
  response?: ObservedResponse;
  /** False if the sender aborted the request. */
  hasConnectionError?: boolean;
}

interface RequestLog {
  /** The POST requests of `fetch`, from start to end. */
  fetchRequests: HttpRequest[];
  /** Requests of the AWS SDK and on WebSockets. Each is logged only when its response arrives. */
  otherRequests: HttpRequest[];
}

interface FetchMessage {
  request: { method: string; origin: unknown; path: string };
  response: { statusCode: number; headers: Buffer[] | Record<string, string> };
  chunk: Uint8Array;
  error: Error;
}

interface Http2Message {
  stream: { sentHeaders: Record<string, unknown> };
  headers: Record<string, unknown>;
}

/** Returns the POST requests of `fetch`, oldest first. The first call starts the log. */
export function getRecentRequests(): readonly HttpRequest[] {
  return getRequestLog().fetchRequests;
}

/** Returns the requests on any transport to `model` from `startTime` on, the latest first. */
export function findModelRequests(model: Model | undefined, startTime: number): HttpRequest[] {
  const { fetchRequests, otherRequests } = getRequestLog();
  return [...fetchRequests, ...otherRequests]
    .filter((request) => request.startedAt >= startTime && isRequestForModel(model, request))
    .toSorted((first, second) => second.startedAt - first.startedAt);
}

export function isRequestForModel(model: Model | undefined, { url }: HttpRequest): boolean {
  if (!model) return false;
  // The AWS SDK derives the host from the region, whatever `baseUrl` says.
  if (model.api === BEDROCK_API) return url.endsWith(BEDROCK_PATH_SUFFIX);
  // `baseUrl` can have placeholders, such as `{location}`, so only the text after them is compared.
  return url.includes(model.baseUrl.replace(/^.*\}\W*|\/$/g, ""));
}

function getRequestLog(): RequestLog {
  return getSharedValue("requests", () => {
    const log: RequestLog = { fetchRequests: [], otherRequests: [] };
    const logResponse = (url: string, response: ObservedResponse): void =>
      appendRequest(log.otherRequests, { url, startedAt: performance.now(), response });
    observeFetch(log.fetchRequests);
    observeBedrock(logResponse);
    observeWebSockets(logResponse);
    return log;
  });
}

function appendRequest(requests: HttpRequest[], request: HttpRequest): void {
  requests.push(request);
  if (requests.length > MAX_REQUEST_COUNT) requests.shift();
}

function subscribe<Message>(channelName: string, listener: (message: Message) => void): void {
  channels.subscribe(channelName, (message) => listener(message as Message));
}

function observeFetch(requests: HttpRequest[]): void {
  const loggedRequests = new WeakMap<object, HttpRequest>();
  subscribe<FetchMessage>("undici:request:create", ({ request }) => {
    if (request.method !== "POST") return;
    const logged = { url: `${request.origin}${request.path}`, startedAt: performance.now() };
    loggedRequests.set(request, logged);
    appendRequest(requests, logged);
  });

  const onUpdate = (name: string, update: (logged: HttpRequest, it: FetchMessage) => void): void =>
    subscribe<FetchMessage>(`undici:request:${name}`, (message) => {
      const logged = loggedRequests.get(message.request);
      if (logged) update(logged, message);
    });
  onUpdate("headers", (logged, { response }) => {
    logged.response = createResponse(response.statusCode, response.headers);
  });
  onUpdate("bodyChunkReceived", ({ response }, { chunk }) => {
    if (response?.body === undefined) return;
    const isTooLong = response.body.length + chunk.length > MAX_BODY_LENGTH;
    response.body = isTooLong ? undefined : response.body + Buffer.from(chunk).toString();
  });
  onUpdate("trailers", (logged) => {
    logged.endedAt = performance.now();
  });
  onUpdate("error", (logged, { error }) => {
    logged.endedAt = performance.now();
    logged.hasConnectionError = error.name !== "AbortError";
  });
}

/** The AWS SDK uses `node:http2`, or `node:http` with a proxy or `AWS_BEDROCK_FORCE_HTTP1`. */
function observeBedrock(logResponse: (url: string, response: ObservedResponse) => void): void {
  const logIfBedrock = (path: string, status: unknown, headers: object): void => {
    if (!path.endsWith(BEDROCK_PATH_SUFFIX)) return;
    logResponse(path, createResponse(Number(status), headers));
  };
  subscribe<Http2Message>("http2.client.stream.finish", ({ stream, headers }) =>
    logIfBedrock(String(stream.sentHeaders?.[":path"]), headers[":status"], headers),
  );
  subscribe<{ request: ClientRequest; response: IncomingMessage }>(
    "http.client.response.finish",
    ({ request, response }) => logIfBedrock(request.path, response.statusCode, response.headers),
  );
}

/** Codex reports an HTTP error on its WebSocket as `{ type: "error", status, headers, error }`. */
function observeWebSockets(logResponse: (url: string, response: ObservedResponse) => void): void {
  subscribe<{ websocket?: WebSocket }>("undici:websocket:open", ({ websocket }) => {
    if (!websocket?.url.endsWith("/responses")) return;
    websocket.addEventListener("message", ({ data }) => {
      const response = parseErrorFrame(data);
      if (response) logResponse(websocket.url.replace(/^ws/, "http"), response);
    });
  });
}

function parseErrorFrame(data: unknown): ObservedResponse | undefined {
  if (typeof data !== "string" || data.length > MAX_BODY_LENGTH) return undefined;
  if (!data.includes('"error"')) return undefined;
  try {
    const frame = JSON.parse(data);
    if (frame.type !== "error") return undefined;
    const status: unknown = frame.status ?? frame.status_code;
    const headers = convertHeaders(frame.headers ?? {});
    return { status: typeof status === "number" ? status : undefined, headers, body: data };
  } catch {
    // Pi reports a frame that is not JSON.
    return undefined;
  }
}

function createResponse(status: number, headers: object): ObservedResponse {
  return status < 400 ? { status } : { status, headers: convertHeaders(headers), body: "" };
}

/** Over HTTP/1.1, undici gives `headers` as one array in which names and values alternate. */
function convertHeaders(headers: object): Record<string, string> {
  const fields: unknown[] = Array.isArray(headers) ? headers : Object.entries(headers).flat();
  const valuesByName: Record<string, string> = {};
  for (let index = 0; index < fields.length; index += 2) {
    valuesByName[String(fields[index])] = String(fields[index + 1]);
  }
  return valuesByName;
}
