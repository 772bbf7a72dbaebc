// Before Pi 0.99.1: dispatches the end of a summary to the tracker, and detects its failure.

import { type GateHost, onLiveEvent } from "../pi/api.js";
import { getRecentRequests } from "../pi/requests.js";
import { pollUntil } from "../poll.js";
import {
  INACTIVITY_TIMEOUT_MS,
  type Summary,
  getLastActivityTime,
  getSummaryError,
} from "../turn/before-0.99/summary.js";
import { recordSummaryFailure } from "./failure.js";
import { type Tracker, getTracker } from "./tracker.js";

const POLL_INTERVAL_MS = 50;

export function watchSummaries(pi: GateHost): void {
  onLiveEvent(pi, ["session_before_compact", "session_before_tree"], (_event, ctx) => {
    const tracker = getTracker(pi, ctx);
    void waitUntilInactive({ model: ctx.model, startedAt: performance.now() }, tracker)
      .then(() => detectSummaryFailure(tracker))
      .then(() => tracker.dispatchEvent({ type: "summary_end" }));
  });
  // Each of these can directly follow a failed summary, and ends the failed run.
  onLiveEvent(pi, ["agent_start", "agent_settled", "session_shutdown"], (_event, ctx) =>
    detectSummaryFailure(getTracker(pi, ctx)),
  );
}

/**
 * Records a failed request for an overflow's summary, if Pi has emitted no result. Print mode does
 * not wait for `INACTIVITY_TIMEOUT_MS`, so call this before its next step.
 */
export function detectSummaryFailure(tracker: Tracker): Promise<void> | undefined {
  const { phase, overflow, request, inferred } = tracker.turn;
  if (phase !== "open" || !overflow || inferred?.summary !== "started") return undefined;
  const ctx = tracker.binding?.ctx;
  if (!ctx) return undefined;
  const summary = { model: ctx.model, startedAt: request.startTime };
  const error = getSummaryError(summary, getRecentRequests());
  if (error === undefined || error === tracker.turn.failed?.error) return undefined;
  return recordSummaryFailure(tracker, error, ctx);
}

function waitUntilInactive(summary: Summary, tracker: Tracker): Promise<void> {
  const isInactive = (): boolean => {
    const now = performance.now();
    const isDone = tracker.turn.inferred?.summary !== "started";
    summary.doneAt = isDone ? (summary.doneAt ?? now) : undefined;
    return now - getLastActivityTime(summary, getRecentRequests(), now) >= INACTIVITY_TIMEOUT_MS;
  };
  return pollUntil(isInactive, { intervalMs: POLL_INTERVAL_MS, isReferenced: () => false });
}
