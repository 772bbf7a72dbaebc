// Polls a session until a turn can start and run alone.

import { isBusy } from "../turn/state.js";
import type { GateState, Tracker } from "./tracker.js";

const POLL_INTERVAL_MS = 10;

export interface PollResult {
  tracker: Tracker;
  isIdle: boolean;
}

/** Returns the tracker of the session that is current at the time of the call. */
export type GetTracker = () => Tracker;

/** Resolves once Pi is idle and all failures are reported. */
export function waitUntilIdle(gate: GateState, getTracker: GetTracker): Promise<void> {
  // Pi is not idle while a request waits for an `onFailure` call, so that call must stop blocking.
  getTracker().handlerScope.getStore()?.();
  return waitUntil(gate, getTracker, canStartTurn);
}

export function canStartTurn({ tracker, isIdle }: PollResult): boolean {
  return isIdle && !tracker.hasUnreportedFailures;
}

export function isPiIdle({ binding, turn }: Tracker): boolean {
  return binding !== undefined && binding.ctx.isIdle() && !isBusy(turn);
}

/** Polls until `predicate` returns true. Never resolves once `gate` has closed. */
export function waitUntil(
  gate: GateState,
  getTracker: GetTracker,
  predicate: (result: PollResult) => boolean,
): Promise<void> {
  return new Promise((resolve) => {
    pollSession(getTracker, (result) => {
      if (gate.closed) return "stop";
      if (!predicate(result)) return "continue";
      resolve();
      return "stop";
    });
  });
}

/**
 * Calls `onResult` every `POLL_INTERVAL_MS`. Each poll is a separate macrotask, so it never runs
 * between two microtasks of Pi's, and it sees a turn that another waiter has just started.
 */
export function pollSession(
  getTracker: GetTracker,
  onResult: (result: PollResult) => "continue" | "stop",
): void {
  const pollOnce = (): void => {
    const tracker = getTracker();
    const isIdle = isPiIdle(tracker);
    if (isIdle) tracker.dispatchEvent({ type: "idle" });
    if (onResult({ tracker, isIdle }) === "stop") return;
    const timer = setTimeout(pollOnce, POLL_INTERVAL_MS);
    // A disposed session must not keep the process alive.
    if (!tracker.binding) timer.unref();
  };
  setImmediate(pollOnce);
}
