// Measurements of child processes.

import assert from "node:assert/strict";
import fs from "node:fs";

import { COMMAND, runProcess } from "../__test__/support/process.ts";
import { Sandbox, writeFile } from "../__test__/support/sandbox.ts";
import { formatDuration, measurePair, printHeading, printRow } from "./measure.ts";

export const EMPTY_NODE_COMMAND = [process.execPath, "-e", ""];

/** Creates a sandbox without the tests' shared compile cache, which a user's Pi does not have. */
export function createUserSandbox(): Sandbox {
  const sandbox = new Sandbox();
  delete sandbox.env.NODE_COMPILE_CACHE;
  return sandbox;
}

export function writeExecutable(file: string, content: string): string {
  fs.chmodSync(writeFile(file, content), 0o755);
  return file;
}

/** Returns the milliseconds from spawn to exit. Throws unless the exit status is 0. */
export async function measureWallTime(sandbox: Sandbox, command: string[]): Promise<number> {
  const start = performance.now();
  const { status, stderr } = await runProcess(command, { cwd: sandbox.project, env: sandbox.env });
  const elapsed = performance.now() - start;
  assert.equal(status, 0, stderr);
  return elapsed;
}

/** Returns the CPU milliseconds of the main thread of `pid`. Exact only while it is blocked. */
export function readCpuTime(pid: number): number {
  const [nanoseconds] = fs.readFileSync(`/proc/${pid}/schedstat`, "utf8").split(" ");
  return Number(nanoseconds) / 1e6;
}

export function printCommandHeading(title: string): void {
  printHeading(title, "time", "bare Node", "start-ups");
}

/** Prints the wall time of the command with `args`, in milliseconds and in Node start-ups. */
export async function benchCommand(
  sandbox: Sandbox,
  label: string,
  args: string[],
  roundCount: number = 11,
): Promise<void> {
  const { first, second, ratio } = await measurePair(
    () => measureWallTime(sandbox, EMPTY_NODE_COMMAND),
    () => measureWallTime(sandbox, [...COMMAND, ...args]),
    roundCount,
    1,
  );
  printRow(label, formatDuration(second), formatDuration(first), ratio.toFixed(2));
}
