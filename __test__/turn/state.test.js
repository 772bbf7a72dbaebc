// Tests the turn state reducer, with each event sequence written as a line of words.

import assert from "node:assert/strict";
import test from "node:test";

import { findRetriedResponse } from "../../dist/turn/before-0.99/state.js";
import { getSummaryError, getLastActivityTime } from "../../dist/turn/before-0.99/summary.js";
import { getEffectiveSystemPrompt } from "../../dist/turn/before-0.99/system-prompt.js";
import { isReplay, getRepeatableMessages } from "../../dist/turn/turn-start.js";
import { INITIAL_STATE, hasFailed, isBusy, reduceTurnState } from "../../dist/turn/state.js";
import { parseMessage, parseMessages } from "../support/histories.js";

const failure = { transient: true };
const savedStart = { injectedMessages: [{ content: "saved" }] };

/** A word that is not a key here is an event without fields, or with `+` in front, a message. */
const EVENT_FACTORIES = {
  typed: (text) => ({ type: "input", text, source: "interactive" }),
  sent: (text) => ({ type: "input", text, source: "extension" }),
  queued: (text) => ({ type: "input", text, source: "interactive", streamingBehavior: "steer" }),
  announce: () => ({ type: "before_agent_start", prompt: "expanded", systemPrompt: "base" }),
  "announce-custom": () => ({ type: "before_agent_start", systemPrompt: "base" }),
  run: () => ({ type: "agent_start" }),
  context: () => ({ type: "context", messages: [] }),
  "context-with-error": () => ({ type: "context", messages: parseMessages("error") }),
  fail: (how) => ({ type: "failed", failed: { failure, wasAborted: how === "aborted" } }),
  settle: (how) => ({ type: "agent_settled", aborted: how === "aborted" }),
  start: (reason) => ({ type: "session_start", reason }),
  shutdown: (reason) => ({ type: "session_shutdown", reason }),
  compact: (reason) => ({ type: "session_before_compact", reason }),
  compacted: (then) => ({ type: "session_compact", willRetry: then === "retry" }),
  resume: (by) => ({ type: "resume", by, turnStart: savedStart }),
  request: (time) => ({ type: "request_start", time: Number(time) }),
  "compact-to-retry": () => ({
    type: "session_before_compact",
    reason: "overflow",
    willRetry: true,
  }),
  response: (status) => ({ type: "after_provider_response", status: Number(status) }),
};

function parseEvent(word) {
  if (word.startsWith("+")) return { type: "message_end", message: parseMessage(word.slice(1)) };
  const [type, detail] = word.split(":");
  return EVENT_FACTORIES[type]?.(detail) ?? { type };
}

/** Like the gate, precedes each `context` event with `input_saved`. */
function parseEvents(line) {
  const events = (line.match(/\S+/g) ?? []).map(parseEvent);
  return events.flatMap((event, index) => {
    if (event.type !== "context") return event;
    const history = events.slice(0, index).flatMap(({ message }) => message ?? []);
    return [{ type: "input_saved", history }, event];
  });
}

function testTable(name, initialState, getActual, rows) {
  test(name, () => {
    for (const [line, expected] of rows) {
      const turn = parseEvents(line).reduce(reduceTurnState, initialState);
      assert.deepEqual(getActual(turn), expected, line);
    }
  });
}

const INFERRED_STATE = { ...INITIAL_STATE, inferred: {} };

testTable(
  "each failed run is appended once, unless Pi recovers from its overflow",
  INITIAL_STATE,
  (turn) => [turn.phase, hasFailed(turn), turn.failures.map((run) => run.failure.transient)],
  [
    ["idle settle", ["none", false, []]],
    ["run fail", ["open", false, []]],
    ["run settle", ["ended", false, []]],
    ["run fail settle idle", ["ended", true, [true]]],
    ["run fail run", ["open", false, [true]]],
    ["run fail run settle", ["ended", false, [true]]],
    ["run fail compact-to-retry compacted:retry run settle", ["ended", false, []]],
    ["run fail compact-to-retry fail run", ["open", false, [true]]],
    ["run fail compact:threshold compacted run", ["open", false, [true]]],
    ["run fail idle run fail announce", ["ended", true, [true, true]]],
    ["run fail shutdown:reload", ["open", false, []]],
    ["run fail shutdown:quit", ["ended", true, [true]]],
    ["run settle:aborted", ["ended", false, []]],
    ["settle:aborted", ["none", false, []]],
    ["run fail settle:aborted", ["ended", true, [true]]],
    ["run fail:aborted settle", ["ended", true, [true]]],
    ["run fail:aborted settle:aborted", ["ended", true, [false]]],
    ["fail idle", ["ended", true, [true]]],
    ["run fail failure_final", ["open", false, [true]]],
    ["run fail failure_final run fail failure_final settle", ["ended", true, [true, true]]],
  ],
);

