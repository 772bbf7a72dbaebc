// Provider replies and job commands for the tests of retry times and `--retries`.

import assert from "node:assert/strict";
import fs from "node:fs";

import { createCommandRunner } from "../support/command.js";
import { ROOT, createSymlink, readText } from "../support/index.js";
import { COMMAND, startProcess } from "../support/process.ts";
import { getPrompts } from "../support/resumes.js";
import { createSeat } from "../support/seat.js";

/** A reply that never comes. */
export const NO_REPLY = () => {};

/** Returns a sandbox with `pi` and `pi-retry-control` on its PATH, and a scripted provider. */
export async function createFixture(t, release, ...replies) {
  const seat = await createSeat(t, release, ...replies);
  const { sandbox } = seat;
  createCommandRunner(sandbox, release.cli);
  createSymlink(COMMAND[0], `${sandbox.dir}/bin/pi-retry-control`);
  const options = { cwd: sandbox.project, env: sandbox.env };

  /** Starts `script` in a new process group, so that a test can signal the whole group. */
  const startShell = (script, overrides) => {
    const shell = startProcess(["sh", "-c", script], { ...options, detached: true, ...overrides });
    t.after(() => shell.child.kill("SIGKILL"));
    return shell;
  };
  const runShell = (script, overrides) => startShell(script, overrides).done;
  return {
    seat,
    sandbox,
    options,
    startShell,
    runShell,
    listJobs: async () => JSON.parse((await runShell("pi-retry-control jobs --all --json")).stdout),
    /** Returns the prompts of each request so far. */
    getSentPrompts: () => seat.turns.map(getPrompts),
  };
}

/** Returns the first code block of `page` that contains `fragment`. */
export function readRecipe(page, fragment) {
  const matches = readText(ROOT + page).matchAll(/^```\w+\n([^]+?)^```/gm);
  const recipe = matches.map(([, code]) => code).find((code) => code.includes(fragment));
  assert.ok(recipe, `${page} has no code block with "${fragment}"`);
  return recipe;
}

/** Returns the retry loop's lines in `stderr`, without their prefix. */
export function getJobLines(stderr) {
  return stderr.match(/(?<=^pi-retry-control: job [^ ]+: ).*/gm) ?? [];
}

/** Returns the state letter of process `pid`, or `undefined` if it has exited. */
export function getProcessState(pid) {
  try {
    const state = /\) (\w) /.exec(fs.readFileSync(`/proc/${pid}/stat`, "utf8"))[1];
    return state === "Z" ? undefined : state;
  } catch (error) {
    if (error.code === "ENOENT" || error.code === "ESRCH") return undefined;
    throw error;
  }
}

export function readFailures(file) {
  const lines = readText(file).split("\n").filter(Boolean);
  return lines.map((line) => JSON.parse(line));
}

/** Returns a reply with an HTTP error, in a format that every provider's client reads. */
export function createErrorReply(status, headers, message, errorFields) {
  return (response) => {
    response.writeHead(status, { "content-type": "application/json", ...headers });
    response.end(JSON.stringify({ error: { message, ...errorFields }, message }));
  };
}

/** Returns a reply with a 429 that Pi does not retry. */
export const createUsageLimit = (headers) => createErrorReply(429, headers, "insufficient_quota");
