// Resume artifacts: the messages that a resume adds to a session and that Pi's own retry does not.

import type { Message } from "../pi/api.js";
import { isFailedResponse, sliceLastTurn } from "./history.js";
import { isMarker } from "./marker.js";
import { hasToolCalls } from "./outcome.js";

/** A custom message that an extension added at the start of a turn. */
export type InjectedMessage = Pick<Message, "customType" | "content" | "details">;

/** The stored `details` of a resume marker. */
export interface MarkerDetails {
  /**
   * The injected messages of the failed turn, which extensions add again for the resume. Absent if
   * the process that wrote the marker did not know them.
   */
  notes?: readonly InjectedMessage[];
}

export function toInjectedMessage(message: InjectedMessage): InjectedMessage {
  const { customType, content, details } = message;
  return { customType, content, details };
}

/** Returns the custom messages between the message that started `turn` and its first response. */
export function getInjectedMessages(turn: Message[]): InjectedMessage[] {
  const endIndex = turn.findIndex((message) => message.role === "assistant" || isMarker(message));
  const inputs = endIndex === -1 ? turn : turn.slice(0, endIndex);
  const promptIndex = inputs.findIndex(({ role }) => role === "user");
  const startIndex = promptIndex === -1 ? inputs.findIndex(isCustomMessage) : promptIndex;
  return inputs
    .slice(startIndex + 1)
    .filter(isCustomMessage)
    .map(toInjectedMessage);
}

/** Returns each marker, the response that it replaces, and the injected messages that it repeats. */
export function findResumeArtifacts(messages: Message[]): Set<Message> {
  const artifacts = new Set<Message>();
  let lastResponse: Message | undefined;
  /** The serialized messages that the last marker can still repeat, once each. */
  let repeatable: string[] = [];

  for (const [index, message] of messages.entries()) {
    if (isMarker(message)) {
      artifacts.add(message);
      if (lastResponse && isReplacedByResume(lastResponse, messages[index - 1])) {
        artifacts.add(lastResponse);
      }
      const { notes } = (message.details ?? {}) as MarkerDetails;
      const injected = notes ?? getInjectedMessages(sliceLastTurn(messages.slice(0, index + 1)));
      repeatable = injected.map(serializeMessage);
    } else if (message.role === "assistant" || message.role === "user") {
      lastResponse = message.role === "assistant" ? message : undefined;
      repeatable = [];
    } else if (isCustomMessage(message) && repeatable.length > 0) {
      const repeatIndex = repeatable.indexOf(serializeMessage(message));
      if (repeatIndex === -1) continue;
      repeatable.splice(repeatIndex, 1);
      artifacts.add(message);
    }
  }
  return artifacts;
}

export function isCustomMessage({ role }: Message): boolean {
  return role === "custom";
}

/** A truncated response is an answer, unless it is the message directly before the marker. */
function isReplacedByResume(response: Message, beforeMarker: Message | undefined): boolean {
  if (isFailedResponse(response)) return true;
  return response === beforeMarker && response.stopReason === "length" && !hasToolCalls(response);
}

/** Uses JSON, because one of two equal messages may have been read back from the session file. */
function serializeMessage(message: InjectedMessage): string {
  return JSON.stringify(toInjectedMessage(message));
}
