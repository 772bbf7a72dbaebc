// What the job's state machine in Rust needs to know about Pi's session. See core's job/session.rs.

import {
  type Entry,
  type Message,
  type SessionManager,
  convertEntriesToMessages,
} from "../pi/api.js";
import { isConversationMessage, isPrompt } from "../turn/history.js";
import { classifyTurn } from "../turn/outcome.js";

export function getSessionPosition(session: SessionManager): object {
  return {
    sessionId: session.getSessionId!(),
    // Only `--no-session` leaves it undefined, and a job rejects that flag.
    sessionFile: session.getSessionFile?.() ?? "",
    lastEntryId: findLastConversationEntry(session)?.id,
  };
}

/** Returns JSON, because napi converts a long conversation property by property, which is slower. */
export function createSessionSnapshot(session: SessionManager): string {
  const branch = session.getBranch();
  return JSON.stringify({
    ...getSessionPosition(session),
    cwd: session.getCwd(),
    sessionDir: session.getSessionDir(),
    lastLoadedEntryId: session.getEntries().findLast(({ type }) => type === "message")?.id,
    conversation: branch.filter(isConversationEntry).map(({ id, message }) => ({
      id,
      prompt: isPrompt(message!) ? getMessageText(message!).toWellFormed() : undefined,
    })),
    isAnswered: classifyTurn(convertEntriesToMessages(branch)) === "answered",
  });
}

/** Returns the messages after `entryId` on the current branch, or all of them for `null`. */
export function getMessagesAfter(session: SessionManager, entryId: string | null): Message[] {
  const branch = session.getBranch();
  const startIndex = branch.findLastIndex(({ id }) => id === entryId) + 1;
  return convertEntriesToMessages(branch.slice(startIndex));
}

/** Runs before each request and tool call, so it follows `parentId` and does not copy the branch. */
function findLastConversationEntry(session: SessionManager): Entry | undefined {
  let entry = session.getLeafEntry();
  while (entry && !isConversationEntry(entry)) {
    entry = entry.parentId ? session.getEntry(entry.parentId) : undefined;
  }
  return entry;
}

function isConversationEntry({ message }: Entry): boolean {
  return message !== undefined && isConversationMessage(message);
}

export function getMessageText({ content = "" }: Message): string {
  return typeof content === "string" ? content : content.map(({ text }) => text).join("");
}
