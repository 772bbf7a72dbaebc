// Turns that resemble an answer and are none, and the reverse. Status 0 requires a real answer.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import {
  RELEASES,
  UNAVAILABLE,
  assertIncludes,
  readJson,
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
  testNewestRelease,
  createStreamedReply,
  registerCommands,
} from "../support/job.js";
import { getPrompts } from "../support/resumes.js";
import { COMPACTION_SETTINGS, OK, TOOL_CALL, testEachRelease } from "../support/seat.js";

const NEWEST = RELEASES.at(-1);

/** Writes its pid to the file `pid`, and runs until it is killed. */
const BLOCKING_CALL = createBashCall("echo $$ >pid.tmp; mv pid.tmp pid; exec sleep 120");

async function waitForToolPid(t, job) {
  await waitUntil(() => fs.existsSync(`${job.sandbox.project}/pid`));
  const pid = Number(job.readProjectFile("pid"));
  t.after(() => isRunning(pid) && process.kill(pid, "SIGKILL"));
  return pid;
}

/** A container's init process does not always reap an orphan, so a zombie counts as stopped. */
function isRunning(pid) {
  try {
    return !readText(`/proc/${pid}/stat`).includes(") Z ");
  } catch {
    return false;
  }
}

test("a truncated response whose summary fails exits 75, and the next attempt continues", async (t) => {
  const truncated = createStreamedReply("length", { text: "half" });
  const job = await createJob(t, NEWEST, TOOL_CALL, TOOL_CALL, TOOL_CALL, truncated, OK);
  job.seat.configure(COMPACTION_SETTINGS);
  job.seat.summaryReplies = [UNAVAILABLE, OK];
  const env = { COTAL_PI_FAILURES: `${job.sandbox.dir}/failures` };
  const first = await job.runAttempt(["fix", "commit"], { env });
  assert.deepEqual(
    [first.status, first.stdout, job.getSentPrompts()],
    [75, "", Array(4).fill("fix")],
    first.stderr,
  );
  assert.partialDeepStrictEqual(JSON.parse(readText(env.COTAL_PI_FAILURES)), {
    transient: true,
    status: 503,
  });

  const second = await job.runAttempt(["fix", "commit"]);
  assert.deepEqual([second.status, job.seat.turns.length], [0, 6], second.stderr);
  assert.deepEqual(
    job
      .getSentPrompts()
      .slice(4)
      .map((prompt) => prompt === "commit"),
    [false, true],
  );
});

testEachRelease(
  'a tool call with finish_reason "stop" is continued after SIGKILL, once the tool has ended',
  async (t, release) => {
    const job = await createJob(t, release, createStreamedReply("stop", BLOCKING_CALL), {
      text: "done",
    });
    const { child, done } = job.start(["fix"]);
    const pid = await waitForToolPid(t, job);
    child.kill("SIGKILL");
    await done;
    const rejected = await job.runAttempt(["fix"]);
    job.assertStopped(rejected, 75, "ERR_PI_TOOL_RUNNING", 1);
    assertIncludes(rejected.stderr, `process ${pid};`);

    process.kill(pid, "SIGKILL");
    await waitUntil(() => !isRunning(pid));
    const second = await job.runAttempt(["fix"]);
    job.seat.assertHealthy(second, 2);
    assert.equal(second.stdout, "done\n");
  },
);

test('finish_reason "tool_calls" without a tool call is an answer', async (t) => {
  const job = await createSessionJob(
    t,
    NEWEST,
    createStreamedReply("tool_calls", { text: "done" }),
    OK,
  );
  job.seat.assertHealthy(await job.runAttempt(["fix"]), 1);
  job.seat.assertHealthy(await job.runAttempt(["another job"]), 2);
});

testEachRelease("after a failure, no later command or prompt runs", async (t, release) => {
  const job = await createJob(t, release, UNAVAILABLE, { status: 401 }, OK);
  const { seat } = job;
  const args = [seat.writeExtension(registerCommands), "-p", "fix", "/say commit", "push"];
  const transient = await seat.startRunCommand([], args).done;
  seat.assertHealthy(transient, 1, 75);
  assert.equal(transient.stderr.match(/^503/gm).length, 1, transient.stderr);

  const permanent = await seat.startRunCommand([], ["--mode", "json", ...args]).done;
  seat.assertHealthy(permanent, 2, 1);
  assertIncludes(permanent.stdout, '"type":"agent_end"');
  assert.deepEqual(seat.logEntries, []);

  seat.assertHealthy(await seat.startRunCommand([], args).done, 5);
  assert.deepEqual(getPrompts(seat.turns.at(-1)), ["fix", "commit", "push"]);
});

