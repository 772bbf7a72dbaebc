// The programs that the tests run, as real processes with stdin closed.

import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { fileURLToPath } from "node:url";

export interface RunOptions {
  cwd?: string;
  env?: Record<string, string | undefined>;
  timeout?: number;
}

export interface ProcessResult {
  /** The exit code, or the name of the signal that ended the process. */
  status: number | string;
  stdout: string;
  stderr: string;
}

/** Signals that the kernel or the runtime raises on a crash. No test sends or expects them. */
export const CRASH_SIGNALS = [
  "SIGABRT",
  "SIGBUS",
  "SIGFPE",
  "SIGILL",
  "SIGSEGV",
  "SIGTRAP",
] as const;

/** Spawns a process. `done` rejects with its status and stderr if it crashes or exceeds `timeout`. */
export function startProcess(
  [program = "", ...args]: string[],
  { timeout = 90_000, ...options }: RunOptions = {},
): { child: ChildProcess; done: Promise<ProcessResult> } {
  const child = spawn(program, args, { ...options, stdio: ["ignore", "pipe", "pipe"] });
  let isTimedOut = false;
  const timer = setTimeout(() => (isTimedOut = child.kill("SIGKILL")), timeout).unref();
  const output = { stdout: "", stderr: "" };
  child.stdout.setEncoding("utf8").on("data", (text: string) => (output.stdout += text));
  child.stderr.setEncoding("utf8").on("data", (text: string) => (output.stderr += text));
  const done = once(child, "close").then(([code, signal]) => {
    clearTimeout(timer);
    const result = { status: code ?? signal, ...output };
    if (isTimedOut) throw createExitError(`${program} (timeout after ${timeout} ms)`, result);
    if (CRASH_SIGNALS.includes(signal)) throw createExitError(program, result);
    return result;
  });
  return { child, done };
}

export function createExitError(
  processName: string,
  { status, stderr }: Pick<ProcessResult, "status" | "stderr">,
): Error {
  return new Error(`${processName} exited unexpectedly with status ${status}. stderr:\n${stderr}`);
}

export function runProcess(command: string[], options?: RunOptions): Promise<ProcessResult> {
  return startProcess(command, options).done;
}

/** The command-line entry of the pinned Pi. */
export const PI_CLI = fileURLToPath(
  new URL("cli.js", import.meta.resolve("@earendil-works/pi-coding-agent")),
);

/** The pinned Pi and the newest release. */
export const RELEASES = ["../..", "packages/newest"].map((project) => {
  const modules = fs.realpathSync(`${import.meta.dirname}/${project}/node_modules`);
  const dir = `${modules}/@earendil-works/pi-coding-agent`;
  const { version, bin } = JSON.parse(fs.readFileSync(`${dir}/package.json`, "utf8"));
  return { version: version as string, dir, cli: `${dir}/${bin.pi}` };
});

/** This package's own command, as built. */
export const COMMAND = [fileURLToPath(new URL("../../pi-retry-control", import.meta.url))];

export function runPi(args: string[], options: RunOptions): Promise<ProcessResult> {
  return runProcess([process.execPath, PI_CLI, ...args], options);
}
