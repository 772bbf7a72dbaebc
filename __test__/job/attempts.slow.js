// A job exits 0 only when every prompt is answered, and sends no prompt twice.

import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import test from "node:test";

import { COMMAND } from "../support/process.ts";
import {
  RELEASES,
  UNAVAILABLE,
  assertIncludes,
  readText,
  runProcess,
  waitUntil,
  writeFile,
} from "../support/index.js";
import {
  NO_REPLY,
  RESUME_ARGS,
  SESSION_ARGS,
  createJob,
  createSessionJob,
  getNotices,
  testNewestRelease,
} from "../support/job.js";
import { FINISH_CALL, registerFinishTool, getPrompts } from "../support/resumes.js";
import { COMPACTION_SETTINGS, OK, OVERFLOW, TOOL_CALL, testEachRelease } from "../support/seat.js";
import { startTerminal } from "../support/terminal.js";

const NEWEST = RELEASES.at(-1);
const PIXEL = Buffer.from(
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==",
  "base64",
);

testNewestRelease(
  "different prompts exit 2, and so do no prompts before the job's last prompt",
  async (t, release) => {
    const job = await createJob(t, release, UNAVAILABLE, OK, UNAVAILABLE, OK);
    assert.equal((await job.runAttempt(["fix", "commit"])).status, 75);
    for (const other of [[], ["fix"], ["fix", "push"]]) {
      job.assertStopped(await job.runAttempt(other), 2, "ERR_PI_OTHER_PROMPTS", 1);
    }
    assert.equal((await job.runAttempt(["fix", "commit"])).status, 75);
    const last = await job.runAttempt([]);
    job.seat.assertHealthy(last, 4);
    assert.deepEqual(job.getSentPrompts(), ["fix", "fix", "commit", "commit"]);
    assert.match(getNotices(last).join("|"), /at prompt 2 of 2$/);
  },
);

testNewestRelease(
  "a job without a prompt is identified by its standard input and files",
  async (t, release) => {
    const job = await createSessionJob(t, release, UNAVAILABLE, OK);
    writeFile(`${job.sandbox.project}/a.md`, "content");
    assert.equal((await job.runAttempt(["@a.md"], { input: "one task" })).status, 75);
    job.assertStopped(
      await job.runAttempt(["@a.md"], { input: "another" }),
      2,
      "ERR_PI_OTHER_PROMPTS",
      1,
    );
    job.seat.assertHealthy(await job.runAttempt(["@a.md"], { input: "one task" }), 2);
    assert.deepEqual(job.seat.turns[1], job.seat.turns[0]);
    // With nothing to continue and nothing to send, it ends as Pi does.
    job.seat.assertHealthy(await job.runAttempt([]), 2);
  },
);

testNewestRelease(
  "an empty prompt and the prompt after it are each answered once",
  async (t, release) => {
    const job = await createSessionJob(t, release, OK, OK, UNAVAILABLE, OK);
    const args = ["-p", "fix", "", "commit"];
    assert.equal((await job.runAttempt(args)).status, 75);
    job.seat.assertHealthy(await job.runAttempt(args), 4);
    assert.deepEqual(job.seat.turns[3], job.seat.turns[2]);
    assert.deepEqual(getPrompts(job.seat.turns[3]).filter(Boolean), ["fix", "commit"]);

    job.seat.assertHealthy(await job.runAttempt(["-p", ""], { input: "only input" }), 5);
    assert.equal(job.getSentPrompts().at(-1), "only input");
  },
);

testNewestRelease(
  "after SIGKILL, resume sends the first attempt's image although its file has changed",
  async (t, release) => {
    const job = await createJob(t, release, NO_REPLY, OK);
    job.seat.configure({}, { input: ["text", "image"] });
    const file = writeFile(`${job.sandbox.project}/shot.png`, PIXEL);
    const { child, done } = job.start(["@shot.png", "describe"]);
    await waitUntil(() => job.seat.turns.length === 1);
    child.kill("SIGKILL");
    await done;
    writeFile(file, "no image any more");
    job.seat.assertHealthy(await job.runSubcommand(["resume", "job"]), 2);
    assertIncludes(job.seat.provider.requests[1], "image/png");
    assert.deepEqual(job.seat.turns[1], job.seat.turns[0]);
  },
);

