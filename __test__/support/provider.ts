// A mock provider on loopback, which implements OpenAI's chat protocol and counts
// requests.

import { once } from "node:events";
import http from "node:http";
import type { AddressInfo } from "node:net";

/** An HTTP error, a streamed answer, or a function that writes the response itself. */
export type Reply =
  | { status: number; message?: string }
  | { text: string; promptTokens?: number }
  | { tool: string; input: object }
  | ((response: http.ServerResponse, body: string) => void);

export const UNAVAILABLE: Reply = { status: 503 };

export interface Provider extends Disposable {
  baseUrl: string;
  /** The bodies received so far. */
  requests: string[];
  close(): void;
}

/** Responds with `replies` in order. The last one repeats. */
export async function startProvider(...replies: Reply[]): Promise<Provider> {
  const server = http.createServer(async (request, response) => {
    const body = Buffer.concat(await request.toArray()).toString();
    provider.requests.push(body);
    const reply = replies.length > 1 ? replies.shift() : replies[0];
    sendReply(response, reply ?? UNAVAILABLE, body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const provider: Provider = {
    baseUrl: `http://127.0.0.1:${(server.address() as AddressInfo).port}/v1`,
    requests: [],
    close: () => server.close().closeAllConnections(),
    [Symbol.dispose]: () => provider.close(),
  };
  return provider;
}

export function sendReply(response: http.ServerResponse, reply: Reply, body: string = ""): void {
  if (typeof reply === "function") return reply(response, body);
  if ("status" in reply) {
    const message = reply.message ?? http.STATUS_CODES[reply.status];
    response.writeHead(reply.status, { "content-type": "application/json" });
    response.end(JSON.stringify({ error: { message } }));
    return;
  }
  const formatToolCall = (name: string, input: object): object => ({
    index: 0,
    id: "call",
    type: "function",
    function: { name, arguments: JSON.stringify(input) },
  });
  const choice =
    "tool" in reply
      ? {
          delta: { tool_calls: [formatToolCall(reply.tool, reply.input)] },
          finish_reason: "tool_calls",
        }
      : { delta: { content: reply.text }, finish_reason: "stop" };
  const tokens = ("text" in reply && reply.promptTokens) || 10;
  const usage = { prompt_tokens: tokens, completion_tokens: 1, total_tokens: tokens + 1 };
  response.writeHead(200, { "content-type": "text/event-stream" });
  response.end(
    `data: ${JSON.stringify({ id: "lab", choices: [choice], usage })}\n\ndata: [DONE]\n\n`,
  );
}
