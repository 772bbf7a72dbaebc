// Records how the latest turn started, so that a resume can start it in the same way.
//
// Pi starts a prompt in this order: `input`, `before_agent_start`, `agent_start`, a `message_end`
// for the prompt and for each injected message, and `context`. A run that a custom message starts
// has no `input` event.

import type { Message } from "../pi/api.js";
import type { RawPrompt, TurnEvent, TurnStart } from "./event.js";
import { isMarker } from "./marker.js";
import { type InjectedMessage, isCustomMessage, toInjectedMessage } from "./resume-artifacts.js";

export type StartState = Readonly<{
  /** The start of the latest turn, unless that turn started in another process. */
  turnStart?: TurnStart;
  /** The prompt of the latest `input` event, until Pi starts a run for it. */
  pendingInput?: RawPrompt | "replay";
  /** The data of `before_agent_start`, until the run has its first message. */
  announcement?: { prompt?: RawPrompt | "replay"; baseSystemPrompt?: string };
  /** The meaning of the next `message_end` event. */
  expectedMessage?: "first of a turn" | "first of a later run" | "injected";
  /** The number of injected messages so far, while `expectedMessage` is "injected". */
  injectedCount?: number;
}>;

/** `canBeNewTurn` is whether a run that starts without `before_agent_start` can be a new turn. */
export function reduceStartState(
  state: StartState,
  event: TurnEvent,
  canBeNewTurn: boolean,
): StartState {
  switch (event.type) {
    case "input": {
      // A prompt with `streamingBehavior` only joins the queue of the running turn.
      if (event.streamingBehavior) return state;
      const pendingInput = { text: event.text, expands: event.source !== "extension" };
      return { ...state, pendingInput };
    }
    case "replay":
      return { ...state, pendingInput: "replay" };
    case "resume":
      return "turnStart" in event ? { ...state, turnStart: event.turnStart } : state;
    case "before_agent_start": {
      if (event.prompt === undefined) return { ...state, announcement: {} };
      const announcement = { prompt: state.pendingInput, baseSystemPrompt: event.systemPrompt };
      return { ...state, pendingInput: undefined, announcement };
    }
    case "agent_start": {
      const expectedMessage = canBeNewTurn ? "first of a turn" : "first of a later run";
      return { ...state, expectedMessage };
    }
    case "message_end":
      return addMessage(state, event.message);
    case "input_saved":
      return finishTurnStart(state, event.history);
    default:
      return state;
  }
}

/** Returns true if the run was started for `message`. Pi can put a system message before it. */
export function isFirstMessage({ expectedMessage }: StartState, { role }: Message): boolean {
  return expectedMessage !== undefined && expectedMessage !== "injected" && role !== "system";
}

export function isReplay(state: StartState, message: Message): boolean {
  const isAnnounced = state.announcement?.prompt === "replay";
  return isAnnounced && isFirstMessage(state, message) && message.role === "user";
}

/** Returns the messages that extensions inject again: none without `before_agent_start`. */
export function getRepeatableMessages(state: StartState): readonly InjectedMessage[] | undefined {
  return state.announcement ? state.turnStart?.injectedMessages : [];
}

function addMessage(state: StartState, message: Message): StartState {
  const { turnStart, pendingInput, announcement, expectedMessage, injectedCount = 0 } = state;
  if (expectedMessage === "injected" && isCustomMessage(message)) {
    return { ...state, injectedCount: injectedCount + 1 };
  }
  if (!isFirstMessage(state, message)) return state;
  if (isMarker(message)) return { turnStart, pendingInput };
  if (announcement) {
    const { baseSystemPrompt } = announcement;
    const prompt = announcement.prompt === "replay" ? undefined : announcement.prompt;
    const newStart = { prompt, baseSystemPrompt, injectedMessages: [] };
    return { turnStart: newStart, pendingInput, expectedMessage: "injected" };
  }
  const isNewTurn = expectedMessage === "first of a turn";
  return { turnStart: isNewTurn ? { injectedMessages: [] } : turnStart, pendingInput };
}

/**
 * Takes the injected messages from the saved `history` and not from their events, since a later
 * `message_end` handler can redact them, and a resume marker stores a copy.
 */
function finishTurnStart(state: StartState, history: Message[]): StartState {
  const { expectedMessage, injectedCount, ...finished } = state;
  if (expectedMessage !== "injected" || !injectedCount) return finished;
  const saved = history.filter(isCustomMessage).slice(-injectedCount);
  const turnStart = { ...state.turnStart, injectedMessages: saved.map(toInjectedMessage) };
  return { ...finished, turnStart };
}
