// Subscribes the tracker to Pi's events.

import { type Event, type GateHost, findLastResponse, getHistory, onLiveEvent } from "../pi/api.js";
import { getRecentRequests } from "../pi/requests.js";
import type { FailedRun } from "../turn/event.js";
import { recordAbortOn, recordAbortedRun } from "./abort.js";
import { recordFailure, recordSummaryFailure, saveFailure } from "./failure.js";
import { detectSummaryFailure, watchSummaries } from "./before-0.99.js";
import { recordAbort, recordDiscardedResponse, recordTerminatingTool } from "./outcome-entries.js";
import { detectPromptFile, removeStalePromptFile } from "./prompt-file.js";
import { reportNextFailure } from "./report.js";
import { type Tracker, getTracker } from "./tracker.js";

const STATE_EVENTS = ["agent_start", "after_provider_response", "session_compact"] as const;

/** A handler has a cost: for `agent_before_settle`, Pi builds the whole context once more. */
const INFERRED_STATE_EVENTS = [
  "agent_end",
  "agent_before_settle",
  "session_compact_failed",
  "session_before_tree",
] as const;

/** Pi's message for a failed summary ends with the provider's error. */
const SUMMARY_ERROR_PATTERN = /.*summarization failed: (.*)/is;

/** Subscribes to every event but `input`, which the caller passes to {@link trackInput}. */
export function trackTurns(pi: GateHost): void {
  getRecentRequests(); // The first call starts the recording.

  if (!pi.getSettings) {
    // First, so that a failed summary is recorded before the event that ends its turn.
    watchSummaries(pi);
    onLiveEvent(pi, INFERRED_STATE_EVENTS, (event, ctx) =>
      getTracker(pi, ctx).dispatchEvent(event),
    );
  }
  onLiveEvent(pi, STATE_EVENTS, (event, ctx) => getTracker(pi, ctx).dispatchEvent(event));
  trackSession(pi);
  trackRuns(pi);
  trackCompactions(pi);
}

export function trackInput(tracker: Tracker, event: Event<"input">): Promise<void> | undefined {
  tracker.dispatchEvent(event);
  const isReplay = tracker.turn.pendingResume === "input" && event.source === "extension";
  if (isReplay) tracker.dispatchEvent({ type: "replay" });
  return detectSummaryFailure(tracker);
}

function trackSession(pi: GateHost): void {
  onLiveEvent(pi, ["session_start", "session_tree"], (event, ctx) => {
    const tracker = getTracker(pi, ctx);
    tracker.dispatchEvent(event);
    detectPromptFile(tracker);
  });

  onLiveEvent(pi, "session_shutdown", (event, ctx) => {
    const tracker = getTracker(pi, ctx);
    tracker.dispatchEvent(event);
    if (event.reason === "reload") return;
    // After "quit", the next process can resume the turn.
    if (event.reason !== "quit") removeStalePromptFile(tracker);
    // Print mode shuts down as soon as its last turn ends, so no later poll would find Pi idle.
    while (tracker.hasUnreportedFailures) void reportNextFailure(tracker);
  });
}

function trackRuns(pi: GateHost): void {
  /** The failure that `message_end` saved for the current run. */
  let savedFailure: FailedRun | undefined;

  // Newer releases render the whole system prompt at each read of `event.systemPrompt`. Only a
  // host's resume needs it, and only for a prompt.
  onLiveEvent(pi, "before_agent_start", (event, ctx) => {
    const tracker = getTracker(pi, ctx);
    const { type, prompt } = event;
    const isNeeded = tracker.hasHost || tracker.turn.inferred !== undefined;
    tracker.dispatchEvent(isNeeded ? event : { type, prompt });
  });

  onLiveEvent(pi, ["context", "before_provider_request"], (event, ctx) => {
    const tracker = getTracker(pi, ctx);
    tracker.dispatchEvent(event);
    tracker.dispatchEvent({ type: "request_start", time: performance.now() });
  });

  // Pi saves the response after this event, so the session never has it without its failure entry.
  onLiveEvent(pi, "message_end", (event, ctx) => {
    const tracker = getTracker(pi, ctx);
    tracker.dispatchEvent(event);
    const { message } = event;
    if (message.stopReason !== "error") return undefined;
    const history = [...getHistory(tracker.session), message];
    return saveFailure(tracker, message, ctx, history).then((failed) => {
      savedFailure = failed;
    });
  });

  onLiveEvent(pi, "agent_end", async ({ messages }, ctx) => {
    const tracker = getTracker(pi, ctx);
    const { signal } = ctx;
    const response = findLastResponse(messages);
    const saved = savedFailure;
    savedFailure = undefined;

    if (response?.stopReason === "error") {
      // A later `message_end` handler can have changed the error.
      const isUnchanged = saved !== undefined && saved.error === response.errorMessage;
      recordFailure(tracker, isUnchanged ? saved : await saveFailure(tracker, response, ctx));
      recordAbortOn(signal, tracker);
    }
    if (signal?.aborted) recordAbortedRun(tracker);
    else recordTerminatingTool(tracker, messages);
    removeStalePromptFile(tracker);
  });

  onLiveEvent(pi, "agent_settled", (event, ctx) => {
    const tracker = getTracker(pi, ctx);
    tracker.dispatchEvent(event);
    if (event.aborted) recordAbort(tracker);
  });
}

function trackCompactions(pi: GateHost): void {
  onLiveEvent(pi, "session_before_compact", (event, ctx) => {
    const tracker = getTracker(pi, ctx);
    tracker.dispatchEvent(event);
    tracker.dispatchEvent({ type: "request_start", time: performance.now() });

    const { phase, failed } = tracker.turn;
    if (phase !== "open" || !(failed || event.willRetry)) return;
    if (event.willRetry) recordDiscardedResponse(tracker);
    // Escape aborts only the compaction, where in plain Pi it would have cancelled the retry.
    recordAbortOn(event.signal, tracker);
  });

  // Only the summary for an overflow is part of the turn, which cannot continue without it.
  onLiveEvent(pi, "session_compact_failed", async ({ reason, errorMessage = "" }, ctx) => {
    const error = SUMMARY_ERROR_PATTERN.exec(errorMessage)?.[1];
    if (error && reason === "overflow") await recordSummaryFailure(getTracker(pi, ctx), error, ctx);
  });
}
