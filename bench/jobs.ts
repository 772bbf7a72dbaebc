// The job commands, without the time that Pi takes.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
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
import { formatDuration, measurePair, printHeading, printRow } from "./measure.ts";
import { benchCommand, measureWallTime, printCommandHeading, readCpuTime } from "./process.ts";

const WAIT_SAMPLE_MS = 3000;
const FINISHED_JOB_COUNT = 10_000;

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

async function getSessionFile(sandbox: Sandbox, id: string): Promise<string> {
  return JSON.parse(await runCommand(sandbox, ["show", id, "--json"], 0)).sessionFile;
}

/** `hash_for_name` in the core's job/fingerprint.rs, for ASCII texts. */
function hashForName(...texts: string[]): string {
  const hash = createHash("sha256");
  for (const text of texts) hash.update(BigUint64Array.of(BigInt(text.length))).update(text);
  return hash.digest("hex").slice(0, 32);
}

/** Copies the record, the links and the session's header of the job `id` under `copyCount` new ids. */
async function copyJob(sandbox: Sandbox, id: string, copyCount: number): Promise<void> {
  const sessionFile = await getSessionFile(sandbox, id);
  const getRecordFile = (jobId: string): string =>
    `${path.dirname(sessionFile)}/.job-${hashForName(jobId, sandbox.project)}.json`;
  const record = JSON.parse(fs.readFileSync(getRecordFile(id), "utf8"));
  const header = JSON.parse(fs.readFileSync(sessionFile, "utf8").split("\n")[0]!);
  for (let index = 0; index < copyCount; index++) {
    const copyId = `${id}-${index}`;
    const recordFile = getRecordFile(copyId);
    if (fs.existsSync(recordFile)) continue;
    fs.writeFileSync(recordFile, JSON.stringify({ ...record, id: copyId }));
    const copiedHeader = `${JSON.stringify({ ...header, id: copyId })}\n`;
    fs.writeFileSync(sessionFile.replace(`_${id}.jsonl`, `_${copyId}.jsonl`), copiedHeader);
    for (const list of record.status === "done" ? ["all"] : ["all", "unfinished"]) {
      const name = `${hashForName(copyId)}-${hashForName(recordFile)}`;
      const shard = `${sandbox.env.XDG_STATE_HOME}/cotal/pi-jobs/${list}/${name.slice(0, 2)}`;
      fs.mkdirSync(shard, { recursive: true });
      fs.symlinkSync(recordFile, `${shard}/${name}`);
    }
  }
}

/** Appends copies of the entries in `sessionFile`, with new ids, until it has `size` bytes. */
function growSession(sessionFile: string, size: number): void {
  const entries = fs.readFileSync(sessionFile, "utf8").trim().split("\n").slice(1, 50);
  for (let copy = 0; fs.statSync(sessionFile).size < size; copy++) {
    const text = entries.join("\n").replaceAll('"id":"', `"id":"${size}-${copy}-`);
    fs.appendFileSync(sessionFile, `${text}\n`);
  }
}

export async function benchJobs(): Promise<void> {
  using sandbox = new Sandbox();
  using provider = await startProvider(...TYPICAL_TURN, UNAVAILABLE);
  sandbox.useProvider(provider);
  printCommandHeading("Job command");

  await runCommand(sandbox, formatJobArgs("finished"), 0);
  await benchCommand(sandbox, "run --job, for a finished job", formatJobArgs("finished"), 31);
  assert.equal(provider.requests.length, TYPICAL_TURN.length);

  const showArgs = ["show", "finished", "--json"];
  await benchCommand(sandbox, "show, for 20 tool calls", showArgs, 31);
  for (const megabytes of [5, 50]) {
    growSession(await getSessionFile(sandbox, "finished"), megabytes * 1e6);
    await benchCommand(sandbox, `show, for a session of ${megabytes} MB`, showArgs);
  }

  await runCommand(sandbox, formatJobArgs("failed"), 75);
  for (const jobCount of [1000, 10_000]) {
    await copyJob(sandbox, "failed", jobCount - 1);
    assert.equal(JSON.parse(await runCommand(sandbox, ["jobs", "--json"], 0)).length, jobCount);
    await benchCommand(sandbox, `jobs, with ${jobCount.toLocaleString("en")} jobs`, ["jobs"]);
  }
  await benchFinishedJobs();
}

/** Compares commands beside one finished job and beside `FINISHED_JOB_COUNT` in the same project. */
async function benchFinishedJobs(): Promise<void> {
  using provider = await startProvider({ text: "done" });
  using few = new Sandbox();
  using many = new Sandbox();
  for (const sandbox of [few, many]) {
    sandbox.useProvider(provider);
    await runCommand(sandbox, formatJobArgs("finished"), 0);
  }
  await copyJob(many, "finished", FINISHED_JOB_COUNT - 1);
  const listed = JSON.parse(await runCommand(many, ["jobs", "--all", "--json"], 0));
  assert.equal(listed.length, FINISHED_JOB_COUNT);

  let newJobCount = 0;
  const rows: [string, () => string[]][] = [
    ["list", () => ["list"]],
    ["doctor", () => ["doctor", "--pi", PI_CLI]],
    ["show", () => ["show", "finished"]],
    [
      "a new job, with a Pi that does nothing",
      () => formatJobArgs(`new-${newJobCount++}`).with(2, "true"),
    ],
  ];
  printHeading("Beside finished jobs", "1 job", "10,000", "difference");
  for (const [label, getArgs] of rows) {
    const { first, second, difference } = await measurePair(
      () => measureWallTime(few, [...COMMAND, ...getArgs()]),
      () => measureWallTime(many, [...COMMAND, ...getArgs()]),
      21,
    );
    printRow(label, ...[first, second, difference].map(formatDuration));
  }
}

export async function benchWaiting(): Promise<void> {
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
    // Pi prints one line, and then waits.
    const exited = done.then((result) => Promise.reject(createExitError("run", result)));
    let stderr = "";
    while (!/^pi-retry-control: .*retry 1 of/m.test(stderr)) {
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

    printHeading("Waiting Pi", "RSS", `CPU / ${WAIT_SAMPLE_MS / 1000} s`);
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
