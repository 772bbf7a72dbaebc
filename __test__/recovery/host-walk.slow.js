// A seeded walk of a host on a terminal. At the provider: no message is lost, repeated or reordered,
// no request precedes its delay, and none follows an Escape until a later message arrives.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import * as fc from "fast-check";

import { BACKOFF_MS, ESCAPE, InboxHost } from "../support/inbox-host.js";
import {
  IS_LONG_RUN,
  PROPERTY_OPTIONS,
  RELEASES,
  UNAVAILABLE,
  waitUntil,
} from "../support/index.js";
import { createTruncatedStream, getPrompts } from "../support/resumes.js";
import { FULL_CONTEXT, OK, TOOL_CALL } from "../support/seat.js";

/** A `Retry-After` that never elapses in a test. */
const LONG_DELAY_SECONDS = 1800;
const DROPPED_STREAM = createTruncatedStream({ content: "half" });
const UNAUTHORIZED = { status: 401 };

/** Types `text` before the countdown starts, so that only Enter must precede its end. */
async function submitDuringCountdown(host, text) {
  const offset = host.terminal.raw.length;
  host.terminal.sendKeys(text);
  await host.terminal.waitForText(text, offset);
  await host.startCountdown(2);
  host.terminal.sendKeys("\r");
}

/** A host that resumes must not do so here, and any other host redelivers. */
async function restartAfterFinalOutcome(host) {
  host.forbidRequests();
  await host.restartPi("SIGKILL");
  if (!host.resumesAfterRestart) return host.waitForAnswer();
  await host.waitForStrayRequests();
  return assert.doesNotMatch(host.terminal.text, /Resuming/);
}

const STEPS = {
  async "failures around a tool call"(host) {
    host.replies.push(UNAVAILABLE, TOOL_CALL, DROPPED_STREAM);
    const requestCount = host.seat.turns.length;
    await answerMessage(host);
    const [first, repeated, afterTool, ...resumed] = host.seat.turns.slice(requestCount);
    assert.deepEqual([repeated, ...resumed], [first, afterTool]);
  },
  async "a message during a request that is answered"(host) {
    const reply = await host.startRequest();
    await host.steerMessage();
    reply(OK);
    await host.waitForAnswer();
  },
  async "a message during a request that gets a 429"(host) {
    const reply = await host.startRequest();
    await host.steerMessage();
    reply({ status: 429, retryAfter: 1 });
    await host.waitForAnswer();
  },
  async "a message during the countdown"(host) {
    await host.startCountdown(1);
    await answerMessage(host);
  },
  async "a timer's turn during the countdown"(host) {
    await host.startCountdown(2);
    await host.startTimerTurn();
    await host.waitForAnswer();
    await waitUntil(() => getPrompts(host.seat.turns.at(-1)).includes("a timer's turn"));
  },
  async "a typed prompt during the countdown"(host) {
    await submitDuringCountdown(host, "a typed prompt");
    await host.waitForAnswer();
    await waitUntil(() => getPrompts(host.seat.turns.at(-1)).includes("a typed prompt"));
  },
  async "a message after an exhausted backoff"(host) {
    const lastFailure = { status: 429, retryAfter: 1 };
    await host.sendMessageWithReplies(...BACKOFF_MS.map(() => UNAVAILABLE), lastFailure);
    await answerMessage(host);
  },
  async "nothing after an exhausted backoff"(host) {
    await host.sendMessageWithReplies(...BACKOFF_MS.map(() => UNAVAILABLE), UNAVAILABLE);
    await host.waitForStrayRequests();
    host.forbidRequests();
    await host.waitForStrayRequests();
    assert.equal(host.listInbox().length, 1);
  },
  async "a 429 over the compaction threshold"(host) {
    // Each compaction fails, so the context still exceeds the threshold after the 429.
    host.summaryReply = UNAUTHORIZED;
    const offset = host.terminal.raw.length;
    await host.sendMessageWithReplies(FULL_CONTEXT);
    await host.terminal.waitForText("Auto-compaction failed", offset);
    await host.startCountdown(1);
    await host.waitForAnswer();
    host.summaryReply = OK;
  },
  async "Escape during a request, with a queued message"(host) {
    await host.startRequest();
    await host.steerMessage();
    await host.cancelTurn();
  },
  async "Escape during the countdown, with a queued message"(host) {
    await host.startCountdown(LONG_DELAY_SECONDS);
    await host.steerMessage();
    await host.cancelTurn();
    assert.deepEqual(host.listInbox(), host.sentIds.slice(-2));
  },
  async "Escape during the countdown, just after a compaction"(host) {
    const offset = host.terminal.raw.length;
    await host.sendMessageWithReplies(FULL_CONTEXT);
    await host.terminal.waitForText("Compacted from", offset);
    await host.startCountdown(LONG_DELAY_SECONDS);
    await host.cancelTurn();
  },
  async "Escape during the countdown, then a kill"(host) {
    await host.startCountdown(LONG_DELAY_SECONDS);
    await host.cancelTurn();
    await restartAfterFinalOutcome(host);
  },
  async "Escape in /settings during the countdown"(host) {
    await host.startCountdown(LONG_DELAY_SECONDS);
    await host.terminal.submit("/settings", "Auto-compact");
    host.terminal.sendKeys(ESCAPE);
    // Two more updates show that the countdown has outlasted the key press.
    await host.waitForCountdown();
    await host.waitForCountdown();
    // This Escape reaches the editor only if the first one closed the menu.
    await host.cancelTurn();
  },
  async "/reload during the countdown"(host) {
    await submitDuringCountdown(host, "/reload");
    await host.terminal.waitForText("Wait for the current response");
    await host.waitForAnswer();
  },
  async "/new during the countdown"(host) {
    await host.startCountdown(LONG_DELAY_SECONDS);
    await host.startNewSession();
    await host.waitForAnswer();
  },
  async "the host's shutdown during the countdown"(host) {
    await host.startCountdown(LONG_DELAY_SECONDS);
    await host.terminal.submit("/stop", "");
    await host.restartPi();
    if (!host.resumesAfterRestart) return host.waitForAnswer();
    await host.waitForCountdown(0);
    await host.steerMessage();
    return host.cancelTurn();
  },
  async "a kill during the first request, with a queued message"(host) {
    await host.startRequest();
    await host.steerMessage();
    await host.restartPi("SIGKILL");
    await host.waitForAnswer();
  },
  async "a kill during the countdown"(host) {
    await host.startCountdown(4);
    await host.restartPi("SIGKILL");
    await host.waitForAnswer();
  },
  async "SIGTERM during the countdown, with a queued message"(host) {
    await host.startCountdown(4);
    await host.steerMessage();
    await host.restartPi("SIGTERM");
    await host.waitForAnswer();
  },
  async "SIGTERM during a request"(host) {
    await host.startRequest();
    await host.restartPi("SIGTERM");
    await host.waitForAnswer();
  },
  async "SIGTERM during a tool"(host) {
    const file = `${host.seat.sandbox.project}/started`;
    await host.sendMessageWithReplies({
      tool: "bash",
      input: { command: "touch started; sleep 60" },
    });
    await waitUntil(() => fs.existsSync(file));
    fs.rmSync(file);
    await host.restartPi("SIGTERM");
    await host.waitForAnswer();
  },
  async "a 401, then a kill"(host) {
    const offset = host.terminal.raw.length;
    await host.sendMessageWithReplies(UNAUTHORIZED);
    await host.terminal.waitForText("Unauthorized", offset);
    await restartAfterFinalOutcome(host);
  },
  async "a 401, then another seat"(host) {
    const offset = host.terminal.raw.length;
    await host.sendMessageWithReplies(UNAUTHORIZED);
    await host.terminal.waitForText("Unauthorized", offset);
    await host.replaceSeat();
    await host.waitForAnswer();
  },
};

