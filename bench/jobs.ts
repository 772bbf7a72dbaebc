// The job commands that do not start Pi, and the parent process of `--retries` during a wait.

import assert from "node:assert/strict";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import {
  COMMAND,
  PI_CLI,
  createExitError,
  runProcess,
  startProcess,
} from "../__test__/support/process.ts";
import { type Reply, UNAVAILABLE, startProvider } from "../__test__/support/provider.ts";
import { Sandbox } from "../__test__/support/sandbox.ts";
import { formatDuration, printHeading, printRow } from "./measure.ts";
import { benchCommand, printCommandHeading, readCpuTime } from "./process.ts";

const FAILED_JOB_ID = "failed-job";
const WAIT_SAMPLE_MS = 3000;

/** 20 tool calls and a 2 KB answer. */
const TYPICAL_TURN: Reply[] = [
  ...Array.from({ length: 20 }, () => ({ tool: "bash", input: { command: "seq 500" } })),
  { text: "An answer. ".repeat(200) },
];

function formatJobArgs(id: string, ...flags: string[]): string[] {
  return ["run", "--pi", PI_CLI, "--job", id, ...flags, "--", "-p", "hi"];
}

/** Runs the command with `args`, asserts its exit status, and returns its stdout. */
async function runCommand(
  sandbox: Sandbox,
  args: string[],
  expectedStatus: number,
): Promise<string> {
  const options = { cwd: sandbox.project, env: sandbox.env };
  const { status, stdout, stderr } = await runProcess([...COMMAND, ...args], options);
  assert.equal(status, expectedStatus, stderr);
  return stdout;
}

/** Copies the failed job's record under new ids, until the index has `jobCount` unfinished jobs. */
function copyFailedJob(sandbox: Sandbox, jobCount: number): void {
  const indexDir = `${sandbox.env.XDG_STATE_HOME}/cotal/pi-jobs`;
  const recordFile = fs
    .readdirSync(indexDir)
    .map((name) => fs.readlinkSync(`${indexDir}/${name}`))
    .find((file) => JSON.parse(fs.readFileSync(file, "utf8")).id === FAILED_JOB_ID)!;
  const record = JSON.parse(fs.readFileSync(recordFile, "utf8"));
  for (let index = 1; index < jobCount; index++) {
    const id = `copy-${index}`;
    const copyFile = `${path.dirname(recordFile)}/.job-${id}.json`;
    if (fs.existsSync(copyFile)) continue;
    fs.writeFileSync(copyFile, JSON.stringify({ ...record, id }));
    fs.symlinkSync(copyFile, `${indexDir}/${id}`);
  }
}

export async function benchJobs(): Promise<void> {
  using sandbox = new Sandbox();
  using provider = await startProvider(...TYPICAL_TURN, UNAVAILABLE);
  sandbox.useProvider(provider);
  printCommandHeading("Job command");

  const finishedJobArgs = formatJobArgs("finished-job");
  await runCommand(sandbox, finishedJobArgs, 0);
  await benchCommand(sandbox, "run --job, for a finished job", finishedJobArgs, 31);
  assert.equal(provider.requests.length, TYPICAL_TURN.length);

  await runCommand(sandbox, formatJobArgs(FAILED_JOB_ID), 75);
  for (const jobCount of [1000, 10_000]) {
    copyFailedJob(sandbox, jobCount);
    assert.equal(JSON.parse(await runCommand(sandbox, ["jobs", "--json"], 0)).length, jobCount);
    await benchCommand(sandbox, `jobs, with ${jobCount.toLocaleString("en")} jobs`, ["jobs"]);
  }
}

export async function benchWaitingParent(): Promise<void> {
  using sandbox = new Sandbox();
  using provider = await startProvider((response) => {
    response.writeHead(429, { "content-type": "application/json", "retry-after": "50" });
    response.end('{"error":{"message":"rate limit reached"}}');
  });
  sandbox.useProvider(provider);
  const command = [...COMMAND, ...formatJobArgs("waiting-job", "--retries", "1")];
  const { child, done } = startProcess(command, { cwd: sandbox.project, env: sandbox.env });
  const pid = child.pid!;
  try {
    // The parent prints one line after Pi has exited, and then waits.
    const exited = done.then((result) => Promise.reject(createExitError("run", result)));
    let stderr = "";
    while (!/^pi-retry-control: .*attempt/m.test(stderr)) {
      stderr += await Promise.race([once(child.stderr!, "data"), exited]);
    }
    await sleep(200);
    const cpuTimeBefore = readCpuTime(pid);
    await sleep(WAIT_SAMPLE_MS);
    const cpuTime = readCpuTime(pid) - cpuTimeBefore;
    const rssKiB = Number(
      /VmRSS:\s*(\d+)/.exec(fs.readFileSync(`/proc/${pid}/status`, "utf8"))![1],
    );
    assert.equal(provider.requests.length, 1);

    printHeading("Waiting parent", "RSS", `CPU / ${WAIT_SAMPLE_MS / 1000} s`);
    printRow(
      "run --retries, without a terminal",
      `${((rssKiB * 1024) / 1e6).toFixed(1)} MB`,
      formatDuration(cpuTime),
    );
  } finally {
    child.kill("SIGKILL");
    await done;
  }
}
