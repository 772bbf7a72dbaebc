// Tests the delay of a request that Pi starts by itself after a failure, as for a queued message.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

import {
  RELEASES,
  RETRY_ON,
  UNAVAILABLE,
  readText,
  waitUntil,
  writeFile,
} from "../support/index.js";
import { sendReply } from "../support/provider.ts";
import { createTruncatedStream, getPrompts } from "../support/resumes.js";
import { FULL_CONTEXT, OK, createEmbeddedPi, testEachRelease } from "../support/seat.js";

const ONE_HOUR_DELAY = { delayMs: 3_600_000 };

const createRateLimit = (seconds) => (response) =>
  response.writeHead(429, { "retry-after": seconds }).end("slow down");

/**
 * Starts a turn for the message "a". During each request that gets one of `replies`, it steers in
 * another message: "b", "c" and so on. `onFailure` also receives the gate.
 */
async function startSteeredTurn(t, release, replies, onFailure, options = {}) {
  const embeddedPi = await createEmbeddedPi(t, release);
  const { seat } = embeddedPi;
  const failuresFile = `${seat.sandbox.dir}/failures`;
  process.env.COTAL_PI_FAILURES = failuresFile;
  const requestTimes = [];
  seat.replies = [
    (response) => {
      const index = requestTimes.push(performance.now()) - 1;
      if (index < replies.length) embeddedPi.send("bcd"[index]);
      sendReply(response, replies[index] ?? OK);
    },
  ];
  const recordFailure = (failure) => {
    embeddedPi.failures.push(failure);
    return onFailure(failure, embeddedPi.gate);
  };
  await embeddedPi.start({ gate: { onFailure: onFailure && recordFailure }, ...options });
  embeddedPi.send("a");
  return { embeddedPi, seat, gate: embeddedPi.gate, requestTimes, failuresFile };
}

const getTexts = ({ messages }) => messages.map(({ content }) => content);

testEachRelease(
  "a 429 with a queued message is reported, and delayMs applies",
  async (t, release) => {
    const results = [];
    const resumeTurn = async ({ retryAfterMs }, gate) => {
      await sleep(30);
      results.push(await gate.resume({ delayMs: retryAfterMs }));
    };
    const turn = await startSteeredTurn(t, release, [createRateLimit("0.4")], resumeTurn);
    await turn.gate.idle();
    const [firstTime, secondTime] = turn.requestTimes;
    assert.ok(secondTime - firstTime >= 400, `${secondTime - firstTime} ms`);
    assert.deepEqual([results, turn.seat.turns.map(getPrompts)], [[true], [["a"], ["a", "b"]]]);

    const [{ error, ...failure }] = turn.embeddedPi.failures;
    assert.deepEqual([failure.status, failure.retryAfterMs, error], [429, 400, "429 slow down"]);
    assert.deepEqual(JSON.parse(readText(turn.failuresFile)), failure);
    const lastTurn = turn.gate.getLastTurn();
    assert.deepEqual([lastTurn.state, getTexts(lastTurn)], ["answered", ["a", "b"]]);
    turn.embeddedPi.assertOpen(2);
  },
);

testEachRelease(
  "attempt increases across dropped streams with queued messages",
  async (t, release) => {
    const replies = Array(3).fill(createTruncatedStream({ content: "half" }));
    const turn = await startSteeredTurn(t, release, replies, (_failure, gate) => gate.resume());
    await turn.gate.idle();
    assert.deepEqual(
      turn.embeddedPi.failures.map(({ attempt }) => attempt),
      [1, 2, 3],
    );
    assert.deepEqual(getPrompts(turn.seat.turns.at(-1)), ["a", "b", "c", "d"]);
    turn.embeddedPi.assertOpen(4);
  },
);

testEachRelease("the request and idle wait until onFailure settles", async (t, release) => {
  const decision = Promise.withResolvers();
  const turn = await startSteeredTurn(t, release, [{ status: 401 }], () => decision.promise);
  await waitUntil(() => turn.embeddedPi.failures.length === 1);
  const idle = turn.gate.idle().then(() => "idle");
  assert.equal(await Promise.race([idle, sleep(150, "waiting")]), "waiting");
  const { state, failure } = turn.gate.getLastTurn();
  assert.deepEqual([turn.seat.turns.length, state, failure.status], [1, "running", 401]);
  decision.resolve();
  await idle;
  turn.embeddedPi.assertOpen(2);
});

testEachRelease("an onFailure that awaits idle releases the request", async (t, release) => {
  const turn = await startSteeredTurn(t, release, [UNAVAILABLE], async (_failure, gate) => {
    await sleep(10);
    await gate.idle();
  });
  await turn.gate.idle();
  turn.embeddedPi.assertOpen(2);
});

