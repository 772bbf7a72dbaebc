// A property test: for random tasks that fail at random points, a host that calls `resume()` sends
// the same requests and runs the same tools as plain Pi with retry enabled.

import assert from "node:assert/strict";
import fs from "node:fs";

import * as fc from "fast-check";

import { getMessageText } from "../support/extensions.js";
import {
  IS_LONG_RUN,
  PROPERTY_OPTIONS,
  UNAVAILABLE,
  readText,
  runProcess,
  writeFile,
} from "../support/index.js";
import { sendReply } from "../support/provider.ts";
import {
  FINISH_CALL,
  createTruncatedStream,
  registerBriefHook,
  registerFinishTool,
} from "../support/resumes.js";
import { createSeat, testEachRelease } from "../support/seat.js";

/** Not idempotent, so a prompt that passes through it twice is detected. */
const transformInput = (pi) =>
  pi.on("input", ({ text, source }) =>
    source === "extension" && text.startsWith("follow")
      ? undefined
      : { action: "transform", text: `Please: ${text}` },
  );

/** Queues one more prompt after the answer to the first. */
const queueFollowUp = (pi) =>
  pi.on("agent_end", ({ messages }) => {
    if (messages.at(-1).content[0]?.text !== "answer 0") return;
    pi.sendUserMessage("follow up with task 9", { deliverAs: "followUp" });
  });

const FAULTS = {
  unavailable: UNAVAILABLE,
  truncated: createTruncatedStream({ content: "half an ans" }),
  dropped: (response) => response.destroy(),
};

const TASKS = fc
  .record({
    /** For each prompt: its number of tool calls, and whether a terminating tool ends its turn. */
    prompts: fc.array(fc.record({ toolCount: fc.nat(2), isEndedByTool: fc.boolean() }), {
      minLength: 2,
      maxLength: 3,
    }),
    /** The fault of each request, by its index among all requests. */
    faults: fc.dictionary(fc.nat(6).map(String), fc.constantFrom(...Object.keys(FAULTS)), {
      minKeys: 2,
      maxKeys: 3,
    }),
    extensions: fc.subarray([registerBriefHook, transformInput, queueFollowUp]),
  })
  .filter(({ faults }) => "0" in faults || "1" in faults);

/** Returns the next reply of a model that follows `prompts`. */
function selectReply({ messages }, prompts) {
  const getTaskNumber = (message) =>
    message.role === "user" && /task (\d)$/.exec(getMessageText(message))?.[1];
  const promptIndex = messages.findLastIndex(getTaskNumber);
  const taskNumber = getTaskNumber(messages[promptIndex]);
  const resultCount = messages.slice(promptIndex).filter(({ role }) => role === "tool").length;
  const { toolCount = 1, isEndedByTool } = prompts[taskNumber] ?? {};
  if (resultCount < toolCount) {
    return { tool: "bash", input: { command: `echo ${taskNumber}.${resultCount} | tee -a log` } };
  }
  return isEndedByTool ? FINISH_CALL : { text: `answer ${taskNumber}` };
}

/** Scripts the provider for `task` and calls `runPi`. Returns the requests and the tools' output. */
async function runTask(seat, { prompts, faults }, runPi) {
  const logFile = writeFile(`${seat.sandbox.project}/log`, "");
  let requestCount = 0;
  const respond = (response, body) => {
    const fault = FAULTS[faults[requestCount++]];
    sendReply(response, fault ?? selectReply(JSON.parse(body), prompts));
  };
  Object.assign(seat, { replies: [respond], turns: [] });
  await runPi(prompts.map((_prompt, index) => `task ${index}`));
  // The command has more tools than the SDK, and a system prompt that names them.
  const requests = seat.turns.map(({ messages: [system, ...conversation] }) => [
    /You are on .*/.exec(system.content)?.[0],
    conversation,
  ]);
  return { requests, toolOutput: readText(logFile) };
}

testEachRelease("a host that calls resume sends the requests of Pi's retry", async (t, release) => {
  const seat = await createSeat(t, release);
  seat.configure({ retry: { baseDelayMs: 1, maxRetries: 9 } });
  const { operatorDir, project, env } = seat.sandbox;

  const property = fc.asyncProperty(TASKS, async (task) => {
    const extensions = [registerFinishTool, ...task.extensions];
    for (const [index, factory] of extensions.entries()) {
      writeFile(`${operatorDir}/extensions/${index}.js`, `export default ${factory}`);
    }
    const expected = await runTask(seat, task, (prompts) =>
      runProcess([...seat.pi, "-p", ...prompts], { cwd: project, env }),
    );
    fs.rmSync(`${operatorDir}/extensions`, { recursive: true });

    const embeddedPi = await seat.embed();
    const actual = await runTask(seat, task, async (prompts) => {
      await embeddedPi.start({ extensions });
      for (const prompt of prompts) {
        await embeddedPi.prompt(prompt);
        while (await embeddedPi.gate.resume());
      }
    });
    assert.deepEqual(actual, expected);
  });
  const numRuns = IS_LONG_RUN ? 50 : 2;
  await fc.assert(property, { ...PROPERTY_OPTIONS, endOnFailure: true, numRuns });
});
