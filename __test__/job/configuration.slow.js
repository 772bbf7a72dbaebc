// A later attempt has the configuration of the earlier ones, or refuses.

import assert from "node:assert/strict";
import fs from "node:fs";

import { writeShellScript } from "../support/command.js";
import { UNAVAILABLE, assertIncludes, readJson, readText, writeFile } from "../support/index.js";
import {
  JOB_ARGS,
  createBashCall,
  createJob,
  registerCommands,
  testNewestRelease,
} from "../support/job.js";
import { getPrompts } from "../support/resumes.js";
import { OK, pipeInput, testEachRelease } from "../support/seat.js";
import { sendReply } from "../support/provider.ts";

const RERUN_ADVICE = "rerun the original command, which continues the job";

/** `/readonly` blocks every tool for the rest of the process. */
const registerReadonlyCommand = (pi) => {
  let isReadonly = false;
  pi.registerCommand("readonly", { handler: async () => void (isReadonly = true) });
  pi.on("tool_call", () => (isReadonly ? { block: true, reason: "read-only" } : undefined));
};

testNewestRelease(
  "resume uses the job's agent dir, and a rerun with another exits 2",
  async (t, release) => {
    const keys = [];
    const recordKey = (reply) => (response) => {
      keys.push(response.req.headers.authorization);
      sendReply(response, reply);
    };
    const job = await createJob(t, release, ...[UNAVAILABLE, OK, UNAVAILABLE, OK].map(recordKey));
    const { seat, sandbox } = job;
    const workDir = `${sandbox.project}/work`;
    fs.cpSync(sandbox.operatorDir, workDir, { recursive: true });
    const models = readJson(`${workDir}/models.json`);
    models.providers.lab.apiKey = "work";
    writeFile(`${workDir}/models.json`, models);
    seat.writeExtension((_pi, { log }) => log("work"), {}, `${workDir}/extensions/work.js`);

    const env = { PI_CODING_AGENT_DIR: "work" };
    seat.assertHealthy(await job.runAttempt(["fix"], { env }), 1, 75);
    job.assertStopped(await job.runAttempt(["fix"]), 2, "ERR_PI_OTHER_PROMPTS", 1);
    seat.assertHealthy(await job.runSubcommand(["resume", "job"], { cwd: sandbox.home }), 2);
    assert.deepEqual([keys, seat.logEntries], [Array(2).fill("Bearer work"), ["work", "work"]]);

    // The reverse: the job had the default agent dir, and this shell has another one.
    await job.runSubcommand(["abandon", "job"]);
    seat.assertHealthy(await job.runAttempt(["fix"]), 3, 75);
    const workEnv = { ...sandbox.env, PI_CODING_AGENT_DIR: workDir };
    seat.assertHealthy(await job.runSubcommand(["resume", "job"], { env: workEnv }), 4);
    assert.deepEqual(keys.slice(2), Array(2).fill("Bearer test"));
  },
);

for (const [name, flags] of [
  ["--api-key", "--model lab/m --api-key secret-key"],
  ["a flag's file that is gone", "--append-system-prompt rules.md"],
  ["a flag's pipe", "--append-system-prompt <(echo NEVER_PUSH)"],
]) {
  testNewestRelease(
    `resume of a job that had ${name} exits 2, and a rerun continues`,
    async (t, release) => {
      const job = await createJob(t, release, UNAVAILABLE, OK);
      const rulesFile = writeFile(`${job.sandbox.project}/rules.md`, "NEVER_PUSH");
      const command = job.getRunCommand([...JOB_ARGS, "--retries", "0"], ["-p", "fix"]);
      const runOriginal = () =>
        job.runInProject(["bash", "-c", `"$@" ${flags}`, "bash", ...command]);
      job.seat.assertHealthy(await runOriginal(), 1, 75);
      assert.doesNotMatch(job.listJobFiles().map(readText).join(), /secret-key/);

      fs.rmSync(rulesFile);
      const rejected = await job.runSubcommand(["resume", "job"]);
      job.assertStopped(rejected, 2, "ERR_PI_JOB_CONFIGURATION", 1);
      assertIncludes(rejected.stderr, RERUN_ADVICE);
      assertIncludes(
        (await job.runSubcommand(["show", "job"])).stdout,
        "rerun the original command",
      );

      writeFile(rulesFile, "NEVER_PUSH");
      job.seat.assertHealthy(await runOriginal(), 2);
      assert.deepEqual(job.seat.turns[1], job.seat.turns[0]);
    },
  );
}

