// The CPU time of an attempt that resumes a large job, against plain Pi sending the same conversation.

import assert from "node:assert/strict";
import fs from "node:fs";

import { COMMAND, RELEASES, runProcess } from "../__test__/support/process.ts";
import { type Reply, UNAVAILABLE, sendReply, startProvider } from "../__test__/support/provider.ts";
import { Sandbox, writeFile } from "../__test__/support/sandbox.ts";
import { formatDuration, formatPercent, printHeading, measurePair, printRow } from "./measure.ts";

const ROUND_COUNT = 11;

/** Prints the CPU time of the whole process, in milliseconds. */
export const CPU_METER = `export default () => process.on("exit", () => {
  const { user, system } = process.cpuUsage();
  console.error("\\nCPU", (user + system) / 1000);
});`;

interface Workload {
  /** How many entries the session has before the job. */
  entries: number;
  input: string;
}

const WORKLOADS: Record<string, Workload> = {
  "10,000 entries": { entries: 10_000, input: "" },
  "a 10 MB input": {
    entries: 0,
    input: "a line of the input, of forty characters\n".repeat(250_000),
  },
};

function createSession(entries: number, cwd: string): string {
  const timestamp = new Date().toISOString();
  const cost = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0, total: 0 };
  const usage = { ...cost, totalTokens: 0, cost };
  const reply = {
    api: "openai-completions",
    provider: "lab",
    model: "m",
    stopReason: "stop",
    usage,
  };
  const lines: object[] = [{ type: "session", version: 3, id: "job", timestamp, cwd }];
  for (let index = 0; index < entries; index++) {
    const content = [{ type: "text", text: `message number ${index}` }];
    const author = index % 2 === 0 ? { role: "user" } : { role: "assistant", ...reply };
    const ids = { id: `e${index}`, parentId: index === 0 ? null : `e${index - 1}` };
    lines.push({
      type: "message",
      ...ids,
      timestamp,
      message: { ...author, content, timestamp: 0 },
    });
  }
  return lines.map((line) => `${JSON.stringify(line)}\n`).join("");
}

export async function benchResume(): Promise<void> {
  using sandbox = new Sandbox();
  let reply: Reply = UNAVAILABLE;
  using provider = await startProvider((response) => {
    provider.requests.length = 0;
    sendReply(response, reply);
  });
  sandbox.useProvider(provider, { compaction: { enabled: false } });
  const meter = writeFile(`${sandbox.dir}/meter.mjs`, CPU_METER);
  const inputFile = `${sandbox.dir}/input`;
  const jobDir = `${sandbox.dir}/job`;
  const failedDir = `${sandbox.dir}/failed`;
  const args = ["-e", meter, "--session", `${jobDir}/job.jsonl`, "-p", "Review this"];

  /** Runs `command` with the workload's input, and returns its CPU time. */
  const measureCpuTime = async (command: string[], expected: number): Promise<number> => {
    const redirected = ["sh", "-c", 'exec "$@" <"$0"', inputFile, ...command, ...args];
    const { status, stderr } = await runProcess(redirected, {
      cwd: sandbox.project,
      env: sandbox.env,
    });
    assert.equal(status, expected, stderr);
    return Number(/^CPU (.+)/m.exec(stderr)![1]);
  };

  printHeading("CPU of a job", "plain Pi", "attempt", "added");
  for (const { version, cli } of RELEASES) {
    const job = [...COMMAND, "run", "--resume-failed", "--pi", cli, "--"];
    for (const [name, { entries, input }] of Object.entries(WORKLOADS)) {
      writeFile(inputFile, input);
      const resetSession = (): void => {
        fs.rmSync(jobDir, { recursive: true, force: true });
        writeFile(`${jobDir}/job.jsonl`, createSession(entries, sandbox.project));
      };
      resetSession();
      reply = UNAVAILABLE;
      await measureCpuTime(job, 75);
      fs.rmSync(failedDir, { recursive: true, force: true });
      fs.cpSync(jobDir, failedDir, { recursive: true });
      reply = { text: "ok" };

      const measurePlain = (): Promise<number> => {
        resetSession();
        return measureCpuTime([process.execPath, cli], 0);
      };
      const measureResume = (): Promise<number> => {
        fs.cpSync(failedDir, jobDir, { recursive: true });
        return measureCpuTime(job, 0);
      };
      const { first, second, ratio } = await measurePair(
        measurePlain,
        measureResume,
        ROUND_COUNT,
        0,
      );
      const added = formatPercent(ratio - 1);
      printRow(
        `Pi ${version}: resuming with ${name}`,
        formatDuration(first),
        formatDuration(second),
        added,
      );
    }
  }
}