testNewestRelease(
  "a terminating tool completes the job, and the next job starts normally",
  async (t, release) => {
    const job = await createSessionJob(t, release, FINISH_CALL, OK);
    const tool = job.seat.writeExtension(registerFinishTool);
    job.seat.assertHealthy(await job.runAttempt([tool, "extract"]), 1);
    const next = await job.runAttempt([tool, "another"]);
    job.seat.assertHealthy(next, 2);
    assert.deepEqual([job.getSentPrompts(), getNotices(next)], [["extract", "another"], []]);
  },
);

testNewestRelease(
  "an input handler can complete a prompt, but a handled replay exits 1",
  async (t, release) => {
    const job = await createJob(t, release, UNAVAILABLE, OK);
    const hook = job.seat.writeExtension((pi, { fs: files }) =>
      pi.on("input", ({ text }) => {
        const isHandled = text === "ping" || (text === "fix" && files.existsSync("handle"));
        return isHandled ? { action: "handled" } : undefined;
      }),
    );
    const args = [hook, "--mode", "json", "ping", "fix", "commit", "ping"];
    assert.equal((await job.runAttempt(args)).status, 75);
    const flag = writeFile(`${job.sandbox.project}/handle`, "");
    job.assertStopped(await job.runAttempt(args), 1, "ERR_PI_JOB_UNFINISHED", 1);
    fs.rmSync(flag);
    job.seat.assertHealthy(await job.runAttempt(args), 3);
    assert.deepEqual(
      [job.getSentPrompts(), (await job.show()).state],
      [["fix", "fix", "commit"], "done"],
    );
  },
);

testEachRelease("an abort exits 1, and the next attempt continues the turn", async (t, release) => {
  const job = await createJob(t, release, TOOL_CALL, OK);
  const abortExtension = job.seat.writeExtension((pi) =>
    pi.on("tool_result", (_event, ctx) => ctx.abort()),
  );
  for (const mode of ["json", "text"]) {
    job.seat.replies = [TOOL_CALL, OK];
    const { status } = await job.runAttempt([abortExtension, "--mode", mode, "fix", "commit"]);
    assert.deepEqual([status, job.getSentPrompts().includes("commit")], [1, false]);
  }
  job.seat.assertHealthy(await job.runAttempt(["fix", "commit"]), 4);
  assert.deepEqual(job.getSentPrompts(), ["fix", "fix", "fix", "commit"]);
});

testNewestRelease(
  "process.exit(0) in an extension before the last prompt exits 1",
  async (t, release) => {
    const job = await createJob(t, release, OK);
    const exitExtension = job.seat.writeExtension((pi) =>
      pi.on("agent_end", () => process.exit(0)),
    );
    job.assertStopped(
      await job.runAttempt([exitExtension, "fix", "commit"]),
      1,
      "ERR_PI_JOB_UNFINISHED",
      1,
    );
    job.seat.assertHealthy(await job.runAttempt([exitExtension, "fix", "commit"]), 2);
    assert.deepEqual([job.getSentPrompts(), (await job.show()).state], [["fix", "commit"], "done"]);
  },
);

testNewestRelease(
  "after SIGKILL that follows the last answer, nothing is sent again",
  async (t, release) => {
    const job = await createSessionJob(t, release, OK);
    const killExtension = job.seat.writeExtension((pi) =>
      pi.on("agent_end", () => process.kill(process.pid, "SIGKILL")),
    );
    await job.runAttempt([killExtension, "fix"]);
    const again = await job.runAttempt([killExtension, "fix"]);
    job.seat.assertHealthy(again, 1);
    assert.equal(again.stdout, "ok\n");
    job.seat.assertHealthy(await job.runAttempt(["another job"]), 2);
    assert.deepEqual([job.getSentPrompts(), job.listJobFiles()], [["fix", "another job"], []]);
  },
);

testNewestRelease("a removed session starts a new job, with a notice", async (t, release) => {
  const job = await createJob(t, release, TOOL_CALL, NO_REPLY, OK);
  const { child, done } = job.start(["fix", "commit"], { input: "old " });
  await waitUntil(() => job.seat.turns.length === 2);
  child.kill("SIGKILL");
  await done;
  fs.rmSync(job.listSessionFiles()[0]);
  const restarted = await job.runAttempt(["fix", "commit"], { input: "new " });
  job.seat.assertHealthy(restarted, 4);
  assert.match(
    getNotices(restarted).join("|"),
    /^[^|]+ was removed, so this attempt starts a new job$/,
  );
  assert.deepEqual(job.getSentPrompts().slice(2), ["newfix", "commit"]);
});

