// The one polling loop, for conditions that Pi has no event for.

import { setImmediate, setTimeout as sleep } from "node:timers/promises";

export interface PollOptions {
  /** Default: 10. */
  intervalMs?: number;
  /** Returns whether the next poll keeps the process alive. Default: true. */
  isReferenced?: () => boolean;
}

/**
 * Calls `predicate` until it returns true. Each call is a separate macrotask, so it never runs
 * between two of Pi's microtasks, and it sees what another poller has just done.
 */
export async function pollUntil(
  predicate: () => boolean | Promise<boolean>,
  { intervalMs = 10, isReferenced }: PollOptions = {},
): Promise<void> {
  await setImmediate();
  while (!(await predicate()))
    await sleep(intervalMs, undefined, { ref: isReferenced?.() ?? true });
}
