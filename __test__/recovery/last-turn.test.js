// Tests `gate.getLastTurn()`, and the outcomes that `stopReason` alone does not determine.

import assert from "node:assert/strict";
import test from "node:test";

import { RELEASES, UNAVAILABLE, waitUntil } from "../support/index.js";
import { getPrompts, registerBriefHook } from "../support/resumes.js";
import { OK, createEmbeddedPi, startEmbeddedPi, testEachRelease } from "../support/seat.js";

const NEWEST = RELEASES.at(-1);

const createStream = (delta, finishReason) => (response) => {
  const usage = { prompt_tokens: 10, completion_tokens: 1, total_tokens: 11 };
  const chunk = { choices: [{ delta, finish_reason: finishReason }], usage };
  response.writeHead(200, { "content-type": "text/event-stream" });
  response.end(`data: ${JSON.stringify(chunk)}\n\ndata: [DONE]\n\n`);
};

testEachRelease("getLastTurn has the state and the messages of a turn", async (t, release) => {
  const embeddedPi = await startEmbeddedPi(t, release, { turns: [OK, UNAVAILABLE, OK, () => {}] });
  const { gate, pi, seat } = embeddedPi;
  assert.equal(gate.getLastTurn(), undefined);

  await embeddedPi.prompt("typed");
  const typed = { role: "user", content: [{ type: "text", text: "typed" }] };
  assert.deepEqual(gate.getLastTurn(), {
    state: "answered",
    messages: [typed],
    failure: undefined,
  });

  const batch = { customType: "inbox", content: "mail", details: { batchId: 7 } };
  const messages = [{ role: "custom", ...batch }];
  pi.sendMessage(structuredClone(batch), { triggerTurn: true });
  await gate.idle();
  const [failure] = embeddedPi.failures;
  assert.deepEqual(gate.getLastTurn(), { state: "failed", messages, failure });

  gate.getLastTurn().messages[0].details.batchId = "changed by the host";
  await embeddedPi.resume();
  assert.deepEqual(gate.getLastTurn(), { state: "answered", messages, failure: undefined });

  embeddedPi.send("slow");
  await waitUntil(() => seat.turns.length === 4);
  assert.equal(gate.getLastTurn().state, "running");
  await embeddedPi.session.abort();
  await gate.idle();
  assert.equal(gate.getLastTurn().state, "aborted");
});

testEachRelease("getLastTurn omits the messages that a resume repeats", async (t, release) => {
  const extensions = [registerBriefHook];
  const embeddedPi = await startEmbeddedPi(t, release, { turns: [UNAVAILABLE], extensions });
  await embeddedPi.prompt("task");
  const restartedPi = await embeddedPi.restart({ extensions });
  await restartedPi.resume();
  const { messages } = restartedPi.gate.getLastTurn();
  assert.deepEqual(
    messages.map(({ role }) => role),
    ["user", "custom"],
  );
});

testEachRelease("session_start after a restart has the remaining delay", async (t, release) => {
  const sendRateLimit = (response) => response.writeHead(429, { "retry-after": "60" }).end();
  const embeddedPi = await startEmbeddedPi(t, release, { turns: [sendRateLimit] });
  const [failure] = (await embeddedPi.deliverMessage("task")).failures;

  const driver = {};
  const lastTurns = [];
  const readLastTurn = (elapsedMs) => {
    const now = t.mock.method(Date, "now", () => Date.parse(failure.time) + elapsedMs);
    lastTurns.push(driver.gate.getLastTurn());
    now.mock.restore();
  };
  const extensions = [
    (pi) => pi.on("session_start", () => [20_000, 90_000, -5000].forEach(readLastTurn)),
  ];
  const restartedPi = await embeddedPi.restart({ driver, extensions, turns: [{ status: 401 }] });
  assert.deepEqual(
    lastTurns.map((turn) => [turn.state, turn.failure]),
    [40_000, 0, 60_000].map((retryAfterMs) => ["failed", { ...failure, retryAfterMs }]),
  );

  await restartedPi.resume();
  const { status, transient, attempt } = (await restartedPi.restart()).gate.getLastTurn().failure;
  assert.deepEqual([status, transient, attempt], [401, false, 2]);
});

testEachRelease(
  "a tool call with finish_reason stop is resumed after a kill",
  async (t, release) => {
    let isToolRunning = false;
    const blockTool = (pi) => pi.on("tool_call", () => new Promise(() => (isToolRunning = true)));
    const call = { index: 0, id: "c", function: { name: "read", arguments: '{"path":"none"}' } };
    const turns = [createStream({ tool_calls: [call] }, "stop")];
    const embeddedPi = await startEmbeddedPi(t, release, { turns, extensions: [blockTool] });
    embeddedPi.send("task");
    await waitUntil(() => isToolRunning);
    const restartedPi = await embeddedPi.restart();
    assert.equal(restartedPi.gate.getLastTurn().state, "interrupted");
    await restartedPi.resume();
    restartedPi.assertOpen(1);
  },
);

testEachRelease("finish_reason tool_calls without a tool call is answered", async (t, release) => {
  const turns = [createStream({ content: "done" }, "tool_calls")];
  const embeddedPi = await startEmbeddedPi(t, release, { turns });
  const { gate } = await (await embeddedPi.prompt("task")).restart();
  assert.deepEqual([gate.getLastTurn().state, await gate.resume()], ["answered", false]);
});

test("a truncated response whose summary fails is reported, and resumed", async (t) => {
  const truncated = createStream({ content: "half" }, "length");
  const embeddedPi = await startEmbeddedPi(t, NEWEST, { turns: [OK, truncated, truncated] });
  const { gate, seat, failures } = embeddedPi;
  seat.summaryReplies = [UNAVAILABLE];
  await embeddedPi.prompt("earlier", "fix");
  assert.equal(gate.getLastTurn().state, "failed");
  await embeddedPi.resume();
  assert.deepEqual(
    failures.map(({ status, transient, attempt, model }) => [status, transient, attempt, model]),
    [1, 2].map((attempt) => [503, true, attempt, "lab/m"]),
  );

  await embeddedPi.resume();
  assert.deepEqual(seat.turns.slice(2), [seat.turns[1], seat.turns[1]]);
  assert.deepEqual(
    [gate.getLastTurn().state, getPrompts(seat.turns[3])],
    ["answered", ["earlier", "fix"]],
  );
  embeddedPi.assertOpen(4);
});

test("outside a seat, getLastTurn returns undefined", async (t) => {
  const embeddedPi = await createEmbeddedPi(t, NEWEST, { env: { COTAL_PI_AGENT_DIR: undefined } });
  await embeddedPi.start();
  assert.equal((await embeddedPi.prompt("task")).gate.getLastTurn(), undefined);
});
