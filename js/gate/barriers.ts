// The check in front of every request that Pi can make.

import { ConnectorError } from "../errors.js";
import { type Context, type GateContext, isDisposed, onEvent } from "../pi/api.js";
import { recordPendingResponse } from "../recovery/outcome-entries.js";
import { delayRequest } from "../recovery/report.js";
import { trackInput } from "../recovery/track-events.js";
import { getTracker } from "../recovery/tracker.js";
import { isTransient } from "../release/transient.js";
import { runAndLogError } from "../stderr.js";
import { findRetriedResponse } from "../turn/before-0.99/state.js";
import type { ExtensionInstance } from "./instance.js";
import { checkSeat } from "./variables.js";

export function installBarriers(instance: ExtensionInstance): void {
  const { pi, gate } = instance;
  const throwRetryEnabled = (evidence: string): never => {
    throw new ConnectorError(
      "ERR_PI_RETRY_ON",
      `Pi ${evidence} retry on in memory, whatever "${gate.launch.seatDir}/settings.json" says now`,
      "launch the seat again, with the Pi CLI and a project that leaves retry alone",
    );
  };
  /** Returns `gate.closed`. */
  const checkGate = (ctx: Context): boolean =>
    instance.closeOnError(() => {
      if (isDisposed(ctx) || !instance.claimEvent(ctx)) return;
      checkSessionSeat(instance, ctx);
      if (pi.getSettings && pi.getSettings().retry?.enabled !== false) throwRetryEnabled("has");
    });

  onEvent(pi, "session_start", (_event, ctx) => {
    checkGate(ctx);
  });
  // A gate has only this one `input` handler. On Pi 0.79.10 each handler delays a follow-up that an
  // extension sends from `agent_end`, and with about eight of them it misses its turn.
  onEvent(pi, "input", (event, ctx) => {
    // From 1.5.2 on, Pi's shutdown waits for a parked turn, so a prompt is parked before its turn.
    if (gate.closed) return park();
    return isDisposed(ctx) || !instance.claimEvent(ctx)
      ? undefined
      : trackInput(getTracker(pi, ctx), event);
  });
  onEvent(pi, ["agent_start", "cache_warming_decision"], (_event, ctx) =>
    checkGate(ctx) ? park() : undefined,
  );
  onEvent(pi, "context", async ({ messages }, ctx) => {
    if (checkGate(ctx)) return park();
    if (isDisposed(ctx) || !instance.claimEvent(ctx)) return undefined;
    const tracker = getTracker(pi, ctx);
    const isAborted = ctx.signal?.aborted;

    const { inferred } = tracker.turn;
    const retried = inferred && !isAborted ? findRetriedResponse(inferred, messages) : undefined;
    // Pi also removes the response of an overflow, which is no retry. That error is not transient.
    if (retried && (await isTransient(retried)) !== false) {
      instance.closeOnError(() => throwRetryEnabled("began a retry, so it has"));
    }
    if (gate.closed) return park();

    runAndLogError("recording the turn", () => recordPendingResponse(tracker));
    const delay = delayRequest(tracker, ctx);
    if (!delay) return undefined;
    await delay;
    // The settings can have changed during the delay.
    return checkGate(ctx) ? park() : undefined;
  });
  onEvent(pi, ["session_before_compact", "session_before_tree"], (_event, ctx) =>
    checkGate(ctx) ? { cancel: true } : undefined,
  );
}

export function checkSessionSeat({ gate }: ExtensionInstance, ctx: GateContext): void {
  const { cwd, mode, sessionManager } = ctx;
  const transcript = sessionManager.getSessionFile?.() ?? sessionManager.getSessionDir();
  checkSeat(gate.launch, { cwd, mode, transcript, trusted: ctx.isProjectTrusted?.() ?? true });
}

/** For the events that cannot be cancelled. Pi continues once a handler settles, even by throwing. */
function park(): Promise<never> {
  return new Promise(() => {});
}
