// A project outside the checkout that depends on this package, and the runtimes that it may use.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import fs from "node:fs";

import {
  PI_CLI,
  ROOT,
  UID,
  UNAVAILABLE,
  readText,
  runProcess,
  createSandboxWithProvider,
  writeFile,
} from "./index.js";

export const BIN = `${ROOT}node_modules/.bin`;

const getVersion = (program) => spawnSync(program, ["--version"], { encoding: "utf8" }).stdout;

/** npm installs a binary for each C library, and the package's install script may move one. */
export const BUN = fs.globSync(`${ROOT}node_modules/{@oven/*,bun}/bin/bun{,.exe}`).find(getVersion);

/** The package's own `bin` needs its install script, so this is the native executable. */
export const PNPM = fs
  .globSync(`${import.meta.dirname}/packages/pnpm/node_modules/@pnpm/exe.*/pnpm`)
  .find(getVersion);

/** A Node that Pi supports and a seat does not. `.ci/run` puts one last on the PATH. */
export const NODE_22 = process.env.PATH.split(":")
  .map((dir) => `${dir}/node`)
  .find((node) => getVersion(node)?.startsWith("v22."));

/** Returns the line of the README's install section that starts with `prefix`. */
export function findInstallLine(prefix) {
  const [section] = /^## Install\n[^]*?(?=^## )/m.exec(readText(`${ROOT}README.md`));
  const lines = section.split("\n").filter((line) => line.startsWith(prefix));
  assert.equal(lines.length, 1, `expected one line that starts with ${prefix}`);
  return lines[0];
}

export async function runSuccessfully(command, options) {
  const { status, stdout, stderr } = await runProcess(command, options);
  assert.equal(status, 0, stdout + stderr);
  return stdout;
}

/** Uses the root and /launch, and prints a launch. */
export const LAUNCHER = `
  import { PI_VERSION, checkManagedRetryOff } from "pi-retry-control";
  import { prepareSeat } from "pi-retry-control/launch";
  const seat = prepareSeat({ name: "seat", lifecycleUid: "${UID}", env: process.env });
  const checkResult = checkManagedRetryOff({ ...seat.env, PI_CODING_AGENT: "true" }, { cwd: "/" }, PI_VERSION);
  if (!checkResult.ok) throw new Error(checkResult.reason);
  console.log(JSON.stringify(seat));`;

/** Runs `installCommand` in a new project, in a sandbox whose provider responds with 503. */
export async function createConsumer(t, installCommand, getEnv = (sandbox) => sandbox.env) {
  const { sandbox, provider } = await createSandboxWithProvider(t, UNAVAILABLE);
  const app = `${sandbox.dir}/app`;
  writeFile(`${app}/package.json`, { type: "module" });
  await runSuccessfully(installCommand, { cwd: app, env: getEnv(sandbox), timeout: 900_000 });
  return {
    sandbox,
    provider,
    app,
    packageDir: `${app}/node_modules/pi-retry-control`,
    runLauncher: async (...command) =>
      JSON.parse(await runSuccessfully(command, { cwd: app, env: sandbox.env })),
    /** Runs `pi`, and returns its result with the number of requests. */
    async countRequests(launch, pi = [process.execPath, PI_CLI]) {
      provider.requests.length = 0;
      const result = await runProcess([...pi, ...launch.args, "-p", "hi"], {
        cwd: sandbox.project,
        env: launch.env,
      });
      return { ...result, requests: provider.requests.length };
    },
  };
}

/** Asserts that `launch` sends one request, and that with --no-session its gate closes first. */
export async function assertGated({ countRequests }, launch, pi) {
  const open = await countRequests(launch, pi);
  assert.equal(open.requests, 1, open.stderr);
  assert.doesNotMatch(open.stderr, /pi connector/);
  const closed = await countRequests({ ...launch, args: [...launch.args, "--no-session"] }, pi);
  assert.equal(closed.requests, 0);
  assert.match(closed.stderr, /pi connector: the session dir is/);
}

/** Asserts that `run` of the installed `executable` sends one request and exits with 75. */
export async function assertRunWorks({ countRequests, sandbox }, executable) {
  const command = [executable, "run", "--pi", PI_CLI, "--"];
  const { status, requests, stderr } = await countRequests({ env: sandbox.env, args: [] }, command);
  assert.deepEqual([status, requests], [75, 1], stderr);
}
