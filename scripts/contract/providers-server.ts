// A mock of any provider on loopback, over HTTP/1.1, HTTP/2 and WebSocket. The first segment of a
// request's path names the route that answers it.

import { createHash } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import http2 from "node:http2";
import type { AddressInfo, Socket } from "node:net";

export type Response = http.ServerResponse;

export interface Route {
  answer(response: Response, body: string): void;
  /** The reply to a request on a WebSocket, which then closes. Without one, none opens. */
  frame?: string;
}

export interface Server extends Disposable {
  /** Bedrock's SDK speaks HTTP/2, and the others HTTP/1.1. */
  baseUrl(route: string, api: string): string;
  /** The requests so far, by route. A WebSocket's handshake contains no prompt and is not counted. */
  counts: Record<string, number>;
  close(): void;
}

export const BEDROCK = "bedrock-converse-stream";

/** An error in a shape that every provider's client reads. */
export function createErrorResponder(status: number, message?: string): Route["answer"] {
  message ??= `${status} ${http.STATUS_CODES[status]}`;
  return (response) => {
    response.writeHead(status, {
      "content-type": "application/json",
      "retry-after-ms": "1",
      "x-amzn-errortype": status === 503 ? "ServiceUnavailableException" : "ValidationException",
    });
    const error = { type: "invalid_request_error", code: status, message };
    response.end(JSON.stringify({ type: "error", error, message }));
  };
}

export async function startServer(routes: Record<string, Route>): Promise<Server> {
  const counts: Record<string, number> = {};
  const getRouteName = ({ url = "" }: http.IncomingMessage): string => url.split("/")[1] ?? "";
  const countRequest = (name: string): void => void (counts[name] = (counts[name] ?? 0) + 1);

  const handleRequest = async (
    request: http.IncomingMessage,
    response: Response,
  ): Promise<void> => {
    countRequest(getRouteName(request));
    const body = Buffer.concat(await request.toArray().catch(() => [])).toString();
    (routes[getRouteName(request)]?.answer ?? createErrorResponder(404))(response, body);
  };
  const plain = http.createServer(handleRequest);
  // The `fetch` of some releases waits half a second before it uses a connection again.
  plain.maxRequestsPerSocket = 1;
  const multiplexed = http2.createServer(handleRequest as never);

  plain.on("upgrade", (request, socket) => {
    const frame = routes[getRouteName(request)]?.frame;
    if (frame === undefined) return void socket.end("HTTP/1.1 400 Bad Request\r\n\r\n");
    socket.write(formatHandshake(request));
    socket.once("data", () => {
      countRequest(getRouteName(request));
      socket.end(frame && Buffer.concat([Buffer.of(0x81, frame.length), Buffer.from(frame)]));
    });
  });

  const sockets: Socket[] = [];
  for (const server of [plain, multiplexed]) {
    // A client may reset a connection that it no longer needs.
    server.on("connection", (socket: Socket) => sockets.push(socket.on("error", () => {})));
    await once(server.listen(0, "127.0.0.1"), "listening");
  }
  const close = (): void => {
    for (const server of [plain, multiplexed]) server.close();
    for (const socket of sockets) socket.destroy();
  };
  return {
    counts,
    baseUrl(route, api) {
      const { port } = (api === BEDROCK ? multiplexed : plain).address() as AddressInfo;
      return `http://127.0.0.1:${port}/${route}`;
    },
    close,
    [Symbol.dispose]: close,
  };
}

/** RFC 6455, section 4.2.2. */
function formatHandshake({ headers }: http.IncomingMessage): string {
  const key = `${headers["sec-websocket-key"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`;
  return [
    "HTTP/1.1 101 Switching Protocols",
    "connection: upgrade",
    "upgrade: websocket",
    `sec-websocket-accept: ${createHash("sha1").update(key).digest("base64")}`,
    "\r\n",
  ].join("\r\n");
}
