// Every known case in which a provider call sends several requests, and the count for a seat.
// docs/providers.md has the same counts.

import { BEDROCK, type Response, createErrorResponder } from "./providers-server.ts";
import type { ProviderRoute } from "./providers-run.ts";

export interface Case extends ProviderRoute {
  /** The requests that a seat sends. */
  seatCount: number;
  /** Whether plain Pi must send more, which shows that the seat stopped something. */
  preventsResend?: boolean;
  /** The first release known to resend here. */
  since?: string;
}

const CODEX = "openai-codex-responses";

export const CHAT_APIS = [
  "anthropic-messages",
  "azure-openai-responses",
  BEDROCK,
  "google-generative-ai",
  "google-interactions",
  "google-vertex",
  "mistral-conversations",
  CODEX,
  "openai-completions",
  "openai-responses",
  "pi-messages",
];

/** The requests for one call that gets a 503. Only tools make these calls, and no event fires. */
export const TOOL_APIS: Record<string, number> = {
  "cloudflare-workers-ai-system-one": 3,
  // A question with two answers starts five different requests.
  "llama-cpp-classify": 5 * 3,
  "openai-decisions": 3,
  "pi-decision": 3,
  "typesafe-system-one": 3,
  "openrouter-chat-images": 1,
  "openrouter-images": 1,
  "pi-image": 3,
};

/** Pi does not retry this, so plain Pi counts only what happens inside the call. */
const PERMANENT_ERROR = createErrorResponder(400);

/** With two turns in a row, the older makes one request for a summary. A split turn makes two. */
export const HISTORY: Case = {
  api: "openai-completions",
  answer: PERMANENT_ERROR,
  prompts: ["a", "b"],
  seatCount: 2,
};

const formatCodexError = (code: string): string =>
  JSON.stringify({ type: "error", error: { code } });
const codex = { api: CODEX, answer: PERMANENT_ERROR, startsNewSession: true };
const strict = {
  answer: createErrorResponder(400, "Too many strict tools (21)"),
  startsNewSession: true,
};

/** A reply large enough to be worth keeping warm, whose stream ends as `finish_reason` says. */
export function createStreamResponder(finish_reason: string): (response: Response) => void {
  const choices = [{ delta: { content: "half" }, finish_reason }];
  const usage = { prompt_tokens: 50_000, completion_tokens: 1 };
  return (response) => {
    response.writeHead(200, { "content-type": "text/event-stream" });
    response.end(`data: ${JSON.stringify({ choices, usage })}\n\ndata: [DONE]\n\n`);
  };
}

export const WARMING: Case = {
  api: "openai-completions",
  answer: createStreamResponder("content_filter"),
  // Pi refreshes a cache 10 s before it expires.
  model: {
    promptCache: { short: 11 },
    cost: { input: 100, output: 1, cacheRead: 1, cacheWrite: 0 },
  },
  prompts: ["hi", "/wait-for-warming"],
  seatCount: 1,
  preventsResend: true,
};

export const CODEX_SUMMARY: Case = {
  api: CODEX,
  answer: PERMANENT_ERROR,
  frame: "",
  prompts: ["/summarize"],
  seatCount: 2,
};

/** Cases in which Pi sends the request in another form after the provider rejects the first. */
export const NEGOTIATIONS = {
  "codex-socket-drops": { ...codex, frame: "", seatCount: 2 },
  "codex-connection-limit": {
    ...codex,
    frame: formatCodexError("websocket_connection_limit_reached"),
    seatCount: 3,
    since: "0.80.2",
  },
  "codex-response-not-found": {
    ...codex,
    frame: formatCodexError("previous_response_not_found"),
    seatCount: 2,
    since: "0.82.0",
  },
  "anthropic-strict-tools": {
    ...strict,
    api: "anthropic-messages",
    model: { compat: { supportsStrictTools: true } },
    seatCount: 2,
    since: "1.3.0",
  },
  "bedrock-strict-tools": {
    ...strict,
    api: BEDROCK,
    model: { compat: { supportsStrictMode: true } },
    seatCount: 2,
    since: "1.5.0",
  },
  "anthropic-thread": {
    api: "anthropic-messages",
    answer: createErrorResponder(400, "thread: Extra inputs are not permitted"),
    model: { compat: { supportsMessageThreads: true } },
    seatCount: 2,
    since: "1.5.2",
  },
} satisfies Record<string, Case>;

/** The cases for a release with these chat APIs, in the order in which they must run. */
export function createCases(apis: string[], warms: boolean): Record<string, Case> {
  const createCasePerApi = (
    name: string,
    createCase: (api: string) => Omit<Case, "api">,
  ): Record<string, Case> =>
    Object.fromEntries(apis.map((api) => [`${api}-${name}`, { api, ...createCase(api) }]));
  return {
    history: HISTORY,
    "codex-summary-socket-drops": CODEX_SUMMARY,
    ...createCasePerApi("summary", (api) => ({
      answer: createErrorResponder(503),
      prompts: ["/summarize"],
      seatCount: 1,
      preventsResend: api === BEDROCK,
    })),
    ...createCasePerApi("503", () => ({
      answer: createErrorResponder(503),
      seatCount: 1,
      preventsResend: true,
    })),
    ...createCasePerApi("reset", () => ({
      answer: (response) => response.destroy(),
      seatCount: 1,
      preventsResend: true,
    })),
    // `fetch` itself sends again after a 421, and Bedrock's SDK does not use it.
    ...createCasePerApi("421", (api) => ({
      answer: createErrorResponder(421),
      seatCount: api === BEDROCK ? 1 : 2,
    })),
    ...NEGOTIATIONS,
    ...(warms && { warming: WARMING }),
  };
}
