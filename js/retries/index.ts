// Connects the built-in host of `--retries` to Pi's events.

import { getAddon } from "../addon.js";
import type { Gate } from "../gate/gates.js";
import { type GateHost, onLiveEvent } from "../pi/api.js";
import { getTracker } from "../recovery/tracker.js";
import { getSharedValue } from "../shared-state.js";
import { RetryHost } from "./host.js";
import { restorePrimaryModel } from "./selection.js";

/** Call in every run of `run`, after the gate has been installed. */
export function installRetries(pi: GateHost, gate: Gate): void {
  const { retries, seatDir } = gate.launch;
  // A reload or a new session must not reset the backoff.
  const host = retries
    ? getSharedValue(
        "retryHost",
        () => new RetryHost(new (getAddon().RetryScheduler)(retries), gate),
      )
    : undefined;

  onLiveEvent(pi, "session_start", async ({ reason }, ctx) => {
    if (gate.closed) return;
    const tracker = getTracker(pi, ctx);
    host?.subscribe(tracker);
    if (reason !== "startup") return;
    await restorePrimaryModel(tracker.binding!, seatDir);
    await host?.start(tracker.binding!);
  });

  if (!host?.hasFallbacks) return;
  onLiveEvent(pi, "before_agent_start", (_event, ctx) => host.startTurn(getTracker(pi, ctx)));
}
