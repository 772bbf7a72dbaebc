// The gate parks Pi's retry when it is enabled only in memory, and parks no other request.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { sendReply } from "../support/provider.ts";
import { Driver } from "../support/driver.js";
import { RELEASES, RETRY_ON, UNAVAILABLE, waitUntil, writeFile } from "../support/index.js";
import {
  OK,
  OVERFLOW,
  TOOL_CALL,
  createEmbeddedPi,
  testEachRelease,
  startEmbeddedPi,
} from "../support/seat.js";

const [PINNED] = RELEASES;
const RETRY_DETECTED = "Pi began a retry";

async function startWithRetryEnabled(t, release, turns, baseDelayMs = 1) {
  const host = await createEmbeddedPi(t, release, { turns });
  const settings = { defaultProvider: "lab", defaultModel: "m" };
  const retry = { enabled: true, baseDelayMs };
  return host.start({ settingsManager: host.sdk.SettingsManager.inMemory({ ...settings, retry }) });
}

/** Later releases expose the retry setting, so their gate closes before the first request. */
function assertStopped(host) {
  if (host.seat.release === PINNED) host.assertClosed(RETRY_DETECTED, 1);
  else host.assertClosed("Pi has retry on in memory", 0);
}

testEachRelease(
  "a host with retry enabled in memory sends one request at most",
  async (t, release) => {
    const host = await startWithRetryEnabled(t, release, [UNAVAILABLE, UNAVAILABLE]);
    await host.startTurn();
    assertStopped(host);
    host.assertQuit();
  },
);

test("a retry in the middle of a tool loop is stopped", async (t) => {
  const host = await startWithRetryEnabled(t, PINNED, [TOOL_CALL, UNAVAILABLE]);
  await host.startTurn();
  host.assertClosed(RETRY_DETECTED, 2);
});

test("a retry after a reload during the backoff is stopped", async (t) => {
  const host = await startWithRetryEnabled(t, PINNED, [UNAVAILABLE], 1000);
  void host.session.prompt("hi");
  await waitUntil(() => host.getEvents("auto_retry_start").length > 0);
  await host.session.reload();
  await waitUntil(() => host.gate.closed || host.passedRequestCount > 1);
  host.assertClosed(RETRY_DETECTED, 1);
});

test("a retry after an overflow continuation with an injected message is stopped", async (t) => {
  const host = await createEmbeddedPi(t, PINNED, { turns: [OVERFLOW, UNAVAILABLE] });
  let remainingCount = 1;
  const injectMessage = (pi) =>
    pi.on(
      "agent_end",
      () => remainingCount-- > 0 && pi.sendMessage({ customType: "x", content: "x" }),
    );
  await host.start({ sessionManager: host.seedHistory(), extensions: [injectMessage] });
  host.enableRetry();
  await host.startTurn();
  assert.deepEqual([host.gate.closed, host.seat.turns.length], [true, 2]);
});

test("a retry of a resumed turn is stopped", async (t) => {
  const host = await startEmbeddedPi(t, PINNED, { turns: [UNAVAILABLE, UNAVAILABLE] });
  await host.prompt("hi");
  host.enableRetry();
  await host.gate.resume();
  await waitUntil(() => host.gate.closed || host.passedRequestCount > 2);
  host.assertClosed(RETRY_DETECTED, 2);
});

for (const [name, applyChange] of Object.entries({
  "a lock that is released": ({ lockPath }) => {
    fs.mkdirSync(lockPath);
    return () => fs.rmdirSync(lockPath);
  },
  "a project file that is reverted": ({ projectFile }) => {
    writeFile(projectFile, { retry: { ...RETRY_ON.retry, baseDelayMs: 1 } });
    return () => fs.rmSync(projectFile);
  },
})) {
  testEachRelease(
    `${name} between Pi's read and the check allows one request at most`,
    async (t, release) => {
      const host = await createEmbeddedPi(t, release);
      const revertChange = applyChange(host.seat.sandbox);
      const settingsManager = host.sdk.SettingsManager.create(host.seat.sandbox.project);
      t.mock.method(settingsManager, "reload", async () => {});
      revertChange();
      await host.start({ settingsManager });
      host.seat.replies.unshift(UNAVAILABLE, UNAVAILABLE);
      await host.startTurn();
      assertStopped(host);
    },
  );
}

