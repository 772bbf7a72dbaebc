// `gate.resume()`: waits inside one of Pi's runs, and then lets the unanswered turn continue.

import { getRecentHistory } from "../pi/api.js";
import { classifyTurn, isResumable } from "../turn/outcome.js";
import { hasFailed } from "../turn/state.js";
import { withdrawRun } from "./abort.js";
import { waitWithCountdown } from "./countdown.js";
import { Deadline } from "./deadline.js";
import { type GetTracker, canStartTurn, pollSession } from "./idle.js";
import { restartLastTurn } from "./restart-turn.js";
import type { RunWait } from "./run-wait.js";
import type { GateState, Tracker } from "./tracker.js";

export interface ResumeOptions {
  /** The delay before the request. A terminal shows a countdown, which Escape cancels. Default: 0. */
  delayMs?: number;
  /** Cancels the wait. `resume()` then resolves to false, and the turn remains resumable. */
  signal?: AbortSignal;
}

interface Backoff {
  deadline: Deadline;
  signal: AbortSignal | undefined;
}

/** Resolves to whether the unanswered turn of the current session has started again. */
export async function resumeTurn(
  gate: GateState,
  getTracker: GetTracker,
  { delayMs = 0, signal }: ResumeOptions,
): Promise<boolean> {
  const tracker = getTracker();
  const backoff = { deadline: new Deadline(delayMs), signal };
  if (tracker.wait) return joinWait(tracker, tracker.wait, backoff);

  // A running turn can still fail, so only a turn that has already failed can be superseded.
  const { turn } = tracker;
  const isSuperseded = (): boolean =>
    hasFailed(turn) && tracker.turn.cancellationCount > turn.cancellationCount;
  // Another `resume()` can start the run for the same failure first.
  const canJoinWait = (): boolean =>
    tracker.wait !== undefined && (!hasFailed(turn) || tracker.turn.failures === turn.failures);
  await pollSession(
    gate,
    getTracker,
    (current) => signal?.aborted || isSuperseded() || canJoinWait() || canStartTurn(current),
  );

  if (canJoinWait()) return joinWait(tracker, tracker.wait!, backoff);
  if (signal?.aborted || isSuperseded() || tracker.turn.isAbandoned) return false;
  if (!isResumable(classifyTurn(getRecentHistory(tracker.session)))) return false;
  const hasDelay = backoff.deadline.remainingMs > 0;
  return hasDelay ? restartAndWait(gate, tracker, backoff) : restartLastTurn(gate, tracker);
}

/** Keeps `wait` from ending before the deadline, and then resumes its turn. */
async function joinWait(
  tracker: Tracker,
  wait: RunWait,
  { deadline, signal }: Backoff,
): Promise<boolean> {
  const removeBlocker = wait.addBlocker();
  const cancellation = AbortSignal.any(signal ? [wait.signal, signal] : [wait.signal]);
  if (await waitWithCountdown(tracker, deadline, cancellation)) return wait.resume();
  removeBlocker();
  return false;
}

/** Starts the run now, and delays its request in `context`. */
async function restartAndWait(
  gate: GateState,
  tracker: Tracker,
  backoff: Backoff,
): Promise<boolean> {
  const hasStarted = restartLastTurn(gate, tracker);
  const wait = tracker.startWait({
    onResume: () => hasStarted,
    onRelease: () => withdrawRun(tracker),
  });
  // There is no run to withdraw until it has started.
  const removeBlocker = wait.addBlocker();
  const isResumed = joinWait(tracker, wait, backoff);
  if (await hasStarted) removeBlocker();
  else wait.end();
  return isResumed;
}
