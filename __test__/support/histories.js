// Sessions written as a line of words, for the tables that need no Pi.

import { MARKER } from "../../dist/turn/marker.js";
import { OUTCOME_ENTRY } from "../../dist/turn/outcome.js";

const createResponse = (stopReason, content = []) => ({ role: "assistant", stopReason, content });
const createEntry = (customType, details) => ({ role: "entry", customType, details });

const MESSAGE_FACTORIES = {
  system: () => ({ role: "system", content: "" }),
  user: (text) => ({ role: "user", content: [{ type: "text", text }] }),
  answer: () => createResponse("stop"),
  response: (stopReason) => createResponse(stopReason),
  omitted: (stopReason) => ({ ...createResponse(stopReason), isOmitted: true }),
  call: (stopReason) => createResponse(stopReason || "toolUse", [{ type: "toolCall" }]),
  result: () => ({ role: "toolResult", content: [] }),
  error: () => createResponse("error"),
  aborted: () => createResponse("aborted"),
  custom: (text) => ({
    role: "custom",
    customType: "extension",
    content: text,
    details: undefined,
  }),
  marker: () => ({ role: "custom", ...MARKER }),
  replay: () => ({ role: "user", content: [] }),
  ended: () => createEntry(OUTCOME_ENTRY.answered),
  failed: (status) => createEntry(OUTCOME_ENTRY.failed, { status }),
  cancelled: () => createEntry(OUTCOME_ENTRY.aborted),
  pending: () => createEntry(OUTCOME_ENTRY.interrupted, { continuesTurn: false }),
  continued: () => createEntry(OUTCOME_ENTRY.interrupted, { continuesTurn: true }),
  retried: () => createEntry(OUTCOME_ENTRY.interrupted, { continuesTurn: true, isRetry: true }),
  discarded: () => createEntry(OUTCOME_ENTRY.interrupted),
  bash: () => ({ role: "bashExecution" }),
};

/** Each word is a key above, and may have a text, as in `custom:hello`. */
export function parseMessages(line) {
  return (line.match(/\S+/g) ?? []).map((word, timestamp) => {
    const [kind, text = ""] = word.split(":");
    return { ...MESSAGE_FACTORIES[kind](text), timestamp, word };
  });
}

export const parseMessage = (word) => parseMessages(word)[0];
export const formatMessages = (list) => list.map(({ word }) => word).join(" ");

/** Returns the messages as session entries, whose ids are their indexes. */
export function parseBranch(line) {
  return parseMessages(line).map((it, index) => {
    const id = String(index);
    if (it.role === "entry")
      return { type: "custom", id, customType: it.customType, data: it.details };
    if (it.role === "custom") return { type: "custom_message", id, ...it };
    return { type: "message", id, message: it };
  });
}
