// Tests the effects of recovery on the session, Pi's handlers and the event loop.

import assert from "node:assert/strict";
import test from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { RELEASES, UNAVAILABLE, waitUntil, writeFile } from "../support/index.js";
import {
  FINISH_CALL,
  registerBriefHook,
  registerFinishTool,
  getPrompts,
} from "../support/resumes.js";
import {
  FULL_CONTEXT,
  OK,
  OVERFLOW,
  TOOL_CALL,
  createEmbeddedPi,
  testEachRelease,
  createSeat,
  startEmbeddedPi,
} from "../support/seat.js";

const [PINNED, NEWEST] = RELEASES;

const getEntryTypes = ({ session }) =>
  session.sessionManager.getBranch().flatMap((it) => (it.type === "custom" ? it.customType : []));

testEachRelease(
  "a resume by marker emits no input event, and leaves no handler or poll",
  async (t, release) => {
    const inputs = [];
    const extensions = [(pi) => pi.on("input", ({ text }) => void inputs.push(text))];
    const embeddedPi = await startEmbeddedPi(t, release, { turns: [UNAVAILABLE], extensions });
    await embeddedPi.prompt("task");
    await embeddedPi.resume();
    assert.deepEqual([inputs, getEntryTypes(embeddedPi)], [["task"], ["pi-retry-control-failed"]]);
    // Pi does more work for each turn while this event has a handler.
    assert.equal(embeddedPi.session.hasExtensionHandlers("turn_end"), release === PINNED);
    const omitted = embeddedPi.session.sessionManager
      .getBranch()
      .filter((it) => it.type === "context_edit");
    assert.equal(omitted.length, release === PINNED ? 0 : 2);

    assert.equal(
      embeddedPi.session.hasExtensionHandlers("agent_before_settle"),
      release === PINNED,
    );

    embeddedPi.seat.replies = [UNAVAILABLE];
    await embeddedPi.deliverMessage("fails and is not resumed");
    await sleep(30);
    const isIdleMock = t.mock.method(embeddedPi.session.extensionRunner, "isIdleFn");
    await sleep(50);
    assert.equal(isIdleMock.mock.callCount(), 0);
    void embeddedPi.gate.idle();
    await waitUntil(() => isIdleMock.mock.callCount() > 0);
    embeddedPi.assertOpen(3);
  },
);

testEachRelease("an abort during a terminating tool is recorded as aborted", async (t, release) => {
  const abortOnToolResult = (pi) => pi.on("tool_result", (_event, ctx) => ctx.abort());
  const embeddedPi = await startEmbeddedPi(t, release, {
    turns: [FINISH_CALL],
    extensions: [registerFinishTool, abortOnToolResult],
  });
  assert.deepEqual(getEntryTypes(await embeddedPi.prompt("task")), ["pi-retry-control-aborted"]);
  assert.equal(await embeddedPi.gate.resume(), false);
});

test("on the pin, a message that repeats an injected one is sent after a marker", async (t) => {
  const sendNudgeAtStart = (pi) =>
    pi.on("agent_start", () => pi.sendMessage({ customType: "nudge", content: "nudge" }));
  const inputs = [];
  const recordInputs = (pi) => pi.on("input", ({ text }) => void inputs.push(text));
  const embeddedPi = await startEmbeddedPi(t, PINNED, {
    turns: [UNAVAILABLE],
    extensions: [sendNudgeAtStart, registerBriefHook, recordInputs],
  });
  await embeddedPi.prompt("task");
  await embeddedPi.resume();
  assert.deepEqual(
    [getPrompts(embeddedPi.seat.turns[1]), inputs],
    [["task", "a brief", "nudge", "nudge"], ["task"]],
  );
});

test("a resumed request has Pi's system messages unmerged", async (t) => {
  const roles = [];
  const changeActiveTools = (pi) => {
    pi.on("tool_result", () => pi.setActiveTools(["read"]));
    pi.on(
      "context_with_system",
      ({ messages }) => void roles.push(messages.map(({ role }) => role)),
    );
  };
  const embeddedPi = await startEmbeddedPi(t, NEWEST, {
    turns: [TOOL_CALL, UNAVAILABLE],
    extensions: [changeActiveTools],
  });
  await embeddedPi.prompt("task");
  await embeddedPi.resume();
  assert.deepEqual([roles[2], roles[1].filter((role) => role === "system").length], [roles[1], 2]);
});

