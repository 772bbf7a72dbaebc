// The HTTP status and the retry time of a failed request. The parsing rules are in Rust.

import { getAddon } from "../addon.js";
import { BEDROCK_API, type Model } from "../pi/api.js";
import { type ObservedResponse, findModelRequests } from "../pi/requests.js";
import type { Failure } from "../turn/failure.js";

/** Pi's messages for the errors that the AWS SDK retries outside a seat. */
const AWS_RETRYABLE_ERROR =
  /^(Throttling error|Internal server error|Service unavailable|ModelNotReadyException)|\bE(CONNRESET|CONNREFUSED|PIPE|TIMEDOUT|HOSTUNREACH|NETUNREACH|NOTFOUND)\b/;

/**
 * Returns the responses to the provider call that began at `startTime`, the latest first.
 * `reportedResponse` is from Pi's `after_provider_response`, the only source under Bun.
 */
export function findResponses(
  model: Model | undefined,
  startTime: number,
  reportedResponse: ObservedResponse | undefined,
): ObservedResponse[] {
  const requests = findModelRequests(model, startTime);
  // One request of a split summary can still be in flight when the other has failed.
  const latestRequest = requests.find(({ response, endedAt }) => response || endedAt !== undefined);
  if (!latestRequest) return reportedResponse ? [reportedResponse] : [];
  const responses = requests.flatMap(({ response }) => response ?? []);
  // A stream ends the call, so any later request is an extension's or another session's.
  if (isSuccess(reportedResponse)) return [reportedResponse!, ...responses];
  // The response to an earlier request says nothing about a connection error.
  return latestRequest.response ? responses : [];
}

/** `message` is Pi's error message, and `responses` is from {@link findResponses}. */
export function getRetryInfo(
  message: string,
  responses: ObservedResponse[],
): Pick<Failure, "status" | "retryAfterMs"> {
  return getAddon().parseRetryInfo(
    message,
    responses.map(({ status, headers, body }) => ({
      status,
      headers: filterStrings(headers),
      body,
    })),
  );
}

/** Returns true if the AWS SDK would have resent the request. It does not once a stream has begun. */
export function isAwsRetry(
  api: string | undefined,
  message: string,
  [latestResponse]: ObservedResponse[],
): boolean {
  return api === BEDROCK_API && !isSuccess(latestResponse) && AWS_RETRYABLE_ERROR.test(message);
}

function isSuccess(response: ObservedResponse | undefined): boolean {
  return response?.status !== undefined && response.status < 400;
}

/** A provider from an extension can report headers of any type. */
function filterStrings(headers: ObservedResponse["headers"]): Record<string, string> {
  const entries = Object.entries(headers ?? {});
  return Object.fromEntries(
    entries.filter((it): it is [string, string] => typeof it[1] === "string"),
  );
}
