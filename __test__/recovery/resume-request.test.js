// Tests the content of a resumed request: that of Pi's own retry, plus any later messages.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import {
  RELEASES,
  UNAVAILABLE,
  assertIncludes,
  hasEntry,
  readText,
  runProcess,
  waitUntil,
  writeFile,
} from "../support/index.js";
import { registerBriefHook, createTruncatedStream, getPrompts } from "../support/resumes.js";
import {
  COMPACTION_SETTINGS,
  OK,
  OVERFLOW,
  createEmbeddedPi,
  testEachRelease,
  createSeat,
  startEmbeddedPi,
} from "../support/seat.js";

const NEWEST = RELEASES.at(-1);
const assertIdenticalRequests = (count, { requests }) =>
  assert.deepEqual(requests, Array(count).fill(requests[0]));

testEachRelease(
  "a resume includes extensions' additions, after a reload and a restart",
  async (t, release) => {
    const messageCounts = [];
    const recordMessageCounts = (pi) =>
      pi.on("context", ({ messages }) => void messageCounts.push(messages.length));
    const extensions = [registerBriefHook, recordMessageCounts];
    const embeddedPi = await startEmbeddedPi(t, release, {
      turns: Array(3).fill(UNAVAILABLE),
      extensions,
    });
    await embeddedPi.prompt("task");
    await embeddedPi.resume();
    await embeddedPi.session.reload();
    await embeddedPi.resume();
    const restartedPi = await embeddedPi.restart({ extensions });
    await restartedPi.resume();
    assertIncludes(embeddedPi.seat.provider.requests[0], "You are on task", "a brief");
    assertIdenticalRequests(4, embeddedPi.seat.provider);
    assert.deepEqual(messageCounts, [2, 2, 2, 2]);
  },
);

testEachRelease(
  "a resume of a custom message's turn includes extensions' additions",
  async (t, release) => {
    const extensions = [registerBriefHook];
    const embeddedPi = await startEmbeddedPi(t, release, {
      turns: [OK, UNAVAILABLE, UNAVAILABLE],
      extensions,
    });
    await embeddedPi.deliverMessage("earlier");
    embeddedPi.seat.provider.requests.length = 0;
    await embeddedPi.deliverMessage("task");
    await embeddedPi.resume();
    await (await embeddedPi.restart({ extensions })).resume();
    assertIdenticalRequests(3, embeddedPi.seat.provider);
  },
);

testEachRelease(
  "a steered message is sent even if its text repeats an earlier one",
  async (t, release) => {
    let steered = [];
    const registerSteering = (pi) =>
      pi.on("agent_start", () => {
        for (const message of steered.splice(0)) pi.sendMessage(message, { deliverAs: "steer" });
      });
    const createNudge = (details) => ({
      customType: "inbox",
      content: "nudge",
      display: true,
      details,
    });
    const turns = [OK, ...Array(5).fill(UNAVAILABLE)];
    const embeddedPi = await startEmbeddedPi(t, release, {
      turns,
      extensions: [registerSteering, registerBriefHook],
    });
    const countNudges = () =>
      getPrompts(embeddedPi.seat.turns.at(-1)).filter((it) => it === "nudge").length;

    // Equal to a message of an earlier turn, then to the message that started this turn.
    steered = [createNudge()];
    await embeddedPi.deliverMessage("earlier");
    await embeddedPi.deliverMessage("nudge");
    steered = [createNudge()];
    await embeddedPi.resume();
    assert.equal(countNudges(), 3);

    // Equal to an injected message of this turn, apart from `details`.
    steered = [createNudge({ batch: 1 })];
    await embeddedPi.prompt("typed");
    steered = [createNudge({ batch: 2 })];
    await embeddedPi.resume();
    assert.equal(countNudges(), 5);
  },
);

testEachRelease("a replay sends the raw prompt through the input handlers", async (t, release) => {
  const turns = [UNAVAILABLE, UNAVAILABLE, UNAVAILABLE, () => {}];
  const embeddedPi = await createEmbeddedPi(t, release, { turns });
  const { sandbox, provider } = embeddedPi.seat;
  const source = readText(`${release.dir}/examples/extensions/inline-bash.ts`);
  const { default: inlineBash } = await import(writeFile(`${sandbox.dir}/inline-bash.mts`, source));
  writeFile(`${sandbox.project}/view.pug`, "p !{touch oops}");
  const extendSystemPrompt = (pi) =>
    pi.on("before_agent_start", ({ systemPrompt }) => ({ systemPrompt: `${systemPrompt}\nMore.` }));
  const extensions = [inlineBash, extendSystemPrompt];
  await embeddedPi.start({ extensions });

  await embeddedPi.prompt("Fix this: !{cat view.pug}");
  await embeddedPi.session.reload();
  await embeddedPi.resume();
  const restartedPi = await embeddedPi.restart({ turns: [UNAVAILABLE, () => {}], extensions });
  await restartedPi.resume();
  assertIncludes(provider.requests[0], "p !{touch oops}", "More.");
  assertIdenticalRequests(3, provider);

  // A process that is killed during the request has written no prompt file.
  provider.requests.length = 0;
  void restartedPi.session.prompt("And this: !{cat view.pug}");
  await waitUntil(() => provider.requests.length === 1);
  await (await restartedPi.restart({ extensions })).resume();
  assertIdenticalRequests(2, provider);
  assert.equal(hasEntry(`${sandbox.project}/oops`), false);
});

