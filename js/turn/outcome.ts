// The one classification of a turn's outcome. It mirrors `runLoop` in Pi's agent-loop.js,
// `_checkCompaction` in agent-session.js, and `runPrintMode` in print-mode.js.

import type { Message } from "../pi/api.js";
import { isMarker } from "./marker.js";

export type TurnOutcome = "answered" | "failed" | "aborted" | "interrupted";

/** The `customType` of the session entry that records an outcome which no message shows. */
export const OUTCOME_ENTRY = {
  /** A tool result with `terminate` ended the turn. */
  answered: "pi-retry-control-ended",
  /** A request failed, possibly that of a summary. The entry's data is the `Failure`. */
  failed: "pi-retry-control-failed",
  /** The user cancelled the turn or its recovery, and Pi saved no aborted response. */
  aborted: "pi-retry-control-aborted",
  /** A response is pending. The entry's data is a {@link PendingResponse}, or absent. */
  interrupted: "pi-retry-control-pending",
} as const satisfies Record<TurnOutcome, string>;

export interface PendingResponse {
  /** True if the request is for a queued message or a recovered overflow, false for a new turn. */
  continuesTurn: boolean;
  /** Set if a resume has continued the turn without a resume marker. */
  isRetry?: true;
}

const OUTCOME_BY_ENTRY = new Map<string | undefined, TurnOutcome>(
  Object.entries(OUTCOME_ENTRY).map(([outcome, entryType]) => [entryType, outcome as TurnOutcome]),
);

/** The stop reasons of a complete response. Pi's loop does not distinguish between them. */
const COMPLETE_STOP_REASONS = new Set<string | undefined>(["stop", "length", "toolUse"]);

/**
 * Returns the outcome of the last turn in `history`, or `undefined` if it has no turn. A running
 * turn is "interrupted", which is its outcome if the process ends now.
 */
export function classifyTurn(history: readonly Message[]): TurnOutcome | undefined {
  const last = history.findLast((message) => classifyMessage(message) !== undefined);
  return last && classifyMessage(last);
}

/** Returns true if a turn with this `outcome` lacks an answer that the user still expects. */
export function isResumable(outcome: TurnOutcome | undefined): boolean {
  return outcome === "failed" || outcome === "interrupted";
}

export function hasToolCalls({ content }: Message): boolean {
  return Array.isArray(content) && content.some(({ type }) => type === "toolCall");
}

/** Returns the outcome of a turn that ends with `message`, or `undefined` if it has no effect. */
function classifyMessage(message: Message): TurnOutcome | undefined {
  switch (message.role) {
    case "assistant":
      return classifyResponse(message);
    case "user":
    case "toolResult":
      return "interrupted";
    case "custom":
      // Any other custom message may have been posted without starting a turn.
      return isMarker(message) ? "interrupted" : undefined;
    case "entry":
      return OUTCOME_BY_ENTRY.get(message.customType);
    default:
      return undefined;
  }
}

function classifyResponse(response: Message): TurnOutcome {
  const { stopReason, isOmitted } = response;
  if (stopReason === "error") return "failed";
  if (stopReason === "aborted") return "aborted";
  // Pi runs the `toolCall` blocks and sends another request, whatever `stopReason` is.
  if (hasToolCalls(response)) return "interrupted";
  // Pi omits a truncated response in order to compact and send the request again.
  if (stopReason === "length" && isOmitted) return "interrupted";
  return COMPLETE_STOP_REASONS.has(stopReason) ? "answered" : "interrupted";
}