testEachRelease(
  "a new prompt with a tool loop after an error leaves the gate open",
  async (t, release) => {
    const host = await startEmbeddedPi(t, release);
    host.seat.replies.unshift(UNAVAILABLE, TOOL_CALL, TOOL_CALL);
    await host.session.prompt("first");
    await host.session.prompt("second");
    host.assertOpen(4);
  },
);

testEachRelease("a driver's re-dispatch leaves the gate open", async (t, release) => {
  const driver = new Driver({ confirms: false });
  const host = await startEmbeddedPi(t, release, { extensions: [driver.extension] });
  host.seat.replies.unshift(UNAVAILABLE, UNAVAILABLE);
  driver.deliver("a");
  await waitUntil(() => driver.state === "idle" || host.gate.closed);
  host.assertOpen(3);
  assert.deepEqual(driver.acknowledged, ["a"]);
});

for (const queue of ["followUp", "steer"]) {
  testEachRelease(
    `a ${queue} queued during the failing request leaves the gate open`,
    async (t, release) => {
      const host = await startEmbeddedPi(t, release);
      host.seat.replies.unshift(async (response) => {
        await host.session[queue]("queued");
        sendReply(response, UNAVAILABLE);
      });
      await host.startTurn();
      host.assertOpen(2);
    },
  );
}

testEachRelease("a prompt after an abort leaves the gate open", async (t, release) => {
  const host = await startEmbeddedPi(t, release);
  host.seat.replies.unshift(() => void host.session.abort());
  await host.session.prompt("first");
  assert.equal(host.session.messages.at(-1).stopReason, "aborted");
  await host.session.prompt("second");
  host.assertOpen(2);
});

testEachRelease(
  "the request after an overflow compaction leaves the gate open",
  async (t, release) => {
    const host = await createEmbeddedPi(t, release);
    await host.start({ sessionManager: host.seedHistory() });
    host.seat.replies.unshift(OVERFLOW);
    await host.startTurn();
    assert.deepEqual(
      host.getEvents("compaction_end").map((end) => [end.reason, end.willRetry]),
      [["overflow", true]],
    );
    assert.equal(host.session.messages.at(-1).stopReason, "stop");
    host.assertOpen(2);
  },
);

test("a turn during manual compaction, whose events Pi does not emit, leaves the gate open", async (t) => {
  const driver = new Driver({ waitsForCompaction: false });
  const host = await createEmbeddedPi(t, PINNED);
  await host.start({ sessionManager: host.seedHistory(), extensions: [driver.extension] });
  host.seat.replies.unshift(UNAVAILABLE);
  host.seat.summaryReplies.unshift(async (response) => {
    driver.deliver("a");
    await waitUntil(
      () => host.gate.closed || (host.passedRequestCount === 2 && !host.session.isStreaming),
    );
    sendReply(response, OK);
  });
  await host.session.prompt("first");
  await host.session.compact();
  assert.equal(host.getEvents("agent_start").length, 1);
  host.assertOpen(2);
});

testEachRelease(
  "an error in one session during another session's tool loop leaves the gate open",
  async (t, release) => {
    const host = await startEmbeddedPi(t, release);
    const failing = host.session;
    await host.start();
    host.seat.replies.unshift(async (response) => {
      await failing.prompt("fails");
      sendReply(response, TOOL_CALL);
    }, UNAVAILABLE);
    await host.startTurn();
    host.assertOpen(3);
  },
);

testEachRelease(
  "a driver's message after a switch to a passing project leaves the gate open",
  async (t, release) => {
    const driver = new Driver();
    const host = await startEmbeddedPi(t, release, { extensions: [driver.extension] });
    await host.runtime.switchSession(host.seedHistory().getSessionFile());
    driver.deliver("dm-1");
    await waitUntil(() => driver.state === "idle");
    const inbound = host
      .getEvents("message_start")
      .filter(({ message }) => message.customType === "inbox");
    assert.deepEqual(
      inbound.map(({ message }) => message.content),
      ["dm-1"],
    );
    host.assertOpen(1);
  },
);
