// Random tasks with random faults. Plain Pi, with its own retry, is the oracle: a job that exits 0
// has made the same requests, run the same tools and commands, and printed the same answer.

import assert from "node:assert/strict";
import fs from "node:fs";

import * as fc from "fast-check";

import { getMessageText } from "../support/extensions.js";
import {
  IS_LONG_RUN,
  PROPERTY_OPTIONS,
  UNAVAILABLE,
  readText,
  writeFile,
} from "../support/index.js";
import {
  createBashCall,
  createJob,
  createStreamedReply,
  registerCommands,
} from "../support/job.js";
import { sendReply } from "../support/provider.ts";
import {
  FINISH_CALL,
  createTruncatedStream,
  registerBriefHook,
  registerFinishTool,
} from "../support/resumes.js";
import { OVERFLOW, pipeInput, testEachRelease } from "../support/seat.js";

const MAX_TOKENS = 100;
const MAX_ATTEMPT_COUNT = 9;
const SIGNALS = ["SIGINT", "SIGTERM", "SIGKILL"];

const EXTENSIONS = {
  brief: registerBriefHook,
  /** Not idempotent, so a text that passes it twice is detected. */
  transform: (pi) =>
    pi.on("input", ({ text, source }) =>
      source === "extension" ? undefined : { action: "transform", text: `Please: ${text}` },
    ),
  followUp: (pi) =>
    pi.on("agent_end", ({ messages }) => {
      if (messages.at(-1).content[0]?.text !== "answer 0") return;
      pi.sendUserMessage("follow up with task 9", { deliverAs: "followUp" });
    }),
};

/** `/kill` kills Pi if the file `kill` exists, and removes that file. */
const registerKillCommand = (pi, { fs: files }) =>
  pi.registerCommand("kill", {
    async handler() {
      if (!files.existsSync("kill")) return;
      files.rmSync("kill");
      process.kill(process.pid, "SIGKILL");
    },
  });

/** Kills Pi at the `count`th `event`, if the file `kill-at` has those two. Removes that file. */
const registerKillPoints = (pi, { fs: files }) => {
  if (!files.existsSync("kill-at")) return;
  let { event, count } = JSON.parse(files.readFileSync("kill-at", "utf8"));
  pi.on(event, () => {
    if (count-- > 0) return;
    files.rmSync("kill-at");
    process.kill(process.pid, "SIGKILL");
  });
};

/** A kill at these events repeats nothing. The manual lists what can be repeated at others. */
const KILL_EVENTS = ["session_start", "turn_end", "session_shutdown"];
/** For tasks without `/say`, which runs again if Pi is killed before it saves the command's turn. */
const EARLY_KILL_EVENTS = ["input", "before_agent_start", "agent_start", "context"];

const finishReasons = fc.constantFrom("stop", "tool_calls", "length", "function_call", "end");

const tasks = fc.record({
  prompts: fc.array(
    fc.record({
      toolCount: fc.nat(2),
      toolFinishReason: finishReasons,
      /** A terminating tool, or the `finish_reason` of a text. */
      ending: fc.oneof(fc.constant("tool"), finishReasons),
      isCommand: fc.boolean(),
    }),
    { minLength: 2, maxLength: 3 },
  ),
  /** The fault for the request with each index, repeated requests included. */
  faults: fc.dictionary(fc.nat(6).map(String), fc.constantFrom("503", "truncated", ...SIGNALS), {
    minKeys: 2,
    maxKeys: 3,
  }),
  /** If set, the last prompt overflows the context, and this many summary requests fail. */
  summaryFailureCount: fc.option(fc.nat(1), { nil: undefined, freq: 2 }),
  input: fc.constantFrom("none", "stdin", "@file"),
  extensions: fc.subarray(Object.keys(EXTENSIONS)),
  hasKillBetweenPrompts: fc.boolean(),
  killPoint: fc.record({
    event: fc.constantFrom(...KILL_EVENTS, ...EARLY_KILL_EVENTS),
    count: fc.nat(2),
  }),
});

