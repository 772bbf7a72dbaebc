// A seeded walk through what an operator and a host do on a terminal. Plain Pi, with retry turned
// off in its settings, takes the same walk and must send the same requests.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

import * as fc from "fast-check";

import { sendReply } from "../support/provider.ts";
import { IS_LONG_RUN, PROPERTY_OPTIONS, UNAVAILABLE, waitUntil } from "../support/index.js";
import {
  COMPACTION_SETTINGS,
  FULL_CONTEXT,
  OK,
  OVERFLOW,
  testEachRelease,
  createSeat,
} from "../support/seat.js";

const STEPS = [
  ...["typed", "hosted"].flatMap((sender) =>
    ["ok", "fail", "full", "overflow"].map((outcome) => [sender, outcome]),
  ),
  ...["compact", "escape", "tree", "reload", "fresh"].map((name) => [name]),
];
const walks = fc
  .tuple(
    fc.shuffledSubarray(STEPS, { minLength: STEPS.length }),
    fc.array(fc.constantFrom(OK, OK, UNAVAILABLE), { minLength: STEPS.length }),
  )
  .map(([steps, summaries]) => steps.map((step, index) => ({ step, summary: summaries[index] })));

function registerHost(pi, { install, log, sleep: delay }) {
  const gate = install({ key: "host", onFailure: () => log("failure") });
  log({ pid: process.pid });
  const createMessage = (content) => ({ customType: "inbox", content, display: true });
  const sendMessage = (text) =>
    gate.idle().then(() => pi.sendMessage(createMessage(text), { triggerTurn: true }));
  const logPong = async (text, ctx) => {
    if (gate.managed) await gate.idle();
    else while (!ctx.isIdle()) await delay(10);
    log(`pong ${text}`);
  };
  pi.registerCommand("host", { handler: async (text) => void sendMessage(text) });
  pi.registerCommand("ping", { handler: async (text, ctx) => void logPong(text, ctx) });
}

/** Returns the conversation of each request, by step. `expected` has those of the seat. */
async function runWalk(t, release, walk, expected) {
  const state = { overflowed: new Set(), lastReply: undefined };
  const seat = await createSeat(t, release, (response, body) => {
    // The request after an overflow can contain only the summary.
    const tag = body.match(/step-\d+-\w+/g)?.at(-1) ?? "step-0-ok";
    const createOverflowReply = () =>
      state.overflowed.has(tag) ? OK : state.overflowed.add(tag) && OVERFLOW;
    const repliesByKind = {
      ok: () => OK,
      fail: () => UNAVAILABLE,
      full: () => FULL_CONTEXT,
      overflow: createOverflowReply,
    };
    state.lastReply = repliesByKind[tag.split("-")[2]]?.();
    if (state.lastReply) sendReply(response, state.lastReply);
  });
  seat.configure({ ...COMPACTION_SETTINGS, retry: { enabled: !expected } });
  if (expected) seat.prepared = { args: [], env: seat.sandbox.env };
  const terminal = seat.openTerminal(seat.writeExtension(registerHost), "/ping first");
  await waitUntil(() => seat.logEntries.includes("pong first"));

  const submitText = (text) => terminal.submit(text, "");
  const submitPrompt = async (text, tag) => {
    await submitText(text);
    await waitUntil(() => JSON.stringify(seat.turns.at(-1) ?? "").includes(tag));
  };
  const waitForPong = async (text) => {
    await submitText(`/ping ${text}`);
    await waitUntil(() => seat.logEntries.includes(`pong ${text}`));
  };
  const pressKeys = (keys, shown) => terminal.sendKeys(keys) && terminal.waitForText(shown);
  const actions = {
    typed: (tag) => submitPrompt(tag, tag),
    hosted: (tag) => submitPrompt(`/host ${tag}`, tag),
    compact: () => submitText("/compact"),
    reload: () => terminal.submit("/reload", "Reloaded"),
    fresh: () => terminal.submit("/new", "New session"),
    escape: (tag) => submitPrompt(tag, tag).then(() => pressKeys("\u001b", "abort")),
    async tree(tag) {
      await submitPrompt(`${tag}`, tag);
      await waitForPong(tag);
      await terminal.submit("/tree", "Session Tree");
      await pressKeys("\u001b[A\r", "Summarize branch?");
      await pressKeys("\u001b[B\r", seat.summaryReplies[0] === OK ? "Navigated" : "503");
      terminal.sendKeys("\u0015");
    },
  };

  const requestsByStep = [];
  let failureCount = 0;
  for (const [index, { step, summary }] of walk.entries()) {
    const [action, outcome = action === "tree" ? "ok" : "stall"] = step;
    [seat.summaryReplies, state.lastReply] = [[summary], undefined];
    await actions[action](`step-${index}-${outcome}`).catch((error) => {
      throw new Error(
        `${error.message} at step ${index}: ${terminal.text.replace(/[ ─]+/g, " ").slice(-1500)}`,
      );
    });
    // Plain Pi has no idle(), so wait for the expected requests, and briefly for any extra one.
    const { requests } = seat.provider;
    if (expected)
      await waitUntil(() => requests.length >= expected[index].length).then(() => sleep(150));
    await waitForPong(index);
    // The two requests of a split summary are concurrent, so their order varies.
    requestsByStep.push(
      requests.map((body) => JSON.stringify(JSON.parse(body).messages.slice(1))).toSorted(),
    );
    if (state.lastReply?.status && !expected) failureCount++;
    const reportedCount = seat.logEntries.filter((entry) => entry === "failure").length;
    assert.equal(reportedCount, failureCount, `after ${step.join(" ")}, step ${index}`);
  }

  assert.ok(seat.summaries.length > 0 && (expected || failureCount >= 2));
  process.kill(seat.logEntries[0].pid, "SIGTERM");
  assert.equal(await terminal.status, 0);
  assert.doesNotMatch(terminal.text, /pi connector/);
  return requestsByStep;
}

testEachRelease(
  "a seat sends plain Pi's requests, and reports each failure once",
  async (t, release) => {
    const property = fc.asyncProperty(walks, async (walk) => {
      const requestsByStep = await runWalk(t, release, walk);
      assert.deepEqual(await runWalk(t, release, walk, requestsByStep), requestsByStep);
    });
    await fc.assert(property, {
      ...PROPERTY_OPTIONS,
      numRuns: IS_LONG_RUN ? 8 : 1,
      endOnFailure: true,
    });
  },
);