testEachRelease(
  "a follow-up that is queued after a failure does not erase it",
  async (t, release) => {
    const job = await createJob(t, release, UNAVAILABLE, UNAVAILABLE, OK);
    const queueFollowUp = (pi, { isCustom }) =>
      pi.on("agent_end", ({ messages }) => {
        if (messages.at(-1).stopReason !== "error") return;
        const options = { deliverAs: "followUp" };
        if (isCustom) pi.sendMessage({ customType: "note", content: "custom" }, options);
        else pi.sendUserMessage("follow-up", options);
      });
    const runAttempt = (isCustom) =>
      job.runAttempt([job.seat.writeExtension(queueFollowUp, { isCustom }), "fix", "commit"]);
    job.seat.assertHealthy(await runAttempt(false), 1, 75);
    const second = await runAttempt(true);
    job.seat.assertHealthy(second, 2, 75);
    assert.equal(second.stderr.match(/^503/gm).length, 1, second.stderr);
    assert.deepEqual(job.seat.turns[1], job.seat.turns[0]);
    job.seat.assertHealthy(await runAttempt(false), 4);
    assert.deepEqual(getPrompts(job.seat.turns[3]), ["fix", "custom", "commit"]);
  },
);

testEachRelease(
  "after SIGTERM during a tool, the model is told of the interruption",
  async (t, release) => {
    const job = await createJob(t, release, BLOCKING_CALL, { text: "done" });
    const slowShutdown = job.seat.writeExtension((pi, { sleep }) =>
      pi.on("session_shutdown", () => sleep(500)),
    );
    const { child, done } = job.start([slowShutdown, "fix"]);
    await waitForToolPid(t, job);
    child.kill("SIGTERM");
    job.seat.assertHealthy(await done, 1, 143);

    job.seat.assertHealthy(await job.runAttempt(["fix"]), 2);
    assert.partialDeepStrictEqual(job.seat.turns[1].messages.at(-1), { role: "tool" });
    assert.match(job.seat.turns[1].messages.at(-1).content, /aborted/);
  },
);

testEachRelease(
  "SIGINT during a tool stops the tool, and Pi dies of SIGINT",
  async (t, release) => {
    const job = await createJob(t, release, BLOCKING_CALL, OK);
    const { child, done } = job.start(["fix"]);
    const pid = await waitForToolPid(t, job);
    assert.ok(isRunning(pid));
    child.kill("SIGINT");
    job.seat.assertHealthy(await done, 1, "SIGINT");
    await waitUntil(() => !isRunning(pid));
    job.seat.assertHealthy(await job.runAttempt(["fix"]), 2);
  },
);

testEachRelease("a partial last line in the session loses no history", async (t, release) => {
  const job = await createJob(
    t,
    release,
    createBashCall("echo once >>ran"),
    UNAVAILABLE,
    UNAVAILABLE,
    OK,
  );
  assert.equal((await job.runAttempt(["fix"])).status, 75);
  fs.appendFileSync(job.listSessionFiles()[0], '{"type":"message","id":"12');
  // With `--name`, Pi appends an entry before it loads any extension.
  assert.equal((await job.runAttempt(["--name", "renamed", "fix"])).status, 75);
  job.seat.assertHealthy(await job.runAttempt(["fix"]), 4);
  const [, failed, ...resumed] = job.seat.turns;
  assert.deepEqual([resumed, job.readProjectFile("ran")], [[failed, failed], "once\n"]);
});

testNewestRelease(
  "--session with another project's id exits 2, and with a local prefix runs",
  async (t, release) => {
    const job = await createJob(t, release, OK);
    const runWithSession = (id) =>
      job.seat.startRunCommand(RESUME_ARGS, ["--session", id, "fix"]).done;
    const foreign = await runWithSession(job.seat.createSavedSession(job.sandbox.home).id);
    job.assertStopped(foreign, 2, "ERR_PI_USAGE", 0);
    assertIncludes(foreign.stderr, job.sandbox.home);
    job.seat.assertHealthy(await runWithSession(job.seat.createSavedSession().id.slice(0, 8)), 1);
  },
);

