// The exit status of print and JSON mode, as a function of what happened to the prompts.

import { getAddon } from "../addon.js";
import type { FailedRun } from "../turn/event.js";

/** A shell reports death by signal N as this plus N. */
const SIGNAL_STATUS_BASE = 128;

/** Why a script sends no further prompt. The first reason that arises is final. */
export type StopReason =
  | { type: "failure"; failedRun: FailedRun }
  | { type: "signal"; signal: NodeJS.Signals }
  /** A turn was aborted, or was still running when Pi shut down. */
  | { type: "unanswered" }
  /** The job rejected the attempt, or could not update its record. */
  | { type: "error"; status: number };

/** `piStatus` is the status that Pi has set. */
export function getExitStatus(stopReason: StopReason | undefined, piStatus: number): number {
  const { EXIT_FAILURE, EXIT_TRANSIENT } = getAddon();
  // Such a status has a cause of its own, such as a signal or an extension's `process.exit`.
  if (piStatus > EXIT_FAILURE) return piStatus;
  switch (stopReason?.type) {
    case "failure":
      return stopReason.failedRun.isRetryable ? EXIT_TRANSIENT : EXIT_FAILURE;
    case "signal":
      return (
        SIGNAL_STATUS_BASE +
        process.getBuiltinModule("node:os").constants.signals[stopReason.signal]
      );
    case "unanswered":
      return EXIT_FAILURE;
    case "error":
      return stopReason.status;
    case undefined:
      return piStatus;
  }
}
