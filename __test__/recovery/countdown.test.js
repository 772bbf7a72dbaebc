// Tests the wait of a `resume()` that is called while Pi is idle, its countdown and its clock.

import assert from "node:assert/strict";
import test from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { formatCountdown } from "../../dist/recovery/countdown.js";
import { Deadline } from "../../dist/recovery/deadline.js";
import { RELEASES, UNAVAILABLE, waitUntil } from "../support/index.js";
import { sendReply } from "../support/provider.ts";
import { getPrompts } from "../support/resumes.js";
import { OK, startEmbeddedPi, testEachRelease } from "../support/seat.js";

const NEWEST = RELEASES.at(-1);
const ONE_HOUR_DELAY = { delayMs: 3_600_000 };

/** Returns the UI that an SDK host binds, with the texts that it has displayed. */
function createScreen(mode) {
  const statusTexts = [];
  const uiContext = { setStatus: (_key, text) => statusTexts.push(text) };
  return { screen: { mode, uiContext }, statusTexts };
}

/** Resolves once the run of a delayed resume waits before its request. */
async function waitForDelayedRun(embeddedPi, runCount) {
  await waitUntil(() => embeddedPi.getEvents("agent_start").length === runCount);
  await embeddedPi.drainEventLoop();
}

test("formatCountdown gives the cause and the remaining wait", () => {
  const rows = [
    [{ status: 429 }, 59_000, "The request failed with HTTP 429. Resuming in 59s"],
    [{}, 3_599_000, "The request failed. Resuming in 59m 59s"],
    [undefined, 5000, "The last turn has no answer. Resuming in 5s"],
  ];
  for (const row of rows) assert.equal(formatCountdown(...row), `${row[2]} (escape to cancel)`);
});

test("a suspend shortens a wait, and a clock that is set back does not lengthen it", async (t) => {
  const now = Date.now();
  const [longDeadline, shortDeadline] = [new Deadline(3_600_000), new Deadline(50)];
  const longWait = longDeadline.wait(AbortSignal.timeout(20_000));
  const clock = t.mock.method(Date, "now", () => now + 3_601_000);
  assert.equal(await longWait, true);
  clock.mock.mockImplementation(() => now - 3_600_000);
  assert.equal(await shortDeadline.wait(AbortSignal.timeout(20_000)), true);
});

testEachRelease("an abort cancels a resume, also for a later process", async (t, release) => {
  const { screen, statusTexts } = createScreen("tui");
  const embeddedPi = await startEmbeddedPi(t, release, { screen, turns: [UNAVAILABLE] });
  const { gate } = await embeddedPi.deliverMessage("task");
  const pendingResume = gate.resume(ONE_HOUR_DELAY);
  await waitForDelayedRun(embeddedPi, 2);
  assert.match(statusTexts[0], /^The request failed with HTTP 503. Resuming in (1h|59m 5\ds) /);
  await embeddedPi.session.abort();
  assert.deepEqual([await pendingResume, statusTexts.at(-1)], [false, undefined]);
  assert.deepEqual([await gate.resume(), gate.getLastTurn().state], [false, "aborted"]);
  embeddedPi.assertOpen(1);

  const restartedPi = await embeddedPi.restart();
  assert.equal(await restartedPi.gate.resume(), false);
  assert.equal(restartedPi.gate.getLastTurn().state, "aborted");
  restartedPi.assertOpen(0);
  (await restartedPi.deliverMessage("next")).assertOpen(1);
});

testEachRelease("an aborted signal cancels one resume, and not the turn", async (t, release) => {
  const embeddedPi = await startEmbeddedPi(t, release, { turns: [UNAVAILABLE, UNAVAILABLE] });
  const { gate, failures, seat } = await embeddedPi.deliverMessage("task");
  const controller = new AbortController();
  const { signal } = controller;
  const pendingResume = gate.resume({ ...ONE_HOUR_DELAY, signal });
  await waitForDelayedRun(embeddedPi, 2);
  controller.abort();
  assert.deepEqual([await pendingResume, await gate.resume({ signal })], [false, false]);
  await assert.rejects(gate.resume({ signal: controller }), { code: "ERR_PI_ARGUMENT" });
  await gate.idle();
  const { state, failure } = gate.getLastTurn();
  assert.deepEqual([state, failure], ["interrupted", failures[0]]);
  embeddedPi.assertOpen(1);

  await embeddedPi.resume();
  assert.deepEqual(
    [seat.turns[1], failures.map(({ attempt }) => attempt)],
    [seat.turns[0], [1, 2]],
  );
  embeddedPi.assertOpen(2);
});

testEachRelease("a message waits for a resume that started from idle", async (t, release) => {
  const embeddedPi = await startEmbeddedPi(t, release, { turns: [UNAVAILABLE] });
  const { gate, seat } = await embeddedPi.deliverMessage("task");
  const longResume = gate.resume(ONE_HOUR_DELAY);
  await waitForDelayedRun(embeddedPi, 2);
  embeddedPi.send("later");
  await sleep(100);
  embeddedPi.assertOpen(1);

  assert.deepEqual([await gate.resume(), await longResume], [true, false]);
  await gate.idle();
  assert.deepEqual(seat.turns.map(getPrompts), [["task"], ["task"], ["task", "later"]]);
});

testEachRelease("a resume waits for a manual compaction", async (t, release) => {
  const summaryResponses = [];
  const embeddedPi = await startEmbeddedPi(t, release, { turns: [OK, UNAVAILABLE] });
  embeddedPi.seat.summaryReplies = [(response) => summaryResponses.push(response)];
  await embeddedPi.prompt("a", "b");
  const compaction = embeddedPi.session.compact();
  await waitUntil(() => summaryResponses.length > 0);
  const pendingResume = embeddedPi.gate.resume({ delayMs: 20 });
  await sleep(100);
  embeddedPi.assertOpen(2);

  embeddedPi.seat.summaryReplies = [OK];
  for (const response of summaryResponses) sendReply(response, OK);
  await compaction;
  assert.equal(await pendingResume, true);
  await embeddedPi.gate.idle();
  embeddedPi.assertOpen(3);
});

test("JSON mode displays no countdown", async (t) => {
  const { screen, statusTexts } = createScreen("json");
  const embeddedPi = await startEmbeddedPi(t, NEWEST, { screen, turns: [UNAVAILABLE] });
  await embeddedPi.deliverMessage("task");
  assert.deepEqual([await embeddedPi.gate.resume({ delayMs: 30 }), statusTexts], [true, []]);
});
