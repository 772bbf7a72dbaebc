// Tells the causes of an aborted run apart. Only the user's abort cancels a turn. After a shutdown,
// and after a run that the gate has withdrawn, the turn can be resumed.

import { type Context, type GateHost, onLiveEvent } from "../pi/api.js";
import { observeSignal } from "../pi/signals.js";
import { pollUntil } from "../poll.js";
import { getSharedValue } from "../shared-state.js";
import { isContinuing, isInterrupted } from "../turn/state.js";
import { recordAbort, recordInterruption } from "./outcome-entries.js";
import { type Tracker, getTracker } from "./tracker.js";

/** The signals at which Pi shuts down. */
const SHUTDOWN_SIGNALS = ["SIGTERM", "SIGHUP"] as const;

/** How long a shutdown waits for other extensions' handlers of the run that it has aborted. */
const ABORT_TIMEOUT_MS = 1000;

/** Call before `trackTurns`, which must not take an interrupted request for a failed one. */
export function trackAborts(pi: GateHost): void {
  onLiveEvent(pi, "agent_start", (_event, ctx) => observeShutdownSignals(getTracker(pi, ctx)));

  // Pi can save an error for a request that was aborted before it was sent.
  onLiveEvent(pi, "message_end", ({ message }, ctx) => {
    if (message.stopReason !== "error" || !ctx.signal?.aborted) return undefined;
    const { turn } = getTracker(pi, ctx);
    const isOwnAbort = turn.isCancelled || isInterrupted(turn);
    return isOwnAbort ? { message: { ...message, stopReason: "aborted" } } : undefined;
  });

  onLiveEvent(pi, "session_shutdown", ({ reason }, ctx) =>
    reason === "reload" ? undefined : endWaitingRun(getTracker(pi, ctx), ctx),
  );
}

/** Call at the `agent_end` of an aborted run, after any failure of that run has been recorded. */
export function recordAbortedRun(tracker: Tracker): void {
  if (isInterrupted(tracker.turn)) recordInterruption(tracker);
  else recordAbort(tracker);
}

/** Cancels the turn's recovery when `signal` aborts, unless a shutdown is the cause. */
export function recordAbortOn(signal: AbortSignal | undefined, tracker: Tracker): void {
  // Pi's listener for SIGTERM can abort the run before the gate's listener is called.
  signal?.addEventListener("abort", () => queueMicrotask(() => recordAbort(tracker)));
}

/** Aborts the current run before its request, without cancelling the turn. */
export function withdrawRun(tracker: Tracker): void {
  tracker.dispatchEvent({ type: "withdraw" });
  tracker.binding?.ctx.abort();
}

/** Later releases abort the run before they emit `session_shutdown`, as they do for Escape. */
function observeShutdownSignals(tracker: Tracker): void {
  const current = getSharedValue("signalTarget", () => {
    const target = { tracker };
    for (const signal of SHUTDOWN_SIGNALS)
      observeSignal(signal, () => startShutdown(target.tracker));
    return target;
  });
  current.tracker = tracker;
}

/** A run that is waiting is aborted, because Pi would otherwise send its queued messages. */
function startShutdown(tracker: Tracker): void {
  const isWaiting = tracker.wait !== undefined || isContinuing(tracker.turn);
  tracker.dispatchEvent({ type: "shutdown_start" });
  if (!isWaiting) return;
  tracker.dispatchEvent({ type: "cancel" });
  tracker.binding?.ctx.abort();
}

/** Early releases dispose of a session whose run has not ended, and the gate could not stop it then. */
function endWaitingRun(tracker: Tracker, ctx: Context): Promise<void> | undefined {
  startShutdown(tracker);
  if (!tracker.turn.isCancelled) return undefined;
  const deadline = performance.now() + ABORT_TIMEOUT_MS;
  return pollUntil(() => !tracker.binding || ctx.isIdle() || performance.now() >= deadline);
}
