// What a job accepts as its input, and what it leaves behind at each way of ending.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { prepareSeat } from "pi-retry-control/launch";

import { writeShellScript } from "../support/command.js";
import {
  UID,
  UNAVAILABLE,
  assertIncludes,
  assertThrowsCode,
  createSandbox,
  waitUntil,
  writeFile,
} from "../support/index.js";
import {
  JOB_ARGS,
  NO_REPLY,
  createBashCall,
  createJob,
  createStreamedReply,
  getNotices,
  testNewestRelease,
} from "../support/job.js";
import { getPrompts } from "../support/resumes.js";
import { OK, testEachRelease } from "../support/seat.js";

async function killAtRequest(job, args, requestCount) {
  const { child, done } = job.start(args);
  await waitUntil(() => job.seat.turns.length === requestCount);
  child.kill("SIGKILL");
  await done;
}

testNewestRelease(
  "after SIGKILL, an @file must have the content that was sent or that a tool left",
  async (t, release) => {
    const job = await createJob(
      t,
      release,
      createBashCall("echo edited >task.md"),
      NO_REPLY,
      UNAVAILABLE,
    );
    const file = writeFile(`${job.sandbox.project}/task.md`, "sent");
    const args = ["@task.md", "fix"];
    await killAtRequest(job, args, 2);
    writeFile(file, "the user's new text");
    job.assertStopped(await job.runAttempt(args), 2, "ERR_PI_OTHER_PROMPTS", 2);
    for (const [index, content] of ["edited\n", "sent"].entries()) {
      writeFile(file, content);
      job.seat.assertHealthy(await job.runAttempt(args), 3 + index, 75);
    }
  },
);

testNewestRelease("a job that has moved its @file continues", async (t, release) => {
  const job = await createJob(t, release, createBashCall("mv old.js new.js"), UNAVAILABLE, OK);
  writeFile(`${job.sandbox.project}/old.js`, "code");
  job.seat.assertHealthy(await job.runAttempt(["@old.js", "Rename this"]), 2, 75);
  job.seat.assertHealthy(await job.runAttempt(["@old.js", "Rename this"]), 3);
  assert.deepEqual(job.seat.turns[2], job.seat.turns[1]);
});

testEachRelease("a launch that fails leaves no session and no job", async (t, release) => {
  const job = await createJob(t, release, OK);
  const assertNothingLeft = async ({ status }, expectedStatus) => {
    const { stdout } = await job.runSubcommand(["jobs", "--all"]);
    assert.deepEqual(
      [status, job.listSessionFiles(), job.listJobFiles(), stdout],
      [expectedStatus, [], [], "No jobs\n"],
    );
  };
  await assertNothingLeft(await job.runAttempt(["@misspelled.md", "fix"]), 1);
  await assertNothingLeft(
    await job.runInProject(job.getRunCommand(JOB_ARGS, ["fix"]).with(3, "/no/pi")),
    78,
  );
  job.seat.assertHealthy(await job.runAttempt(["fix"]), 1);
  assert.equal(job.listSessionFiles().length, 1);
});

testNewestRelease(
  "after a launch that ends before the gate loads, pi -c opens the operator's session",
  async (t, release) => {
    const job = await createJob(t, release, OK);
    await job.runInProject([...job.seat.pi, "-p", "my own"]);
    assert.equal((await job.runAttempt(["-z", "fix"])).status, 1);
    await job.runInProject([...job.seat.pi, "-c", "-p", "more"]);
    assert.deepEqual(getPrompts(job.seat.turns.at(-1)), ["my own", "more"]);
  },
);

testNewestRelease(
  "after abandon, a job with the same id has an empty conversation",
  async (t, release) => {
    const job = await createJob(t, release, UNAVAILABLE, UNAVAILABLE, OK);
    for (const prompt of ["first", "second"]) {
      assert.equal((await job.runAttempt([prompt])).status, 75);
      assert.equal((await job.runSubcommand(["abandon", "job"])).status, 0);
    }
    job.seat.assertHealthy(await job.runAttempt(["third"]), 3);
    assert.deepEqual(job.seat.turns.map(getPrompts), [["first"], ["second"], ["third"]]);
    assert.equal(job.listSessionFiles().length, 3);
  },
);

testNewestRelease(
  "a truncated answer completes the job, and a rerun prints it with status 1",
  async (t, release) => {
    const job = await createJob(t, release, createStreamedReply("length", { text: "cut" }, 100));
    job.seat.configure({}, { maxTokens: 100 });
    for (let count = 0; count < 2; count++) {
      const result = await job.runAttempt(["fix"], { runArgs: ["--retries", "1"] });
      job.seat.assertHealthy(result, 1, 1);
      assert.equal(result.stdout, "cut\n");
      assert.match(result.stderr, /truncated/);
      assert.doesNotMatch(result.stderr, /to continue/);
    }
    assert.partialDeepStrictEqual(await job.show(), {
      state: "done",
      exitStatus: 1,
      answer: "cut",
    });
  },
);

