// The state of a session's turn, as a function of the events so far.
//
// A run is Pi's work from `agent_start` to `agent_end`. A turn is the run for a prompt or a custom
// message, plus the runs that Pi then starts by itself: for overflow recovery, queued messages or
// an extension's continuation.

import type { HttpResponse } from "../pi/api.js";
import type { FailedRun, TurnEvent } from "./event.js";
import {
  type LegacyState,
  canEndWithoutEvent,
  isLegacyBusy,
  reduceLegacyState,
} from "./legacy/state.js";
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
   * Every failed run, apart from overflows that Pi recovered from. A run is appended when its turn
   * ends or the next run starts, since until then a failed summary can replace its failure.
   */
  failures: readonly FailedRun[];
  /** Set once Pi compacts for an overflow, until the next run. "recovered" follows a success. */
  overflow?: "compacting" | "recovering" | "recovered";
  /** Whether a compaction has started since Pi was last seen idle or starting a run. */
  isCompacting?: boolean;
  /** Whether the user has cancelled the turn or its recovery. */
  isCancelled?: boolean;
  /** Whether the user has left the last turn for another branch or session. */
  isAbandoned?: boolean;
  /** Whether Pi has emitted `session_shutdown` for any reason but a reload. */
  isShutDown?: boolean;
  /** Incremented by each event that cancels the wait before a resume. */
  cancellationCount: number;
  /** The latest request to the provider, with its response if Pi has emitted one. */
  request: { startTime: number; response?: HttpResponse };
  /** The event that a resume is waiting for. */
  pendingResume?: "input" | "run";
  /** For each earlier resume, whether Pi started the failed turn for it. */
  resumeResults: readonly boolean[];
  start: StartState;
  legacy?: LegacyState;
}>;

type StateChanges = Partial<TurnState> | undefined;

export const INITIAL_STATE: TurnState = {
  phase: "none",
  failures: [],
  cancellationCount: 0,
  request: { startTime: 0 },
  resumeResults: [],
  start: {},
};

export function reduceTurnState(state: TurnState, event: TurnEvent): TurnState {
  const changes = getChanges(state, event);
  const start = reduceStartState(state.start, event, canStartTurn(state));
  const legacy = state.legacy && reduceLegacyState(state.legacy, event);
  if (!changes && start === state.start && legacy === state.legacy) return state;
  return { ...state, ...changes, start, legacy };
}

/** Returns true during work that `ctx.isIdle()` does not count. */
export function isBusy({ pendingResume, legacy }: TurnState): boolean {
  return pendingResume !== undefined || (legacy !== undefined && isLegacyBusy(legacy));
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
    case "cancel":
      return { cancellationCount, isCancelled: true };

    case "agent_start":
      return { ...startRun(state), cancellationCount };
    case "input_saved":
      return { hasRequest: true };
    case "request_start":
      return { request: { startTime: event.time } };
    case "after_provider_response":
      return { request: { ...request, response: event } };
    case "failed":
      return { phase: "open", failed: event.failed, isCancelled: false };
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
      return { pendingResume: event.by === "replay" ? "input" : "run" };
    case "replay":
      return pendingResume && { pendingResume: "run" };
    case "message_end":
      if (!isFirstMessage(state.start, event.message)) return undefined;
      return settleResume(state, isMarker(event.message));
    case "resume_timeout":
      return settleResume(state, false);
    default:
      return undefined;
  }
}

function startRun(state: TurnState): StateChanges {
  return {
    ...(state.overflow !== "recovered" && endTurn(state)),
    ...(canStartTurn(state) && { hasRequest: false, isCancelled: false }),
    phase: "open",
    failed: undefined,
    overflow: undefined,
    isCompacting: false,
    isAbandoned: false,
  };
}

function endTurn(state: TurnState, failed: FailedRun | undefined = state.failed): StateChanges {
  if (state.phase !== "open") return undefined;
  const failures = failed ? [...state.failures, failed] : state.failures;
  return { phase: "ended", failed, failures };
}

function settleResume({ pendingResume, resumeResults }: TurnState, result: boolean): StateChanges {
  return pendingResume && { pendingResume: undefined, resumeResults: [...resumeResults, result] };
}

function canStartTurn({ phase, legacy, failed, overflow }: TurnState): boolean {
  if (phase !== "open") return true;
  return legacy !== undefined && overflow !== "recovered" && canEndWithoutEvent(failed);
}
