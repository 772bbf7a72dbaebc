// The failure that ends a script: one that neither Pi nor a host continues from.

import type { FailedRun } from "../turn/event.js";
import type { Tracker } from "./tracker.js";

/**
 * Returns a retryable failure that no host has resumed, or is deciding on. A further request, as for
 * a queued message, would be a retry, so a script must not send it. Usable during a turn.
 */
export function findBlockingFailure({ turn, wait }: Tracker): FailedRun | undefined {
  if (wait) return undefined;
  if (turn.stopCause?.isRetryable) return turn.stopCause;
  const { failures, failed, resumedCount } = turn;
  const candidates = failed && !failures.includes(failed) ? [...failures, failed] : failures;
  return candidates.slice(resumedCount).find(({ isRetryable }) => isRetryable);
}

/** Returns the failure that left the last turn without an answer. Call when that turn is over. */
export function findFinalFailure(tracker: Tracker): FailedRun | undefined {
  return findBlockingFailure(tracker) ?? tracker.turn.failed;
}
