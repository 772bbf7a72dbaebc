// Builds the one description of a failure, for `onFailure`, the session, the failures file and the
// exit status of `run`.

import { getAddon } from "../addon.js";
import { type Context, type Message, getHistory } from "../pi/api.js";
import { isTransient } from "../release/transient.js";
import type { FailedRun } from "../turn/event.js";
import { countConsecutiveFailures } from "../turn/history.js";
import { appendFailureEntry, recordAbort } from "./outcome-entries.js";
import { savePromptFile } from "./prompt-file.js";
import { reportWhenIdle } from "./report.js";
import { findResponses, getRetryInfo, isAwsRetry } from "./retry-info.js";
import type { Tracker } from "./tracker.js";

/**
 * Describes the failed `response` and appends the description to the session. `history` ends with
 * the last response of the turn.
 */
export async function saveFailure(
  tracker: Tracker,
  response: Message,
  ctx: Context,
  history: Message[] = getHistory(tracker.session),
): Promise<FailedRun> {
  const error = response.errorMessage ?? "";
  const { request } = tracker.turn;
  const requestModel = ctx.modelRegistry.find(response.provider, response.model) ?? ctx.model;
  const httpResponses = findResponses(requestModel, request.startTime, request.response);
  const retryInfo = getRetryInfo(error, httpResponses);
  const time = new Date().toISOString();
  const model = `${response.provider}/${response.model}`;
  const sessionId = tracker.session.getSessionId!();
  const attempt = countConsecutiveFailures(history);
  // A reload can dispose of `ctx` during the `await`.
  const wasAborted = ctx.signal?.aborted;
  const systemPrompt = ctx.getSystemPrompt();

  const transient =
    isAwsRetry(response.api, error, httpResponses) || (await isTransient(response)) === true;
  const failure = { sessionId, time, model, transient, attempt, ...retryInfo };
  appendFailureEntry(tracker, failure);
  const failureClass = getAddon().classifyFailure({ ...failure, error });
  return { failure, error, ...failureClass, wasAborted, systemPrompt };
}

/** Makes `failed` the failure of the latest run, and schedules its report. */
export function recordFailure(tracker: Tracker, failed: FailedRun): void {
  tracker.dispatchEvent({ type: "failed", failed });
  savePromptFile(tracker);
  reportWhenIdle(tracker);
}

/** If the turn needed the summary in order to continue, makes `error` the failure of its run. */
export async function recordSummaryFailure(
  tracker: Tracker,
  error: string,
  ctx: Context,
): Promise<void> {
  const { phase, failed, overflow, isCancelled } = tracker.turn;
  const isRequired = failed !== undefined || overflow === "recovering";
  if (phase !== "open" || !isRequired) return;
  const response: Message = {
    role: "assistant",
    content: [],
    provider: ctx.model?.provider,
    model: ctx.model?.id,
    stopReason: "error",
    errorMessage: error,
    timestamp: Date.now(),
  };
  recordFailure(tracker, await saveFailure(tracker, response, ctx));
  // Before 0.99.1 the failure is detected late, possibly after an Escape.
  if (isCancelled) recordAbort(tracker);
}