testTable(
  "a run, a cancellation and a change of session or branch cancel a resume",
  INITIAL_STATE,
  (turn) => [turn.cancellationCount, turn.isAbandoned === true],
  [
    ["start:startup shutdown:reload start:reload typed compact:manual", [0, false]],
    ["cancel", [1, false]],
    ["run", [1, false]],
    ["start:resume", [1, true]],
    ["session_tree", [1, true]],
    ["shutdown:new", [1, true]],
    ["start:fork run", [2, false]],
  ],
);

testTable(
  "a new run resets the overflow, and a new request resets the response",
  INITIAL_STATE,
  ({ overflow, request }) => [overflow !== undefined, request.startTime, request.response?.status],
  [
    ["compact:threshold", [false, 0, undefined]],
    ["compact:overflow request:1 response:503", [true, 1, 503]],
    ["compact:overflow request:1 response:503 run request:2", [false, 2, undefined]],
  ],
);

testTable(
  "a resume is pending until the first message of a run",
  INITIAL_STATE,
  (turn) => [turn.pendingResume, isBusy(turn), turn.resumeResults],
  [
    ["replay resume_timeout run +marker", [undefined, false, []]],
    ["resume:replay", ["input", true, []]],
    ["resume:replay replay", ["run", true, []]],
    ["resume:marker +user run +system", ["run", true, []]],
    ["resume:marker run +marker +custom", [undefined, false, [true]]],
    ["resume:replay run +user resume:marker run +marker", [undefined, false, [false, true]]],
    ["resume:marker resume_timeout", [undefined, false, [false]]],
    ["resume:marker shutdown:reload", ["run", true, []]],
    ["resume:marker shutdown:quit", [undefined, false, [false]]],
    ["resume:continuation settle", ["continuation", true, []]],
    ["resume:continuation run", [undefined, false, [true]]],
    ["resume:continuation cancel", [undefined, false, [false]]],
    ["resume:continuation resume:marker run +marker", [undefined, false, [true]]],
    ["resume:steering run +custom withdraw", ["steered", true, []]],
    ["resume:steering run +custom withdraw run +marker", [undefined, false, [true]]],
    ["resume:release", [undefined, false, []]],
  ],
);

const describeTurnStart = ({ start: { turnStart } }) =>
  turnStart && [
    turnStart.prompt,
    turnStart.baseSystemPrompt,
    turnStart.injectedMessages.map(({ content }) => content),
  ];
const FIRST_TURN = "typed:a announce run +system +user +custom:extra context";
const FIRST_START = [{ text: "a", expands: true }, "base", ["extra"]];
const CUSTOM_START = [undefined, undefined, []];

testTable(
  "turnStart has the raw prompt and the injected messages of the latest turn",
  INITIAL_STATE,
  describeTurnStart,
  [
    ["typed:a announce run", undefined],
    [`${FIRST_TURN} +answer +custom:later`, FIRST_START],
    ["sent:a announce run +user +user:steered", [{ text: "a", expands: false }, "base", []]],
    ["typed:a queued:b announce run +user +custom:extra context", FIRST_START],
    [
      "typed:swallowed announce-custom run +custom:inbound +custom:extra context",
      [undefined, undefined, ["extra"]],
    ],
    [
      "typed:a announce-custom run +custom settle announce run +user +custom:extra context",
      FIRST_START,
    ],
    ["typed:a run +custom settle announce run +user +custom:extra context", FIRST_START],
    [`${FIRST_TURN} settle announce run +user`, [undefined, "base", []]],
    [`${FIRST_TURN} run +custom:queued +custom:too`, FIRST_START],
    [`${FIRST_TURN} settle run +custom:inbound +custom:steered`, CUSTOM_START],
    [`${FIRST_TURN} run context +error`, FIRST_START],
    [`${FIRST_TURN} settle run context +answer`, FIRST_START],
    [`${FIRST_TURN} settle sent:a replay announce run +replay +custom:extra`, FIRST_START],
    ["replay announce run +custom:other", [undefined, "base", []]],
    [
      "typed:a announce run +user +custom:extra +user:steered +custom:more context",
      [FIRST_START[0], "base", ["extra", "more"]],
    ],
    ["resume:marker run +marker", [undefined, undefined, ["saved"]]],
  ],
);

testTable(
  "on old releases, a run after an answer may be a new turn",
  INFERRED_STATE,
  describeTurnStart,
  [
    [`${FIRST_TURN} run +custom:inbound`, CUSTOM_START],
    [`${FIRST_TURN} fail run +custom:queued`, FIRST_START],
  ],
);

testTable(
  "only the first user message of a replay's run is the replay",
  INITIAL_STATE,
  ({ start }) => [
    ["system", "user", "custom"].filter((word) => isReplay(start, parseMessage(word))),
    getRepeatableMessages(start)?.length,
  ],
  [
    ["resume:replay sent replay announce run", [["user"], 1]],
    ["resume:replay sent replay announce", [[], 1]],
    ["resume:replay sent replay announce run +replay", [[], 0]],
    ["resume:replay sent replay typed announce run", [[], 1]],
    ["resume:marker run", [[], 0]],
    ["resume:marker announce-custom run", [[], 1]],
    ["announce-custom run", [[], undefined]],
  ],
);

