// Appends the session entries that `classifyTurn` needs and that Pi does not save by itself. No entry
// contains prompt text.
//
// When Pi compacts, it splits the previous turn if an entry directly precedes the first message
// that it keeps. So wherever possible an entry goes between a turn's input and its response.

import { type Message, getRecentHistory } from "../pi/api.js";
import type { Failure } from "../turn/failure.js";
import { isConversationMessage, needsPendingEntry } from "../turn/history.js";
import { OUTCOME_ENTRY, type PendingResponse, classifyTurn, isResumable } from "../turn/outcome.js";
import { isInterrupted } from "../turn/state.js";
import { removeStalePromptFile } from "./prompt-file.js";
import type { Tracker } from "./tracker.js";

/** Call before each request of a turn. */
export function recordPendingResponse(tracker: Tracker): void {
  const history = getRecentHistory(tracker.session);
  const { hasRequest = false, isRetry } = tracker.turn;
  const pending: PendingResponse = { continuesTurn: hasRequest, ...(isRetry && { isRetry }) };
  if (needsPendingEntry(history, pending.continuesTurn)) {
    tracker.binding?.pi.appendEntry(OUTCOME_ENTRY.interrupted, pending);
  }
  tracker.dispatchEvent({ type: "input_saved", history });
  removeStalePromptFile(tracker);
}

/** Call when Pi compacts in order to send the last request again, as after a truncated response. */
export function recordDiscardedResponse(tracker: Tracker): void {
  if (classifyTurn(getRecentHistory(tracker.session)) !== "answered") return;
  tracker.binding?.pi.appendEntry(OUTCOME_ENTRY.interrupted);
}

export function appendFailureEntry(tracker: Tracker, failure: Failure): void {
  tracker.binding?.pi.appendEntry(OUTCOME_ENTRY.failed, failure);
}

/** Call with the `messages` of a run that has ended without an abort. */
export function recordTerminatingTool(tracker: Tracker, messages: Message[]): void {
  // A shutdown kills the running tools, so a result after it is no evidence of an answer.
  if (tracker.turn.isShutDown) return;
  if (messages.findLast(isConversationMessage)?.role !== "toolResult") return;
  tracker.binding?.pi.appendEntry(OUTCOME_ENTRY.answered);
}

/** Call after a run that the user did not abort, so that its aborted response ends no turn. */
export function recordInterruption(tracker: Tracker): void {
  if (classifyTurn(getRecentHistory(tracker.session)) !== "aborted") return;
  tracker.binding?.pi.appendEntry(OUTCOME_ENTRY.interrupted);
}

/** Cancels the recovery of the last turn, in this process and in later ones. */
export function recordAbort(tracker: Tracker): void {
  if (isInterrupted(tracker.turn)) return;
  tracker.dispatchEvent({ type: "cancel" });
  if (isResumable(classifyTurn(getRecentHistory(tracker.session)))) {
    tracker.binding?.pi.appendEntry(OUTCOME_ENTRY.aborted);
  }
  removeStalePromptFile(tracker);
}
