// A job's first attempt. Under `--retries`, it accepts inputs that no second process could have.

import assert from "node:assert/strict";
import { once } from "node:events";

import { createErrorReply } from "../retry/support.js";
import { writeShellScript } from "../support/command.js";
import { UNAVAILABLE, assertIncludes, waitUntil, writeFile } from "../support/index.js";
import { createBashCall, createJob, registerCommands, testNewestRelease } from "../support/job.js";
import { getPrompts } from "../support/resumes.js";
import { OK, testEachRelease } from "../support/seat.js";

testEachRelease(
  "a pipe, a key, a wrapper, commands and a moved @file survive a retry",
  async (t, release) => {
    const replies = [createBashCall("mv old.js new.js"), UNAVAILABLE, OK, UNAVAILABLE, OK];
    const job = await createJob(t, release, ...replies);
    const { seat, sandbox } = job;
    writeFile(`${sandbox.project}/old.js`, "code");
    const wrapper = writeShellScript(
      `${sandbox.dir}/wrapper`,
      `echo started >>starts; exec "${seat.pi.join('" "')}" --session-dir "${sandbox.dir}/other" "$@"`,
    );
    const flags = [seat.commandExtension, "--model", "lab/m", "--api-key", "key"].flat();
    const prompts = ["@old.js", "Rename this", "/new-session", "report"];
    const command = job.getRunCommand(["--retries", "1"], [...flags, ...prompts]).with(3, wrapper);
    const script = '"$@" --append-system-prompt <(echo NEVER_PUSH)';
    const result = await job.runInProject(["bash", "-c", script, "bash", ...command]);
    seat.assertHealthy(result, 5);
    assertIncludes(seat.provider.requests[2], "NEVER_PUSH");
    assert.deepEqual([seat.turns[2], seat.turns[4]], [seat.turns[1], seat.turns[3]]);
    assert.deepEqual(
      [result.stdout, getPrompts(seat.turns[4]), job.readProjectFile("starts"), job.listJobFiles()],
      ["ok\n", ["report"], "started\n", []],
    );
  },
);

testEachRelease("a command on standard input is retried, and runs once", async (t, release) => {
  const job = await createJob(t, release, UNAVAILABLE, OK);
  const options = { input: "/say src", runArgs: ["--retries", "1"] };
  job.seat.assertHealthy(
    await job.runAttempt([job.seat.writeExtension(registerCommands)], options),
    2,
  );
  assert.deepEqual([job.seat.logEntries, job.seat.turns[1]], [["src"], job.seat.turns[0]]);
});

testEachRelease("a signal ends a wait, and the record keeps its retry time", async (t, release) => {
  const rateLimit = createErrorReply(429, { "retry-after": "300" }, "x".repeat(5000));
  const job = await createJob(t, release, rateLimit);
  for (const [index, [signal, status]] of [
    ["SIGINT", "SIGINT"],
    ["SIGTERM", 143],
    ["SIGKILL", "SIGKILL"],
  ].entries()) {
    const { child, done } = job.start(["fix"], { runArgs: ["--retries", "1"] });
    await once(child.stderr, "data");
    await waitUntil(async () => (await job.show()).failure !== null);
    assert.equal((await job.show()).state, "running");
    child.kill(signal);
    job.seat.assertHealthy(await done, index + 1, status);
    const { state, failure, retryAt } = await job.show();
    assert.deepEqual(
      [state, failure.error.length, Date.parse(retryAt) - Date.parse(failure.time)],
      ["failed", 2000, 300_000],
    );
    await job.runSubcommand(["abandon", "job"]);
  }
});

testNewestRelease("400 prompts of 1 kB write less than 3 MB", async (t, release) => {
  const job = await createJob(t, release);
  const extension = job.seat.writeExtension((pi, { fs, log }) => {
    const readByteCount = () =>
      Number(/wchar: (\d+)/.exec(fs.readFileSync("/proc/thread-self/io", "utf8"))[1]);
    const initialByteCount = readByteCount();
    pi.on("input", () => ({ action: "handled" }));
    pi.on("session_shutdown", () => log(readByteCount() - initialByteCount));
  });
  const prompts = Array.from({ length: 400 }, (_, index) => String(index).padEnd(1000));
  job.seat.assertHealthy(await job.runAttempt([extension, ...prompts]), 0);
  const [byteCount] = job.seat.logEntries;
  assert.ok(byteCount > 400_000 && byteCount < 3_000_000, String(byteCount));
  assert.equal((await job.show()).state, "done");
});
