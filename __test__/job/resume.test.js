// The common cases of a job.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import {
  RELEASES,
  UNAVAILABLE,
  assertIncludes,
  getFileMode,
  readText,
  runProcess,
  waitUntil,
  writeFile,
} from "../support/index.js";
import { RESUME_ARGS, SESSION_ARGS, createJob, getNotices } from "../support/job.js";
import { registerBriefHook, getPrompts } from "../support/resumes.js";
import { OK, testEachRelease, createSeat } from "../support/seat.js";

testEachRelease(
  "later attempts send the first attempt's input, then the remaining prompts",
  async (t, release) => {
    const editCall = { tool: "write", input: { path: "TODO.md", content: "all done" } };
    const job = await createJob(
      t,
      release,
      editCall,
      UNAVAILABLE,
      UNAVAILABLE,
      { text: "fixed" },
      OK,
    );
    const { seat, sandbox } = job;
    writeFile(`${sandbox.project}/TODO.md`, "an item");
    const env = { COTAL_PI_FAILURES: `${sandbox.dir}/failures` };
    const args = [seat.writeExtension(registerBriefHook), "@TODO.md", "fix it", "commit"];
    const first = await job.runAttempt(args, { input: "a diff\n", env });
    assert.deepEqual(job.listJobFiles().map(getFileMode), [0o600, 0o600]);
    const second = await job.runAttempt([...args, "--model", "lab/m"], {
      input: "a diff\n",
      env,
    });
    const third = await job.runAttempt(args, { env });
    assert.deepEqual(
      [first, second, third].map(({ status, stdout }) => [status, stdout]),
      [
        [75, ""],
        [75, ""],
        [0, "ok\n"],
      ],
    );
    const [, failed, ...resumed] = seat.provider.requests.slice(0, 4);
    assertIncludes(failed, "You are on a diff<file", "an item");
    assert.deepEqual(
      [resumed, seat.turns.length, (await job.show()).state],
      [[failed, failed], 5, "done"],
    );

    const notice = /^pi-retry-control: job job: continuing at prompt 1 of 2$/;
    assert.deepEqual([getNotices(first), getNotices(third)], [[], getNotices(second)]);
    assert.match(getNotices(second).join("|"), notice);
    assert.doesNotMatch(third.stderr, /pi connector/);
    const failures = readText(env.COTAL_PI_FAILURES)
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line));
    assert.equal(failures.length, 2);
    assert.partialDeepStrictEqual(
      failures,
      [1, 2].map((attempt) => ({ sessionId: "job", transient: true, attempt, status: 503 })),
    );
    assert.equal(getFileMode(env.COTAL_PI_FAILURES), 0o600);

    // Plain Pi opens a session that has resume markers.
    const plain = await runProcess([...seat.pi, ...SESSION_ARGS, "-p", "more"], {
      cwd: sandbox.project,
      env: sandbox.env,
    });
    assert.equal(plain.stdout, "ok\n");
    const prompts = getPrompts(seat.turns.at(-1)).filter((text) => text !== "a brief");
    assert.deepEqual(prompts.slice(1), ["commit", "more"]);
  },
);

testEachRelease(
  "a concurrent attempt exits 2, and a killed attempt's input is sent again",
  async (t, release) => {
    const job = await createJob(t, release, () => {}, OK);
    const { child, done } = job.start([], { input: "the whole task" });
    await waitUntil(() => job.seat.turns.length === 1);
    job.assertStopped(
      await job.runAttempt([], { input: "the whole task" }),
      2,
      "ERR_PI_JOB_BUSY",
      1,
    );
    child.kill("SIGKILL");
    await done;

    const { status, stdout } = await job.runAttempt(["--mode", "json"]);
    assert.deepEqual(
      [status, job.seat.turns[1], (await job.show()).state],
      [0, job.seat.turns[0], "done"],
    );
    assertIncludes(stdout, '"type":"agent_end"');
  },
);

test("flags that do not select one session exit 2 and create nothing", async (t) => {
  const seat = await createSeat(t, RELEASES[0]);
  const invalidFlags = [
    [],
    ["-c"],
    ...["--continue", "--no-session"].map((flag) => [...SESSION_ARGS, flag]),
  ];
  const flagAsValue = ["--system-prompt", "--session-id"];
  for (const flags of [...invalidFlags, flagAsValue, [...SESSION_ARGS, "--mode", "rpc"]]) {
    const { status, stderr } = await seat.startRunCommand(RESUME_ARGS, [flags, "-p", "hi"]).done;
    assert.equal(status, 2);
    seat.assertEnded(stderr, "--resume-failed", 0);
  }
  assert.deepEqual(fs.globSync(`${seat.sandbox.seatRoot}/*`), []);
});
