// Tests the countdown before a resume, and its cancellation by Escape or an `AbortSignal`.

import assert from "node:assert/strict";
import test from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { formatCountdown } from "../../dist/recovery/countdown.js";
import { isEscapeKey } from "../../dist/recovery/escape.js";
import { RELEASES, UNAVAILABLE, waitUntil } from "../support/index.js";
import { sendReply } from "../support/provider.ts";
import { OK, startEmbeddedPi, testEachRelease } from "../support/seat.js";

const NEWEST = RELEASES.at(-1);
const ESCAPE = "\u001b";
const ONE_HOUR_DELAY = { delayMs: 3_600_000 };

/** Returns the UI that an SDK host binds, with the texts that it has displayed. */
function createScreen(mode) {
  const statusTexts = [];
  const listeners = new Set();
  const uiContext = {
    setStatus: (_key, text) => statusTexts.push(text),
    onTerminalInput: (listener) => listeners.add(listener) && (() => listeners.delete(listener)),
  };
  const pressKey = (key) => [...listeners].map((listener) => listener(key)?.consume);
  return { screen: { mode, uiContext }, statusTexts, listeners, pressKey };
}

test("isEscapeKey accepts each terminal's encoding of Escape, and no other key", () => {
  const escapes = ["", "[27u", "[27;1u", "[27;1:1u", "[27;65u", "[27;129u", "[27;1;27~"];
  // An arrow, Alt-x, Shift-Escape, and the release of the key.
  const otherKeys = ["[A", "x", "[27;2u", "[27;1:3u"];
  const accepted = [...escapes, ...otherKeys].filter((suffix) => isEscapeKey(ESCAPE + suffix));
  assert.deepEqual(accepted, escapes);
  assert.equal(isEscapeKey("a"), false);
});

test("formatCountdown gives the cause, the attempt and the remaining wait", () => {
  const rows = [
    [{ attempt: 2, status: 429 }, 58_001, false, "Attempt 2 failed with HTTP 429. Resuming in 59s"],
    [{ attempt: 1 }, 59_001, true, "Attempt 1 failed. Resuming in 1m 0s"],
    [{ attempt: 1 }, 3_599_000, false, "Attempt 1 failed. Resuming in 59m 59s"],
    [{ attempt: 1 }, 7_199_000, false, "Attempt 1 failed. Resuming in 2h 0m"],
    [{ attempt: 1 }, 0, true, "Attempt 1 failed. Resuming after the compaction"],
    [undefined, -1, false, "The last turn has no answer. Resuming when Pi is idle"],
  ];
  for (const row of rows) assert.equal(formatCountdown(...row), `${row[3]} (escape to cancel)`);
});

testEachRelease("Escape cancels a resume, also for a later process", async (t, release) => {
  const { screen, statusTexts, listeners, pressKey } = createScreen("tui");
  const embeddedPi = await startEmbeddedPi(t, release, { screen, turns: [UNAVAILABLE] });
  const { gate } = await embeddedPi.deliverMessage("task");
  const pendingResume = gate.resume(ONE_HOUR_DELAY);
  await sleep(50);
  assert.deepEqual(
    [statusTexts[0], new Set(statusTexts).size],
    ["Attempt 1 failed with HTTP 503. Resuming in 1h 0m (escape to cancel)", statusTexts.length],
  );
  assert.deepEqual([pressKey("a"), pressKey(ESCAPE)], [[undefined], [true]]);
  assert.deepEqual(
    [await pendingResume, statusTexts.at(-1), listeners.size],
    [false, undefined, 0],
  );
  assert.deepEqual([await gate.resume(), gate.getLastTurn().state], [false, "aborted"]);
  embeddedPi.assertOpen(1);

  const restartedPi = await embeddedPi.restart();
  assert.equal(await restartedPi.gate.resume(), false);
  assert.equal(restartedPi.gate.getLastTurn().state, "aborted");
  restartedPi.assertOpen(0);
  (await restartedPi.deliverMessage("next")).assertOpen(1);
});

testEachRelease("Escape before the failure is reported cancels the resume", async (t, release) => {
  const { screen, pressKey } = createScreen("tui");
  const extensions = [(pi) => pi.on("agent_end", () => void pressKey(ESCAPE))];
  const turns = [UNAVAILABLE];
  const embeddedPi = await startEmbeddedPi(t, release, { screen, extensions, turns });
  const { gate, failures } = await embeddedPi.deliverMessage("task");
  assert.deepEqual([failures.length, await gate.resume()], [1, false]);
});

testEachRelease("an aborted signal cancels one resume, and not the turn", async (t, release) => {
  const embeddedPi = await startEmbeddedPi(t, release, { turns: [UNAVAILABLE] });
  const { gate } = await embeddedPi.deliverMessage("task");
  const controller = new AbortController();
  const { signal } = controller;
  const pendingResume = gate.resume({ ...ONE_HOUR_DELAY, signal });
  controller.abort();
  assert.deepEqual([await pendingResume, await gate.resume({ signal })], [false, false]);
  await assert.rejects(gate.resume({ signal: controller }), { code: "ERR_PI_ARGUMENT" });
  embeddedPi.assertOpen(1);
  await embeddedPi.resume();
  embeddedPi.assertOpen(2);
});

testEachRelease("a countdown that ends during a compaction names it", async (t, release) => {
  const { screen, statusTexts } = createScreen("tui");
  const summaryResponses = [];
  const embeddedPi = await startEmbeddedPi(t, release, { screen, turns: [OK, UNAVAILABLE] });
  embeddedPi.seat.summaryReplies = [(response) => summaryResponses.push(response)];
  await embeddedPi.prompt("a", "b");
  const compaction = embeddedPi.session.compact();
  await waitUntil(() => summaryResponses.length > 0);
  const pendingResume = embeddedPi.gate.resume({ delayMs: 20 });
  await waitUntil(() => statusTexts.at(-1)?.includes("Resuming after the compaction"));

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
