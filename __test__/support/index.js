import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import { PI_VERSION, checkManagedRetryOff, convergeSeatAgentDir } from "pi-retry-control";

import { startProvider } from "./provider.ts";
import { Sandbox } from "./sandbox.ts";

export { PI_CLI, RELEASES, runProcess, runPi, startProcess } from "./process.ts";
export { UNAVAILABLE } from "./provider.ts";
export { RETRY_ON, UID, writeFile } from "./sandbox.ts";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
export const SUPPORT = import.meta.dirname;

/** `npm run test:long` sets this. */
export const IS_LONG_RUN = process.env.LONG_RUN === "1";
export const PROPERTY_OPTIONS = { seed: Number(process.env.SEED ?? 7910) };

export const LINKED_DIRS = "sessions extensions skills prompts themes tools bin npm git tmp".split(
  " ",
);
export const LINKED_FILES = [
  ...["auth", "models", "trust", "keybindings"].map((name) => `${name}.json`),
  ..."SYSTEM.md APPEND_SYSTEM.md AGENTS.md AGENTS.MD CLAUDE.md CLAUDE.MD".split(" "),
];
export const NEWER_PI_FILES = ["mcp.json", "mcp-auth.json", "models-store.json"];
export const SEAT_ENTRY_NAMES = [
  ...LINKED_DIRS,
  ...LINKED_FILES,
  ...NEWER_PI_FILES,
  "settings.json",
].toSorted();

export class TestSandbox extends Sandbox {
  converge() {
    convergeSeatAgentDir(this.seatDir, this.operatorDir);
  }

  /** The env of a Pi CLI that runs in the seat. */
  get managedEnv() {
    const dirs = { COTAL_PI_AGENT_DIR: this.seatDir, PI_CODING_AGENT_DIR: this.seatDir };
    return { ...this.env, ...dirs, PI_CODING_AGENT: "true" };
  }

  check(site = {}, env = {}) {
    return checkManagedRetryOff(
      { ...this.managedEnv, ...env },
      { cwd: this.project, ...site },
      PI_VERSION,
    );
  }

  get lockPath() {
    return `${this.seatFile}.lock`;
  }
}

export function createSandbox(t, ...options) {
  const sandbox = new TestSandbox(...options);
  t.after(() => sandbox.remove());
  return sandbox;
}

/** A sandbox whose seat has been converged once. */
export function createConvergedSandbox(t, ...options) {
  const sandbox = createSandbox(t, ...options);
  sandbox.converge();
  return sandbox;
}

/** A sandbox whose operator uses a loopback provider with these replies. */
export async function createSandboxWithProvider(t, ...replies) {
  const sandbox = createSandbox(t);
  const provider = await startProvider(...replies);
  t.after(() => provider.close());
  sandbox.useProvider(provider);
  return { sandbox, provider };
}

export const readText = (file) => fs.readFileSync(file, "utf8");
export const readJson = (file) => JSON.parse(readText(file));
export const getFileMode = (file) => fs.statSync(file).mode & 0o777;
export const hasEntry = (file) => fs.lstatSync(file, { throwIfNoEntry: false }) !== undefined;

export function createSymlink(target, link) {
  fs.mkdirSync(path.dirname(link), { recursive: true });
  fs.rmSync(link, { recursive: true, force: true });
  fs.symlinkSync(target, link);
  return link;
}

/** Every name, mode, link target and content under `dir`. */
export function snapshotTree(dir) {
  const stat = fs.lstatSync(dir);
  if (stat.isSymbolicLink()) return `-> ${fs.readlinkSync(dir)}`;
  if (!stat.isDirectory()) return [stat.mode, stat.isFile() && fs.readFileSync(dir, "latin1")];
  return [stat.mode, fs.readdirSync(dir).map((name) => [name, snapshotTree(`${dir}/${name}`)])];
}

export function assertIncludes(text, ...fragments) {
  for (const fragment of fragments)
    assert.ok(text.includes(fragment), `no "${fragment}" in: ${text}`);
}

/** Asserts that `call` throws an error with `code` and each fragment. Returns the message. */
export function assertThrowsCode(call, code, ...fragments) {
  let message;
  assert.throws(call, (error) => {
    message = error.message;
    assert.equal(error.code, code, message);
    return true;
  });
  assert.match(message, /^pi connector: .+; .+$/);
  assertIncludes(message, ...fragments);
  return message;
}

export function assertCheckFails(result, ...fragments) {
  assert.deepEqual(Object.keys(result), ["ok", "reason"]);
  assert.equal(result.ok, false);
  assert.match(result.reason, /^pi connector: .+; .+$/);
  assertIncludes(result.reason, ...fragments);
}

/** Accepts the signal or status 143: a gate that closes at load races with Pi's SIGTERM handler. */
export function assertSigterm(status) {
  assert.ok(["SIGTERM", 143].includes(status), String(status));
}

export function assertCheckPasses(result) {
  assert.deepEqual(result, { ok: true });
}

/** Replaces `process.env` with `env`, and the working directory with `cwd`, until the test ends. */
export function setProcessEnv(t, env, cwd = process.cwd()) {
  const before = { env: { ...process.env }, cwd: process.cwd() };
  const applyState = (state) => {
    for (const name of Object.keys(process.env)) delete process.env[name];
    for (const [name, value] of Object.entries(state.env)) {
      if (value !== undefined) process.env[name] = value;
    }
    process.chdir(state.cwd);
  };
  applyState({ env, cwd });
  t.after(() => applyState(before));
}

export const NOBODY_UID = 65_534;

/** Runs `call` without root's exemption from permissions. */
export function runAsPlainUser(sandbox, call) {
  if (process.geteuid() !== 0) return call();
  const chownTree = (file) => {
    fs.lchownSync(file, NOBODY_UID, NOBODY_UID);
    if (fs.lstatSync(file).isDirectory())
      for (const name of fs.readdirSync(file)) chownTree(`${file}/${name}`);
  };
  chownTree(sandbox.dir);
  // The binary may be in a directory that only root can read, so it is loaded first.
  sandbox.check();
  return runAsNobody(call);
}

export function runAsNobody(call) {
  process.seteuid(NOBODY_UID);
  try {
    return call();
  } finally {
    process.seteuid(0);
  }
}

export async function waitUntil(condition, description = String(condition)) {
  const deadline = Date.now() + 30_000;
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, `timed out waiting for ${description}`);
    await sleep(10);
  }
}
