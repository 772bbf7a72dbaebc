// `run --retries` with the real Pi: the retry count, waits, output, modes and exit statuses.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import test from "node:test";

import { COMMAND } from "../support/command.js";
import { RELEASES, UNAVAILABLE, assertIncludes, waitUntil, writeFile } from "../support/index.js";
import { createStreamedReply } from "../support/job.js";
import { createTruncatedStream } from "../support/resumes.js";
import { COMPACTION_SETTINGS, OK, OVERFLOW, TOOL_CALL, testEachRelease } from "../support/seat.js";
import { startTerminal } from "../support/terminal.js";
import { createErrorReply, createFixture, createUsageLimit, getJobLines } from "./support.js";

const NEWEST = RELEASES.at(-1);
const RUN_ONE_RETRY = "pi-retry-control run --retries 1 --max-wait 0";

testEachRelease("isolated failures reset the count", async (t, release) => {
  const dropped = createTruncatedStream({ content: "partial" });
  const replies = [UNAVAILABLE, TOOL_CALL, dropped, { text: "first" }, { text: "final" }];
  const { seat, runShell, listJobs, getSentPrompts } = await createFixture(t, release, ...replies);
  const result = await runShell("echo diff | pi-retry-control run --retries 1 -- -p Fix Commit");

  seat.assertHealthy(result, 5);
  assert.equal(result.stdout, "final\n");
  assert.deepEqual([seat.turns[1], seat.turns[3]], [seat.turns[0], seat.turns[2]]);
  assert.match(getSentPrompts()[4].join("|"), /^diff\s*Fix\|Commit$/);
  const [first, second, ...rest] = getJobLines(result.stderr);
  assert.match(first, /^lab\/m failed \(HTTP 503\); retry 1 of 1 in [01](\.\d)?s$/);
  assert.match(second, /^lab\/m failed \(.+\); retry 1 of 1 in [01](\.\d)?s$/);
  assert.deepEqual([rest, await listJobs()], [[], []]);
});

testEachRelease("exhausted retries exit with 75, and the job can continue", async (t, release) => {
  const { seat, sandbox, runShell } = await createFixture(t, release, UNAVAILABLE, UNAVAILABLE, OK);
  const failed = await runShell(`${RUN_ONE_RETRY} -- -p hi`);
  seat.assertHealthy(failed, 2, 75);
  assert.equal(failed.stdout, "");

  const [, exhausted, continuation] = getJobLines(failed.stderr);
  assert.equal(exhausted, "lab/m failed (HTTP 503); --retries 1 is exhausted");
  const resumed = await runShell(/^to continue, run: (.*)/.exec(continuation)[1], {
    cwd: sandbox.home,
  });
  seat.assertHealthy(resumed, 3);
  assert.deepEqual([resumed.stdout, seat.turns[2]], ["ok\n", seat.turns[0]]);
});

testEachRelease("a permanent failure is not retried, and names the model", async (t, release) => {
  const { seat, runShell } = await createFixture(t, release, { status: 401 });
  const result = await runShell("pi-retry-control run --retries 5 -- -p hi");
  seat.assertHealthy(result, 1, 1);
  assert.equal(getJobLines(result.stderr)[0], "lab/m failed (HTTP 401); a retry would not help");
});

test("a usage limit is waited out only within --max-wait, also by a rerun", async (t) => {
  const requestTimes = [];
  const replies = ["1", "7200"].map((seconds) => (response) => {
    requestTimes.push(Date.now());
    createUsageLimit({ "retry-after": seconds })(response);
  });
  const { seat, runShell, listJobs } = await createFixture(t, NEWEST, ...replies);
  const command = "pi-retry-control run --job a --retries 5 --max-wait 1h -- -p hi";
  const result = await runShell(command);

  seat.assertHealthy(result, 2, 75);
  assert.ok(requestTimes[1] - requestTimes[0] >= 1000);
  const [waited, exceeded] = getJobLines(result.stderr);
  assert.match(waited, /^lab\/m failed \(usage limit\); retry 1 of 5 in [12](\.\d)?s$/);
  const [, printedTime] = /a wait of 2h exceeds --max-wait, so retry at (.*)/.exec(exceeded);
  const [{ retryAt }] = await listJobs();
  for (const time of [printedTime, retryAt]) {
    const failureTime = Date.parse(time) - 7_200_000;
    assert.ok(failureTime >= requestTimes[1] && failureTime <= Date.now() + 1000, time);
  }

  for (let round = 0; round < 2; round++) {
    const rerun = await runShell(command);
    seat.assertHealthy(rerun, 2, 75);
    assertIncludes(rerun.stderr, "the retry time of lab/m has not passed; a wait of ");
  }
  assert.equal((await listJobs())[0].retryAt, retryAt);
});

test("a rerun waits for the recorded retry time", async (t) => {
  const limit = createUsageLimit({ "retry-after": "4" });
  const { seat, runShell, listJobs } = await createFixture(t, NEWEST, limit, OK);
  seat.assertHealthy(await runShell("pi-retry-control run --job a -- -p hi"), 1, 75);
  const [{ retryAt }] = await listJobs();
  seat.assertHealthy(await runShell("pi-retry-control run --job a --retries 0 -- -p hi"), 2);
  assert.ok(Date.now() >= Date.parse(retryAt));
});

test("the exit status says whether a later request can succeed", async (t) => {
  const rows = [
    [429, "Rate limit reached. Please try again in 2s. Upgrade at /settings/billing", 75],
    [429, "You exceeded your current quota. Check your billing details.", 1],
    [413, "Request too large. Please try again in 2s. Upgrade at /settings/billing", 1],
  ];
  const replies = rows.map(([status, message]) => createErrorReply(status, {}, message));
  const { seat, runShell } = await createFixture(t, RELEASES[0], ...replies);
  for (const [index, [, , expectedStatus]] of rows.entries()) {
    seat.assertHealthy(await runShell("pi-retry-control run -- -p hi"), index + 1, expectedStatus);
  }
});

