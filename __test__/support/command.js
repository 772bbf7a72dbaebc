// Runs the executable in a sandbox, and installs shims and wrappers around Pi.

import { spawnSync } from "node:child_process";
import fs from "node:fs";

import { PI_CLI, createSymlink, runProcess, writeFile } from "./index.js";
import { COMMAND, createExitError } from "./process.ts";

export { COMMAND };

export const PRINT_LAUNCH = `${import.meta.dirname}/print-launch`;

/** Puts the real Pi on the sandbox's PATH, and returns a runner for the command. */
export function createCommandRunner(sandbox, cli = PI_CLI) {
  createSymlink(cli, `${sandbox.dir}/bin/pi`);
  if (!sandbox.env.PATH.includes(sandbox.dir))
    sandbox.env.PATH = `${sandbox.dir}/bin:${sandbox.env.PATH}`;
  return (args, env) =>
    runProcess([...COMMAND, ...args], { cwd: sandbox.project, env: { ...sandbox.env, ...env } });
}

/**
 * Runs `run` with a script in place of Pi, and returns the seat dir and the arguments that it got.
 * Throws an error with the `code` that `run` prints if the launch fails.
 */
export function acquireAndReleaseSeat(
  sandbox,
  { name, uid, args = [], env, executable = COMMAND[0], pi = PRINT_LAUNCH } = {},
) {
  const flags = Object.entries({ name, uid }).filter(([, value]) => value);
  const options = flags.map(([flag, value]) => `--${flag}=${value}`);
  const { status, stdout, stderr } = spawnSync(
    executable,
    ["run", ...options, "--pi", pi, "--", ...args],
    { env: { ...sandbox.env, ...env }, encoding: "utf8" },
  );
  const [, message, code] = /^(pi connector: .*) \((ERR_PI_\w+)\)$/m.exec(stderr) ?? [];
  if (code) throw Object.assign(new Error(message), { code });
  if (status !== 0) throw createExitError("run", { status, stderr });
  const [seatDir, ...piArgs] = stdout.split("\0").slice(0, -1);
  return { seatDir, args: piArgs, stderr };
}

/** Puts this package's command on the PATH that `createCommandRunner` set. */
export function installCommand(sandbox) {
  writeShellScript(`${sandbox.dir}/bin/pi-retry-control`, `exec "${COMMAND.join('" "')}" "$@"`);
}

export function writeShellScript(file, body) {
  fs.chmodSync(writeFile(file, `#!/bin/sh\n${body}\n`), 0o755);
  return file;
}

/** Puts a `pi` that calls `run` first on the PATH. */
export function installPiShim(sandbox, exec = "exec") {
  sandbox.env.PATH = `${sandbox.dir}/first:${sandbox.env.PATH}`;
  return writeShellScript(
    `${sandbox.dir}/first/pi`,
    `${exec} "${COMMAND.join('" "')}" run -- "$@"`,
  );
}

/** Replaces the Pi on the PATH with a wrapper script that prepends a flag. */
export function installPiWrapper(sandbox) {
  sandbox.env.REAL_PI = fs.readlinkSync(`${sandbox.dir}/bin/pi`);
  fs.rmSync(`${sandbox.dir}/bin/pi`);
  return writeShellScript(`${sandbox.dir}/bin/pi`, 'exec node "$REAL_PI" --offline "$@"');
}

/** Whether `list` shows each seat in use, in the order in which runs take them. */
export const listInUseFlags = async (command) =>
  JSON.parse((await command(["list", "--json"])).stdout)
    .toSorted((a, b) => (a.dir < b.dir ? -1 : 1))
    .map(({ inUse }) => inUse);
