// Property tests on the real Pi, with random errors, overflows, failed summaries, slow handlers,
// injected messages and driver turns.

import assert from "node:assert/strict";
import test from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import * as fc from "fast-check";

import { GatedDriver } from "../support/driver.js";
import {
  IS_LONG_RUN,
  PROPERTY_OPTIONS,
  RELEASES,
  UNAVAILABLE,
  waitUntil,
} from "../support/index.js";
import {
  COMPACTION_SETTINGS,
  FULL_CONTEXT,
  OK,
  OVERFLOW,
  TOOL_CALL,
  testEachRelease,
  createSeat,
} from "../support/seat.js";

const RUN_OPTIONS = { ...PROPERTY_OPTIONS, numRuns: IS_LONG_RUN ? 100 : 8, endOnFailure: true };
const EVENTS =
  "agent_start context turn_end agent_end session_before_compact session_compact".split(" ");

const generateArray = (item, minLength, maxLength) =>
  fc.array(item, { minLength, maxLength, size: "max" });
const delayArbitrary = fc.constantFrom(0, 5, 20, 60);
const generateReplies = (...kinds) =>
  generateArray(fc.tuple(fc.constantFrom(...kinds), delayArbitrary), 3, 9).map((pairs) =>
    pairs.map(([reply, delay]) => ({ ...reply, delay })),
  );

const generateFixture = (actions) =>
  fc.record({
    turns: generateReplies(
      UNAVAILABLE,
      UNAVAILABLE,
      { status: 401 },
      OVERFLOW,
      OVERFLOW,
      OK,
      FULL_CONTEXT,
      TOOL_CALL,
    ),
    summaries: generateReplies(OK, OK, UNAVAILABLE),
    handlers: generateArray(
      fc.tuple(fc.constantFrom(...EVENTS), fc.constantFrom(...actions), delayArbitrary),
      0,
      4,
    ),
    arrivals: generateArray(delayArbitrary, 2, 6),
  });

const injectMessage = (pi, options) =>
  pi.sendMessage({ customType: "note", content: "note", display: false }, options);

/** Each handler runs at most 3 times, because an injected message can trigger the handler again. */
function createExtensions(handlers) {
  return handlers.map(([event, action, delay]) => (pi) => {
    let remainingCount = 3;
    pi.on(event, async () => {
      if (remainingCount-- <= 0) return undefined;
      if (action === "note") injectMessage(pi);
      if (action === "follow-up") injectMessage(pi, { deliverAs: "followUp" });
      if (action === "turn") injectMessage(pi, { triggerTurn: true });
      await sleep(delay);
      return action === "cancel" && event === "session_before_compact"
        ? { cancel: true }
        : undefined;
    });
  });
}

/** Returns a function that starts a new session for a fixture. */
async function createSessionFactory(t, release, env) {
  const seat = await createSeat(t, release);
  seat.configure(COMPACTION_SETTINGS);
  Object.assign(seat.launch.env, env);
  return async (fixture) => (await seat.embed(fixture)).start(fixture);
}

/** Runs a fixture with a driver that starts turns without waiting until Pi is idle. */
async function runFixture(startSession, { handlers, arrivals, ...fixture }, retriesInMemory) {
  const host = await startSession({ ...fixture, extensions: createExtensions(handlers) });
  if (retriesInMemory) host.enableRetry();
  for (const delay of arrivals) {
    injectMessage(host.pi, { triggerTurn: true, deliverAs: "steer" });
    await sleep(delay);
  }
  let idlePollCount = 0;
  await waitUntil(() => {
    idlePollCount = host.isBusy || host.session.isRetrying ? 0 : idlePollCount + 1;
    return host.gate.closed || idlePollCount > 3;
  });
  return host;
}

const ANY_FIXTURE = generateFixture(["wait", "note", "follow-up", "turn", "cancel"]);

testEachRelease("with retry off, no event sequence closes the gate", async (t, release) => {
  const startSession = await createSessionFactory(t, release);
  let compactionCount = 0;
  const property = fc.asyncProperty(ANY_FIXTURE, async (fixture) => {
    const host = await runFixture(startSession, fixture, false);
    assert.deepEqual([host.stderrLines, host.gate.closed], [[], false]);
    compactionCount += host.getEvents("compaction_start").length;
  });
  await fc.assert(property, RUN_OPTIONS);
  assert.ok(compactionCount > 0);
});

// Later releases expose the retry setting, so their gate closes before the first request.
test("with retry on in memory, no retry reaches the provider", async (t) => {
  const startSession = await createSessionFactory(t, RELEASES[0]);
  let closedCount = 0;
  const property = fc.asyncProperty(ANY_FIXTURE, async (fixture) => {
    const host = await runFixture(startSession, fixture, true);
    // Pi may continue once after an overflow. A retry inside that compaction can replace it.
    const overflowCount = host
      .getEvents("compaction_end")
      .filter(({ willRetry }) => willRetry).length;
    assert.ok(host.retries <= overflowCount, `${host.retries} retries`);
    if (host.gate.closed) closedCount++;
  });
  await fc.assert(property, RUN_OPTIONS);
  assert.ok(closedCount > 0);
});

testEachRelease(
  "control: outside a seat, a retry reaches the provider and is counted",
  async (t, release) => {
    const startSession = await createSessionFactory(t, release, { COTAL_PI_AGENT_DIR: undefined });
    const fixture = { turns: [UNAVAILABLE], handlers: [], arrivals: [0] };
    assert.equal((await runFixture(startSession, fixture, true)).retries, 1);
  },
);

testEachRelease(
  "a driver that uses onFailure and idle() acknowledges each answered message exactly once",
  async (t, release) => {
    const startSession = await createSessionFactory(t, release);
    let failedCompactionCount = 0;
    const property = fc.asyncProperty(generateFixture(["wait", "cancel"]), async (fixture) => {
      const driver = new GatedDriver();
      const host = await startSession({
        ...fixture,
        driver,
        extensions: createExtensions(fixture.handlers),
      });
      const sent = [];
      const deliverNext = () => driver.deliver(sent.push(sent.length) - 1);
      for (const delay of fixture.arrivals) await sleep(delay).then(deliverNext);
      // The driver sends a deferred batch together with the next message.
      await waitUntil(() => !driver.isBusy && (driver.inbox.length === 0 || deliverNext()));

      assert.deepEqual([host.stderrLines, host.errors, host.seat.overlaps], [[], [], 0]);
      assert.deepEqual(driver.acknowledged, sent);
      // Pi's events are the oracle: a message is acknowledged if and only if its turn ended in "stop".
      const answered = [];
      let batch, outcome;
      const endTurn = () => outcome === "stop" && answered.push(...batch.split(",").map(Number));
      for (const { type, message } of host.events) {
        if (type !== "message_end") continue;
        if (message.role === "assistant") outcome = message.stopReason;
        if (message.customType !== "inbox") continue;
        endTurn();
        batch = message.content;
      }
      endTurn();
      assert.deepEqual(answered, sent);
      failedCompactionCount += host.events.filter((event) => event.errorMessage).length;
    });
    await fc.assert(property, RUN_OPTIONS);
    assert.ok(failedCompactionCount > 0);
  },
);
