// Calls the hosts' `onFailure` handlers at the earliest point at which a failure is final:
//
// - in `agent_end`, if it is transient or a usage limit;
// - otherwise it may be an overflow, so once Pi has decided: when it is idle, or in `context` if it
//   starts another request first.
//
// In `agent_end` and `context`, Pi's run waits for the handlers.

import {
  type Context,
  type GateHost,
  hasSettleBoundary,
  isScriptMode,
  onLiveEvent,
} from "../pi/api.js";
import { pollUntil } from "../poll.js";
import { runAndLogError } from "../stderr.js";
import { isContinuing } from "../turn/state.js";
import { recordAbortOn, withdrawRun } from "./abort.js";
import { continueTurn } from "./continue-turn.js";
import { isPiIdle, pollSession } from "./idle.js";
import type { RunWait } from "./run-wait.js";
import { type GateState, type Tracker, getTracker } from "./tracker.js";

/** Call after `trackTurns`, whose handlers record the failure. */
export function reportFailures(pi: GateHost, gate: GateState): void {
  onLiveEvent(pi, "agent_end", (_event, ctx) => {
    const tracker = getTracker(pi, ctx);
    if (ctx.signal?.aborted || !tracker.needsEarlyReport) return undefined;
    tracker.dispatchEvent({ type: "failure_final" });
    return reportInWait(tracker, () => continueTurn(gate, tracker));
  });

  // Print mode does not stay idle for long enough to restart a turn, as after a failed summary. But
  // it does wait for a turn that is started during `agent_settled`.
  onLiveEvent(pi, "agent_settled", (_event, ctx) => {
    const tracker = getTracker(pi, ctx);
    const { turn, hasUnreportedFailures } = tracker;
    const canRestart = isContinuing(turn) || (hasUnreportedFailures && turn.failed?.isRetryable);
    return canRestart && isScriptMode(ctx) && hasSettleBoundary(tracker.session)
      ? reportUntilRestarted(tracker)
      : undefined;
  });
}

/** Reports one failure each time that Pi is idle, until none is left. */
export function reportWhenIdle(tracker: Tracker): void {
  const isPending = (): boolean => {
    const { phase, failed } = tracker.turn;
    return tracker.hasUnreportedFailures || (phase === "open" && failed !== undefined);
  };
  const reportIfIdle = (): boolean => {
    if (isPiIdle(tracker)) void reportNextFailure(tracker);
    return !isPending();
  };
  // The tracker skips the handler of a closed gate, and the others still get their reports.
  if (isPending()) void pollSession({ closed: false }, () => tracker, reportIfIdle);
}

/** Resolves when the handlers have settled. */
export async function reportNextFailure(tracker: Tracker): Promise<void> {
  await Promise.all(tracker.takeNotifications().map(callHandler));
}

/**
 * Call in `context`. Returns a promise if the request must wait: for the handlers of an unreported
 * failure, or for the delay of the `resume()` that started this run.
 */
export function delayRequest(tracker: Tracker, ctx: Context): Promise<void> | undefined {
  if (ctx.signal?.aborted) return undefined;
  const { pendingResume, isCancelled } = tracker.turn;
  if (pendingResume === "steered") {
    // The marker is still queued behind another message, and would later cost a request. Pi starts
    // a run for it after this one, and that request has both.
    withdrawRun(tracker);
  } else if (isCancelled && tracker.hasListeners) {
    // Pi can continue a cancelled turn with its queued messages.
    ctx.abort();
  } else if (tracker.wait || tracker.hasUnreportedFailures) {
    recordAbortOn(ctx.signal, tracker);
    return tracker.wait?.ended ?? reportInWait(tracker, async () => releaseRequest(tracker));
  }
  return undefined;
}

function releaseRequest(tracker: Tracker): true {
  tracker.dispatchEvent({ type: "resume", by: "release" });
  return true;
}

/** Resolves once the handlers have settled, a resume's delay has elapsed, or the run is aborted. */
function reportInWait(tracker: Tracker, onResume: () => Promise<boolean>): Promise<void> {
  const wait = tracker.startWait({ onResume });
  const removeBlocker = wait.addBlocker();
  while (tracker.hasUnreportedFailures) {
    for (const handler of tracker.takeNotifications()) callBlockingHandler(tracker, wait, handler);
  }
  removeBlocker();
  return wait.ended;
}

function callBlockingHandler(tracker: Tracker, wait: RunWait, handler: () => unknown): void {
  const removeBlocker = wait.addBlocker();
  void callHandler(() => tracker.handlerScope.run(removeBlocker, handler)).then(removeBlocker);
}

/** Resolves once a resume has asked Pi to start the turn again, or none can follow. */
async function reportUntilRestarted(tracker: Tracker): Promise<void> {
  let haveHandlersSettled = false;
  void reportNextFailure(tracker).then(() => (haveHandlersSettled = true));
  await pollUntil(() => {
    if (isContinuing(tracker.turn)) return false;
    return haveHandlersSettled || tracker.turn.pendingResume !== undefined;
  });
}

/** Logs an exception or a rejection, and never rejects. */
async function callHandler(handler: () => unknown): Promise<void> {
  const result = (async () => handler())();
  runAndLogError("onFailure", () => result);
  await Promise.allSettled([result]);
}
