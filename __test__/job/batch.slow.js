// The manual's batch recipe, through an outage, a permanent failure and a kill, and on a second night.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import * as fc from "fast-check";

import { createErrorReply, createFixture, readRecipe } from "../retry/support.js";
import { writeShellScript } from "../support/command.js";
import {
  IS_LONG_RUN,
  PROPERTY_OPTIONS,
  RELEASES,
  UNAVAILABLE,
  readText,
  waitUntil,
  writeFile,
} from "../support/index.js";
import { createBashCall } from "../support/job.js";
import { sendReply } from "../support/provider.ts";
import { createTruncatedStream, getPrompts } from "../support/resumes.js";

const TASKS = [
  "plain.md",
  "fix the login.md",
  "don't panic.md",
  'say "hello".md',
  "résumé.md",
  "Größe ändern",
  "-rf",
  "$(touch x) & `y`.md",
  "a.jsonl",
  "{} [1] *.md",
  "漢字.md",
  "@back\\slash;.md",
];
const PROMPTS = ["Do this", "Now commit"];
const OUTAGE = [
  UNAVAILABLE,
  UNAVAILABLE,
  UNAVAILABLE,
  createErrorReply(429, { "retry-after": "1" }, "rate limit"),
  createTruncatedStream({ content: "partial" }),
];
const SIGNALS = IS_LONG_RUN ? ["SIGINT", "SIGTERM", "SIGKILL"] : ["SIGKILL"];

const findPrompt = (text) => PROMPTS.find((prompt) => text.endsWith(prompt));

/** A resume leaves a marker in the session: a user message without content. */
const isPrompt = (message) => message?.role === "user" && message.content.length > 0;

/** Returns the prompts and the complete answers in `sessionFile`. */
function readConversation(sessionFile) {
  return readText(sessionFile)
    .split("\n")
    .slice(0, -1)
    .map((line) => JSON.parse(line).message)
    .filter((message) => isPrompt(message) || message?.stopReason === "stop")
    .map(({ role, content }) => (role === "user" ? findPrompt(content[0].text) : content[0].text));
}

/** The model writes the task's number to a file for the first prompt, and commits for the second. */
function getModelReply(request) {
  const prompts = getPrompts(request);
  const [task] = /task\d+/.exec(prompts[0]);
  const prompt = findPrompt(prompts.at(-1));
  // A tool that a signal has aborted is called again.
  const { role, content } = request.messages.at(-1);
  if (role === "tool" && content.endsWith("finished\n"))
    return { text: `${task}: ${prompt} is done` };
  const commit = 'rm -f "$(git rev-parse --git-dir)"/*.lock; git add .; git commit -qm done';
  return createBashCall(`${prompt === PROMPTS[0] ? `touch ${task}` : commit}; echo finished`);
}

/** parallel gives each task its own process group, so this signals every process of the sandbox. */
function signalBatch(sandbox, signal) {
  const pids = fs.readdirSync("/proc").filter((name) => {
    try {
      const variables = readText(`/proc/${name}/environ`).split("\0");
      // A tool outlives a kill of Pi, as it would on a real machine.
      const isTool = variables.some((it) => it.startsWith("COTAL_PI_RETRY_CONTROL_TOOL="));
      return /^\d+$/.test(name) && variables.includes(`HOME=${sandbox.home}`) && !isTool;
    } catch {
      return false;
    }
  });
  for (const pid of pids) {
    try {
      process.kill(Number(pid), signal);
    } catch (error) {
      if (error.code !== "ESRCH") throw error;
    }
  }
  // A process can have forked since the listing.
  if (signal === "SIGKILL" && pids.length > 0) signalBatch(sandbox, signal);
}

for (const release of IS_LONG_RUN ? RELEASES : RELEASES.slice(-1)) {
  test(`${release.version}: a batch answers each prompt once a night`, async (t) => {
    const killPoint = fc.record({ answerCount: fc.nat(6), delayMs: fc.nat(100) });
    const killPoints = await fc.sample(killPoint, { ...PROPERTY_OPTIONS, numRuns: SIGNALS.length });
    /** The handlers of the next requests. `undefined` is the model's reply. */
    let faults = [];
    let isKeyValid = true;
    const respond = (response, body) => {
      const reply = getModelReply(JSON.parse(body));
      if (!isKeyValid) return sendReply(response, { status: 401 });
      const fault = faults.shift();
      if (!fault?.signal) return sendReply(response, fault ?? reply);
      // The signal races with Pi, which saves the reply and goes on.
      sendReply(response, reply);
      return sleep(fault.delayMs).then(() => signalBatch(sandbox, fault.signal));
    };
    const { seat, sandbox, runShell, listJobs } = await createFixture(t, release, respond);
    for (const [index, name] of TASKS.entries()) {
      writeFile(`${sandbox.project}/tasks/${name}`, `task${index}`);
    }
    writeFile(`${sandbox.home}/.gitconfig`, "[user]\nname = test\nemail = test@example.com\n");
    await runShell("git init && git add . && git commit -m base");
    const recipe = readRecipe("docs/scripts.md", "--joblog");
    fs.chmodSync(writeFile(`${sandbox.dir}/batch`, recipe), 0o755);
    const runBatch = async (date) => {
      writeShellScript(`${sandbox.dir}/bin/date`, `echo ${date}`);
      return runShell(`exec ${sandbox.dir}/batch`, { timeout: 600_000 });
    };

    const assertNightDone = async (date) => {
      const jobs = await listJobs();
      for (const [index, name] of TASKS.entries()) {
        const { state, cwd, sessionFile } = jobs.find(({ id }) => id === `night-${date} ${name}`);
        const answers = PROMPTS.map((prompt) => `task${index}: ${prompt} is done`);
        const expected = PROMPTS.flatMap((prompt, offset) => [prompt, answers[offset]]);
        assert.deepEqual([state, readConversation(sessionFile)], ["done", expected]);
        const log = readText(`${cwd}.log`);
        assert.ok(log.includes(answers[1]), log);
        assert.doesNotMatch(log, /pi connector|No project session/);
        const { stdout } = await runShell("git show --name-only --format=", { cwd });
        assert.equal(stdout, `task${index}\n`);
      }
    };

    isKeyValid = false;
    const halted = await runBatch("2027-01-08");
    assert.equal(halted.status, 1, halted.stderr);
    assert.ok(seat.turns.length <= 3, "a permanent failure halts the batch");
    isKeyValid = true;

    for (const [index, signal] of SIGNALS.entries()) {
      const { answerCount, delayMs } = killPoints[index];
      faults = [...Array.from({ length: 3 + answerCount }), { signal, delayMs }];
      assert.notEqual((await runBatch("2027-01-08")).status, 0);
      await waitUntil(async () => (await listJobs()).every(({ state }) => state !== "running"));
      assert.deepEqual(faults, []);
    }

    faults = [...OUTAGE];
    const finished = await runBatch("2027-01-08");
    assert.deepEqual([finished.status, faults], [0, []], finished.stderr);
    await assertNightDone("2027-01-08");
    const requestCount = seat.turns.length;
    seat.assertHealthy(await runBatch("2027-01-08"), requestCount);

    seat.assertHealthy(await runBatch("2027-01-09"), requestCount + 4 * TASKS.length);
    await assertNightDone("2027-01-09");
  });
}