testTable(
  "an old release is busy while it starts a prompt or summarizes",
  INFERRED_STATE,
  (turn) => [isBusy(turn), turn.inferred.summary],
  [
    ["", [false, undefined]],
    ["announce run +user", [true, undefined]],
    ...["context", "agent_end", "agent_before_settle", "settle"].map((end) => [
      `announce ${end}`,
      [false, undefined],
    ]),
    ...["compact", "session_before_tree"].map((begin) => [begin, [true, "started"]]),
    ...["compacted", "session_compact_failed", "session_tree"].map((end) => [
      `compact ${end}`,
      [true, "done"],
    ]),
    ["compact summary_end", [false, undefined]],
  ],
);

testTable(
  "findRetriedResponse detects a retry, in requests without and with the failed response",
  INFERRED_STATE,
  ({ inferred }) =>
    [[], parseMessages("error")].map(
      (request) => findRetriedResponse(inferred, request) !== undefined,
    ),
  [
    ["run", [false, false]],
    ["+answer run", [false, false]],
    ["run +error", [false, false]],
    ["+error run", [true, true]],
    ["+user +error run +result +system", [true, true]],
    ["+error run +user", [true, false]],
    ["+error run +custom", [true, false]],
    ["+error context run", [false, false]],
    ["+error settle run", [false, false]],
    ["+error agent_before_settle run", [false, false]],
    ["+error agent_end run", [true, true]],
    ["+error compact run", [true, true]],
    ["+error compact run +user", [false, false]],
    ["compact +error run +user", [true, false]],
    ["+error compact compacted run", [false, false]],
    // FIRST_START turn that started during the compaction, and failed before its end.
    ["compact +error compacted run", [true, true]],
    ["compact +error compacted:retry run", [false, false]],
    ["compacted:retry +error run", [false, false]],
    ["+error compact compacted:retry run context +error run", [true, true]],
    ["+error compact compacted:retry run context-with-error +error run", [true, true]],
    ["+error compact compacted:retry run +user context +error run", [true, true]],
    ["+error compact compacted:retry run +user context-with-error +error run", [false, false]],
  ],
);

test("only a failed response with the overflow's timestamp retains the overflow", () => {
  const turn = "+error compact compacted:retry run +user"
    .split(" ")
    .map(parseEvent)
    .reduce(reduceTurnState, INFERRED_STATE);
  const getOverflow = (line) =>
    reduceTurnState(turn, { type: "context", messages: parseMessages(line) }).inferred.overflow;
  assert.deepEqual(
    ["error user", "answer", "user error"].map((line) => !!getOverflow(line)),
    [true, false, false],
  );
});

test("getEffectiveSystemPrompt returns the base prompt after 0.79.10", () => {
  assert.equal(getEffectiveSystemPrompt("0.79.10", "shown", { baseSystemPrompt: "base" }), "shown");
  assert.equal(getEffectiveSystemPrompt("0.80.3", "shown", { baseSystemPrompt: "base" }), "base");
  assert.equal(getEffectiveSystemPrompt("0.80.3", "shown", {}), "shown");
});

const summary = { model: { baseUrl: "http://model/v1" }, startedAt: 100 };
const createModelRequest = (startedAt, fields) => ({
  url: "http://model/v1/chat",
  startedAt,
  ...fields,
});
const createOtherRequest = (startedAt, fields) => ({
  url: "http://createOtherRequest/",
  startedAt,
  ...fields,
});

test("getLastActivityTime returns the end of the summary's last request", () => {
  const rows = [
    [[createModelRequest(0)], 500, 100],
    [[createModelRequest(100)], 500, 500],
    [
      [createModelRequest(150, { endedAt: 300 }), createModelRequest(160, { endedAt: 200 })],
      500,
      300,
    ],
    [[createModelRequest(0), createOtherRequest(150, { endedAt: 400 })], 500, 400],
    [[createModelRequest(0), createModelRequest(120_100)], 130_000, 100],
    // Where the model's requests are not observable, the summary counts as active for two minutes.
    [[createOtherRequest(0)], 500, 500],
    [[], 130_000, 120_100],
  ];
  for (const [requests, now, expected] of rows)
    assert.equal(getLastActivityTime(summary, requests, now), expected);
  assert.equal(
    getLastActivityTime({ ...summary, doneAt: 250 }, [createModelRequest(150)], 500),
    250,
  );
});

test("getSummaryError describes the first failed request to the model", () => {
  const withStatus = (code) => ({ response: { status: code } });
  const rows = [
    [
      [
        createModelRequest(0, withStatus(503)),
        createOtherRequest(150, withStatus(503)),
        createModelRequest(150, withStatus(399)),
        createModelRequest(150),
      ],
      undefined,
    ],
    [
      [createModelRequest(150, withStatus(200)), createModelRequest(100, withStatus(500))],
      "500 server",
    ],
    [[createModelRequest(150, withStatus(400))], "400 refusal"],
    [
      [createModelRequest(150, { ...withStatus(200), hasConnectionError: true })],
      "Connection error",
    ],
  ];
  for (const [requests, expected] of rows) {
    assert.equal(getSummaryError(summary, requests)?.split(" ", 2).join(" "), expected);
  }
});
