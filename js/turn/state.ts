// The state of a session's turn, as a function of the events so far.
//
// A run is Pi's work from `agent_start` to `agent_end`. A turn is the run for a prompt or a custom
// message, plus the runs that Pi then starts by itself: for overflow recovery, queued messages or
// an extension's continuation.

import type { HttpResponse } from "../pi/api.js";
import type { FailedRun, TurnEvent } from "./event.js";
import {
  type InferredState,
  canEndWithoutEvent,
  isInferredBusy,
  reduceInferredState,
} from "./before-0.99/state.js";
import { isMarker } from "./marker.js";
import { type StartState, isFirstMessage, reduceStartState } from "./turn-start.js";

export type TurnState = Readonly<{
  /** "none" until this process has started a turn in the session. */
  phase: "none" | "open" | "ended";
  /** Whether the turn has prepared a request. */
  hasRequest?: boolean;
  /** The failure of the latest run. */
  failed?: FailedRun;
  /**
   * Every failed run, apart from overflows that Pi recovered from. A run is appended when it is
   * reported, its turn ends or the next run starts. Until then a failed summary can replace its failure.
   */
  failures: readonly FailedRun[];
  /** The number of leading `failures` that a resume has followed. */
  resumedCount: number;
  /** The failure that `--retries` has given up on, until the next resume. */
  stopCause?: FailedRun;
  /** Whether the current run continues a failed one without a resume marker, until its request. */
  isRetry?: boolean;
  /** Set once Pi compacts for an overflow, until the next run. "recovered" follows a success. */
  overflow?: "compacting" | "recovering" | "recovered";
  /** Whether a compaction has started since Pi was last seen idle or starting a run. */
  isCompacting?: boolean;
  /** Whether the user has cancelled the turn or its recovery. */
  isCancelled?: boolean;
  /** Whether the user has left the last turn for another branch or session. */
  isAbandoned?: boolean;
  /** Whether the gate has aborted the current run, which is no cancellation. */
  isWithdrawn?: boolean;
  /** Whether Pi has started to shut the session down, for any reason but a reload. */
  isShutDown?: boolean;
  /** Incremented by each event that cancels the wait before a resume. */
  cancellationCount: number;
  /** The latest request to the provider, with its response if Pi has emitted one. */
  request: { startTime: number; response?: HttpResponse };
  /**
   * What a resume is waiting for: the `input` event of its replay, the first message of its run, any
   * next run, or the marker that it has steered.
   */
  pendingResume?: "input" | "run" | "continuation" | "steered";
  /** For each earlier resume, whether Pi started the failed turn for it. */
  resumeResults: readonly boolean[];
  start: StartState;
  inferred?: InferredState;
}>;

type StateChanges = Partial<TurnState> | undefined;

export const INITIAL_STATE: TurnState = {
  phase: "none",
  failures: [],
  resumedCount: 0,
  cancellationCount: 0,
  request: { startTime: 0 },
  resumeResults: [],
  start: {},
};

const PENDING_RESUME_BY_METHOD = {
  replay: "input",
  marker: "run",
  continuation: "continuation",
  steering: "steered",
  release: undefined,
} as const;

export function reduceTurnState(state: TurnState, event: TurnEvent): TurnState {
  const changes = getChanges(state, event);
  const start = reduceStartState(state.start, event, canBeNewTurn(state));
  const inferred = state.inferred && reduceInferredState(state.inferred, event);
  if (!changes && start === state.start && inferred === state.inferred) return state;
  return { ...state, ...changes, start, inferred };
}

/** Returns true during work that `ctx.isIdle()` does not count. */
export function isBusy({ pendingResume, inferred }: TurnState): boolean {
  return pendingResume !== undefined || (inferred !== undefined && isInferredBusy(inferred));
}

/**
 * Returns true if the turn can have another run although `ctx.isIdle()` is true. A summary from
 * before the latest run can still make Pi busy, but continues no turn.
 */
export function canTurnContinue(state: TurnState): boolean {
  return state.pendingResume !== undefined || (state.isCompacting === true && isBusy(state));
}

/** Returns true from the end of a wait in `agent_end` until the turn has continued. */
export function isContinuing({ pendingResume }: TurnState): boolean {
  return pendingResume === "continuation" || pendingResume === "steered";
}

/** Returns true if an abort of the current run is not the user's, and leaves the turn resumable. */
export function isInterrupted({ isWithdrawn, isShutDown }: TurnState): boolean {
  return isWithdrawn === true || isShutDown === true;
}