testNewestRelease(
  "a damaged record or a changed session exits 2 and keeps the record",
  async (t, release) => {
    const job = await createJob(t, release, OK, UNAVAILABLE, OK);
    const args = ["fix", "commit"];
    assert.equal((await job.runAttempt(args)).status, 75);
    const [[input, record], [session]] = [job.listJobFiles(), job.listSessionFiles()];
    const [recordText, sessionText] = [readText(record), readText(session)];
    const assertRejected = async (fragments, requestCount) => {
      const outcome = await job.runAttempt(args);
      job.assertStopped(outcome, 2, "ERR_PI_JOB_RECORD", requestCount);
      assertIncludes(outcome.stderr, ...fragments);
      assert.deepEqual(job.listJobFiles(), [input, record]);
    };

    writeFile(record, recordText.slice(0, 40));
    await assertRejected(["damaged", path.basename(record)], 2);
    writeFile(record, recordText);
    writeFile(
      session,
      sessionText.slice(0, sessionText.indexOf("\n", sessionText.indexOf('"fix"')) + 1),
    );
    await assertRejected(["messages are missing", "abandon job"], 2);
    writeFile(session, sessionText);
    await runProcess([...job.seat.pi, ...SESSION_ARGS, "-p", "by hand"], {
      cwd: job.sandbox.project,
      env: job.sandbox.env,
    });
    await assertRejected(["not part of", "abandon job"], 3);
  },
);

/** `RLIMIT_FSIZE` simulates a full disk. */
const runWithFileSizeLimit = (bytes, { seat, sandbox }, args) => {
  // Unlike a full disk, the limit also raises SIGXFSZ, on which a dependency of Pi would exit.
  const ignoreSignal = seat.writeExtension(() => void process.on("SIGXFSZ", () => {}));
  const command = [
    ...COMMAND,
    "run",
    "--pi",
    seat.release.cli,
    ...RESUME_ARGS,
    "--",
    ...SESSION_ARGS,
    ...ignoreSignal,
    ...args,
  ];
  const env = { ...sandbox.env, NODE_DISABLE_COMPILE_CACHE: "1", JITI_FS_CACHE: "false" };
  const prefix = ["sh", "-c", 'trap "" XFSZ; exec "$@"', "sh", "prlimit", `--fsize=${bytes}`];
  return runProcess([...prefix, ...command], { cwd: sandbox.project, env });
};

testNewestRelease("after a full disk, the next attempt repeats no tool", async (t, release) => {
  const large = {
    tool: "bash",
    input: { command: "echo once >>ran; yes | head -c 3000 | tr '\\n' x; printf '%040000d' 0" },
  };
  const job = await createSessionJob(t, release, OK, large, OK);
  job.seat.assertHealthy(
    await job.seat.startRunCommand([], ["--no-session", "-p", "make the seat"]).done,
    1,
  );

  const long = "x".repeat(40_000);
  job.assertStopped(await runWithFileSizeLimit(30_000, job, [long]), 78, "ERR_PI_IO", 1);
  const full = await runWithFileSizeLimit(30_000, job, ["fix", "commit"]);
  assert.deepEqual([full.status, job.listJobFiles().length], [1, 2], full.stderr);
  const next = await job.runAttempt(["fix", "commit"]);
  assert.equal(next.status, 0, next.stderr);
  assert.deepEqual(getPrompts(job.seat.turns.at(-1)), ["fix", "commit"]);
  assert.equal(readText(`${job.sandbox.project}/ran`), "once\n");
});

testNewestRelease("a record that cannot be updated aborts the run", async (t, release) => {
  const blockRecord =
    "for r in ../home/.pi/agent/sessions/*/.job-*[0-9a-f].json; do rm $r; mkdir $r; done";
  const job = await createJob(t, release, { tool: "bash", input: { command: blockRecord } }, OK);
  const followUpExtension = job.seat.writeExtension((pi) =>
    pi.on("tool_result", () => pi.sendUserMessage("more", { deliverAs: "followUp" })),
  );
  job.assertStopped(await job.runAttempt([followUpExtension, "fix", "commit"]), 1, "ERR_PI_IO", 2);
});