test("on the newest release, a replayed template is expanded again", async (t) => {
  const embeddedPi = await createEmbeddedPi(t, NEWEST, { turns: [UNAVAILABLE] });
  writeFile(`${embeddedPi.seat.sandbox.operatorDir}/prompts/review.md`, "Review $1 with care");
  await embeddedPi.start({ extensions: [registerBriefHook] });
  await embeddedPi.prompt("/review this");
  await embeddedPi.resume();
  assertIncludes(embeddedPi.seat.provider.requests[0], "You are on Review this with care");
  assertIdenticalRequests(2, embeddedPi.seat.provider);
});

testEachRelease(
  "a handled replay times out after 10 s, and empties no other prompt",
  async (t, release) => {
    const handleReplay = (pi) =>
      pi.on("input", ({ source }) => (source === "extension" ? { action: "handled" } : undefined));
    const extensions = [registerBriefHook, handleReplay];
    const embeddedPi = await startEmbeddedPi(t, release, {
      turns: [UNAVAILABLE, UNAVAILABLE],
      extensions,
    });
    const resumeAfter = async (prompt) => {
      await embeddedPi.prompt(prompt);
      await embeddedPi.session.reload();
      const outcome = { result: embeddedPi.gate.resume() };
      void outcome.result.then(() => (outcome.isSettled = true));
      await embeddedPi.drainEventLoop();
      return outcome;
    };

    const superseded = await resumeAfter("task");
    const timedOut = await resumeAfter("typed meanwhile");
    assert.equal(await superseded.result, false);
    assertIncludes(getPrompts(embeddedPi.seat.turns[1]).join(), "typed meanwhile");

    const now = performance.now.bind(performance);
    let clockOffsetMs = 9000;
    t.mock.method(performance, "now", () => now() + clockOffsetMs);
    await new Promise((resolve) => setTimeout(resolve, 30));
    assert.equal(timedOut.isSettled, undefined);
    clockOffsetMs = 10_000;
    assert.equal(await timedOut.result, false);
    await embeddedPi.gate.idle();
    embeddedPi.assertOpen(2);
  },
);

testEachRelease("a resume recovers from an overflow whose summary failed", async (t, release) => {
  const script = { turns: [OK, OVERFLOW, OVERFLOW], summaries: [UNAVAILABLE] };
  const embeddedPi = await startEmbeddedPi(t, release, script);
  await embeddedPi.prompt("a");
  await embeddedPi.deliverMessage("b");
  await embeddedPi.resume();
  assert.deepEqual(
    [embeddedPi.failures.length, embeddedPi.session.getLastAssistantText()],
    [1, "ok"],
  );
  embeddedPi.assertOpen(4);
});

test("a summary after a resume equals plain Pi's, without the truncated tool call", async (t) => {
  const call = { name: "write", arguments: '{"path":"never.txt","content":"ha' };
  const truncatedStream = createTruncatedStream({
    tool_calls: [{ index: 0, id: "w", type: "function", function: call }],
  });
  const runScenario = async (isSeat) => {
    const seat = await createSeat(t, NEWEST, OK, truncatedStream, truncatedStream, OK);
    seat.summaryReplies = [OK];
    seat.configure(COMPACTION_SETTINGS);
    const host = seat.writeExtension((pi, { install }) => {
      const gate = install({ key: "host" });
      pi.registerCommand("go", {
        handler: async () => {
          while (await gate.resume());
        },
      });
      const compact = (ctx) => new Promise((onComplete) => ctx.compact({ onComplete }));
      pi.registerCommand("sum", { handler: (_text, ctx) => compact(ctx) });
    });
    const args = [
      ...host,
      ...seat.writeExtension(registerBriefHook),
      "-p",
      "a",
      "b",
      "/go",
      "c",
      "/sum",
    ];
    const plainResult = { cwd: seat.sandbox.project, env: seat.sandbox.env };
    const { stderr } = await (isSeat
      ? seat.run(args)
      : runProcess([...seat.pi, ...args], plainResult));
    assert.equal(stderr, "");
    const [session] = fs.globSync(`${seat.sandbox.operatorDir}/sessions/*/*.jsonl`);
    const { summary } = JSON.parse(readText(session).trim().split("\n").at(-1));
    const requests = seat.summaries.map(({ messages }) => JSON.stringify(messages)).toSorted();
    return { summary, requests, turns: seat.turns.map(getPrompts) };
  };
  const [plainResult, seatResult] = await Promise.all([runScenario(false), runScenario(true)]);
  assert.deepEqual(seatResult, plainResult);
  assert.doesNotMatch(JSON.stringify(seatResult), /never\.txt/);
});
