// Stores the raw prompt of a failed turn for a resume in a later process.
//
// A replay must not pass a prompt through `input` handlers twice, so it needs the text from before
// them. That text can contain a secret that a handler redacts, so it never goes into the session. It
// is stored in a 0600 file beside the session file, for as long as the turn can be resumed.

import fs from "node:fs";
import path from "node:path";

import { getAddon } from "../addon.js";
import { type Message, getHistory } from "../pi/api.js";
import { runAndLogError } from "../stderr.js";
import type { RawPrompt, TurnStart } from "../turn/event.js";
import { isPrompt, sliceLastTurn } from "../turn/history.js";
import { classifyTurn, isResumable } from "../turn/outcome.js";
import { type InjectedMessage, getInjectedMessages } from "../turn/resume-artifacts.js";
import type { Tracker } from "./tracker.js";

/** The session entry in which 0.4.0 stored the raw prompt. */
const TURN_START_ENTRY = "pi-retry-control-opening";

/** Replayed in place of a prompt that is unknown, or for a turn that had none. */
export const EMPTY_PROMPT: RawPrompt = { text: "", expands: false };

interface PromptFile extends RawPrompt {
  version: 1;
  /** The `timestamp` of the turn's first user message, which identifies the turn. */
  timestamp: number;
}

/** Call after a failure. The file is needed only if extensions added to the turn's request. */
export function savePromptFile(tracker: Tracker): void {
  const { failed, start } = tracker.turn;
  if (!tracker.hasHost || !start.turnStart?.prompt || failed?.failure.attempt !== 1) return;
  const { prompt, baseSystemPrompt, injectedMessages } = start.turnStart;
  if (injectedMessages.length === 0 && baseSystemPrompt === failed.systemPrompt) return;

  const timestamp = getPromptTimestamp(sliceLastTurn(getHistory(tracker.session)));
  if (timestamp === undefined) return;
  const content: PromptFile = { version: 1, timestamp, ...prompt };
  storePromptFile(tracker, content);
}

/** Call at `session_start`, since an earlier process may have written the file. */
export function detectPromptFile(tracker: Tracker): void {
  const file = getPromptFilePath(tracker);
  tracker.hasPromptFile = file !== undefined && fs.existsSync(file);
  removeStalePromptFile(tracker);
}

/** Removes the file unless its turn is the last one and can still be resumed. */
export function removeStalePromptFile(tracker: Tracker): void {
  if (!tracker.hasPromptFile) return;
  const history = getHistory(tracker.session);
  const canResume = !tracker.turn.isAbandoned && isResumable(classifyTurn(history));
  if (canResume && readPromptFile(tracker, sliceLastTurn(history))) return;
  storePromptFile(tracker, undefined);
}

/** Returns the start of the last turn, which another process started. */
export function loadTurnStart(tracker: Tracker): TurnStart {
  const turn = sliceLastTurn(getHistory(tracker.session));
  const entry = turn.findLast(({ customType }) => customType === TURN_START_ENTRY);
  if (entry) {
    const { prompt, notes } = entry.details as { prompt: RawPrompt; notes: InjectedMessage[] };
    return { prompt, injectedMessages: notes };
  }
  const prompt = turn.some(isPrompt) ? (readPromptFile(tracker, turn) ?? EMPTY_PROMPT) : undefined;
  return { prompt, injectedMessages: getInjectedMessages(turn) };
}

/** Writes the file, or removes it if `content` is `undefined`. */
function storePromptFile(tracker: Tracker, content: PromptFile | undefined): void {
  const file = getPromptFilePath(tracker);
  if (!file) return;
  tracker.hasPromptFile = content !== undefined;
  runAndLogError("storing the prompt file", () => {
    const json = content && JSON.stringify(content);
    getAddon().storePromptFile(path.dirname(file), path.basename(file), json);
  });
}

/** Returns `undefined` if the file is missing or malformed, or does not belong to `turn`. */
function readPromptFile(tracker: Tracker, turn: Message[]): RawPrompt | undefined {
  if (!tracker.hasPromptFile) return undefined;
  try {
    const json = fs.readFileSync(getPromptFilePath(tracker)!, "utf8");
    const { timestamp, text, expands } = JSON.parse(json) as PromptFile;
    const isValid = typeof text === "string" && timestamp === getPromptTimestamp(turn);
    return isValid ? { text, expands } : undefined;
  } catch {
    return undefined;
  }
}

function getPromptTimestamp(turn: Message[]): number | undefined {
  return turn.find(isPrompt)?.timestamp;
}

/** Returns `undefined` for a session that Pi does not save. */
function getPromptFilePath({ session }: Tracker): string | undefined {
  const sessionFile = session.getSessionFile?.();
  if (!sessionFile) return undefined;
  const sessionId = encodeURIComponent(session.getSessionId!());
  return path.resolve(path.dirname(sessionFile), `.${sessionId}.raw-prompt.json`);
}
