// The failure that ends a script: one that neither Pi nor a host continues from.

import type { FailedRun } from "../turn/event.js";
import type { Tracker } from "./tracker.js";

/**
 * Returns a failure that Pi would have retried and that no host has resumed. A further request, as
 * for a queued message, would be a retry, so a script must not send it. Usable during a turn.
 */
export function findBlockingFailure({ turn }: Tracker): FailedRun | undefined {
  return [...turn.failures, turn.failed].find((failed) => failed?.isRetryable);
}

/** Returns the failure that left the last turn without an answer. Call when that turn is over. */
export function findFinalFailure(tracker: Tracker): FailedRun | undefined {
  return findBlockingFailure(tracker) ?? tracker.turn.failed;
}