/** Returns true if the latest turn of this process has ended in a failure. */
export function hasFailed({ phase, failed }: TurnState): boolean {
  return phase === "ended" && failed !== undefined;
}

function getChanges(state: TurnState, event: TurnEvent): StateChanges {
  const { failed, request, pendingResume } = state;
  const cancellationCount = state.cancellationCount + 1;
  switch (event.type) {
    case "session_start":
      if (event.reason === "startup" || event.reason === "reload") return undefined;
      return { cancellationCount, isAbandoned: true, isShutDown: false };
    case "session_tree":
      return { cancellationCount, isAbandoned: true };
    case "session_shutdown": {
      if (event.reason === "reload") return undefined;
      const changes = { ...endTurn(state), ...settleResume(state, false) };
      return { ...changes, cancellationCount, isAbandoned: true, isShutDown: true };
    }
    case "shutdown_start":
      return { isShutDown: true };
    case "cancel": {
      const changes = isContinuing(state) ? settleResume(state, false) : undefined;
      return { ...changes, cancellationCount, isCancelled: true };
    }
    case "withdraw":
      return { isWithdrawn: true };

    case "agent_start":
      return { ...startRun(state), cancellationCount };
    case "input_saved":
      return { hasRequest: true, isRetry: false };
    case "request_start":
      return { request: { startTime: event.time } };
    case "after_provider_response":
      return { request: { ...request, response: event } };
    case "failed":
      return { phase: "open", failed: event.failed, isCancelled: false };
    case "failure_final":
      return { failures: appendFailure(state, failed) };
    case "retries_stopped":
      return { stopCause: event.cause };
    case "session_before_compact":
      if (event.reason !== "overflow") return { isCompacting: true };
      return { isCompacting: true, overflow: event.willRetry ? "recovering" : "compacting" };
    case "session_compact":
      return event.willRetry && state.overflow ? { overflow: "recovered" } : undefined;
    case "agent_settled":
      if (!event.aborted || !failed?.wasAborted) return endTurn(state);
      // Pi does not retry an error that an abort caused.
      return endTurn(state, {
        ...failed,
        isRetryable: false,
        failure: { ...failed.failure, transient: false },
      });
    case "before_agent_start":
      return endTurn(state);
    case "idle":
      return state.isCompacting ? { ...endTurn(state), isCompacting: false } : endTurn(state);

    case "resume":
      return {
        pendingResume: PENDING_RESUME_BY_METHOD[event.by],
        resumedCount: state.failures.length,
        stopCause: undefined,
      };
    case "replay":
      return pendingResume && { pendingResume: "run" };
    case "message_end":
      if (pendingResume === "steered") {
        return isMarker(event.message) ? settleResume(state, true) : undefined;
      }
      if (!isFirstMessage(state.start, event.message)) return undefined;
      return settleResume(state, isMarker(event.message));
    case "resume_timeout":
      return settleResume(state, false);
    default:
      return undefined;
  }
}

function startRun(state: TurnState): StateChanges {
  const isRetry = state.pendingResume === "continuation";
  return {
    ...(isRetry && settleResume(state, true)),
    ...(state.overflow !== "recovered" && endTurn(state)),
    ...(canBeNewTurn(state) && { hasRequest: false, isCancelled: false }),
    phase: "open",
    failed: undefined,
    overflow: undefined,
    isCompacting: false,
    isAbandoned: false,
    isWithdrawn: false,
    isRetry,
  };
}

function endTurn(state: TurnState, failed: FailedRun | undefined = state.failed): StateChanges {
  if (state.phase !== "open") return undefined;
  return { phase: "ended", failed, failures: appendFailure(state, failed) };
}

function appendFailure(
  { failures }: TurnState,
  failed: FailedRun | undefined,
): readonly FailedRun[] {
  return failed && failed !== failures.at(-1) ? [...failures, failed] : failures;
}

function settleResume({ pendingResume, resumeResults }: TurnState, result: boolean): StateChanges {
  return pendingResume && { pendingResume: undefined, resumeResults: [...resumeResults, result] };
}

function canBeNewTurn({ phase, inferred, failed, overflow }: TurnState): boolean {
  if (phase !== "open") return true;
  return inferred !== undefined && overflow !== "recovered" && canEndWithoutEvent(failed);
}
