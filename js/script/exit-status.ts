// The exit status of print and JSON mode, as a function of what happened to the prompts.

import type { FailedRun } from "../turn/event.js";

export const EXIT_FAILURE = 1;
export const EXIT_USAGE = 2;
const EX_TEMPFAIL = 75;

/** A shell reports death by signal N as this plus N. */
const SIGNAL_STATUS_BASE = 128;

/** Why a script sends no further prompt. The first reason that arises is final. */
export type StopReason =
  | { type: "failure"; failedRun: FailedRun }
  | { type: "signal"; signal: NodeJS.Signals }
  /** A turn was aborted, or was still running when Pi shut down. */
  | { type: "unanswered" }
  /** The job rejected the attempt, or could not update its record. */
  | { type: "error"; status: number }
  /** The job was done before this attempt. */
  | { type: "done" };

/** `piStatus` is the status that Pi has set. */
export function getExitStatus(stopReason: StopReason | undefined, piStatus: number): number {
  // Such a status has a cause of its own, such as a signal or an extension's `process.exit`.
  if (piStatus > EXIT_FAILURE) return piStatus;
  switch (stopReason?.type) {
    case "failure":
      return stopReason.failedRun.isRetryable ? EX_TEMPFAIL : EXIT_FAILURE;
    case "signal":
      return (
        SIGNAL_STATUS_BASE +
        process.getBuiltinModule("node:os").constants.signals[stopReason.signal]
      );
    case "unanswered":
      return EXIT_FAILURE;
    case "error":
      return stopReason.status;
    case "done":
    case undefined:
      return piStatus;
  }
}
