// The inputs of the turn state: Pi's events, and the gate's own for what Pi has no event for.

import type { Event, Message } from "../pi/api.js";
import type { Failure } from "./failure.js";
import type { InjectedMessage } from "./resume-artifacts.js";

export interface FailedRun {
  failure: Failure;
  /** The `errorMessage` of the response. */
  error: string;
  /** Whether it is neither transient nor a usage limit. It may then be an overflow. */
  isPermanent: boolean;
  /** Whether a later request can succeed: the failure is transient, or a limit that resets. */
  isRetryable: boolean;
  /** Whether the run's abort signal had fired, although the response is an error. */
  wasAborted?: boolean;
  /** The system prompt of the failed request. */
  systemPrompt: string;
}

/** A prompt before other extensions' `input` handlers. Never write it to a session. */
export interface RawPrompt {
  text: string;
  /** Whether Pi expands a skill or a template that `text` names. */
  expands: boolean;
}

/** What a resume needs in order to start a turn in the same way again. */
export interface TurnStart {
  /** Absent if a custom message started the turn. */
  prompt?: RawPrompt;
  /** The system prompt before extensions changed it for `prompt`. */
  baseSystemPrompt?: string;
  injectedMessages: readonly InjectedMessage[];
}

export type TurnEvent =
  | Event
  /** Pi has saved the input of the next request. `history` starts at the last response. */
  | { type: "input_saved"; history: Message[] }
  /** A request for a turn or a summary is about to be sent. `time` is `performance.now()`. */
  | { type: "request_start"; time: number }
  /** A run has failed, or the summary that it needed in order to continue. */
  | { type: "failed"; failed: FailedRun }
  /** The failure of the latest run is reported, before Pi has ended its turn. */
  | { type: "failure_final" }
  /** `--retries` has given up. `cause` is the failure that a later attempt must wait out. */
  | { type: "retries_stopped"; cause: FailedRun }
  /** An unanswered turn is about to be started again, while Pi is idle. */
  | { type: "resume"; by: "marker" | "replay"; turnStart?: TurnStart }
  /** A failed turn is about to continue: from `agent_end`, or with a request that was delayed. */
  | { type: "resume"; by: "continuation" | "steering" | "release" }
  /** The prompt of the current `input` event is the replay of that resume. */
  | { type: "replay" }
  /** Pi has not started a run for the resume. */
  | { type: "resume_timeout" }
  /** The user has cancelled the turn or its recovery. */
  | { type: "cancel" }
  /** The gate is about to abort the current run before its request. */
  | { type: "withdraw" }
  /** Pi has received a signal that ends it, or is about to replace the session. */
  | { type: "shutdown_start" }
  /** A poll has found Pi idle. */
  | { type: "idle" }
  /** Before Pi 0.99.1: the summary's requests have ended. */
  | { type: "summary_end" };
