// What a job needs to know about Pi's session.

import type { SessionPosition } from "../../index.js";
import { type Message, type SessionManager, convertEntriesToMessages } from "../pi/api.js";
import { isConversationMessage } from "../turn/history.js";

/** Runs before each tool call, so it follows `parentId` and does not copy the branch. */
export function getSessionPosition(session: SessionManager): SessionPosition {
  let entry = session.getLeafEntry();
  while (entry && !(entry.message && isConversationMessage(entry.message))) {
    entry = entry.parentId ? session.getEntry(entry.parentId) : undefined;
  }
  // Only `--no-session` leaves the file undefined, and a job rejects that flag.
  return { sessionFile: session.getSessionFile?.() ?? "", lastEntryId: entry?.id };
}

/** Returns the messages after `entryId` on the current branch, or without one, all of them. */
export function getMessagesAfter(session: SessionManager, entryId: string | undefined): Message[] {
  const branch = session.getBranch();
  const startIndex = branch.findLastIndex(({ id }) => id === entryId) + 1;
  return convertEntriesToMessages(branch.slice(startIndex));
}
