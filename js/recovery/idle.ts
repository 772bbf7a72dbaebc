// Polls a session until a turn can start and run alone.

import { pollUntil } from "../poll.js";
import { canTurnContinue, isBusy } from "../turn/state.js";
import type { GateState, Tracker } from "./tracker.js";

/** Returns the tracker of the session that is current at the time of the call. */
export type GetTracker = () => Tracker;

/** Resolves once Pi is idle and all failures are reported. */
export function waitUntilIdle(gate: GateState, getTracker: GetTracker): Promise<void> {
  // Pi is not idle while its run waits for an `onFailure` call, so that call must stop blocking.
  getTracker().handlerScope.getStore()?.();
  return pollSession(gate, getTracker, canStartTurn);
}

export function canStartTurn(tracker: Tracker): boolean {
  return isPiIdle(tracker) && !tracker.hasUnreportedFailures;
}

export function isPiIdle({ binding, turn }: Tracker): boolean {
  return binding !== undefined && binding.ctx.isIdle() && !isBusy(turn);
}

/** Polls until `predicate` returns true. Never resolves once `gate` has closed. */
export function pollSession(
  gate: GateState,
  getTracker: GetTracker,
  predicate: (tracker: Tracker) => boolean,
): Promise<void> {
  const isFinished = async (): Promise<boolean> => {
    const tracker = getTracker();
    if (tracker.binding?.ctx.isIdle() && !canTurnContinue(tracker.turn)) {
      tracker.dispatchEvent({ type: "idle" });
    }
    if (gate.closed) return new Promise(() => {});
    if (predicate(tracker)) return true;
    // A backoff can take hours, and Pi is busy for all of it.
    await tracker.wait?.ended;
    return false;
  };
  // A disposed session must not keep the process alive.
  return pollUntil(isFinished, { isReferenced: () => getTracker().binding !== undefined });
}
