// Runs the attempts of one job, whose id is "job".

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { RELEASES, assertIncludes, readText, runProcess } from "./index.js";
import { COMMAND } from "./process.ts";
import { getPrompts } from "./resumes.js";
import { createSeat } from "./seat.js";

/** For a test whose subject is the command, and not Pi's behaviour. */
export const testNewestRelease = (name, body) => test(name, (t) => body(t, RELEASES.at(-1)));

export const JOB_ARGS = ["--job", "job"];
export const RESUME_ARGS = ["--resume-failed"];
export const SESSION_ARGS = ["--session-id", "job"];

/** A reply that never arrives. */
export const NO_REPLY = () => {};

export const createBashCall = (command) => ({ tool: "bash", input: { command } });

/** A streamed reply with any `finishReason`. `reply` has a `text`, or a `tool` and its `input`. */
export const createStreamedReply = (finishReason, { text, tool, input }, completionTokens = 1) => {
  const call = { name: tool, arguments: JSON.stringify(input) };
  const delta = tool
    ? { tool_calls: [{ index: 0, id: "call", type: "function", function: call }] }
    : { content: text };
  const chunk = {
    choices: [{ delta, finish_reason: finishReason }],
    usage: { prompt_tokens: 10, completion_tokens: completionTokens },
  };
  return (response) => {
    response.writeHead(200, { "content-type": "text/event-stream" });
    response.end(`data: ${JSON.stringify(chunk)}\n\ndata: [DONE]\n\n`);
  };
};

/** Registers `/say TEXT`, which sends TEXT and waits for its turn, and `/log TEXT`. */
export const registerCommands = (pi, { log, sleep }) => {
  let startedRunCount = 0;
  pi.on("agent_start", () => void startedRunCount++);
  pi.registerCommand("log", { handler: async (text) => log(text) });
  pi.registerCommand("say", {
    async handler(text, ctx) {
      log(text);
      const previousCount = startedRunCount;
      const hasStarted = () => startedRunCount > previousCount;
      pi.sendUserMessage(text);
      while (!hasStarted() || !ctx.isIdle()) await sleep(5);
    },
  });
};

/** Its attempts have `--job`. */
export const createJob = (t, release, ...replies) =>
  createAttempts(t, release, replies, JOB_ARGS, []);

/** Its attempts have `--resume-failed`. */
export const createSessionJob = (t, release, ...replies) =>
  createAttempts(t, release, replies, RESUME_ARGS, SESSION_ARGS);

async function createAttempts(t, release, replies, jobArgs, sessionArgs) {
  const seat = await createSeat(t, release, ...replies);
  const { sandbox } = seat;
  const globSessionDirs = (pattern) => fs.globSync(`${sandbox.operatorDir}/sessions/*/${pattern}`);
  const start = (args, { runArgs = [], ...options } = {}) =>
    seat.startRunCommand([...jobArgs, ...runArgs], [sessionArgs, args].flat(2), options);
  const getRunCommand = (runArgs, args) =>
    [COMMAND, "run", "--pi", release.cli, runArgs, "--", args].flat(2);
  const runInProject = (command, options) =>
    runProcess(command, { cwd: sandbox.project, env: sandbox.env, ...options });
  return {
    seat,
    sandbox,
    start,
    getRunCommand,
    runInProject,
    runAttempt: (args, options) => start(args, options).done,
    runSubcommand: (args, options) => runInProject([...COMMAND, ...args], options),
    show: async (id = "job") =>
      JSON.parse((await runInProject([...COMMAND, "show", "--json", "--", id])).stdout),
    listSessionFiles: () => globSessionDirs("*.jsonl"),
    /** The input, the record and the lock, in this order. */
    listJobFiles: () => globSessionDirs(".job*").toSorted(),
    readProjectFile: (name) => readText(`${sandbox.project}/${name}`),
    /** The last prompt of each request. */
    getSentPrompts: () => seat.turns.map((request) => getPrompts(request).at(-1)),

    assertStopped({ status, stderr }, expectedStatus, code, requestCount) {
      assert.deepEqual([status, seat.turns.length], [expectedStatus, requestCount], stderr);
      assert.equal(stderr.match(/^pi connector: .+; .+$/gm)?.length, 1, stderr);
      assertIncludes(stderr, `(${code})`);
    },
  };
}

/** Returns the lines of standard error that report no error. */
export const getNotices = ({ stderr }) => stderr.match(/^pi-retry-control: .*/gm) ?? [];

export const parseEvents = (stdout) =>
  stdout
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
