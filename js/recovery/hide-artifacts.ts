// Removes resume artifacts from the requests to the model.

import { type Entry, type Event, type GateHost, type Message, onLiveEvent } from "../pi/api.js";
import { isMarker } from "../turn/marker.js";
import { type MarkerDetails, findResumeArtifacts } from "../turn/resume-artifacts.js";
import { getRepeatableMessages, isReplay } from "../turn/turn-start.js";
import { getTracker } from "./tracker.js";

/** Call before `trackTurns`, which must receive a replayed prompt after it has become a marker. */
export function hideResumeArtifacts(pi: GateHost): void {
  const omitAtTurnEnd = createOmitHandler(pi);

  onLiveEvent(pi, "message_end", ({ message }, ctx) => {
    const { start } = getTracker(pi, ctx).turn;
    if (!isMarker(message) && !isReplay(start, message)) return undefined;
    omitAtTurnEnd();
    const details: MarkerDetails = { notes: getRepeatableMessages(start) };
    return { message: { ...message, content: [], details } };
  });

  // After a run and before a prompt, Pi checks whether to compact. Its retry skips that check, which
  // on 0.79.10 can even run the failed turn by itself.
  onLiveEvent(pi, "session_before_compact", (_event, ctx) =>
    getTracker(pi, ctx).turn.pendingResume ? { cancel: true } : undefined,
  );

  // This hides markers from other extensions too. But if a `context` handler changes the messages,
  // Pi merges its system messages, so a session with several is left to `context_with_system`.
  onLiveEvent(pi, "context", ({ messages }, ctx) => {
    if (!messages.some(isMarker)) return undefined;
    const branch = ctx.sessionManager.getBranch();
    const systemCount = branch.filter(({ message }) => message?.role === "system").length;
    return systemCount > 1 ? undefined : { messages: removeArtifacts(messages) };
  });
  onLiveEvent(pi, "context_with_system", ({ messages }) =>
    messages.some(isMarker) ? { messages: removeArtifacts(messages) } : undefined,
  );
}

function removeArtifacts(messages: Message[]): Message[] {
  const artifacts = findResumeArtifacts(messages);
  return messages.filter((message) => !artifacts.has(message));
}

/**
 * Returns a function that makes the next `turn_end` omit the artifacts permanently, from summaries
 * and from plain Pi too. Pi supports that from 0.87.0 on. It builds the whole context twice for each
 * `turn_end` handler, so the handler is registered only while there are artifacts to omit.
 */
function createOmitHandler(pi: GateHost): () => void {
  let subscription: { unsubscribe: unknown } | undefined;
  const onTurnEnd = (event: Event<"turn_end">): object | undefined => {
    // Before 0.86.0 a handler cannot be removed.
    if (typeof subscription?.unsubscribe === "function") {
      subscription.unsubscribe();
      subscription = undefined;
    }
    return addContextEdits(event);
  };
  return () => {
    subscription ??= { unsubscribe: pi.on("turn_end" as never, onTurnEnd as never) };
  };
}

function addContextEdits({ entries, context }: Event<"turn_end">): object | undefined {
  if (!context) return undefined;
  // The entry of an artifact has exactly one message.
  const candidates = context.contextEntries.filter(({ messages }) => messages.length === 1);
  const artifacts = findResumeArtifacts(candidates.map(({ messages }) => messages[0]!));
  const edits = candidates
    .filter(({ messages }) => artifacts.has(messages[0]!))
    .map(({ sourceEntry }) => createOmission(sourceEntry));
  return { entries: [...entries, ...edits] };
}

/** Returns the session entry that omits the message of `entry` from every later request. */
export function createOmission({ id }: Entry): object {
  return { type: "context_edit", targetId: id, replacement: null };
}
