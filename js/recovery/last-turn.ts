// The result of `gate.getLastTurn()`.

import { getHistory } from "../pi/api.js";
import type { Failure } from "../turn/failure.js";
import { findLastFailure, isInputMessage, sliceLastTurn } from "../turn/history.js";
import { type TurnOutcome, classifyTurn } from "../turn/outcome.js";
import { findResumeArtifacts } from "../turn/resume-artifacts.js";
import type { Tracker } from "./tracker.js";

export interface TurnMessage {
  role: "user" | "custom";
  content: string | { type: string; text?: string }[];
  /** Only a custom message has `customType` and `details`. */
  customType?: string;
  details?: unknown;
}

export interface LastTurn {
  state: "running" | TurnOutcome;
  /** The user and custom messages from the start of the turn on, as the session has them. */
  messages: TurnMessage[];
  /** Set if the turn's latest request failed. `retryAfterMs` is the remaining delay. */
  failure?: Failure;
}

export function getLastTurn(tracker: Tracker): LastTurn | undefined {
  const turn = sliceLastTurn(getHistory(tracker.session));
  const state = isRunning(tracker) ? "running" : classifyTurn(turn);
  if (!state) return undefined;

  const artifacts = findResumeArtifacts(turn);
  const messages = turn
    .filter((message) => isInputMessage(message) && !artifacts.has(message))
    .map(({ role, content, customType, details }) =>
      role === "user" ? { role, content } : { role, content, customType, details },
    );
  const failure = findLastFailure(turn);
  return {
    state,
    messages: structuredClone(messages) as TurnMessage[],
    // A forked session has the entries of its parent.
    failure: failure && {
      ...subtractElapsedTime(failure),
      sessionId: tracker.session.getSessionId!(),
    },
  };
}

function isRunning({ turn, binding }: Tracker): boolean {
  if (turn.pendingResume) return true;
  if (turn.phase !== "open") return false;
  // Before 0.99.1, Pi reports idle while it recovers from an overflow.
  const isRecovering = turn.overflow !== undefined && turn.inferred?.summary !== undefined;
  return isRecovering || binding?.ctx.isIdle() === false;
}

function subtractElapsedTime(failure: Failure): Failure {
  if (failure.retryAfterMs === undefined) return failure;
  // The system clock can have been set back.
  const elapsedMs = Math.max(Date.now() - Date.parse(failure.time), 0);
  return { ...failure, retryAfterMs: Math.max(failure.retryAfterMs - elapsedMs, 0) };
}