testNewestRelease(
  "the outcome is recorded although an extension keeps Pi from exiting",
  async (t, release) => {
    const job = await createJob(t, release, UNAVAILABLE, OK);
    const extension = job.seat.writeExtension((pi, { log }) =>
      pi.on("session_shutdown", () => {
        log("shutdown");
        return new Promise(() => setInterval(() => {}, 1000));
      }),
    );
    for (const [index, expected] of [
      { state: "failed", exitStatus: 75, failure: { status: 503 } },
      { state: "done", exitStatus: 0, failure: null },
    ].entries()) {
      const { child, done } = job.start([extension, "fix"]);
      await waitUntil(() => job.seat.logEntries.length > index);
      assert.partialDeepStrictEqual(await job.show(), expected);
      if (expected.state === "done") assert.equal((await job.runAttempt(["fix"])).stdout, "ok\n");
      child.kill("SIGKILL");
      await done;
    }
  },
);

testNewestRelease(
  "the job is locked before Pi starts, against a rerun and against abandon",
  async (t, release) => {
    const job = await createJob(t, release, UNAVAILABLE, OK);
    const { seat, sandbox } = job;
    assert.equal((await job.runAttempt(["fix"])).status, 75);
    const wrapper = writeShellScript(
      `${sandbox.dir}/wrapper`,
      `touch started; until [ -e go ]; do sleep 0.02; done; exec "${seat.pi.join('" "')}" "$@"`,
    );
    const attempt = job.runInProject(job.getRunCommand(JOB_ARGS, ["fix"]).with(3, wrapper));
    await waitUntil(() => fs.existsSync(`${sandbox.project}/started`));
    job.assertStopped(await job.runAttempt(["fix"]), 2, "ERR_PI_JOB_BUSY", 1);
    assert.equal((await job.runSubcommand(["abandon", "job"])).status, 2);
    assert.equal((await job.show()).state, "running");
    writeFile(`${sandbox.project}/go`, "");
    seat.assertHealthy(await attempt, 2);
  },
);

testNewestRelease(
  "a wrapper can close the lock's descriptor, and no tool inherits it",
  async (t, release) => {
    const job = await createJob(
      t,
      release,
      createBashCall("ls -l /proc/$$/fd >fds"),
      UNAVAILABLE,
      OK,
    );
    assert.equal((await job.runAttempt(["fix"])).status, 75);
    assert.doesNotMatch(job.readProjectFile("fds"), /\.lock/);
    const wrapper = writeShellScript(
      `${job.sandbox.dir}/wrapper`,
      `exec bash -c 'exec "$@" 10>&- 11>&-' bash "${job.seat.pi.join('" "')}" "$@"`,
    );
    job.seat.assertHealthy(
      await job.runInProject(job.getRunCommand(JOB_ARGS, ["fix"]).with(3, wrapper)),
      3,
    );
  },
);

testNewestRelease(
  "after a signal, --retries prints the command that continues the job",
  async (t, release) => {
    const job = await createJob(t, release, NO_REPLY);
    const runArgs = ["--retries", "3", "--max-wait", "90s"];
    for (const [index, [signal, status]] of [
      ["SIGINT", "SIGINT"],
      ["SIGTERM", 143],
      ["SIGHUP", 129],
    ].entries()) {
      const { child, done } = job.start(["fix"], { runArgs });
      await waitUntil(() => job.seat.turns.length > index);
      child.kill(signal);
      const result = await done;
      job.seat.assertHealthy(result, index + 1, status);
      assert.equal(
        getNotices(result).at(-1),
        "pi-retry-control: job job: to continue, run: pi-retry-control resume job --retries 3 --max-wait 90s",
      );
      assert.partialDeepStrictEqual(await job.show(), {
        state: "interrupted",
        attemptCount: index + 1,
      });
    }
  },
);

testNewestRelease("--retries makes no job with -c, --no-session or --fork", async (t, release) => {
  const job = await createJob(t, release, { status: 401 });
  const runWith = (...flags) =>
    job.seat.startRunCommand(["--retries", "1"], [flags, "-p", "hi"]).done;
  const listJobs = async () => JSON.parse((await job.runSubcommand(["jobs", "--json"])).stdout);
  const { stderr } = await runWith();
  const [{ id, sessionFile }] = await listJobs();
  assertIncludes(
    stderr,
    `job ${id}: to continue, run: pi-retry-control resume ${id} --retries 1\n`,
  );
  for (const flags of [["--fork", sessionFile], ["-c"], ["--no-session"]]) {
    assert.equal((await runWith(...flags)).status, 1);
  }
  assert.deepEqual([job.seat.turns.length, (await listJobs()).length], [4, 1]);
});

test("prepareSeat rejects resumeFailed, and names the upgrade step", (t) => {
  const { env, seatDir } = createSandbox(t);
  const prepare = () => prepareSeat({ name: "seat", lifecycleUid: UID, env, resumeFailed: true });
  assertThrowsCode(prepare, "ERR_PI_ARGUMENT", "resumeFailed", "run --uid UID --job ID");
  assert.equal(fs.existsSync(seatDir), false);
});

testNewestRelease(
  "sessionDir is read from any settings file that Pi can parse",
  async (t, release) => {
    const job = await createJob(t, release, OK);
    const sessionDir = `${job.sandbox.dir}/sessions`;
    job.seat.configure({ sessionDir, note: "\ud800" });
    job.seat.assertHealthy(await job.runAttempt(["fix"]), 1);
    assert.deepEqual([fs.readdirSync(sessionDir).length, job.listJobFiles()], [2, []]);
  },
);
