// A job's identity and record: what counts as the same job, and when its record is removed.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import {
  RELEASES,
  UNAVAILABLE,
  assertIncludes,
  getFileMode,
  readText,
  waitUntil,
  writeFile,
} from "../support/index.js";
import {
  NO_REPLY,
  RESUME_ARGS,
  SESSION_ARGS,
  createBashCall,
  createJob,
  createSessionJob,
  parseEvents,
  testNewestRelease,
  getNotices,
  registerCommands,
} from "../support/job.js";
import { COMMAND } from "../support/process.ts";
import { getPrompts, registerBriefHook } from "../support/resumes.js";
import { OK, pipeInput, testEachRelease } from "../support/seat.js";

const [PINNED, NEWEST] = [RELEASES[0], RELEASES.at(-1)];
const APPEND_CALL = createBashCall("echo once >>ran");

testNewestRelease(
  "different standard input exits 2, and the error names resume and abandon",
  async (t, release) => {
    const job = await createSessionJob(t, release, UNAVAILABLE, OK);
    assert.equal((await job.runAttempt(["review"], { input: "old diff " })).status, 75);
    const rejected = await job.runAttempt(["review"], { input: "new diff " });
    job.assertStopped(rejected, 2, "ERR_PI_OTHER_PROMPTS", 1);
    assertIncludes(rejected.stderr, "resume job", "abandon job");

    assert.equal((await job.runInProject([...COMMAND, "abandon", "job"])).status, 0);
    assert.doesNotMatch(job.listJobFiles().map(readText).join(), /diff|review/);
    job.seat.assertHealthy(await job.runAttempt(["review"], { input: "new diff " }), 2);
    assert.deepEqual([job.getSentPrompts().at(-1), job.listJobFiles()], ["new diffreview", []]);
  },
);

test("an @file that changed between attempts exits 2, and resume uses its old content", async (t) => {
  const job = await createJob(t, NEWEST, UNAVAILABLE, OK);
  const file = writeFile(`${job.sandbox.project}/task.md`, "old task");
  const args = ["@task.md", "fix", "commit"];
  assert.equal((await job.runAttempt(args)).status, 75);
  writeFile(file, "new task");
  const rejected = await job.runAttempt(args);
  job.assertStopped(rejected, 2, "ERR_PI_OTHER_PROMPTS", 1);
  assertIncludes(rejected.stderr, "task.md");

  fs.rmSync(file);
  job.seat.assertHealthy(
    await job.runInProject([...COMMAND, "resume", "job"], { cwd: job.sandbox.home }),
    3,
  );
  assert.deepEqual(job.seat.turns[1], job.seat.turns[0]);
});

testNewestRelease(
  "if the answer cannot be written, the next attempt prints it and runs no tool",
  async (t, release) => {
    const job = await createSessionJob(t, release, APPEND_CALL, { text: "done" });
    const command = job.getRunCommand(RESUME_ARGS, [SESSION_ARGS, "fix"]);
    // The second script's reader has exited before Pi starts.
    for (const script of ['exec "$@" >/dev/full', 'exec > >(:); wait $!; exec "$@"']) {
      const { status, stderr } = await job.runInProject(["bash", "-c", script, "bash", ...command]);
      assert.notEqual(status, 0, stderr);
      assert.equal(job.listJobFiles().length, 1);
    }
    const last = await job.runAttempt(["fix"]);
    job.seat.assertHealthy(last, 2);
    assert.deepEqual(
      [last.stdout, job.readProjectFile("ran"), job.listJobFiles()],
      ["done\n", "once\n", []],
    );
  },
);

testNewestRelease(
  "two projects with one session directory and id have independent jobs",
  async (t, release) => {
    const job = await createSessionJob(t, release, NO_REPLY, OK);
    const args = ["--session-dir", `${job.sandbox.dir}/shared`, "review"];
    const runInOtherProject = () =>
      job.runInProject(pipeInput("diff B ", job.getRunCommand(RESUME_ARGS, [SESSION_ARGS, args])), {
        cwd: job.sandbox.home,
      });
    const { child, done } = job.start(args, { input: "diff A " });
    await waitUntil(() => job.seat.turns.length === 1);
    job.seat.assertHealthy(await runInOtherProject(), 2);
    child.kill("SIGKILL");
    await done;
    job.seat.assertHealthy(await job.runAttempt(args), 3);
    assert.deepEqual(job.seat.turns.map(getPrompts), [
      ["diff Areview"],
      ["diff Breview"],
      ["diff Areview"],
    ]);
  },
);

