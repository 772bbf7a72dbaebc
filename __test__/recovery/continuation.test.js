// Tests the wait in `agent_end`, and how the turn continues from there.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { RELEASES, UNAVAILABLE, waitUntil } from "../support/index.js";
import { getPrompts, registerBriefHook } from "../support/resumes.js";
import { FULL_CONTEXT, OK, OVERFLOW, createEmbeddedPi, testEachRelease } from "../support/seat.js";

const [PINNED, NEWEST] = RELEASES;
const ONE_HOUR_DELAY = { delayMs: 3_600_000 };
const NO_QUOTA = { status: 429, message: "insufficient_quota" };

/**
 * Starts a host whose `onFailure` calls `recover` with the gate and the handler's signal. `runEnds`
 * gets `gate.isResuming` from each `agent_end`.
 */
async function startHost(t, release, turns, recover, { extensions = [], env } = {}) {
  const embeddedPi = await createEmbeddedPi(t, release, { turns, env });
  const runEnds = [];
  const results = [];
  const recordRunEnds = (pi) =>
    pi.on("agent_end", () => void runEnds.push(embeddedPi.gate.isResuming));
  const onFailure = async (failure, { signal }) => {
    embeddedPi.failures.push(failure);
    results.push(await recover(embeddedPi.gate, signal));
  };
  await embeddedPi.start({ driver: { onFailure }, extensions: [recordRunEnds, ...extensions] });
  return Object.assign(embeddedPi, { runEnds, results });
}

const resumeNow = (gate) => gate.resume();

testEachRelease("a turn continues with the same request, and counts on", async (t, release) => {
  const turns = [UNAVAILABLE, NO_QUOTA, UNAVAILABLE];
  const host = await startHost(t, release, turns, resumeNow, { extensions: [registerBriefHook] });
  await host.prompt("task");
  await waitUntil(() => host.results.length === 3);
  assert.deepEqual(host.seat.turns, Array(4).fill(host.seat.turns[0]));
  assert.deepEqual(
    host.failures.map(({ attempt, error }) => [attempt, /Unavailable|quota/.exec(error)[0]]),
    [
      [1, "Unavailable"],
      [2, "quota"],
      [3, "Unavailable"],
    ],
  );
  assert.deepEqual(host.results, [true, true, true]);
  assert.deepEqual([host.runEnds, host.gate.isResuming], [[true, true, true, false], false]);
  host.assertOpen(4);
});

test("on the newest release, a continuation leaves no message, file or handler", async (t) => {
  const turns = [UNAVAILABLE, UNAVAILABLE];
  const host = await startHost(t, NEWEST, turns, resumeNow, { extensions: [registerBriefHook] });
  await host.session.prompt("task");
  assert.equal(host.getEvents("agent_settled").length, 1);
  assert.deepEqual(
    host.session.messages.map(({ role }) => role),
    ["system", "user", "custom", "assistant"],
  );
  await waitUntil(() => host.results.length === 2);
  assert.equal(host.session.hasExtensionHandlers("agent_before_settle"), false);
  assert.deepEqual(fs.globSync(`${host.seat.sandbox.operatorDir}/sessions/*/.*`), []);
});

test("a turn restarts from idle if an extension overrides its continuation", async (t) => {
  const extensions = [(pi) => pi.on("agent_before_settle", () => ({ continue: false }))];
  const host = await startHost(t, NEWEST, [UNAVAILABLE], resumeNow, { extensions });
  await host.prompt("task");
  await waitUntil(() => host.results.length === 1);
  assert.deepEqual([host.results, host.seat.turns.map(getPrompts)], [[true], [["task"], ["task"]]]);
});

testEachRelease("isResuming is false unless the gate continues the turn", async (t, release) => {
  const turns = [OK, UNAVAILABLE, { status: 401 }, OVERFLOW];
  const host = await startHost(t, release, turns, () => {});
  await host.prompt("answered", "given up", "permanent", "overflows");
  assert.deepEqual([host.runEnds, host.failures.length], [Array(5).fill(false), 2]);
});

test("isResuming is false outside a seat", async (t) => {
  const env = { COTAL_PI_AGENT_DIR: undefined };
  const host = await startHost(t, PINNED, [{ status: 401 }], resumeNow, { env });
  assert.deepEqual((await host.prompt("task")).runEnds, [false]);
});

const CANCELLATIONS = {
  "an abort": ({ session }) => session.abort(),
  "a new session": ({ runtime }) => runtime.newSession(),
  "a shutdown": ({ runtime }) => runtime.dispose(),
};
for (const [name, cancel] of Object.entries(CANCELLATIONS)) {
  testEachRelease(`${name} aborts the handler's signal, and ends the run`, async (t, release) => {
    const waitForAbort = (_gate, signal) =>
      new Promise((resolve) => signal.addEventListener("abort", () => resolve("aborted")));
    const host = await startHost(t, release, [UNAVAILABLE], waitForAbort);
    const turn = host.session.prompt("task");
    await waitUntil(() => host.failures.length === 1);
    assert.deepEqual([host.session.isStreaming, host.runEnds], [true, []]);
    await Promise.all([cancel(host), turn]);
    assert.deepEqual([host.results, host.runEnds], [["aborted"], [false]]);
    host.assertOpen(1);
  });
}

testEachRelease("an abort in a later agent_end handler stops the resume", async (t, release) => {
  const extensions = [(pi) => pi.on("agent_end", (_event, ctx) => ctx.abort())];
  const host = await startHost(t, release, [UNAVAILABLE], resumeNow, { extensions });
  await host.prompt("task");
  await waitUntil(() => host.results.length === 1);
  assert.deepEqual([host.results, host.gate.getLastTurn().state], [[false], "aborted"]);
  host.assertOpen(1);
});

testEachRelease(
  "no summary precedes a resume over the compaction threshold",
  async (t, release) => {
    const host = await startHost(t, release, [OK, FULL_CONTEXT, UNAVAILABLE], (gate) => {
      host.summaryCount = host.seat.summaries.length;
      return gate.resume({ delayMs: 50 });
    });
    // Each compaction fails, so the context stays over the threshold.
    host.seat.summaryReplies = [{ status: 401 }];
    await host.prompt("a", "b");
    await host.prompt("c");
    assert.ok(host.summaryCount > 0);
    assert.equal(host.seat.summaries.length, host.summaryCount);
    host.assertOpen(4);
  },
);

testEachRelease("nothing polls Pi during a wait", async (t, release) => {
  const host = await startHost(t, release, [UNAVAILABLE], (gate) => gate.resume(ONE_HOUR_DELAY));
  const isIdleMock = t.mock.method(host.session.extensionRunner, "isIdleFn");
  host.send("task");
  const idle = host.gate.idle();
  await waitUntil(() => host.failures.length === 1);
  await sleep(50);
  assert.ok(isIdleMock.mock.callCount() > 0);
  isIdleMock.mock.resetCalls();
  await sleep(100);
  assert.equal(isIdleMock.mock.callCount(), 0);
  await Promise.all([host.session.abort(), idle]);
});
