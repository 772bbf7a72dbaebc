// Finds the boundaries, the failure count and the failure of the last turn in a session's history.

import type { Message } from "../pi/api.js";
import type { Failure } from "./failure.js";
import { isMarker } from "./marker.js";
import {
  OUTCOME_ENTRY,
  type PendingResponse,
  type TurnOutcome,
  classifyTurn,
  hasToolCalls,
} from "./outcome.js";

/** An assistant message, and everything between it and the next one. */
interface Exchange {
  response: Message;
  /** The index of `response` in the history. */
  index: number;
  following: Message[];
}

export function isPrompt(message: Message): boolean {
  return message.role === "user" && !isMarker(message);
}

/** Returns true for a user or custom message that is not a resume marker. */
export function isInputMessage(message: Message): boolean {
  return (message.role === "user" || message.role === "custom") && !isMarker(message);
}

export function isFailedResponse({ stopReason }: Message): boolean {
  return stopReason === "error" || stopReason === "aborted";
}

/** Returns true for a user, assistant or tool result message. */
export function isConversationMessage({ role }: Message): boolean {
  return role === "user" || role === "assistant" || role === "toolResult";
}

/** Returns the last turn with all of its resumes, and any messages that were posted after it. */
export function sliceLastTurn(history: Message[]): Message[] {
  let isLastExchange = true;
  for (const exchange of iterateExchangesBackward(history)) {
    const hasLaterRun = !isLastExchange || exchange.following.some(startsRun);
    if (hasLaterRun && !continuesTurn(exchange)) return history.slice(exchange.index + 1);
    isLastExchange = false;
  }
  return history;
}

/** Returns the number of consecutive failures of the last request, whose response ends `history`. */
export function countConsecutiveFailures(history: Message[]): number {
  let failureCount = 1;
  for (const exchange of iterateExchangesBackward(history).drop(1)) {
    const { response, following } = exchange;
    const outcome = classifyExchange(exchange);
    if (isToolRequest(response) || outcome === "answered" || !continuesTurn(exchange)) break;
    // After an overflow, Pi sends the request again with no new message. That does not count.
    const wasRepeated = following.some((message) => isMarker(message) || isInputMessage(message));
    const wasRetried = following.some((message) => getPendingResponse(message)?.isRetry);
    if (wasRetried || (wasRepeated && outcome === "failed")) failureCount++;
  }
  return failureCount;
}

/** Returns the recorded failure of the last request in `turn`, if that request failed. */
export function findLastFailure(turn: Message[]): Failure | undefined {
  const index = turn.findLastIndex(({ customType }) => customType === OUTCOME_ENTRY.failed);
  if (index === -1) return undefined;
  // An interruption saves an aborted response, also if it precedes the request.
  const isInterrupted = classifyTurn(turn) === "interrupted";
  const [response, ...laterResponses] = turn
    .slice(index)
    .filter((it) => it.role === "assistant" && !(isInterrupted && it.stopReason === "aborted"));
  const failure = turn[index]!.details as Failure;
  // The entry precedes the response that it describes. A failed summary has no response.
  if (!response) return failure;
  const isCurrent = response.stopReason === "error" && laterResponses.length === 0;
  return isCurrent ? { ...failure, error: response.errorMessage } : undefined;
}

/**
 * Returns true if `history` does not show that a request is about to be sent, or to which turn that
 * request belongs. `isSameTurn` is whether the running turn has sent an earlier request.
 */
export function needsPendingEntry(history: Message[], isSameTurn: boolean): boolean {
  if (classifyTurn(history) !== "interrupted") return true;
  const [lastExchange] = iterateExchangesBackward(history);
  return isSameTurn && lastExchange !== undefined && !continuesTurn(lastExchange);
}

/** Returns true if the next response after `exchange` belongs to the same turn. */
function continuesTurn(exchange: Exchange): boolean {
  const { response, following } = exchange;
  if (following.some((message) => getPendingResponse(message)?.continuesTurn)) return true;
  if (isToolRequest(response)) {
    return !following.some(
      (it) => it.customType === OUTCOME_ENTRY.answered || getPendingResponse(it),
    );
  }
  if (classifyExchange(exchange) === "answered") return false;
  const runStart = following.find(startsRun);
  if (runStart) return isMarker(runStart);
  // Without a pending entry: Pi continues from an overflow with no message, and a host's next turn
  // starts with a custom message.
  return following.every(({ role }) => role !== "custom");
}

/** Classifies the response together with the entries that directly follow it. */
function classifyExchange({ response, following }: Exchange): TurnOutcome | undefined {
  const end = following.findIndex(({ role }) => role !== "entry");
  return classifyTurn([response, ...(end === -1 ? following : following.slice(0, end))]);
}

function isToolRequest(response: Message): boolean {
  return hasToolCalls(response) && !isFailedResponse(response);
}

function startsRun(message: Message): boolean {
  return message.role === "user" || isMarker(message) || getPendingResponse(message) !== undefined;
}

function getPendingResponse({ customType, details }: Message): PendingResponse | undefined {
  return customType === OUTCOME_ENTRY.interrupted ? (details as PendingResponse) : undefined;
}

function* iterateExchangesBackward(history: Message[]): Generator<Exchange> {
  let end = history.length;
  for (let index = end - 1; index >= 0; index--) {
    const response = history[index]!;
    if (response.role !== "assistant") continue;
    yield { response, index, following: history.slice(index + 1, end) };
    end = index;
  }
}