testNewestRelease(
  "an attempt in a copied workspace names the directory in which it works",
  async (t, release) => {
    const job = await createJob(t, release, UNAVAILABLE, APPEND_CALL, OK);
    const { dir, project } = job.sandbox;
    // The record's name must not grow with the session's: this one has 243 bytes when URL-encoded.
    const command = job.getRunCommand(RESUME_ARGS, [
      "--session",
      `cache/${"漢".repeat(27)}.jsonl`,
      "fix",
    ]);
    const first = await job.runInProject(command);
    assert.deepEqual([first.status, getNotices(first)], [75, []], first.stderr);
    fs.cpSync(project, `${dir}/copy`, { recursive: true });
    const second = await job.runInProject(command, { cwd: `${dir}/copy` });
    job.seat.assertHealthy(second, 3);
    assertIncludes(getNotices(second).join(), `works in "${project}"`);
    assert.deepEqual(
      [job.seat.turns[1], job.readProjectFile("ran")],
      [job.seat.turns[0], "once\n"],
    );
  },
);

testNewestRelease("each command runs once, also if its own turn fails", async (t, release) => {
  const job = await createJob(t, release, UNAVAILABLE, OK, UNAVAILABLE, OK);
  const args = [
    job.seat.writeExtension(registerCommands),
    "/log setup",
    "fix",
    "/say commit",
    "/log cleanup",
  ];
  job.seat.assertHealthy(await job.runAttempt(args), 1, 75);
  const runArgs = ["--earlier-commands", "skip"];
  job.seat.assertHealthy(await job.runAttempt(args, { runArgs }), 3, 75);
  job.seat.assertHealthy(await job.runAttempt(args, { runArgs }), 4);
  assert.deepEqual(job.seat.logEntries, ["setup", "commit", "cleanup"]);
  assert.deepEqual([job.seat.turns[3], (await job.show()).state], [job.seat.turns[2], "done"]);
});

testEachRelease(
  "a prompt template is expanded again when its turn is resumed",
  async (t, release) => {
    const job = await createJob(t, release, OK, UNAVAILABLE, OK);
    writeFile(`${job.sandbox.operatorDir}/prompts/review.md`, "Review $1");
    const args = ["/review a", "/review b", "/review c"];
    job.seat.assertHealthy(await job.runAttempt(args), 2, 75);
    job.seat.assertHealthy(await job.runAttempt(args), 4);
    assert.deepEqual(getPrompts(job.seat.turns[3]), ["Review a", "Review b", "Review c"]);
  },
);

testNewestRelease(
  "a finished --job prints its saved answer without starting Pi",
  async (t, release) => {
    const job = await createJob(t, release, OK, { text: "the answer \ud800" }, { text: "later" });
    const logStart = job.seat.writeExtension((_pi, { log }) => log("started"));
    writeFile(`${job.sandbox.project}/task.md`, "secret task");
    const args = [logStart, "@task.md", "secret prompt", "commit"];
    const first = await job.runAttempt(args, { input: "secret diff\n" });
    assert.deepEqual(first, { status: 0, stdout: "the answer \ufffd\n", stderr: "" });
    const [record, ...otherFiles] = job.listJobFiles();
    assert.deepEqual([otherFiles, getFileMode(record)], [[], 0o600]);
    assert.doesNotMatch(readText(record), /secret|commit|the answer/);

    await job.runInProject([...job.seat.pi, ...SESSION_ARGS, "-p", "by hand"]);
    for (const input of ["secret diff\n", undefined]) {
      assert.partialDeepStrictEqual(await job.runAttempt(args, { input }), {
        status: 0,
        stdout: first.stdout,
      });
    }
    const [header, messageEnd, agentEnd] = parseEvents(
      (await job.runAttempt(["--mode", "json", ...args])).stdout,
    );
    assert.partialDeepStrictEqual(header, { type: "session", id: "job" });
    assert.partialDeepStrictEqual(messageEnd, {
      type: "message_end",
      message: { content: [{ text: "the answer \ud800" }] },
    });
    assert.deepEqual(agentEnd, { type: "agent_end", messages: [messageEnd.message] });

    const assertRejected = async (...attempt) =>
      job.assertStopped(await job.runAttempt(...attempt), 2, "ERR_PI_OTHER_PROMPTS", 3);
    await assertRejected(args.slice(0, -1));
    await assertRejected(args, { input: "other diff" });
    writeFile(`${job.sandbox.project}/task.md`, "other task");
    await assertRejected(args);
    assert.deepEqual(job.seat.logEntries, ["started"]);
  },
);

