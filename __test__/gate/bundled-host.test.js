// End-to-end test of a host that bundles this package as Cotal does, from launch to exit.

import assert from "node:assert/strict";
import fs from "node:fs";

import { launchBundled } from "../support/bundled.js";
import {
  RELEASES,
  RETRY_ON,
  UNAVAILABLE,
  readJson,
  waitUntil,
  writeFile,
} from "../support/index.js";
import {
  COMPACTION_SETTINGS,
  FULL_CONTEXT,
  OK,
  OVERFLOW,
  testEachRelease,
  createSeat,
} from "../support/seat.js";

// The binary's location is independent of the release, so each release tests one of the two.
testEachRelease(
  "a bundled host on a terminal resumes failures, survives compactions, and exits when retry is enabled",
  async (t, release) => {
    const isBinaryAdjacent = release === RELEASES[0];
    const turns = [UNAVAILABLE, FULL_CONTEXT, UNAVAILABLE, OK, OVERFLOW, OK, OK, OK, UNAVAILABLE];
    const seat = await createSeat(t, release, ...turns);
    const { sandbox, provider } = seat;
    seat.configure(COMPACTION_SETTINGS);
    seat.summaryReplies = [{ ...OK, delay: 100 }];
    seat.prepared = await launchBundled(seat, "standalone.js", isBinaryAdjacent);
    seat.stateFile = seat.launch.env.COTAL_PI_SESSION_STATE;
    const sessionId = seat.launch.env.COTAL_PI_EXPECTED_SESSION;
    const inbox = writeFile(`${sandbox.project}/inbox`, "");
    const driverFile = writeFile(`${sandbox.project}/driver.json`, {
      acknowledged: [],
      failures: [],
    });
    const readDriverState = () => readJson(driverFile);
    const deliverAndWait = async (id) => {
      fs.appendFileSync(inbox, `${id}\n`);
      await waitUntil(() => readDriverState().acknowledged.includes(id));
    };

    const terminal = seat.openTerminal("the first prompt");
    await waitUntil(() => readDriverState().failures.length > 0);
    assert.deepEqual([provider.requests.length, seat.state.status], [1, "running"]);

    await deliverAndWait("a");
    await deliverAndWait("b");
    await deliverAndWait("c");
    await deliverAndWait("d");
    const summaryCount = seat.summaries.length;
    assert.ok(summaryCount >= 2, "one compaction for the threshold, and one for the overflow");
    await terminal.submit("/compact", "");
    await waitUntil(() => seat.summaries.length > summaryCount);
    await deliverAndWait("e");
    assert.deepEqual(seat.turns[3], seat.turns[2], "the failed batch was resumed");
    const failure = { sessionId, model: "lab/m", transient: true, attempt: 1, status: 503 };
    const expected = readDriverState().failures.map(({ time, error }) => ({
      ...failure,
      time,
      error,
    }));
    assert.equal(expected.length, 2);
    assert.deepEqual(readDriverState(), {
      acknowledged: [..."abcde"],
      failures: expected,
    });
    assert.ok(expected[0].time < expected[1].time);

    // The host's extension throws at this reload, and its package is deleted. Retry stays disabled.
    await terminal.submit("/reload", "the launch material is gone");
    fs.rmSync(`${sandbox.dir}/cotal`, { recursive: true });
    await terminal.submit("typed", "503");

    writeFile(sandbox.projectFile, RETRY_ON);
    await terminal.submit("/reload", "pi connector");
    assert.equal(await terminal.status, 0);
    seat.assertEnded(
      terminal.text,
      sandbox.projectFile,
      turns.length + seat.summaries.length,
      sessionId,
    );
    assert.equal(readDriverState().stopped, true);
  },
);
