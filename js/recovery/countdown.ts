// The status line that a terminal shows before a resume.

import { getAddon } from "../addon.js";
import { getHistory } from "../pi/api.js";
import type { Failure } from "../turn/failure.js";
import { findLastFailure, sliceLastTurn } from "../turn/history.js";
import type { Deadline } from "./deadline.js";
import type { Tracker } from "./tracker.js";

const STATUS_KEY = "pi-retry-control";

/** Resolves to true at `deadline`, or to false once `signal` aborts. */
export async function waitWithCountdown(
  tracker: Tracker,
  deadline: Deadline,
  signal: AbortSignal,
): Promise<boolean> {
  if (tracker.binding?.ctx.mode !== "tui") return deadline.wait(signal);
  const failure = findLastFailure(sliceLastTurn(getHistory(tracker.session)));
  const setStatus = (text: string | undefined): void =>
    tracker.binding?.ctx.ui.setStatus(STATUS_KEY, text);
  const hasElapsed = await deadline.wait(signal, (remainingMs) =>
    setStatus(formatCountdown(failure, remainingMs)),
  );
  setStatus(undefined);
  return hasElapsed;
}

export function formatCountdown(
  failure: Pick<Failure, "status"> | undefined,
  remainingMs: number,
): string {
  const duration = getAddon().formatDuration(remainingMs);
  return `${formatCause(failure)}. Resuming in ${duration} (escape to cancel)`;
}

function formatCause(failure: Pick<Failure, "status"> | undefined): string {
  if (!failure) return "The last turn has no answer";
  return failure.status === undefined
    ? "The request failed"
    : `The request failed with HTTP ${failure.status}`;
}
