// `transient` is true exactly when plain Pi retries. Each case is one prompt of one Pi process.

import assert from "node:assert/strict";
import fs from "node:fs";
import type http from "node:http";

import { type Reply, sendReply } from "../../__test__/support/provider.ts";
import { runFixture } from "./fixture.ts";
import { type Sandbox, writeFile } from "../../__test__/support/sandbox.ts";
import type { ContractCheck, TestTarget } from "./release.ts";

const STATUSES = [
  400, 401, 402, 403, 404, 408, 409, 413, 422, 425, 429, 500, 501, 502, 503, 504, 507, 520, 522,
  524, 525, 529,
];

/** Each message is sent with status 429, which Pi retries, and with 400, which it does not. */
const MESSAGES = [
  "Overloaded",
  "rate limit reached",
  "insufficient_quota",
  "check your billing details",
  "Monthly usage limit reached",
  "prompt is too long: 213462 tokens > 200000 maximum",
  "too many tokens, please wait",
  "the request timed out",
  "request 15002 is invalid",
  "the model is at capacity",
  "the service is temporarily unavailable",
  "read ECONNRESET",
  "you can retry your request",
  "invalid API key",
];

const formatChunk = (choice: object): string =>
  `data: ${JSON.stringify({ choices: [choice] })}\n\n`;

/** Streams the start of an answer, and then calls `end`. */
function createPartialStream(end: (response: http.ServerResponse) => void): Reply {
  return (response) => {
    response.writeHead(200, { "content-type": "text/event-stream" });
    response.write(formatChunk({ delta: { content: "part" } }), () => end(response));
  };
}

const CASES: [string, Reply][] = [
  ...STATUSES.map((status): [string, Reply] => [`${status}`, { status, message: "no" }]),
  ...MESSAGES.flatMap((message) =>
    [400, 429].map((status): [string, Reply] => [`${status} ${message}`, { status, message }]),
  ),
  ["an empty 400", (response) => response.writeHead(400).end()],
  ["an empty 503", (response) => response.writeHead(503).end()],
  ["a reset", (response) => response.socket?.resetAndDestroy()],
  ["a close", (response) => response.destroy()],
  ["a stream that is closed", createPartialStream((response) => response.destroy())],
  ["a stream that just ends", createPartialStream((response) => response.end())],
  ["a stream of bad JSON", createPartialStream((response) => response.end("data: {\n\n"))],
  ...["overloaded", "refused"].map((message): [string, Reply] => [
    `a stream with the error ${message}`,
    createPartialStream((response) =>
      response.end(`data: ${JSON.stringify({ error: { message } })}\n\n`),
    ),
  ]),
  ...["error", "network_error", "content_filter"].map((reason): [string, Reply] => [
    `a stream that ends in ${reason}`,
    createPartialStream((response) =>
      response.end(formatChunk({ delta: {}, finish_reason: reason })),
    ),
  ]),
];

function getCaseIndex(body: string): number {
  return Number(body.match(/(?<=case )\d+/g)?.at(-1));
}

/** Runs the cases at `indexes`, and throws unless the gate and plain Pi agree on each. */
export async function compareVerdicts(
  pi: TestTarget,
  sandbox: Sandbox,
  indexes: number[] = [...CASES.keys()],
): Promise<string> {
  const log = writeFile(`${sandbox.dir}/verdicts`, "");
  const extension = writeFile(
    `${sandbox.dir}/host.mjs`,
    `import fs from "node:fs";
    import { installRetryGate } from ${JSON.stringify(import.meta.resolve("pi-retry-control/gate"))};
    const onFailure = ({ transient }) => fs.appendFileSync(${JSON.stringify(log)}, transient + "\\n");
    export default (pi) => void installRetryGate(pi, { piVersions: ["${pi.version}"], onFailure });`,
  );
  const replyToCase: Reply = (response, body) => sendReply(response, CASES[getCaseIndex(body)]![1]);
  const fixture = {
    extension,
    replies: [replyToCase],
    prompts: indexes.map((index) => `case ${index}`),
    settings: { retry: { baseDelayMs: 1, maxRetries: 1 }, compaction: { enabled: false } },
  };
  const plain = (await runFixture(pi, sandbox, { ...fixture, unmanaged: true })).requests.map(
    getCaseIndex,
  );
  const seat = await runFixture(pi, sandbox, fixture);
  assert.deepEqual(seat.requests.map(getCaseIndex), indexes, seat.stderr);

  const resent = indexes.filter((index) => plain.indexOf(index) !== plain.lastIndexOf(index));
  const verdicts = fs.readFileSync(log, "utf8").split("\n").slice(0, -1);
  assert.equal(verdicts.length, indexes.length, "not every failure was reported once");
  const mismatches = indexes.filter(
    (index, position) => verdicts[position] !== String(resent.includes(index)),
  );
  assert.ok(
    mismatches.length === 0,
    `wrong for: ${mismatches.map((index) => CASES[index]![0]).join("; ")}`,
  );
  assert.ok(
    resent.length > 0 && resent.length < indexes.length,
    "plain Pi retried all cases or none",
  );
  return `true for the ${resent.length} of ${indexes.length} failures that plain Pi retries`;
}

export const TRANSIENT_CHECKS: Record<string, ContractCheck> = {
  "transient failures": (pi, sandbox) => compareVerdicts(pi, sandbox),
};