const HOSTS = {
  "the example": { file: "examples/extension.ts", resumesAfterRestart: true },
  "a driver that knows only agent_end": { file: "__test__/support/cotal/inbox-driver.js" },
  "the example of 0.5.0": {
    file: "__test__/recovery/fixtures/extension-0.5.0.ts",
    inbox: ".inbox/new",
    resumesAfterRestart: true,
    // It acknowledges an unanswered message, and its next delivery can undo an Escape.
    steps: [
      "failures around a tool call",
      "a message during a request that gets a 429",
      "a message during the countdown",
      "a kill during the countdown",
    ],
  },
};

/** Also proves that the host still delivers, as the control of each step that expects no request. */
async function answerMessage(host) {
  host.sendMessage();
  await host.waitForAnswer();
}

async function runWalk(t, release, hostOptions, walk) {
  const host = await InboxHost.start(t, release, hostOptions);
  await answerMessage(host);
  for (const name of walk) {
    try {
      await STEPS[name](host);
      host.assertNoViolation();
      await answerMessage(host);
      host.assertNoViolation();
    } catch (error) {
      const screen = host.terminal.text.replaceAll(/[ ─]+/g, " ").slice(-1500);
      throw new Error(`${name}: ${error.message}\n${screen}`, { cause: error });
    }
  }
  host.terminal.sendKeys("\u0004");
  assert.equal(await host.terminal.status, 0);
}

// A walk mostly waits, so the two releases run at the same time.
for (const [name, { steps = Object.keys(STEPS), ...hostOptions }] of Object.entries(HOSTS)) {
  test(`${name} delivers each message once`, { concurrency: true }, async (suite) => {
    const walks = fc.shuffledSubarray(steps, { minLength: steps.length });
    const options = { ...PROPERTY_OPTIONS, numRuns: IS_LONG_RUN ? 3 : 1, endOnFailure: true };
    const testRelease = (release) =>
      suite.test(release.version, (t) =>
        fc.assert(
          fc.asyncProperty(walks, (walk) => runWalk(t, release, hostOptions, walk)),
          options,
        ),
      );
    await Promise.all(RELEASES.map(testRelease));
  });
}
