// What a job needs to know about Pi's session.

import type { SessionPosition } from "../../index.js";
import {
  type Message,
  type SessionManager,
  convertEntriesToMessages,
  findLastEntry,
} from "../pi/api.js";
import { isConversationMessage } from "../turn/history.js";

export function getSessionPosition(session: SessionManager): SessionPosition {
  const entry = findLastEntry(
    session,
    ({ message }) => !!message && isConversationMessage(message),
  );
  // Only `--no-session` leaves the file undefined, and a job rejects that flag.
  return { sessionFile: session.getSessionFile?.() ?? "", lastEntryId: entry?.id };
}

/** Returns the messages after `entryId` on the current branch, or without one, all of them. */
export function getMessagesAfter(session: SessionManager, entryId: string | undefined): Message[] {
  const branch = session.getBranch();
  const startIndex = branch.findLastIndex(({ id }) => id === entryId) + 1;
  return convertEntriesToMessages(branch.slice(startIndex));
}
