// A background subagent that one `run` starts can be resumed by a later one.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { createCachedOperator } from "../support/cached-operator.js";
import { COMMAND } from "../support/command.js";
import {
  SUBAGENTS,
  createToolCall,
  getToolResults,
  getMessageText,
} from "../support/extensions.js";
import { RELEASES, readJson, waitUntil } from "../support/index.js";
import { SAMPLED_RELEASES } from "../support/sampled-releases.js";

const parseRunId = (request) => /\[([\da-f-]{36})\]/.exec(getToolResults(request)[0])[1];

const SCRIPTS = {
  START: [createToolCall("subagent", { agent: "delegate", task: "FIRST_TASK", async: true })],
  RESUME: [
    (request) =>
      createToolCall("subagent", {
        action: "resume",
        id: parseRunId(request),
        message: "NEXT_TASK",
      }),
  ],
  NEXT_TASK: [{ text: "next answer" }],
  FIRST_TASK: [{ text: "first answer" }],
};

/** Waits until `count` background runs have written their result and exited. */
async function waitForSubagents(sandbox, count) {
  const listFinished = () =>
    fs
      .globSync(`${sandbox.env.TMPDIR}/pi-subagents-*/async-subagent-runs/*/status.json`)
      .map(readJson)
      .filter(({ state, pid }) => state === "complete" && !isRunning(pid));
  await waitUntil(() => listFinished().length === count, `${count} finished subagents`);
}

/** A zombie stays in /proc, but its cmdline is empty. */
function isRunning(pid) {
  try {
    return fs.readFileSync(`/proc/${pid}/cmdline`).length > 0;
  } catch {
    return false;
  }
}

for (const release of SAMPLED_RELEASES) {
  test(`${release.version}: run -- -c resumes a background subagent`, async (t) => {
    const { sandbox, provider, captureRequests } = await createCachedOperator(
      t,
      release,
      [SUBAGENTS],
      SCRIPTS,
    );
    await captureRequests([...COMMAND, "run", "--", "-p", "START"]);
    await waitForSubagents(sandbox, 1);

    const requests = await captureRequests([...COMMAND, "run", "--", "-c", "-p", "RESUME"]);
    const results = requests.flatMap(getToolResults);
    assert.match(results.at(-1), /^Revived async subagent/);
    await waitForSubagents(sandbox, 2);

    const [, , answer, next] = provider.requests
      .map((body) => JSON.parse(body).messages.map(getMessageText))
      .findLast(([, prompt]) => prompt.includes("FIRST_TASK"));
    assert.equal(answer, "first answer");
    assert.match(next, /NEXT_TASK/);
    assert.equal(fs.readdirSync(sandbox.seatRoot).length, 1);
  });
}

test("a subagent that plain Pi started is resumed by the session's own path", async (t) => {
  const { sandbox, runPlain, captureRequests } = await createCachedOperator(
    t,
    RELEASES.at(-1),
    [SUBAGENTS],
    SCRIPTS,
  );
  await runPlain("START");
  await waitForSubagents(sandbox, 1);
  const resumeSubagent = async (...args) =>
    (await captureRequests([...COMMAND, "run", "--", ...args, "-p", "RESUME"]))
      .flatMap(getToolResults)
      .at(-1);

  assert.match(await resumeSubagent("-c"), /not found in the active session/);
  const [session] = fs.globSync(`${sandbox.operatorDir}/sessions/*/*.jsonl`);
  assert.match(await resumeSubagent("--session", session), /^Revived async subagent/);
  await waitForSubagents(sandbox, 2);
});
