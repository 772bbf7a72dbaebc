// The status and the retry time that a seat reports, with each provider client of the real Pi.

import assert from "node:assert/strict";

import { BEDROCK } from "../../scripts/contract/providers-server.ts";
import { countProviderRequests } from "../../scripts/contract/providers-run.ts";
import { createSandbox } from "../support/index.js";
import { testEachRelease } from "../support/seat.js";
import { createErrorReply, readFailures } from "./support.js";

const CODEX = "openai-codex-responses";
const FETCH_APIS = [
  "anthropic-messages",
  "google-generative-ai",
  "mistral-conversations",
  CODEX,
  "openai-completions",
  "openai-responses",
];

/** The server's clock, which is ten minutes behind the local one. */
const SERVER_TIME_MS = Math.floor(Date.now() / 1000) * 1000 - 600_000;
const RESET_DATE = new Date(SERVER_TIME_MS + 47_000);

function createRateLimit(headers, errorFields) {
  const date = new Date(SERVER_TIME_MS).toUTCString();
  return createErrorReply(429, { date, ...headers }, "rate limit", errorFields);
}

/** Google labels an error from its streaming endpoint as a stream, and the SDK then quotes it. */
function createGoogleRateLimit(contentType) {
  const details = [{ "@type": "type.googleapis.com/google.rpc.RetryInfo", retryDelay: "47s" }];
  const error = { code: 429, message: "Resource exhausted", status: "RESOURCE_EXHAUSTED", details };
  return (response) => {
    response.writeHead(429, { "content-type": contentType });
    response.end(JSON.stringify({ error }, null, 2));
  };
}

const BEDROCK_THROTTLING = {
  api: BEDROCK,
  answer: createRateLimit({ "x-amzn-errortype": "ThrottlingException", "retry-after": "47" }),
};

/** Sends one prompt to each of `routes`, and expects a 429 with a retry time of 47 s from each. */
async function assertRetryTimes(t, release, { routes, settings, env }) {
  const file = `${createSandbox(t).dir}/failures`;
  const startTime = new Date().toISOString();
  await countProviderRequests(release, {
    routes,
    settings,
    env: { ...env, COTAL_PI_FAILURES: file },
  });
  const failures = readFailures(file);
  assert.deepEqual(
    failures.map(({ model, status, retryAfterMs }) => [model, status, retryAfterMs]),
    Object.keys(routes).map((name) => [`${name}/m`, 429, 47_000]),
  );
  const times = [startTime, ...failures.map(({ time }) => time), new Date().toISOString()];
  assert.deepEqual(times, times.toSorted());
}

testEachRelease("each source of a retry time is reported", (t, release) => {
  const retryAfter = createRateLimit({ "retry-after": "47" });
  const createCodexFrame = (fields) => ({
    api: CODEX,
    startsNewSession: true,
    answer: createErrorReply(400),
    frame: JSON.stringify({ type: "error", status: 429, ...fields }),
  });
  const routes = {
    ...Object.fromEntries(FETCH_APIS.map((api) => [`my-${api}`, { api, answer: retryAfter }])),
    bedrock: BEDROCK_THROTTLING,
    "google-json": {
      api: "google-generative-ai",
      answer: createGoogleRateLimit("application/json"),
    },
    "google-stream": {
      api: "google-generative-ai",
      answer: createGoogleRateLimit("text/event-stream"),
    },
    "http-date": {
      api: "openai-completions",
      answer: createRateLimit({ "retry-after": RESET_DATE.toUTCString() }),
    },
    "openai-reset": {
      api: "openai-responses",
      answer: createRateLimit({
        "x-ratelimit-remaining-requests": "9",
        "x-ratelimit-reset-requests": "6m0s",
        "x-ratelimit-remaining-tokens": "0",
        "x-ratelimit-reset-tokens": "47s",
      }),
    },
    "anthropic-reset": {
      api: "anthropic-messages",
      answer: createRateLimit({
        "anthropic-ratelimit-tokens-remaining": "0",
        "anthropic-ratelimit-tokens-reset": RESET_DATE.toISOString(),
      }),
    },
    "codex-usage-limit": {
      api: CODEX,
      answer: createRateLimit({}, { type: "usage_limit_reached", resets_at: RESET_DATE / 1000 }),
    },
    "codex-frame-body": createCodexFrame({ error: { message: "limit", resets_in_seconds: 47 } }),
    "codex-frame-headers": createCodexFrame({ message: "limit", headers: { "retry-after": 47 } }),
  };
  return assertRetryTimes(t, release, { routes });
});

testEachRelease("the last of several responses, and Bedrock on HTTP/1.1", (t, release) => {
  const replies = [{ "retry-after-ms": "1" }, { "retry-after": "47" }].map((headers) =>
    createRateLimit(headers),
  );
  const routes = {
    resent: { api: "openai-completions", answer: (response) => replies.shift()(response) },
    // The server chooses its protocol by `api`, so the model overrides that.
    bedrock: { ...BEDROCK_THROTTLING, api: "openai-completions", model: { api: BEDROCK } },
  };
  const settings = { retry: { provider: { maxRetries: 1 } } };
  return assertRetryTimes(t, release, { routes, settings, env: { AWS_BEDROCK_FORCE_HTTP1: "1" } });
});