testEachRelease(
  "a failed summary exits 75 with its error, and the next attempt completes",
  async (t, release) => {
    const job = await createJob(t, release, OK, OVERFLOW, OVERFLOW, { text: "done" });
    job.seat.summaryReplies = [UNAVAILABLE, OK];
    job.seat.configure(COMPACTION_SETTINGS);
    const { status, stderr } = await job.runAttempt(["a", "b"]);
    assert.equal(status, 75);
    assert.match(stderr, /^503/m);
    const second = await job.runAttempt(["a", "b"]);
    assert.deepEqual([second.status, second.stdout, job.seat.turns.length], [0, "done\n", 4]);
  },
);

test("Pi's own -- keeps a job in print mode on a terminal", async (t) => {
  const { seat, sandbox } = await createJob(t, NEWEST, { text: "printed" });
  const command = [
    ...COMMAND,
    "run",
    "--pi",
    NEWEST.cli,
    ...RESUME_ARGS,
    "--",
    ...SESSION_ARGS,
    "--",
    "-x",
  ];
  const terminal = startTerminal(t, command, { cwd: sandbox.project, env: sandbox.env });
  assert.equal(await terminal.status, 0);
  assert.deepEqual(seat.turns.map(getPrompts), [["-x"]]);
  assertIncludes(terminal.text, "printed");
});

// On the pin, each `input` handler delays such a follow-up, and too many make it miss its turn.
testEachRelease(
  "a follow-up from agent_end precedes the next prompt with two gates",
  async (t, release) => {
    const job = await createJob(t, release, { text: "first" }, OK);
    const host = job.seat.writeExtension((pi, { install }) => {
      install({ key: "host" });
      for (let count = 0; count < 3; count++) pi.on("input", () => {});
      pi.on("agent_end", ({ messages }) => {
        const isFirstAnswer = messages.at(-1).content[0].text === "first";
        if (isFirstAnswer) pi.sendUserMessage("follow up", { deliverAs: "followUp" });
      });
    });
    job.seat.assertHealthy(await job.runAttempt([host, "a", "b"]), 3);
    assert.deepEqual(job.getSentPrompts(), ["a", "follow up", "b"]);
  },
);

testNewestRelease(
  "an abort after an answer exits 1, and the next attempt sends the next prompt",
  async (t, release) => {
    const job = await createJob(t, release, OK);
    const abortExtension = job.seat.writeExtension((pi) =>
      pi.on("turn_end", (_event, ctx) => ctx.abort()),
    );
    job.assertStopped(
      await job.runAttempt([abortExtension, "fix", "commit"]),
      1,
      "ERR_PI_JOB_UNFINISHED",
      1,
    );
    job.seat.assertHealthy(await job.runAttempt(["fix", "commit"]), 2);
    assert.deepEqual(job.getSentPrompts(), ["fix", "commit"]);
  },
);

testEachRelease("no prompt is sent while Pi shuts down after a signal", async (t, release) => {
  const job = await createJob(t, release, OK);
  const signalExtension = job.seat.writeExtension((pi, { sleep }) => {
    const quitting = Promise.withResolvers();
    pi.on("session_shutdown", () => {
      quitting.resolve();
      return sleep(500);
    });
    pi.registerCommand("term", {
      async handler() {
        process.kill(process.pid, "SIGTERM");
        await Promise.race([quitting.promise, sleep(10_000)]);
      },
    });
  });
  const { status } = await job.runAttempt([signalExtension, "fix", "/term", "commit"]);
  assert.deepEqual(
    [status === 0, job.getSentPrompts(), job.listJobFiles().length],
    [false, ["fix"], 2],
  );
});

testNewestRelease(
  "a failure before a command that replaces the session exits 75",
  async (t, release) => {
    const { seat } = await createJob(t, release, UNAVAILABLE, OK);
    seat.assertHealthy(
      await seat.startRunCommand([], [seat.commandExtension, "-p", "a", "/new-session", "b"]).done,
      1,
      75,
    );
  },
);

test("no record is written without a job option", async (t) => {
  const job = await createJob(t, NEWEST, UNAVAILABLE, { text: "answered" });
  assert.equal((await job.seat.startRunCommand([], [SESSION_ARGS, "-p", "fix"]).done).status, 75);
  assert.deepEqual(job.listJobFiles(), []);
});