/** Returns the reply of a model that follows `task`. */
function getModelReply({ messages }, task) {
  const getTaskIndex = (message) =>
    message.role === "user" && /task (\d)$/.exec(getMessageText(message))?.[1];
  const promptOffset = messages.findLastIndex(getTaskIndex);
  const isCompacted = JSON.stringify(messages).includes("THE SUMMARY");
  const index = isCompacted
    ? task.prompts.length - 1
    : Number(getTaskIndex(messages[promptOffset]));
  if (task.summaryFailureCount !== undefined && index === task.prompts.length - 1) {
    return isCompacted ? { text: "answer after compaction" } : OVERFLOW;
  }
  const {
    toolCount = 1,
    toolFinishReason = "tool_calls",
    ending = "stop",
  } = task.prompts[index] ?? {};
  const resultCount = messages.slice(promptOffset).filter(({ role }) => role === "tool").length;
  if (resultCount < toolCount) {
    const call = createBashCall(`echo ${index}.${resultCount} | tee -a log`);
    return createStreamedReply(toolFinishReason, call, MAX_TOKENS);
  }
  return ending === "tool"
    ? FINISH_CALL
    : createStreamedReply(ending, { text: `answer ${index}` }, MAX_TOKENS);
}

/** Runs `task` in a new session. `runPi` gets a `state`, in which it stores the process to signal. */
async function runTask(job, task, runPi) {
  const { seat, sandbox } = job;
  const toolLog = writeFile(`${sandbox.project}/log`, "some input\n");
  writeFile(seat.logFile, "");
  for (const name of ["kill", "kill-at"]) fs.rmSync(`${sandbox.project}/${name}`, { force: true });
  for (const file of [...job.listSessionFiles(), ...job.listJobFiles()]) fs.rmSync(file);

  const state = { requestCount: 0, answeredRequests: [] };
  const respond = (response, body) => {
    const fault = task.faults[state.requestCount++];
    if (fault === "503") return sendReply(response, UNAVAILABLE);
    if (fault === "truncated") return createTruncatedStream({ content: "half" })(response);
    if (fault) return state.child ? state.child.kill(fault) : response.destroy();
    const reply = getModelReply(JSON.parse(body), task);
    // On some releases, the system prompt has the agent dir.
    const request = body.replaceAll(/\/state\/cotal\/pi-agent\/[\w.-]+/g, "/home/.pi/agent");
    if (reply !== OVERFLOW) state.answeredRequests.push(JSON.parse(request).messages);
    return sendReply(response, reply, body);
  };
  Object.assign(seat, { replies: [respond], summaryReplies: [{ text: "THE SUMMARY" }] });
  const { status, stdout } = await runPi(state);
  // A summary covers the failed responses too, so the requests after a compaction can differ.
  const requests = state.answeredRequests.filter(
    (messages) => !JSON.stringify(messages).includes("THE SUMMARY"),
  );
  return { status, stdout, requests, tools: readText(toolLog), commands: seat.logEntries };
}

function getPiArgs({ seat }, task) {
  const factories = [
    registerFinishTool,
    registerCommands,
    registerKillCommand,
    registerKillPoints,
    ...task.extensions.map((name) => EXTENSIONS[name]),
  ];
  const canBeCommand = (index) =>
    // Pi treats a command that has input prepended to it as text.
    (index > 0 || task.input === "none") &&
    // Pi 0.79.10 is idle while it compacts, so plain Pi would exit before the command's answer.
    (index < task.prompts.length - 1 || task.summaryFailureCount === undefined);
  const prompts = task.prompts.map(({ isCommand }, index) =>
    isCommand && canBeCommand(index) ? `/say task ${index}` : `task ${index}`,
  );
  return [
    factories.map((factory) => seat.writeExtension(factory)),
    task.input === "@file" ? "@log" : [],
    "-p",
    prompts.toSpliced(-1, 0, "/kill"),
  ].flat(2);
}

