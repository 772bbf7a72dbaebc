// The parsing of a failed request's HTTP status and retry time.

import assert from "node:assert/strict";
import test from "node:test";

import { getRetryInfo, isAwsRetry } from "../../dist/recovery/retry-info.js";

/** The server's clock, which is decades behind the local one. */
const SERVER_DATE = "Sun, 06 Nov 2005 08:49:37 GMT";
const SERVER_SECONDS = Date.parse(SERVER_DATE) / 1000;

const createResponse = (headers, status = 429, body = "") => ({
  status,
  headers: { date: SERVER_DATE, ...headers },
  body,
});

/** Each row has the headers of a 429, and the expected `retryAfterMs`. */
function assertHeaderDelays(rows) {
  for (const [headers, expected] of rows) {
    const { retryAfterMs } = getRetryInfo("failed", [createResponse(headers)]);
    assert.equal(retryAfterMs, expected, JSON.stringify(headers));
  }
}

test("the status comes from the message, or else from the latest response", () => {
  const rows = [
    ["Connection error.", [], {}],
    ["503 Service Unavailable", [], { status: 503 }],
    ["503 Overloaded (try later)", [], { status: 503 }],
    ["OpenAI API error (429): slow down", [{ status: 200 }], { status: 429 }],
    ["it took 500 ms", [{ status: 399 }, createResponse({ "retry-after": "1" })], {}],
    ["failed", [{ status: 400 }, { status: 503 }], { status: 400 }],
  ];
  for (const [message, responses, expected] of rows) {
    assert.deepEqual(getRetryInfo(message, responses), expected, message);
  }
});

test("Retry-After gives seconds, or a date relative to the Date header", () => {
  assertHeaderDelays([
    [{ "retry-after": "7" }, 7000],
    [{ "Retry-After": "0" }, 0],
    [{ "retry-after": "7", "retry-after-ms": "250" }, 250],
    [{ "retry-after": "7", "retry-after-ms": "" }, 7000],
    [{ "retry-after": "Sun, 06 Nov 2005 08:51:37 GMT" }, 120_000],
    [{ "retry-after": "Sunday, 06-Nov-05 08:51:37 GMT" }, 120_000],
    [{ "retry-after": "Sun Nov  6 08:51:37 2005" }, 120_000],
    [{ "retry-after": "Sun, 06 Nov 2005 08:00:00 GMT" }, 0],
    [{ "retry-after": SERVER_DATE, date: undefined }, 0],
  ]);
});

test("a malformed Retry-After gives no retry time", () => {
  const values = ["not at all GMT", "May 5", "", "-1", "NaN", "1e300"];
  assertHeaderDelays(values.map((value) => [{ "retry-after": value }, undefined]));
});

test("without Retry-After, the exhausted rate limit gives the retry time", () => {
  const createOpenAiHeaders = (requests, tokens) => ({
    "x-ratelimit-remaining-requests": requests,
    "x-ratelimit-reset-requests": "1.5s",
    "x-ratelimit-remaining-tokens": tokens,
    "x-ratelimit-reset-tokens": "6m0s",
  });
  const createPlainHeaders = (reset) => ({
    "x-ratelimit-remaining": "0",
    "x-ratelimit-reset": String(reset),
  });
  const anthropicHeaders = {
    "anthropic-ratelimit-requests-remaining": "3",
    "anthropic-ratelimit-requests-reset": "2005-11-06T09:00:00Z",
    "anthropic-ratelimit-input-tokens-remaining": "0",
    "anthropic-ratelimit-input-tokens-reset": "2005-11-06T08:50:07Z",
  };
  const createSubscriptionHeaders = (status) => ({
    "anthropic-ratelimit-unified-status": status,
    "anthropic-ratelimit-unified-reset": String(SERVER_SECONDS + 3600),
    "anthropic-ratelimit-unified-overage-status": "rejected",
    "anthropic-ratelimit-unified-overage-reset": String(SERVER_SECONDS + 999_999),
  });
  assertHeaderDelays([
    [createOpenAiHeaders("0", "900"), 1500],
    [createOpenAiHeaders("9", "0"), 360_000],
    [createOpenAiHeaders("0", "0"), 360_000],
    [createOpenAiHeaders("9", "900"), undefined],
    [createOpenAiHeaders("-1", "-1"), undefined],
    [{ ...createOpenAiHeaders("0", "0"), "retry-after": "7" }, 7000],
    [createPlainHeaders(12), 12_000],
    [createPlainHeaders(SERVER_SECONDS + 12), 12_000],
    [createPlainHeaders((SERVER_SECONDS + 12) * 1000), 12_000],
    [anthropicHeaders, 30_000],
    [createSubscriptionHeaders("rejected"), 3_600_000],
    [createSubscriptionHeaders("allowed"), undefined],
  ]);
  const unavailable = createResponse(createOpenAiHeaders("0", "0"), 503);
  assert.deepEqual(getRetryInfo("failed", [unavailable]), { status: 503 });
});

test("a body or a message gives the retry time", () => {
  const refillHeaders = { "x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "6m0s" };
  const createLimit = (error) => [createResponse({}, 429, JSON.stringify({ error }))];
  const rows = [
    ["Try again in ~2 min.", createLimit({ resets_at: SERVER_SECONDS + 100 }), 100_000],
    ["failed", createLimit({ resets_in_seconds: 90 }), 90_000],
    ["You have hit your ChatGPT usage limit. Try again in ~2 min.", [], 150_000],
    ["429 Rate limit reached. Please try again in 1m2.5s. Visit", [], 62_500],
    ["429 Please try again in 20 seconds.", [], 20_000],
    ["429 Please retry after 50 seconds.", [], 50_000],
    ["429 Your quota will reset after 1h5m.", [], 3_900_000],
    ["429 Your quota resets at 2005-11-06T09:00:00Z.", [], 0],
    ["429 Your quota resets at 2105-11-06 09:00:00", [], undefined],
    ["429 Please try again in 2s.", [createResponse(refillHeaders)], 2000],
    ["Please try again in a moment.", [], undefined],
    ['429 {"retryDelay": "47s"}', [], 47_000],
    ['429 "{\\"retryDelay\\":\\"1.0005s\\"}"', [], 1001],
    ['{"retryDelay": "47s"}', [createResponse({ "retry-after": "7" })], 7000],
  ];
  for (const [message, responses, expected] of rows) {
    assert.equal(getRetryInfo(message, responses).retryAfterMs, expected, message);
  }
});

test("of several responses, only the latest with the failure's status counts", () => {
  const earlier = createResponse({ "retry-after": "1" });
  const unrelated = createResponse({ "retry-after": "9" }, 503);
  const latest = createResponse({ "retry-after": "7" });
  assert.equal(getRetryInfo("429", [unrelated, latest, earlier]).retryAfterMs, 7000);
  assert.deepEqual(getRetryInfo("429", [createResponse(), earlier]), { status: 429 });
});

test("a Bedrock throttling error is an SDK retry unless the stream has begun", () => {
  const api = "bedrock-converse-stream";
  const rows = [
    [api, "Throttling error: slow down", [], true],
    [api, "Throttling error: slow down", [{ status: 200 }], false],
    [api, "Validation error", [], false],
    ["openai-completions", "Throttling error: slow down", [], false],
  ];
  for (const row of rows) assert.equal(isAwsRetry(...row), row.at(-1), row.join());
});
