// Tests the pure functions of a session's history: outcome, turn boundaries and resume artifacts.

import assert from "node:assert/strict";
import test from "node:test";

import {
  countConsecutiveFailures,
  findLastFailure,
  needsPendingEntry,
  sliceLastTurn,
} from "../../dist/turn/history.js";
import { classifyTurn } from "../../dist/turn/outcome.js";
import {
  findResumeArtifacts,
  toInjectedMessage,
  getInjectedMessages,
} from "../../dist/turn/resume-artifacts.js";
import { parseMessage, parseMessages, formatMessages } from "../support/histories.js";

function testTable(name, getActual, rows) {
  test(name, () => {
    for (const [line, expected] of rows)
      assert.deepEqual(getActual(parseMessages(line)), expected, line);
  });
}

const joinTexts = (messages) => messages.map(({ content }) => content).join(" ");

testTable("classifyTurn returns answered only on positive evidence", classifyTurn, [
  ["", undefined],
  ["custom", undefined],
  ["user", "interrupted"],
  ["user answer", "answered"],
  ["user answer custom bash", "answered"],
  ["user answer custom pending", "interrupted"],
  ["user error custom", "failed"],
  ["user error custom marker", "interrupted"],
  ["user error replay", "interrupted"],
  ["user error cancelled", "aborted"],
  ["user aborted", "aborted"],
  ["user call", "interrupted"],
  ["user call:stop", "interrupted"],
  ["user call:length", "interrupted"],
  ["user call:error", "failed"],
  ["user call result", "interrupted"],
  ["user call result ended", "answered"],
  ["user call result ended custom error", "failed"],
  ["user response:toolUse", "answered"],
  ["user response:length", "answered"],
  ["user response:length discarded", "interrupted"],
  ["user omitted:length", "interrupted"],
  ["user omitted:length failed", "failed"],
  ["user omitted:stop", "answered"],
  ["user response:unknown", "interrupted"],
]);

testTable(
  "sliceLastTurn returns the turn with its resumes and queued messages",
  (history) => formatMessages(sliceLastTurn(history)),
  [
    ["user custom error", "user custom error"],
    ["user answer custom error", "custom error"],
    ["answer user call result error", "user call result error"],
    ["answer user call result user:steered error", "user call result user:steered error"],
    ["user call result ended custom error", "result ended custom error"],
    ["user error user:next error", "user:next error"],
    ["user error user:next marker error", "user:next marker error"],
    ["user aborted custom error", "custom error"],
    ["user error system custom error", "system custom error"],
    ["user error custom marker custom error", "user error custom marker custom error"],
    ["user error replay user:steered error", "user error replay user:steered error"],
    ["user error error", "user error error"],
    ["user answer custom:a pending answer custom:posted", "custom:a pending answer custom:posted"],
    ["user answer custom:a pending", "custom:a pending"],
    ["user error custom:a pending marker error", "custom:a pending marker error"],
    ["user error custom:posted", "user error custom:posted"],
    ["user answer custom continued answer", "user answer custom continued answer"],
    ["user error user:queued continued", "user error user:queued continued"],
    ["user response:length failed replay answer", "user response:length failed replay answer"],
    ["user omitted:length failed user:next", "failed user:next"],
    ["user call:stop result error", "user call:stop result error"],
    ["user error system error", "user error system error"],
  ],
);

testTable(
  "countConsecutiveFailures counts the consecutive failures of one request",
  countConsecutiveFailures,
  [
    ["user error", 1],
    ["user error marker error replay custom error", 3],
    ["custom error marker error marker error custom error", 1],
    ["user error marker error user error", 1],
    ["user error marker call result error", 1],
    ["user error marker call result marker error", 1],
    ["user error marker answer marker error", 1],
    ["user error marker marker error", 2],
    ["user error replay aborted replay error", 2],
    // The middle one is an overflow, from which Pi continued by itself.
    ["user error replay error error", 2],
    ["user error replay error continued error", 2],
    ["custom error custom continued failed error user continued error", 3],
    ["user failed error retried failed error retried error", 3],
    ["user error retried call result error", 1],
    ["user error marker aborted discarded marker error", 2],
    ["user answer custom continued error", 1],
    ["user omitted:length failed replay omitted:length", 2],
  ],
);

