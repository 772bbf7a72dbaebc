// Tests `gate.idle()` around a compaction on a terminal, where Pi's own timers run too.

import assert from "node:assert/strict";

import { sendReply } from "../support/provider.ts";
import { UNAVAILABLE, waitUntil } from "../support/index.js";
import { OK, testEachRelease, createSeat } from "../support/seat.js";

function registerHost(pi, { install, log, fs }) {
  const gate = install({ key: "host", onFailure: ({ status }) => log(status) });
  log(process.pid);
  pi.on("session_before_compact", () => {
    void gate.idle().then(() => log("idle"));
    return fs.existsSync("cancel") ? { cancel: true } : undefined;
  });
}

testEachRelease(
  "a seat continues after /compact succeeds, fails or is cancelled",
  async (t, release) => {
    let respondToSummary;
    const seat = await createSeat(t, release, (response, body) => {
      if (JSON.parse(body).tools?.length) {
        return sendReply(
          response,
          body.includes("please fail") ? UNAVAILABLE : { text: "answered" },
        );
      }
      return respondToSummary(response);
    });
    seat.sandbox.useProvider(seat.provider, { compaction: { keepRecentTokens: 1 } });
    const terminal = seat.openTerminal(seat.writeExtension(registerHost), "first");
    await terminal.waitForText("answered");
    const countIdleEvents = () => seat.logEntries.filter((entry) => entry === "idle").length;

    for (const [index, reply] of [OK, UNAVAILABLE, "cancel"].entries()) {
      const earlyIdleCounts = [];
      // Longer than `INACTIVITY_TIMEOUT_MS`, so that only the open request can delay idle().
      respondToSummary = (response) =>
        setTimeout(
          () => earlyIdleCounts.push(countIdleEvents()) && sendReply(response, reply),
          1300,
        );
      if (reply === "cancel") await terminal.submit("!!touch cancel; echo made$?", "made0");
      await terminal.submit("/compact", "");
      await waitUntil(() => countIdleEvents() > index);
      assert.deepEqual(new Set(earlyIdleCounts), new Set(reply === "cancel" ? [] : [index]));
      await terminal.submit(`prompt ${index}`, "answered");
    }
    await terminal.submit("please fail", "503");
    await waitUntil(() => seat.logEntries.includes(503));
    process.kill(seat.logEntries[0], "SIGTERM");
    assert.equal(await terminal.status, 0);
  },
);
