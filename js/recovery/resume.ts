// Continues a failed turn with the request that Pi's own retry would have sent.

import { getRecentHistory } from "../pi/api.js";
import { getRunningPi } from "../release/running.js";
import type { RawPrompt, TurnStart } from "../turn/event.js";
import { getEffectiveSystemPrompt } from "../turn/legacy/system-prompt.js";
import { MARKER } from "../turn/marker.js";
import { classifyTurn, isResumable } from "../turn/outcome.js";
import { hasFailed } from "../turn/state.js";
import { Countdown } from "./countdown.js";
import { type GetTracker, type PollResult, canStartTurn, waitUntil } from "./idle.js";
import { EMPTY_PROMPT, loadTurnStart } from "./prompt-file.js";
import type { GateState, RequestDelay, Tracker } from "./tracker.js";

/** Pi emits no event if another extension handles the replay, or if the credentials are gone. */
const START_TIMEOUT_MS = 10_000;

export interface ResumeOptions {
  /** The delay before the request. A terminal shows a countdown, which Escape cancels. Default: 0. */
  delayMs?: number;
  /** Cancels the wait. `resume()` then resolves to false, and the turn remains resumable. */
  signal?: AbortSignal;
}

interface Backoff {
  gate: GateState;
  tracker: Tracker;
  /** In the time of `performance.now()`. */
  deadline: number;
  signal: AbortSignal | undefined;
}

/** Resolves to whether the unanswered turn of the current session has started again. */
export async function resumeTurn(
  gate: GateState,
  getTracker: GetTracker,
  { delayMs = 0, signal }: ResumeOptions,
): Promise<boolean> {
  const tracker = getTracker();
  const backoff = { gate, tracker, deadline: performance.now() + delayMs, signal };
  if (tracker.requestDelay) return resumeDelayedRequest(backoff, tracker.requestDelay);

  // A running turn can still fail.
  if (!hasFailed(tracker.turn)) {
    await waitUntil(gate, getTracker, (result) => signal?.aborted || canStartTurn(result));
  }
  if (signal?.aborted || tracker.turn.isAbandoned) return false;
  if (!isResumable(classifyTurn(getRecentHistory(tracker.session)))) return false;

  const hasElapsed = await waitForBackoff(backoff, canStartTurn);
  if (!hasElapsed) return false;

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

/** Pi has already started a run for a queued message, so this only releases that run's request. */
async function resumeDelayedRequest(backoff: Backoff, delay: RequestDelay): Promise<boolean> {
  delay.blockerCount++;
  const hasElapsed = await waitForBackoff(backoff, () => true);
  delay.blockerCount--;
  if (!hasElapsed) return false;
  delay.hasElapsed = true;
  return true;
}

/** Resolves to true after `deadline`, once `isReady` returns true, or to false on a cancellation. */
async function waitForBackoff(
  { gate, tracker, deadline, signal }: Backoff,
  isReady: (result: PollResult) => boolean,
): Promise<boolean> {
  const { requestDelay, turn } = tracker;
  const isCancelled = (): boolean =>
    signal?.aborted === true ||
    tracker.turn.cancellationCount > turn.cancellationCount ||
    // Another `resume()` call has released the request.
    requestDelay?.hasElapsed === true;

  const countdown = new Countdown(tracker);
  // Escape must work before the first poll too.
  const delayMs = deadline - performance.now();
  if (delayMs > 0) countdown.update(delayMs);

  const isFinished = (result: PollResult): boolean => {
    const remainingMs = deadline - performance.now();
    if (isCancelled() || (remainingMs <= 0 && isReady(result))) return true;
    countdown.update(remainingMs);
    return false;
  };
  await waitUntil(gate, () => tracker, isFinished);
  countdown.clear();
  return !isCancelled();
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
  const markerSystemPrompt = turn.legacy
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
  const hasResult = (): boolean => {
    if (index < tracker.turn.resumeResults.length) return true;
    const isStarting = tracker.binding?.ctx.isIdle() === false;
    const hasTimedOut = performance.now() >= deadline && !isStarting;
    if (hasTimedOut) tracker.dispatchEvent({ type: "resume_timeout" });
    return false;
  };
  await waitUntil(gate, () => tracker, hasResult);
  return tracker.turn.resumeResults[index]!;
}
