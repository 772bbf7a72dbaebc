// Continues a turn from the `agent_end` of its failed run. If Pi has a queued message, it starts
// another run by itself. Otherwise the method depends on the release and the mode.

import { type Event, hasSettleBoundary, isScriptMode } from "../pi/api.js";
import { pollUntil } from "../poll.js";
import { MARKER } from "../turn/marker.js";
import { createOmission } from "./hide-artifacts.js";
import { restartLastTurn } from "./restart-turn.js";
import type { Binding, GateState, Tracker } from "./tracker.js";

/** Call before the `agent_end` handler returns. Resolves to whether Pi has started another run. */
export async function continueTurn(gate: GateState, tracker: Tracker): Promise<boolean> {
  const { binding } = tracker;
  const hasBoundary = hasSettleBoundary(tracker.session);
  const resultIndex = tracker.turn.resumeResults.length;
  const getResult = (): boolean | undefined => tracker.turn.resumeResults[resultIndex];

  // Print mode would go on to its next prompt as soon as Pi is idle.
  const steersMarker = binding !== undefined && !hasBoundary && isScriptMode(binding.ctx);
  tracker.dispatchEvent({ type: "resume", by: steersMarker ? "steering" : "continuation" });
  if (steersMarker) binding.pi.sendMessage(MARKER, { deliverAs: "steer" });
  const unsubscribe =
    binding && hasBoundary
      ? continueBeforeSettling(binding, () => getResult() === undefined)
      : undefined;

  await pollUntil(
    () => gate.closed || getResult() !== undefined || tracker.binding?.ctx.isIdle() === true,
  );
  unsubscribe?.();
  if (gate.closed) return new Promise(() => {});
  if (getResult() !== undefined) return getResult()!;

  if (steersMarker) {
    tracker.dispatchEvent({ type: "resume_timeout" });
    return false;
  }
  // Pi has no `agent_before_settle`, or another extension has overridden the gate's result.
  tracker.dispatchEvent({ type: "idle" });
  return restartLastTurn(gate, tracker);
}

/**
 * Returns the function that unsubscribes. Pi builds the whole context twice for each handler of
 * this event, so the gate has one only while it is needed.
 */
function continueBeforeSettling({ pi }: Binding, isPending: () => boolean): () => void {
  const handler = ({ entries, context }: Event<"agent_before_settle">): object | undefined => {
    if (!isPending()) return undefined;
    const lastResponse = context?.contextEntries.findLast(({ messages }) =>
      messages.some(({ role }) => role === "assistant"),
    );
    // Pi has already omitted a response that it took for an overflow.
    const isFailed = lastResponse?.messages[0]?.stopReason === "error";
    const omissions = isFailed ? [createOmission(lastResponse.sourceEntry)] : [];
    return { entries: [...entries, ...omissions], continue: true };
  };
  return pi.on("agent_before_settle" as never, handler as never) as () => void;
}