testEachRelease(
  "an earlier command without a turn needs --earlier-commands",
  async (t, release) => {
    const job = await createJob(t, release, UNAVAILABLE, createBashCall("touch ran"), OK);
    const args = [job.seat.writeExtension(registerReadonlyCommand), "-p", "/readonly", "audit"];
    job.seat.assertHealthy(await job.runAttempt(args), 1, 75);
    for (const rejected of [
      await job.runAttempt(args),
      await job.runSubcommand(["resume", "job"]),
    ]) {
      job.assertStopped(rejected, 2, "ERR_PI_EARLIER_COMMANDS", 1);
      assertIncludes(
        rejected.stderr,
        "/readonly",
        "--earlier-commands skip",
        "--earlier-commands repeat",
      );
    }
    job.seat.assertHealthy(
      await job.runSubcommand(["resume", "job", "--earlier-commands", "repeat"]),
      3,
    );
    assert.deepEqual(job.seat.turns[1], job.seat.turns[0]);
    assertIncludes(job.seat.provider.requests[2], "read-only");
    assert.equal(fs.existsSync(`${job.sandbox.project}/ran`), false);
  },
);

testNewestRelease(
  "a repeated command whose extension is gone never reaches the model",
  async (t, release) => {
    const job = await createJob(t, release, UNAVAILABLE, OK);
    const prompts = ["/readonly", "audit"];
    await job.runAttempt([job.seat.writeExtension(registerReadonlyCommand), ...prompts]);
    const runArgs = ["--earlier-commands", "repeat"];
    job.assertStopped(await job.runAttempt(prompts, { runArgs }), 2, "ERR_PI_USAGE", 1);
  },
);

testNewestRelease(
  "a command on standard input runs once, also behind a wrapper that sets the session dir",
  async (t, release) => {
    const job = await createJob(t, release, UNAVAILABLE, OK);
    const { seat, sandbox } = job;
    const wrapper = writeShellScript(
      `${sandbox.dir}/wrapper`,
      `exec "${seat.pi.join('" "')}" --session-dir "${sandbox.dir}/elsewhere" "$@"`,
    );
    const piArgs = [seat.writeExtension(registerCommands), "-p"];
    const command = job.getRunCommand(JOB_ARGS, piArgs).with(3, wrapper);
    for (const [requestCount, status] of [
      [1, 75],
      [2, 0],
      [2, 0],
    ]) {
      seat.assertHealthy(
        await job.runInProject(pipeInput("/say src\n", command)),
        requestCount,
        status,
      );
    }
    assert.deepEqual([seat.logEntries, seat.turns[1]], [["src"], seat.turns[0]]);
    assert.deepEqual(job.listSessionFiles(), []);
    assert.deepEqual([(await job.show()).sessionFile], fs.globSync(`${sandbox.dir}/elsewhere/*`));
  },
);

testEachRelease("a job continues in the session that a command started", async (t, release) => {
  const job = await createJob(t, release, OK, UNAVAILABLE, OK);
  const prompts = ["/reload-extensions", "plan", "/new-session", "fix", "/new-session", "report"];
  const args = [job.seat.commandExtension, ...prompts];
  job.seat.assertHealthy(await job.runAttempt(args), 2, 75);
  const runWith = (action) => job.runAttempt(args, { runArgs: ["--earlier-commands", action] });
  job.assertStopped(await runWith("repeat"), 2, "ERR_PI_JOB_RECORD", 2);
  job.seat.assertHealthy(await runWith("skip"), 4);
  assert.deepEqual(job.seat.turns.map(getPrompts), [["plan"], ["fix"], ["fix"], ["report"]]);
  assert.partialDeepStrictEqual(await job.show(), { state: "done", usage: { output: 3 } });
});
