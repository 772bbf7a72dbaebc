// The status line that a terminal shows before a resume, and the Escape key that cancels the resume.

import { type Ui, getHistory } from "../pi/api.js";
import type { Failure } from "../turn/failure.js";
import { findLastFailure, sliceLastTurn } from "../turn/history.js";
import { EscapeListener } from "./escape.js";
import { isPiIdle } from "./idle.js";
import { recordAbort } from "./outcome-entries.js";
import type { Tracker } from "./tracker.js";

const STATUS_KEY = "pi-retry-control";

export class Countdown {
  readonly #tracker: Tracker;
  readonly #escapeListener: EscapeListener;
  readonly #failure: Failure | undefined;
  #ui?: Ui;
  #text?: string;

  constructor(tracker: Tracker) {
    this.#tracker = tracker;
    this.#failure = findLastFailure(sliceLastTurn(getHistory(tracker.session)));
    this.#escapeListener = new EscapeListener(tracker, () => {
      // An idle Pi opens the session tree at a second Escape. A busy one must abort its own work.
      const consume = isPiIdle(tracker);
      if (!tracker.requestDelay) recordAbort(tracker);
      return { consume };
    });
  }

  update(remainingMs: number): void {
    const { binding, turn } = this.#tracker;
    if (binding?.ctx.mode !== "tui") return;
    // A reload clears the status line too.
    if (this.#escapeListener.attach()) this.#text = undefined;
    const text = formatCountdown(this.#failure, remainingMs, turn.isCompacting === true);
    this.#ui = binding.ctx.ui;
    if (text !== this.#text) this.#ui.setStatus(STATUS_KEY, text);
    this.#text = text;
  }

  clear(): void {
    this.#escapeListener.detach();
    this.#ui?.setStatus(STATUS_KEY, undefined);
  }
}

export function formatCountdown(
  failure: Pick<Failure, "status" | "attempt"> | undefined,
  remainingMs: number,
  isCompacting: boolean,
): string {
  let condition = isCompacting ? "after the compaction" : "when Pi is idle";
  if (remainingMs > 0) condition = `in ${formatDuration(remainingMs)}`;
  return `${formatCause(failure)}. Resuming ${condition} (escape to cancel)`;
}

function formatCause(failure: Pick<Failure, "status" | "attempt"> | undefined): string {
  if (!failure) return "The last turn has no answer";
  const suffix = failure.status === undefined ? "" : ` with HTTP ${failure.status}`;
  return `Attempt ${failure.attempt} failed${suffix}`;
}

/** Rounds up, to seconds below one hour and to minutes from there. */
function formatDuration(milliseconds: number): string {
  const seconds = Math.ceil(milliseconds / 1000);
  if (seconds < 60) return `${seconds}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${seconds % 60}s`;
  const minutes = Math.ceil(seconds / 60);
  return `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}