testNewestRelease(
  "after SIGKILL that follows the last answer, JSON mode prints that answer",
  async (t, release) => {
    const job = await createJob(t, release, { text: "done" });
    const killExtension = job.seat.writeExtension((pi) =>
      pi.on("agent_end", () => process.kill(process.pid, "SIGKILL")),
    );
    assert.equal((await job.runAttempt([killExtension, "fix"])).status, "SIGKILL");
    job.assertStopped(await job.runAttempt(["other"]), 2, "ERR_PI_OTHER_PROMPTS", 1);
    const second = await job.runAttempt(["--mode", "json", "fix"]);
    job.seat.assertHealthy(second, 1);
    const message = { role: "assistant", content: [{ text: "done" }] };
    assert.partialDeepStrictEqual(parseEvents(second.stdout).slice(-2), [
      { type: "message_end", message },
      { type: "agent_end", messages: [message] },
    ]);
  },
);

test("a finished --job whose session was removed exits 2 and sends nothing", async (t) => {
  const job = await createJob(t, PINNED, OK);
  job.seat.assertHealthy(await job.runAttempt(["fix"]), 1);
  fs.rmSync(job.listSessionFiles()[0]);
  job.assertStopped(await job.runAttempt(["fix"]), 2, "ERR_PI_JOB_RECORD", 1);
});

for (const variable of ["PI_CODING_AGENT_SESSION_DIR", "PI_CODING_AGENT_DIR"]) {
  test(`resume without the first attempt's ${variable} continues the same session`, async (t) => {
    const job = await createJob(t, NEWEST, APPEND_CALL, UNAVAILABLE, OK);
    const otherDir = `${job.sandbox.dir}/other`;
    fs.cpSync(job.sandbox.operatorDir, otherDir, { recursive: true });
    assert.equal((await job.runAttempt(["fix"], { env: { [variable]: otherDir } })).status, 75);
    job.seat.configure({ sessionDir: `${job.sandbox.dir}/changed` });
    const resumeJob = () => job.runInProject([...COMMAND, "resume", "job"]);

    const [sessionFile] = fs.globSync(`${otherDir}/**/*.jsonl`);
    fs.renameSync(sessionFile, `${sessionFile}.moved`);
    job.assertStopped(await resumeJob(), 2, "ERR_PI_JOB_RECORD", 2);
    fs.renameSync(`${sessionFile}.moved`, sessionFile);
    job.seat.assertHealthy(await resumeJob(), 3);
    assert.deepEqual(job.seat.turns[2].messages.slice(1), job.seat.turns[1].messages.slice(1));
    assert.partialDeepStrictEqual(await resumeJob(), { status: 0, stdout: "ok\n" });
    assert.deepEqual([job.seat.turns.length, job.readProjectFile("ran")], [3, "once\n"]);
  });
}

testEachRelease("a command's custom message gets the same request again", async (t, release) => {
  const job = await createJob(t, release, UNAVAILABLE, OK);
  const registerNudgeCommand = (pi, { sleep }) => {
    let hasRunEnded = false;
    pi.on("agent_end", () => void (hasRunEnded = true));
    const isTurnOver = (ctx) => hasRunEnded && ctx.isIdle();
    pi.registerCommand("nudge", {
      async handler(_text, ctx) {
        pi.sendMessage({ customType: "nudge", content: "continue" }, { triggerTurn: true });
        while (!isTurnOver(ctx)) await sleep(5);
      },
    });
  };
  const extensions = [registerNudgeCommand, registerBriefHook];
  const args = [extensions.flatMap((it) => job.seat.writeExtension(it)), "-p", "/nudge", "next"];
  assert.equal((await job.runAttempt(args)).status, 75);
  job.seat.assertHealthy(await job.runAttempt(args), 3);
  assert.deepEqual(job.seat.turns[1].messages, job.seat.turns[0].messages);
});