testEachRelease(
  "without onFailure the request is sent, and the failure logged",
  async (t, release) => {
    const turn = await startSteeredTurn(t, release, [createRateLimit("3600")], undefined);
    await turn.gate.idle();
    assert.equal(JSON.parse(readText(turn.failuresFile)).status, 429);
    turn.embeddedPi.assertOpen(2);
  },
);

testEachRelease("retry enabled during the delay closes the gate", async (t, release) => {
  const turn = await startSteeredTurn(t, release, [UNAVAILABLE], async () => {
    await sleep(10);
    writeFile(turn.seat.sandbox.projectFile, RETRY_ON);
  });
  await waitUntil(() => turn.gate.closed);
  await turn.embeddedPi.drainEventLoop();
  turn.embeddedPi.assertClosed(turn.seat.sandbox.projectFile, 1);
});

const CANCELLATIONS = {
  "an abort": ({ session }) => session.abort(),
  "a new session": ({ runtime }) => runtime.newSession(),
};
for (const [name, cancel] of Object.entries(CANCELLATIONS)) {
  testEachRelease(`${name} during the delay sends no request`, async (t, release) => {
    let pendingResume;
    const resumeTurn = (_failure, gate) => (pendingResume = gate.resume(ONE_HOUR_DELAY));
    const turn = await startSteeredTurn(t, release, [UNAVAILABLE], resumeTurn);
    await waitUntil(() => pendingResume !== undefined);
    await cancel(turn.embeddedPi);
    assert.deepEqual([await pendingResume, await turn.gate.resume()], [false, false]);
    assert.equal(turn.gate.getLastTurn()?.state, name === "an abort" ? "aborted" : undefined);

    await turn.embeddedPi.deliverMessage("next");
    // Only Escape clears Pi's queue. The newest release keeps "b" there until its next run.
    const afterAbort = release === RELEASES[0] ? ["a", "b", "next"] : ["a", "next", "b"];
    const expected = name === "an abort" ? afterAbort : ["next"];
    assert.deepEqual(turn.seat.turns.map(getPrompts), [["a"], expected]);
    assert.equal(turn.embeddedPi.failures.length, 1);
  });
}

testEachRelease(
  "a restart during the delay finds the failure, and not the queued message",
  async (t, release) => {
    const controller = new AbortController();
    t.after(() => controller.abort());
    const resumeTurn = (_failure, gate) =>
      gate.resume({ ...ONE_HOUR_DELAY, signal: controller.signal });
    const turn = await startSteeredTurn(t, release, [createRateLimit("600")], resumeTurn);
    await waitUntil(() => turn.embeddedPi.failures.length === 1);
    const restartedPi = await turn.embeddedPi.restart();
    const lastTurn = restartedPi.gate.getLastTurn();
    assert.deepEqual([lastTurn.state, getTexts(lastTurn)], ["failed", ["a"]]);
    assert.ok(lastTurn.failure.retryAfterMs > 500_000);
    await restartedPi.resume();
    assert.deepEqual(getPrompts(turn.seat.turns.at(-1)), ["a"]);
  },
);

testEachRelease("a prompt directly after a failure waits for onFailure", async (t, release) => {
  const embeddedPi = await createEmbeddedPi(t, release, { turns: [UNAVAILABLE] });
  const requestCounts = [];
  const onFailure = () => sleep(100).then(() => requestCounts.push(embeddedPi.seat.turns.length));
  await embeddedPi.start({ driver: { onFailure } });
  await embeddedPi.prompt("fails", "follows at once");
  assert.deepEqual(requestCounts, [1]);
  embeddedPi.assertOpen(2);
});

for (const hasQueuedMessage of [false, true]) {
  const suffix = hasQueuedMessage ? ", even with a queued message" : "";

  testEachRelease(
    `a cancelled compaction after a 401 sends no request${suffix}`,
    async (t, release) => {
      const embeddedPi = await createEmbeddedPi(t, release);
      const { seat } = embeddedPi;
      // The first compaction fails, so the context still exceeds the threshold after the 401.
      seat.summaryReplies = [{ status: 401 }];
      seat.replies = [OK, FULL_CONTEXT];
      const results = [];
      const onFailure = async () => results.push(await embeddedPi.gate.resume());
      await embeddedPi.start({ driver: { onFailure } });
      await embeddedPi.prompt("a", "b");

      const failRequest = (response) => {
        seat.summaryReplies = [() => embeddedPi.session.abortCompaction()];
        if (hasQueuedMessage) embeddedPi.send("queued");
        sendReply(response, { status: 401 });
      };
      seat.replies = [failRequest, OK];
      await embeddedPi.deliverMessage("c");
      await waitUntil(() => results.length > 0);
      assert.deepEqual([results, embeddedPi.gate.getLastTurn().state], [[false], "aborted"]);
      embeddedPi.assertOpen(3);

      seat.summaryReplies = [OK];
      await embeddedPi.deliverMessage("next");
      embeddedPi.assertOpen(4);
    },
  );
}
