// Before Pi 0.99.1 no event marks the end of a summary: `session_compact` precedes other extensions'
// handlers, and releases before 0.84.3 emit nothing when a summary fails. So the gate infers the
// end and the error from the summary's HTTP requests.

import type { Model } from "../../pi/api.js";
import { type HttpRequest, isRequestForModel } from "../../pi/requests.js";

/** A summary has ended once it has been inactive for this long. */
export const INACTIVITY_TIMEOUT_MS = 1000;
/** The assumed duration of a summary whose requests are not observable. */
const MAX_SUMMARY_DURATION_MS = 120_000;

export interface Summary {
  model: Model | undefined;
  startedAt: number;
  /** When a poll first found that Pi had emitted the result. */
  doneAt?: number;
}

/** Returns the latest time, up to `now`, at which `summary` may have been running. */
export function getLastActivityTime(
  summary: Summary,
  requests: readonly HttpRequest[],
  now: number,
): number {
  const { model, startedAt, doneAt } = summary;
  if (doneAt !== undefined) return doneAt;

  const deadline = startedAt + MAX_SUMMARY_DURATION_MS;
  const isObservable = requests.some((request) => isRequestForModel(model, request));
  let lastActivityTime = isObservable ? startedAt : Math.min(now, deadline);
  // An extension can summarize with another model, so every request counts.
  for (const request of requests) {
    if (request.startedAt < startedAt || request.startedAt >= deadline) continue;
    lastActivityTime = Math.max(lastActivityTime, request.endedAt ?? now);
  }
  return lastActivityTime;
}

/**
 * Returns an error message for the first failed request of `summary`, worded for the patterns of
 * Pi's retry rule. Pi's own wording of the error is unknown, so the status alone decides `transient`.
 */
export function getSummaryError(
  summary: Summary,
  requests: readonly HttpRequest[],
): string | undefined {
  for (const request of requests) {
    if (request.startedAt < summary.startedAt) continue;
    if (!isRequestForModel(summary.model, request)) continue;
    const status = request.response?.status ?? 0;
    if (status >= 500) return `${status} server error in the request for a summary`;
    if (status >= 400) return `${status} refusal of the request for a summary`;
    if (request.hasConnectionError) return "Connection error in the request for a summary";
  }
  return undefined;
}
