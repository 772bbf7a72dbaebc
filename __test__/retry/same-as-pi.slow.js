// A property test: for random scripts that fail at random points, `run --retries` sends the same
// requests as plain Pi with its own retry, from one Pi process.

import assert from "node:assert/strict";
import fs from "node:fs";

import * as fc from "fast-check";

import { COMMAND } from "../support/command.js";
import { getMessageText } from "../support/extensions.js";
import {
  IS_LONG_RUN,
  PROPERTY_OPTIONS,
  UNAVAILABLE,
  runProcess,
  writeFile,
} from "../support/index.js";
import { sendReply } from "../support/provider.ts";
import { createTruncatedStream, registerBriefHook } from "../support/resumes.js";
import { createSeat, testEachRelease } from "../support/seat.js";

/** Has state that only its process knows: blocked tools, and a count in each system prompt. */
function registerState(pi, { log }) {
  log(process.pid);
  let isReadOnly = false;
  let promptCount = 0;
  pi.registerCommand("readonly", { handler: async () => void (isReadOnly = true) });
  pi.registerCommand("fresh", { handler: (_text, ctx) => ctx.newSession() });
  pi.on("tool_call", () => (isReadOnly ? { block: true, reason: "read-only" } : undefined));
  pi.on("input", ({ text }) => ({ action: "transform", text: `Please: ${text}` }));
  pi.on("before_agent_start", ({ systemPrompt }) => ({
    systemPrompt: `${systemPrompt}\nThis is prompt ${++promptCount}.`,
  }));
}

/** Steers a custom message during the second request, as a background subagent's result does. */
function registerSteering(pi) {
  let requestCount = 0;
  pi.on("before_provider_request", () => {
    if (++requestCount !== 2) return;
    pi.sendMessage({ customType: "result", content: "a result" }, { deliverAs: "steer" });
  });
}

const FAULTS = {
  unavailable: UNAVAILABLE,
  truncated: createTruncatedStream({ content: "half an ans" }),
  dropped: (response) => response.destroy(),
};

/** Each is a word of Bash. The model moves the input file for the prompt "move". */
const PROMPTS = ["answer", "move", "/readonly", "/fresh", "'/review src'"];

const SCRIPTS = fc.record({
  prompts: fc.array(fc.constantFrom(...PROMPTS), { minLength: 2, maxLength: 4 }),
  flags: fc.subarray(["@input.txt", "--append-system-prompt <(echo NEVER_PUSH)", "--mode json"]),
  input: fc.constantFrom("", "a diff ", "/review "),
  extensions: fc.subarray([registerBriefHook, registerSteering]),
  /** The fault of each request, by its index among all requests. */
  faults: fc.dictionary(fc.nat(4).map(String), fc.constantFrom(...Object.keys(FAULTS)), {
    minKeys: 2,
    maxKeys: 4,
  }),
});

/** Has every input that a second Pi process would lack. */
const EXAMPLE = {
  prompts: ["move", "/fresh", "/readonly", "move"],
  flags: ["@input.txt", "--append-system-prompt <(echo NEVER_PUSH)"],
  input: "a diff ",
  extensions: [registerBriefHook, registerSteering],
  faults: { 1: "unavailable", 2: "dropped", 4: "truncated", 6: "unavailable" },
};

function selectReply({ messages }) {
  const isPrompt = (message) => getMessageText(message).startsWith("Please:");
  const turn = messages.slice(messages.findLastIndex(isPrompt));
  const needsTool =
    getMessageText(turn[0]).endsWith("move") && turn.every(({ role }) => role !== "tool");
  return needsTool
    ? { tool: "bash", input: { command: "mv input.txt moved.txt" } }
    : { text: "ok" };
}

/** Runs `script` with `command` in place of Pi, and returns everything that it did. */
async function runScript(seat, command, { prompts, flags, input, extensions, faults }) {
  const { project, env, seatRoot, operatorDir } = seat.sandbox;
  fs.rmSync(`${project}/moved.txt`, { force: true });
  writeFile(`${project}/input.txt`, "the input");
  writeFile(seat.logFile, "");
  let requestCount = 0;
  const respond = (response, body) =>
    sendReply(response, FAULTS[faults[requestCount++]] ?? selectReply(JSON.parse(body)));
  Object.assign(seat, { replies: [respond], turns: [] });

  const extensionArgs = [registerState, ...extensions].flatMap((it) => seat.writeExtension(it));
  const line = `printf %s '${input}' | "$@" ${flags.join(" ")} -p ${prompts.join(" ")} answer`;
  const shell = ["bash", "-c", line, "bash", ...command, ...extensionArgs];
  const { status, stdout, stderr } = await runProcess(shell, { cwd: project, env });
  assert.deepEqual([status, new Set(seat.logEntries).size], [0, 1], stderr);
  const seatPath = new RegExp(`${RegExp.escape(seatRoot)}/[\\w-]+`, "g");
  return {
    requests: JSON.parse(JSON.stringify(seat.turns).replaceAll(seatPath, operatorDir)),
    files: fs.readdirSync(project),
    answer: flags.includes("--mode json") ? undefined : stdout,
  };
}

testEachRelease("--retries sends the requests of Pi's own retry", async (t, release) => {
  const seat = await createSeat(t, release);
  seat.configure({ retry: { baseDelayMs: 1, maxRetries: 9 } });
  writeFile(`${seat.sandbox.operatorDir}/prompts/review.md`, "Review $1 with care");
  const runCommand = [...COMMAND, "run", "--pi", release.cli, "--retries=9", "--max-wait=0", "--"];

  const property = fc.asyncProperty(SCRIPTS, async (script) => {
    const expected = await runScript(seat, seat.pi, script);
    assert.deepEqual(await runScript(seat, runCommand, script), expected);
  });
  const numRuns = IS_LONG_RUN ? 25 : 3;
  await fc.assert(property, {
    ...PROPERTY_OPTIONS,
    examples: [[EXAMPLE]],
    endOnFailure: true,
    numRuns,
  });
});
