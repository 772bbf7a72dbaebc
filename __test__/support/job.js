// Runs the attempts of one job, whose id is "job".

import assert from "node:assert/strict";
import fs from "node:fs";

import { assertIncludes, readText, runProcess } from "./index.js";
import { COMMAND } from "./process.ts";
import { getPrompts } from "./resumes.js";
import { createSeat } from "./seat.js";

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

export async function createJob(t, release, ...replies) {
  const seat = await createSeat(t, release, ...replies);
  const { sandbox } = seat;
  const globSessionDirs = (pattern) => fs.globSync(`${sandbox.operatorDir}/sessions/*/${pattern}`);
  const start = (args, options) =>
    seat.startRunCommand(RESUME_ARGS, [SESSION_ARGS, args].flat(2), options);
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
    /** An attempt under `--job`. */
    runRemembered: (args, options) => seat.startRunCommand(["--job", "job"], args, options).done,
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