test("a failed summary after an answer is not reported, and a resume requests no summary", async (t) => {
  const oversizedAnswer = { ...FULL_CONTEXT, promptTokens: 200_000 };
  const embeddedPi = await startEmbeddedPi(t, NEWEST, {
    turns: [OK, oversizedAnswer, { status: 401 }, OK],
  });
  embeddedPi.seat.summaryReplies = [UNAVAILABLE];
  await embeddedPi.prompt("a", "b");
  assert.deepEqual([embeddedPi.failures, embeddedPi.seat.summaries.length > 0], [[], true]);
  await embeddedPi.prompt("c");
  assert.deepEqual(
    embeddedPi.failures.map(({ status }) => status),
    [401],
  );

  let summaries;
  embeddedPi.seat.replies = [
    (response) => (summaries = embeddedPi.seat.summaries.length) && response.destroy(),
  ];
  const before = embeddedPi.seat.summaries.length;
  await embeddedPi.resume();
  assert.equal(summaries, before);
});

testEachRelease(
  "an overflow whose summary is cancelled is reported as the overflow",
  async (t, release) => {
    const cancelCompaction = (pi) => pi.on("session_before_compact", () => ({ cancel: true }));
    const embeddedPi = await startEmbeddedPi(t, release, {
      turns: [OK, OVERFLOW],
      extensions: [cancelCompaction],
    });
    await embeddedPi.prompt("a", "b");
    assert.deepEqual(
      embeddedPi.failures.map(({ status }) => status),
      [400],
    );
  },
);

test("on the pin, only the summary for an open turn's overflow is reported", async (t) => {
  const embeddedPi = await startEmbeddedPi(t, PINNED, {
    turns: [FULL_CONTEXT, { status: 401 }, OVERFLOW],
  });
  embeddedPi.seat.summaryReplies = [UNAVAILABLE];
  await embeddedPi.session.prompt("a");
  await embeddedPi.prompt("b");
  await embeddedPi.prompt("c");
  await assert.rejects(embeddedPi.session.compact());
  await embeddedPi.gate.idle();
  assert.deepEqual(
    embeddedPi.failures.map(({ status }) => status),
    [401, 503],
  );
});

testEachRelease("a resume does not time out while Pi is starting it", async (t, release) => {
  const now = performance.now.bind(performance);
  let clockOffsetMs = 0;
  t.mock.method(performance, "now", () => now() + clockOffsetMs);
  const delayAgentStart = (pi) =>
    pi.on("agent_start", () => {
      clockOffsetMs += 20_000;
      return sleep(40);
    });
  const embeddedPi = await startEmbeddedPi(t, release, {
    turns: [UNAVAILABLE],
    extensions: [delayAgentStart],
  });
  await embeddedPi.deliverMessage("task");
  await embeddedPi.resume();
  embeddedPi.assertOpen(2);
});

test("a replay that is handled before the gate's handler empties no other prompt", async (t) => {
  const embeddedPi = await createEmbeddedPi(t, NEWEST, { turns: [UNAVAILABLE] });
  // The operator's extensions load before those of a program that embeds Pi.
  const handleReplay = (pi) =>
    pi.on("input", ({ text, source }) =>
      text === "task" && source === "extension" ? { action: "handled" } : undefined,
    );
  writeFile(
    `${embeddedPi.seat.sandbox.operatorDir}/extensions/first.js`,
    `export default ${handleReplay}`,
  );
  await embeddedPi.start({ extensions: [registerBriefHook] });
  await embeddedPi.prompt("task");
  const resuming = embeddedPi.gate.resume();
  await embeddedPi.drainEventLoop();
  await embeddedPi.prompt("typed");
  assert.equal(await resuming, false);
  embeddedPi.pi.sendUserMessage("an extension's");
  await waitUntil(() => embeddedPi.seat.turns.length === 3);
  const prompts = getPrompts(embeddedPi.seat.turns[2]).filter((text) => text !== "a brief");
  assert.deepEqual(prompts, ["task", "typed", "an extension's"]);
});

