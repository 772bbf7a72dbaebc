// Pi does not retry with the settings file that converge writes.

import assert from "node:assert/strict";
import test from "node:test";

import { SettingsManager } from "@earendil-works/pi-coding-agent";

import { sendReply } from "../support/provider.ts";
import { Driver } from "../support/driver.js";
import {
  RELEASES,
  UNAVAILABLE,
  createConvergedSandbox,
  waitUntil,
  writeFile,
} from "../support/index.js";
import { OK, createEmbeddedPi, testEachRelease, startEmbeddedPi } from "../support/seat.js";

for (const [retry, enabled] of [
  [{ maxRetries: 5 }, false],
  [null, true],
]) {
  test(`a project retry of ${JSON.stringify(retry)} merges to enabled: ${enabled}`, (t) => {
    const sandbox = createConvergedSandbox(t);
    writeFile(sandbox.projectFile, { retry });
    const settings = SettingsManager.create(sandbox.project, sandbox.seatDir, {
      projectTrusted: true,
    });
    assert.equal(settings.getRetrySettings().enabled, enabled);
  });
}

testEachRelease(
  "a failed turn is not repeated until the driver delivers a new message",
  async (t, release) => {
    const driver = new Driver();
    const host = await startEmbeddedPi(t, release, {
      turns: [UNAVAILABLE],
      extensions: [driver.extension],
    });
    driver.deliver("a");
    await waitUntil(() => host.failures.length > 0);
    assert.deepEqual(host.getEvents("auto_retry_start"), []);
    assert.deepEqual(
      host.getEvents("agent_end").map((end) => end.willRetry),
      [false],
    );
    assert.equal(driver.state, "held");
    host.assertOpen(1);

    driver.deliver("b");
    await waitUntil(() => driver.state === "idle");
    assert.deepEqual(driver.acknowledged, ["a", "b"]);
    host.assertOpen(2);
  },
);

testEachRelease("control: the operator's own session retries", async (t, release) => {
  const env = { COTAL_PI_AGENT_DIR: undefined, PI_CODING_AGENT_DIR: undefined };
  const host = await startEmbeddedPi(t, release, { env, turns: [UNAVAILABLE] });
  await host.session.prompt("hi");
  assert.equal(host.getEvents("auto_retry_start").length, 1);
  host.assertOpen(2);
});

/** Fails a turn in a nearly full session, and delivers a message while Pi compacts after it. */
async function raceCompaction(t, driver) {
  const replyToSummary = async (response) => {
    driver.deliver("b");
    await host.drainEventLoop();
    await waitUntil(() => !host.session.isStreaming);
    sendReply(response, OK);
  };
  const host = await createEmbeddedPi(t, RELEASES[0], {
    turns: [UNAVAILABLE],
    summaries: [replyToSummary],
  });
  const sessionManager = host.seedHistory(host.seat.sandbox.project, 120_000);
  await host.start({ sessionManager, extensions: [driver.extension] });
  driver.deliver("a");
  await waitUntil(() => driver.state === "idle" && host.getEvents("compaction_end").length > 0);
  assert.equal(host.getEvents("compaction_end")[0].reason, "threshold");
  const eventTypes = host.events
    .map(({ type }) => type)
    .filter((type) => /^(agent|compaction)_/.test(type));
  return { host, eventTypes };
}

const TURN = ["agent_start", "agent_end"];

test("a message that arrives during post-run compaction gets one turn after it", async (t) => {
  const driver = new Driver();
  const { host, eventTypes } = await raceCompaction(t, driver);
  assert.deepEqual(eventTypes, [...TURN, "compaction_start", "compaction_end", ...TURN]);
  assert.deepEqual(driver.acknowledged, ["a", "b"]);
  host.assertOpen(2);
});

test("control: a driver that does not wait for compaction runs a turn inside it", async (t) => {
  const { eventTypes } = await raceCompaction(t, new Driver({ waitsForCompaction: false }));
  assert.deepEqual(eventTypes, [...TURN, "compaction_start", ...TURN, "compaction_end"]);
});
