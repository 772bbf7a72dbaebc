// The state that must be inferred before Pi 0.99.1.
//
// Those releases report idle while they start a prompt or summarize. They also have no API for the
// retry setting in memory, so the gate detects Pi's retry from its request: either the request lacks
// the failed response, or it has no new message.

import { type Message, findLastResponse } from "../../pi/api.js";
import type { FailedRun, TurnEvent } from "../event.js";

export type InferredState = Readonly<{
  /** Whether Pi is between `before_agent_start` and the request. */
  isStartingPrompt?: boolean;
  /** A compaction or a tree navigation. It is "done" once Pi has emitted its result. */
  summary?: "started" | "done";
  /** The last response, until the next request. A later handler can still make it an error. */
  response?: Message;
  /**
   * Whether a run has started since `response`. During a manual compaction Pi emits no events for a
   * run, and it never retries there.
   */
  hasLaterRun?: boolean;
  /** Whether a summary has started since `response`. A summary can remove it from the request. */
  hasLaterSummary?: boolean;
  /** Whether the current run has added a user or custom message. */
  hasNewMessage?: boolean;
  /** An overflow that Pi may continue from. That request has the same form as a retry. */
  overflow?: Pick<Message, "timestamp">;
}>;

export function reduceInferredState(state: InferredState, event: TurnEvent): InferredState {
  switch (event.type) {
    case "before_agent_start":
      return { ...state, isStartingPrompt: true };
    case "agent_start":
      return { ...state, hasLaterRun: true, hasNewMessage: false };
    case "message_end": {
      const { message } = event;
      if (message.role === "assistant") {
        return { ...state, response: message, hasLaterRun: false, hasLaterSummary: false };
      }
      const isInput = message.role === "user" || message.role === "custom";
      return isInput ? { ...state, hasNewMessage: true } : state;
    }
    case "context": {
      // A turn that starts during the compaction still has the overflow among its messages.
      const isOtherTurn = state.hasNewMessage && containsOverflow(event.messages, state.overflow);
      const overflow = isOtherTurn ? state.overflow : undefined;
      return { ...state, isStartingPrompt: false, response: undefined, overflow };
    }
    case "agent_end":
      return { ...state, isStartingPrompt: false };
    case "agent_before_settle":
    case "agent_settled":
      return { ...state, isStartingPrompt: false, response: undefined };
    case "session_before_compact":
    case "session_before_tree":
      return { ...state, summary: "started", hasLaterSummary: true };
    case "session_compact": {
      // Pi compacts only after the point at which it retries.
      const response = state.hasLaterSummary ? undefined : state.response;
      const overflow = event.willRetry ? (state.response ?? { timestamp: 0 }) : undefined;
      return { ...state, summary: "done", response, overflow };
    }
    case "session_compact_failed":
    case "session_tree":
      return { ...state, summary: "done" };
    case "summary_end":
      return { ...state, summary: undefined };
    default:
      return state;
  }
}

export function isInferredBusy({ isStartingPrompt, summary }: InferredState): boolean {
  return isStartingPrompt === true || summary !== undefined;
}

/**
 * Returns true if an open turn may already have ended. The earliest releases have no event for the
 * end of a turn, so the gate detects it by polling, which it does only after a failure.
 */
export function canEndWithoutEvent(failed: FailedRun | undefined): boolean {
  return failed === undefined;
}

/** Returns the failed response, if a request with `messages` has the form of Pi's retry of it. */
export function findRetriedResponse(
  state: InferredState,
  messages: Message[],
): Message | undefined {
  const { response, hasLaterRun, hasLaterSummary, hasNewMessage, overflow } = state;
  if (response?.stopReason !== "error" || !hasLaterRun || overflow) return undefined;
  if (!hasNewMessage) return response;
  // A retry can include queued messages. Only the missing response distinguishes it from a new turn.
  const isInRequest = findLastResponse(messages)?.timestamp === response.timestamp;
  return isInRequest || hasLaterSummary ? undefined : response;
}

function containsOverflow(messages: Message[], overflow: InferredState["overflow"]): boolean {
  return messages.some((it) => it.stopReason === "error" && it.timestamp === overflow?.timestamp);
}