function canKillAt({ killPoint, prompts, extensions }) {
  // A follow-up that an extension has yet to queue exists only in Pi's memory.
  if (!killPoint || extensions.includes("followUp")) return false;
  return KILL_EVENTS.includes(killPoint.event) || prompts.every(({ isCommand }) => !isCommand);
}

/** Repeats the attempt until its status is 0 or 1. */
async function runAttempts(job, task, args, input, state) {
  if (task.hasKillBetweenPrompts) writeFile(`${job.sandbox.project}/kill`, "");
  if (canKillAt(task)) writeFile(`${job.sandbox.project}/kill-at`, task.killPoint);
  if (task.summaryFailureCount) job.seat.summaryReplies.unshift(UNAVAILABLE);
  for (let count = 0; count < MAX_ATTEMPT_COUNT; count++) {
    const { child, done } = job.start(args, { input, runArgs: ["--earlier-commands", "skip"] });
    state.child = child;
    const { status, stdout, stderr } = await done;
    if (status === 0 || status === 1) return { status, stdout };
    // Pi prints the answer before its shutdown.
    if (task.killPoint?.event !== "session_shutdown") assert.equal(stdout, "");
    assert.ok([75, 143, "SIGINT", "SIGKILL"].includes(status), `${status} ${stderr}`);
  }
  return assert.fail("there were more attempts than faults");
}

const createPrompt = (fields) => ({
  toolCount: 1,
  toolFinishReason: "tool_calls",
  ending: "stop",
  isCommand: false,
  ...fields,
});

const EXAMPLES = [
  {
    prompts: [
      createPrompt({ toolCount: 2, toolFinishReason: "stop" }),
      createPrompt({ toolCount: 0, ending: "tool" }),
    ],
    // Request 5 is the follow-up's.
    faults: { 0: "SIGKILL", 2: "SIGTERM", 5: "503" },
    input: "stdin",
    extensions: Object.keys(EXTENSIONS),
    hasKillBetweenPrompts: true,
  },
  {
    prompts: [
      createPrompt({ isCommand: true, ending: "length" }),
      createPrompt({ isCommand: true, ending: "tool_calls" }),
      createPrompt(),
    ],
    faults: { 0: "SIGINT", 4: "truncated" },
    summaryFailureCount: 1,
    input: "none",
    extensions: [],
    hasKillBetweenPrompts: false,
  },
  {
    // Extensions add to the system prompt for the message that a command sends.
    prompts: [createPrompt({ isCommand: true }), createPrompt({ isCommand: true })],
    faults: { 1: "503", 3: "SIGKILL" },
    input: "none",
    extensions: ["brief", "transform"],
    killPoint: { event: "turn_end", count: 0 },
    hasKillBetweenPrompts: false,
  },
];

testEachRelease(
  "a job that is repeated until it ends does what plain Pi does",
  async (t, release) => {
    const job = await createJob(t, release);
    const settings = {
      retry: { baseDelayMs: 1, maxRetries: 9 },
      compaction: { keepRecentTokens: 1 },
    };
    job.seat.configure(settings, { maxTokens: MAX_TOKENS });
    const property = fc.asyncProperty(tasks, async (task) => {
      const args = getPiArgs(job, task);
      const input = task.input === "stdin" ? "a diff\n" : "";
      // The oracle has no faults, so that it does not depend on how a command waits for a retry.
      const expected = await runTask(job, { ...task, faults: {} }, () =>
        job.runInProject(pipeInput(input, [...job.seat.pi, ...args])),
      );
      assert.ok(expected.requests.length > 0);
      assert.deepEqual(
        await runTask(job, task, (state) => runAttempts(job, task, args, input, state)),
        expected,
      );
    });
    const examples = EXAMPLES.map((task) => [task]);
    const numRuns = examples.length + (IS_LONG_RUN ? 30 : 1);
    await fc.assert(property, { ...PROPERTY_OPTIONS, endOnFailure: true, examples, numRuns });
  },
);
