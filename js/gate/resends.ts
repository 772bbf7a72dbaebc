// Prevents the resends that Pi's `retry.enabled` does not control. docs/providers.md lists the
// remaining ones.

import {
  BEDROCK_API,
  type Context,
  type GateHost,
  getHistory,
  findLastResponse,
  onLiveEvent,
  onEvent,
} from "../pi/api.js";
import { getSharedValue } from "../shared-state.js";

/** A virtual model selects the real model for each request. */
const MAY_REACH_BEDROCK = [BEDROCK_API, "pi-virtual"];

/** Call once for each extension instance. Pi ignores a handler for an event that it lacks. */
export function preventResends(pi: GateHost): void {
  limitBedrockTurns(pi);
  limitBedrockSummaries(pi);
  stopWarmingFailures(pi);
}

function limitBedrockTurns(pi: GateHost): void {
  const setLimit = createAwsLimitSetter();
  // Only Bedrock's payload has the key `modelId`.
  onEvent(pi, "before_provider_request", ({ payload }) => setLimit("modelId" in Object(payload)));
  onEvent(pi, ["after_provider_response", "session_shutdown"], () => setLimit(false));
  onEvent(pi, "message_end", ({ message }) => {
    if (message.role === "assistant") setLimit(false);
  });
}

/** A summary's requests have no `before_provider_request`. */
function limitBedrockSummaries(pi: GateHost): void {
  const setLimit = createAwsLimitSetter();
  let isSummarizing = false;
  onEvent(pi, ["session_before_compact", "session_before_tree"], (_event, { model }) => {
    isSummarizing = MAY_REACH_BEDROCK.includes(model?.api ?? "");
    setLimit(isSummarizing);
  });
  onEvent(
    pi,
    ["session_compact", "session_compact_failed", "session_tree", "session_shutdown"],
    () => {
      isSummarizing = false;
      setLimit(false);
    },
  );
  // Some releases emit no event when a summary fails. A tool must not run with the limit, so it is
  // removed when a tool starts, and set again if the summary sends another request.
  onEvent(pi, "tool_execution_start", () => setLimit(false));
  onEvent(pi, "before_provider_headers", () => setLimit(isSummarizing));
}

/**
 * Returns a setter. The AWS SDK makes one attempt while any setter in this process was last
 * called with true.
 *
 * The SDK reads `process.env.AWS_MAX_ATTEMPTS`. The value is a hidden default on the prototype, and
 * never in the environment: no child can inherit it, whenever it starts, and a real variable wins.
 */
function createAwsLimitSetter(): (isOn: boolean) => void {
  const setterId = Symbol();
  return (isOn) => {
    const { activeSetters, originalPrototype } = getSharedValue("awsLimit", () => ({
      activeSetters: new Set<symbol>(),
      originalPrototype: Object.getPrototypeOf(process.env) as object,
    }));
    if (isOn === activeSetters.has(setterId)) return;
    if (isOn) activeSetters.add(setterId);
    else activeSetters.delete(setterId);
    const limitedPrototype = Object.create(originalPrototype, {
      AWS_MAX_ATTEMPTS: { value: "1", writable: true },
    });
    Object.setPrototypeOf(
      process.env,
      activeSetters.size > 0 ? limitedPrototype : originalPrototype,
    );
  };
}

/** Pi keeps a prompt cache warm by sending the last request again, even one that failed. */
function stopWarmingFailures(pi: GateHost): void {
  let isAwaitingResponse = false;
  let isWarmingStopped = false;
  let session: Context["sessionManager"] | undefined;
  // Pi can emit `cache_warming_decision` during a reload, when every member of `ctx` throws.
  onLiveEvent(pi, ["session_start", "agent_start"], (_event, ctx) => {
    session = ctx.sessionManager;
  });
  onEvent(pi, "context", () => {
    isAwaitingResponse = true;
    isWarmingStopped = false;
  });
  onEvent(pi, "agent_end", () => {
    isAwaitingResponse = false;
  });
  onEvent(pi, "cache_warming_decision", (_event, ctx) => {
    // The session also has a failure from before a reload.
    const lastResponse = findLastResponse(getHistory(session ?? ctx.sessionManager));
    isWarmingStopped = !isAwaitingResponse && lastResponse?.stopReason === "error";
    return isWarmingStopped ? { action: "stop" } : undefined;
  });
  // A later extension can override "stop" with "warm", so the refresh request is parked too. A
  // turn's request is not, because its `context` event has reset `isWarmingStopped`.
  onEvent(pi, "before_provider_request", () =>
    isWarmingStopped ? new Promise(() => {}) : undefined,
  );
}
