// Signals during a wait of `run --retries`.

import assert from "node:assert/strict";
import { constants } from "node:os";
import test from "node:test";

import { RELEASES, assertIncludes, waitUntil } from "../support/index.js";
import { OK } from "../support/seat.js";
import { createErrorReply, createFixture } from "./support.js";

const [PINNED, NEWEST] = RELEASES;
const RUN = "exec pi-retry-control run --job a";
const LONG_RATE_LIMIT = createErrorReply(429, { "retry-after": "500" }, "rate limit");

for (const [release, signal] of [
  [PINNED, "SIGTERM"],
  [NEWEST, "SIGTERM"],
  [NEWEST, "SIGINT"],
  [NEWEST, "SIGKILL"],
]) {
  test(`${release.version}: ${signal} ends a wait, which has the job locked`, async (t) => {
    const fixture = await createFixture(t, release, LONG_RATE_LIMIT, OK);
    const { seat, startShell, runShell, listJobs } = fixture;
    const extension = seat.writeExtension((_pi, { log }) => log(process.pid)).join(" ");
    const { child, done } = startShell(`${RUN} --retries 5 -- ${extension} -p hi`);
    let stderr = "";
    child.stderr.on("data", (text) => (stderr += text));
    await waitUntil(() => stderr.includes("retry 1 of 5"));
    assert.deepEqual(seat.logEntries, [child.pid]);
    const [{ state, retryAt }] = await listJobs();
    assert.deepEqual([state, Date.parse(retryAt) > Date.now()], ["running", true]);
    assert.equal((await runShell("pi-retry-control abandon a")).status, 2);

    child.kill(signal);
    const { status } = await done;
    assert.ok([signal, 128 + constants.signals[signal]].includes(status), String(status));
    if (signal === "SIGTERM") assertIncludes(stderr, "pi-retry-control resume a --retries 5");
    const [job] = await listJobs();
    assert.deepEqual([job.state, job.retryAt, seat.turns.length], ["failed", retryAt, 1]);
    seat.assertHealthy(await runShell(`${RUN} -- ${extension} -p hi`), 2);
    assert.deepEqual(seat.turns[1], seat.turns[0]);
  });
}