test("an error without errorMessage is reported as not transient", async (t) => {
  const removeErrorMessage = (pi) =>
    pi.on("message_end", ({ message }) => ({ message: { ...message, errorMessage: undefined } }));
  const embeddedPi = await startEmbeddedPi(t, NEWEST, {
    turns: [UNAVAILABLE],
    extensions: [removeErrorMessage],
  });
  const { failures } = await embeddedPi.prompt("task");
  assert.deepEqual([failures.length, failures[0].transient, failures[0].status], [1, false, 503]);
});

test("a wait for a disposed session does not keep the process alive", async (t) => {
  const embeddedPi = await startEmbeddedPi(t, NEWEST);
  const countTimers = () =>
    process.getActiveResourcesInfo().filter((it) => it === "Timeout").length;
  embeddedPi.session.dispose();
  const before = countTimers();
  void embeddedPi.gate.idle();
  await embeddedPi.drainEventLoop();
  assert.ok(countTimers() <= before);
});

test("a backoff keeps print mode alive", async (t) => {
  const seat = await createSeat(t, NEWEST, UNAVAILABLE, OK);
  const host = seat.writeExtension((pi, { install }) => {
    const gate = install({ key: "host" });
    const handler = () => gate.resume({ delayMs: 200 }).then(gate.idle);
    pi.registerCommand("go", { handler });
  });
  // An open connection to the provider would keep the process alive too.
  seat.replies[0] = (response) => response.writeHead(503, { connection: "close" }).end();
  seat.assertHealthy(await seat.run(host, "-p", "task", "/go"), 2);
});

test("on the pin, the inactivity timeout starts at a summary's result", async (t) => {
  const summarizeSlowly = (pi) => {
    pi.on("session_before_compact", async ({ preparation: { firstKeptEntryId, tokensBefore } }) => {
      await sleep(600);
      return { compaction: { summary: "an extension's", firstKeptEntryId, tokensBefore } };
    });
    pi.on("session_compact", () => sleep(600));
  };
  const embeddedPi = await startEmbeddedPi(t, PINNED, { extensions: [summarizeSlowly] });
  await embeddedPi.prompt("a", "b");
  void embeddedPi.session.compact();
  await embeddedPi.gate.idle();
  assert.equal(embeddedPi.getEvents("compaction_end").length, 1);
});

test("a failure just before a reload is reported to the next extension instance", async (t) => {
  const notifiedInstances = [];
  let instanceCount = 0;
  const countInstances = (pi) => pi.on("session_start", () => void instanceCount++);
  const driver = { onFailure: () => notifiedInstances.push(instanceCount) };
  const embeddedPi = await startEmbeddedPi(t, NEWEST, {
    turns: [{ status: 401 }],
    driver,
    extensions: [countInstances],
  });
  await embeddedPi.session.prompt("task");
  await embeddedPi.session.reload();
  await embeddedPi.gate.idle();
  assert.deepEqual(notifiedInstances, [2]);
});

test("on the pin, a summary that fails during a reload still ends its turn", async (t) => {
  let runDuringReload;
  let sendError;
  const summaries = [(response) => (sendError = () => response.writeHead(503).end())];
  const extensions = [() => runDuringReload?.()];
  const embeddedPi = await startEmbeddedPi(t, PINNED, {
    turns: [OK, OVERFLOW],
    summaries,
    extensions,
  });
  await embeddedPi.prompt("a");
  const turn = embeddedPi.session.prompt("b");
  await waitUntil(() => sendError);
  runDuringReload = async () => {
    sendError();
    await turn;
    await sleep(1200); // Longer than `INACTIVITY_TIMEOUT_MS`.
  };
  await embeddedPi.session.reload();
  await embeddedPi.gate.idle();
  assert.equal(embeddedPi.failures.length, 1);
});