test("a reset time without a time zone exits with 75 at once", async (t) => {
  const message = "Usage limit reached for 5 hour. Your limit will reset at 2027-01-08 18:00:00";
  const { seat, runShell } = await createFixture(t, NEWEST, createErrorReply(429, {}, message));
  const result = await runShell("pi-retry-control run --retries 5 -- -p hi");
  seat.assertHealthy(result, 1, 75);
  assertIncludes(result.stderr, "lab/m failed (usage limit); its reset time has no time zone");
});

test("a truncated response whose summary fails does not reset the count", async (t) => {
  const truncated = createStreamedReply("length", { text: "half" });
  const { seat, runShell } = await createFixture(t, NEWEST, OK, truncated);
  seat.configure(COMPACTION_SETTINGS);
  seat.summaryReplies = [UNAVAILABLE];
  const { status, stderr } = await runShell(`${RUN_ONE_RETRY} -- -p first second`);
  assert.deepEqual([status, seat.turns.length], [75, 3], stderr);
  assertIncludes(stderr, "--retries 1 is exhausted");
});

testEachRelease(
  "a failed summary for an overflow leaves the job able to finish",
  async (t, release) => {
    const { seat, runShell } = await createFixture(t, release, OK, OVERFLOW, OVERFLOW, OK);
    seat.configure(COMPACTION_SETTINGS);
    seat.summaryReplies = [UNAVAILABLE, OK];
    const command = `${RUN_ONE_RETRY} --job a -- -p first second`;
    // Before 0.87.0, print mode has ended by the time that the failure is known.
    if (release !== NEWEST) assert.equal((await runShell(command)).status, 75);
    const { status, stdout, stderr } = await runShell(command);
    assert.deepEqual([status, stdout, seat.turns.length], [0, "ok\n", 4], stderr);
  },
);

testEachRelease("JSON mode has one header, and Pi's own willRetry", async (t, release) => {
  const { seat, runShell } = await createFixture(t, release, UNAVAILABLE, OK);
  const result = await runShell(`${RUN_ONE_RETRY} -- --mode json hi`);
  seat.assertHealthy(result, 2);
  const events = result.stdout.trim().split("\n").map(JSON.parse);
  const getEvents = (type) => events.filter((event) => event.type === type);
  assert.deepEqual(
    [getEvents("session").length, getEvents("agent_settled").length],
    [1, release === NEWEST ? 1 : 0],
  );
  assert.deepEqual(
    getEvents("agent_end").map(({ willRetry }) => willRetry),
    [false, false],
  );
});

test("Pi's flags for a session without an id run without a job", async (t) => {
  const { seat, sandbox, runShell, listJobs } = await createFixture(t, NEWEST, OK);
  await runShell("pi --session-id first -p hi");
  writeFile(`${sandbox.operatorDir}/prompts/review.md`, "Review $1");
  for (const flags of [
    "-c",
    "--no-session",
    "--fork first",
    "--models lab/m --api-key key --no-session",
  ]) {
    seat.replies = [UNAVAILABLE, OK];
    const { status, stdout, stderr } = await runShell(
      `echo /review src | ${RUN_ONE_RETRY} -- ${flags} -p`,
    );
    assert.deepEqual([status, stdout], [0, "ok\n"], stderr);
    assert.equal(stderr, "pi-retry-control: lab/m failed (HTTP 503); retry 1 of 1 now\n");
    assert.deepEqual(seat.turns.at(-1), seat.turns.at(-2));
  }
  assert.deepEqual(await listJobs(), []);
});

test("an extension that keeps a handle open does not prevent the answer", async (t) => {
  const { seat, startShell } = await createFixture(t, RELEASES[0], UNAVAILABLE, OK);
  const extension = seat.writeExtension(() => void setInterval(() => {}, 1000)).join(" ");
  const { child } = startShell(`exec ${RUN_ONE_RETRY} -- ${extension} -p hi`);
  assert.deepEqual(await once(child.stdout, "data"), ["ok\n"]);
});

testEachRelease("on a terminal, Pi shows a countdown and then the answer", async (t, release) => {
  const rateLimit = createErrorReply(429, { "retry-after": "1" }, "slow down");
  const { seat, options } = await createFixture(t, release, rateLimit, { text: "the answer" });
  const terminal = startTerminal(t, [...COMMAND, "run", "--retries", "1", "--", "hi"], options);
  await terminal.waitForText("the answer");
  assertIncludes(terminal.text, "retry 1 of 1 in", "failed with HTTP 429. Resuming in 1s");
  terminal.sendKeys("\u0004");
  assert.deepEqual([await terminal.status, seat.turns[1]], [0, seat.turns[0]]);
});

testEachRelease("over RPC, a prompt is retried", async (t, release) => {
  const { seat, options } = await createFixture(t, release, UNAVAILABLE, { text: "the answer" });
  const args = ["run", "--retries", "1", "--max-wait", "0", "--", "--mode", "rpc"];
  const child = spawn(COMMAND[0], args, options);
  t.after(() => child.kill("SIGKILL"));
  let output = "";
  child.stdout.setEncoding("utf8").on("data", (text) => (output += text));
  child.stdin.write(`${JSON.stringify({ type: "prompt", message: "hi" })}\n`);
  await waitUntil(() => output.includes("the answer"));
  child.stdin.end();
  assert.deepEqual([await once(child, "close"), seat.turns[1]], [[0, null], seat.turns[0]]);
});
