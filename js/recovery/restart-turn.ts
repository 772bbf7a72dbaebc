// Starts an unanswered turn again while Pi is idle. Pi starts a turn only for a message, so this
// sends a resume marker or replays the prompt.

import { pollUntil } from "../poll.js";
import { getRunningPi } from "../release/running.js";
import { getEffectiveSystemPrompt } from "../turn/before-0.99/system-prompt.js";
import type { RawPrompt, TurnStart } from "../turn/event.js";
import { MARKER } from "../turn/marker.js";
import { EMPTY_PROMPT, loadTurnStart } from "./prompt-file.js";
import type { GateState, Tracker } from "./tracker.js";

/** Pi emits no event if another extension handles the replay, or if the credentials are gone. */
const START_TIMEOUT_MS = 10_000;

/** Resolves to whether Pi started a run for the session's last turn. */
export function restartLastTurn(gate: GateState, tracker: Tracker): Promise<boolean> {
  const turnStart = tracker.turn.start.turnStart ?? loadTurnStart(tracker);
  return restartTurn(gate, tracker, turnStart, selectReplayPrompt(tracker, turnStart));
}

/** Replays `prompt`, or without one sends a marker. Resolves to whether Pi started a run for it. */
export function restartTurn(
  gate: GateState,
  tracker: Tracker,
  turnStart: TurnStart,
  prompt: RawPrompt | undefined,
): Promise<boolean> {
  const { pi } = tracker.binding!;
  const resultIndex = tracker.turn.resumeResults.length;
  if (prompt) {
    tracker.dispatchEvent({ type: "resume", by: "replay", turnStart });
    pi.sendUserMessage(prompt.text, { expandPromptTemplates: prompt.expands });
  } else {
    tracker.dispatchEvent({ type: "resume", by: "marker", turnStart });
    pi.sendMessage(MARKER, { triggerTurn: true });
  }
  return waitForResumeResult(resultIndex, gate, tracker);
}

/**
 * Returns `undefined` if a marker is sufficient, which is preferred because a replay runs extensions'
 * `input` handlers again.
 */
function selectReplayPrompt(
  { turn, binding }: Tracker,
  turnStart: TurnStart,
): RawPrompt | undefined {
  // Pi compacts for an overflow only once per user message.
  if (turn.overflow) return turnStart.prompt ?? EMPTY_PROMPT;

  // Extensions' changes to the system prompt can depend on the prompt.
  const reported = binding!.ctx.getSystemPrompt();
  const markerSystemPrompt = turn.inferred
    ? getEffectiveSystemPrompt(getRunningPi()?.version, reported, turnStart)
    : reported;
  return turn.failed?.systemPrompt === markerSystemPrompt ? undefined : turnStart.prompt;
}

/** Waits until Pi starts a run, for this resume or another message, or stays idle until the timeout. */
async function waitForResumeResult(
  index: number,
  gate: GateState,
  tracker: Tracker,
): Promise<boolean> {
  const deadline = performance.now() + START_TIMEOUT_MS;
  await pollUntil(() => {
    if (gate.closed || index < tracker.turn.resumeResults.length) return true;
    const isStarting = tracker.binding?.ctx.isIdle() === false;
    const hasTimedOut = performance.now() >= deadline && !isStarting;
    if (hasTimedOut) tracker.dispatchEvent({ type: "resume_timeout" });
    return hasTimedOut;
  });
  return gate.closed ? new Promise(() => {}) : tracker.turn.resumeResults[index]!;
}