testNewestRelease(
  "a rejected attempt prints only its error, and runs no command",
  async (t, release) => {
    const job = await createJob(t, release, { text: "earlier answer" }, UNAVAILABLE);
    const extension = job.seat.writeExtension(registerCommands);
    const killExtension = job.seat.writeExtension((pi) =>
      pi.on("input", ({ text }) => void (text === "b" && process.kill(process.pid, "SIGKILL"))),
    );
    const assertOnlyError = async (args, requestCount) => {
      const result = await job.runAttempt([extension, ...args]);
      job.assertStopped(result, 2, "ERR_PI_OTHER_PROMPTS", requestCount);
      assert.deepEqual([result.stdout, result.stderr.trim().split("\n").length], ["", 1]);
    };
    assert.equal((await job.runAttempt([killExtension, "a", "b"])).status, "SIGKILL");
    await assertOnlyError(["other", "/log late"], 1);
    assert.equal((await job.runAttempt(["a", "b"])).status, 75);
    await assertOnlyError(["other"], 2);
    await assertOnlyError(["/log early", "other"], 2);
    assert.deepEqual(job.seat.logEntries, []);
  },
);

testEachRelease("without a job, an aborted turn exits 1 in JSON mode too", async (t, release) => {
  const { seat } = await createJob(t, release, TOOL_CALL, OK);
  const abortExtension = seat.writeExtension((pi) =>
    pi.on("tool_result", (_event, ctx) => ctx.abort()),
  );
  const { status } = await seat.startRunCommand(
    [],
    [SESSION_ARGS, abortExtension, "--mode", "json", "fix", "commit"],
  ).done;
  assert.deepEqual([status, seat.turns.length], [1, 1]);
});

testNewestRelease("a daemon of a tool that has ended blocks no attempt", async (t, release) => {
  const startDaemon = createBashCall("sleep 120 >/dev/null 2>&1 & echo $! >pid");
  const job = await createJob(t, release, startDaemon, NO_REPLY, OK);
  const { child, done } = job.start(["fix"]);
  await waitUntil(() => job.seat.turns.length === 2);
  const pid = await waitForToolPid(t, job);
  child.kill("SIGKILL");
  await done;
  job.seat.assertHealthy(await job.runAttempt(["fix"]), 3);
  assert.ok(isRunning(pid));
});

testEachRelease(
  "after a permanent failure, an extension's follow-up on another model runs as in plain Pi",
  async (t, release) => {
    const job = await createJob(t, release);
    const { seat, sandbox } = job;
    const models = readJson(`${sandbox.operatorDir}/models.json`);
    models.providers.lab.models.push({ id: "other" });
    writeFile(`${sandbox.operatorDir}/models.json`, models);
    const extension = seat.writeExtension((pi) =>
      pi.on("agent_end", async ({ messages }, ctx) => {
        if (messages.at(-1).stopReason !== "error") return;
        await pi.setModel(ctx.modelRegistry.find("lab", "other"));
        pi.sendUserMessage("try again", { deliverAs: "followUp" });
      }),
    );
    const args = [...extension, "--model", "lab/m", "-p", "fix", "commit"];
    const captureRun = async (run) => {
      Object.assign(seat, { replies: [{ status: 401 }, OK], turns: [] });
      const { status, stdout } = await run();
      return { status, stdout, requests: seat.turns.map((it) => [it.model, getPrompts(it)]) };
    };
    const expected = await captureRun(() => job.runInProject([...seat.pi, ...args]));
    assert.deepEqual(expected.requests.at(-1), ["other", ["fix", "try again", "commit"]]);
    assert.deepEqual(await captureRun(() => seat.startRunCommand([], args).done), expected);
    assert.deepEqual(await captureRun(() => job.runAttempt(args)), expected);
    assert.partialDeepStrictEqual(await job.show(), { state: "done", failure: null });
  },
);

testNewestRelease(
  "a failure exits 75 if its command returns during agent_settled",
  async (t, release) => {
    const job = await createJob(t, release, UNAVAILABLE);
    const delaySettle = (pi, { sleep }) => pi.on("agent_settled", () => sleep(50));
    const extensions = [registerCommands, delaySettle].flatMap((it) => job.seat.writeExtension(it));
    job.seat.assertHealthy(
      await job.runAttempt([extensions, "/say fix", "/log late", "push"]),
      1,
      75,
    );
    assert.deepEqual(job.seat.logEntries, ["fix"]);
  },
);
