// Calls the hosts' `onFailure` handlers: when Pi is idle, or else before Pi's next request.

import type { Context } from "../pi/api.js";
import { runAndLogError } from "../stderr.js";
import { EscapeListener } from "./escape.js";
import { pollSession, waitUntil } from "./idle.js";
import { recordAbort } from "./outcome-entries.js";
import type { GateState, RequestDelay, Tracker } from "./tracker.js";

/** Reports one failure each time that Pi is idle, until none is left. */
export function reportWhenIdle(tracker: Tracker): void {
  const isPending = (): boolean => {
    const { phase, failed } = tracker.turn;
    return tracker.hasUnreportedFailures || (phase === "open" && failed !== undefined);
  };
  if (!isPending()) return;

  // Plain Pi would already be in its backoff, which Escape cancels.
  const escapeListener = new EscapeListener(tracker, () => {
    if (tracker.turn.failed) recordAbort(tracker);
    return { consume: false };
  });
  if (tracker.hasHost) escapeListener.attach();
  pollSession(
    () => tracker,
    ({ isIdle }) => {
      if (isIdle) reportNextFailure(tracker);
      if (isPending()) return "continue";
      escapeListener.detach();
      return "stop";
    },
  );
}

export function reportNextFailure(tracker: Tracker): void {
  for (const callHandler of tracker.takeNotifications()) runAndLogError("onFailure", callHandler);
}

/**
 * Call in `context`, if there are unreported failures. Reports them, and resolves once the handlers
 * have settled, the delay of a `resume()` call has elapsed, or the run is aborted.
 */
export async function delayRequest(gate: GateState, tracker: Tracker, ctx: Context): Promise<void> {
  // After a cancelled compaction, Pi still continues the turn with its queued messages.
  if (tracker.turn.isCancelled) return ctx.abort();

  const { signal } = ctx;
  const delay: RequestDelay = { blockerCount: 0, hasElapsed: false };
  tracker.requestDelay = delay;
  while (tracker.hasUnreportedFailures) {
    for (const callHandler of tracker.takeNotifications()) {
      runAndLogError("onFailure", () => runBlockingHandler(tracker, delay, callHandler));
    }
  }

  const isReleased = (): boolean => {
    if (signal?.aborted) return true;
    // A shutdown cancels `resume()` first, and aborts the run only when it disposes of the session.
    if (tracker.turn.isShutDown) return false;
    return delay.hasElapsed || delay.blockerCount === 0;
  };
  await waitUntil(gate, () => tracker, isReleased);
  tracker.requestDelay = undefined;
  if (signal?.aborted) recordAbort(tracker);
}

async function runBlockingHandler(
  tracker: Tracker,
  delay: RequestDelay,
  callHandler: () => unknown,
): Promise<void> {
  let isBlocking = true;
  const removeBlocker = (): void => {
    if (isBlocking) delay.blockerCount--;
    isBlocking = false;
  };
  delay.blockerCount++;
  try {
    await tracker.handlerScope.run(removeBlocker, callHandler);
  } finally {
    removeBlocker();
  }
}