testTable(
  "getInjectedMessages returns the custom messages before the first response",
  (turn) => joinTexts(getInjectedMessages(turn)),
  [
    ["user custom:a custom:b", "a b"],
    ["custom:posted system user custom:a user:steered custom:b call result custom:later", "a b"],
    ["system custom:inbound custom:a error", "a"],
    ["user custom:a replay custom:a", "a"],
    ["error custom:later", ""],
  ],
);

const formatWithoutArtifacts = (history) => {
  const artifacts = findResumeArtifacts(history);
  return formatMessages(history.filter((it) => !artifacts.has(it)));
};

testTable(
  "findResumeArtifacts derives the injected messages for a marker without details",
  formatWithoutArtifacts,
  [
    ["user error user answer", "user error user answer"],
    ["user error marker error replay", "user"],
    ["user aborted custom:posted marker", "user custom:posted"],
    ["user call marker", "user call"],
    ["user response:length replay", "user"],
    ["user response:length custom marker", "user response:length custom"],
    ["user error user:next marker", "user error user:next"],
    ["user error bash marker", "user bash"],
    ["user custom:a error replay system custom:a custom:b", "user custom:a system custom:b"],
    ["user custom:a error replay custom:a custom:a", "user custom:a custom:a"],
    ["user custom:a custom:b error replay custom:b custom:a", "user custom:a custom:b"],
    ["user custom:a error replay custom:a error replay custom:a", "user custom:a"],
    ["user custom:a error replay call custom:a", "user custom:a call custom:a"],
    ["user custom:a error replay user:b custom:a", "user custom:a user:b custom:a"],
    ["custom:a error marker custom:a", "custom:a custom:a"],
    ["user custom:a answer user error replay custom:a", "user custom:a answer user custom:a"],
    ["user error replay answer user custom:a", "user answer user custom:a"],
  ],
);

test("findResumeArtifacts returns only exact repeats of the messages that a marker lists", () => {
  const formatTail = (words, changes) => {
    const history = parseMessages(
      "user custom:a answer user:follow-up custom:b error marker custom:a custom:b",
    );
    history[6].details = { notes: words.map((word) => toInjectedMessage(parseMessage(word))) };
    Object.assign(history[7], changes);
    return formatWithoutArtifacts(history).replace(
      "user custom:a answer user:follow-up custom:b",
      "",
    );
  };
  assert.equal(formatTail(["custom:a"]), " custom:b");
  assert.equal(formatTail([]), " custom:a custom:b");
  assert.equal(formatTail(["custom:a"], { details: { batchId: 2 } }), " custom:a custom:b");
  assert.equal(formatTail(["custom:a"], { customType: "other" }), " custom:a custom:b");
});

testTable(
  "findLastFailure returns the failure of the last request only",
  (turn) => findLastFailure(turn)?.status,
  [
    ["user error", undefined],
    ["user failed:503 error", "503"],
    ["user failed:503 error marker failed:429 error custom continued", "429"],
    ["user failed:400 error failed:503", "503"],
    ["user failed:503 error cancelled", "503"],
    ["user failed:503 error marker call result", undefined],
    ["user failed:503 error marker error", undefined],
  ],
);

testTable(
  "needsPendingEntry is true unless the history shows the request and its turn",
  (history) => [false, true].map((isSameTurn) => needsPendingEntry(history, isSameTurn)),
  [
    ["user", [false, false]],
    ["custom", [true, true]],
    ["call result custom", [false, false]],
    ["call result ended custom", [true, true]],
    ["answer user", [false, true]],
    ["error marker", [false, false]],
    ["error", [true, true]],
  ],
);
