// Connects Pi's events to the script of print or JSON mode, and to its job if it has one.

import { getAddon } from "../addon.js";
import type { Launch } from "../gate/variables.js";
import {
  type Event,
  type GateHost,
  isDisposed,
  isScriptMode,
  onEvent,
  onLiveEvent,
} from "../pi/api.js";
import { waitUntilIdle } from "../recovery/idle.js";
import { type GateState, getTracker } from "../recovery/tracker.js";
import { getSharedValue } from "../shared-state.js";
import { HANDLED, applyInputAction, getInputAction, installJobHooks } from "./job.js";
import { Script } from "./script.js";

export function installScriptHooks(pi: GateHost, gate: GateState, launch: Launch): void {
  // A command among the prompts can reload the extensions, and the script continues.
  const script = getSharedValue("script", () => new Script(gate, launch));

  onLiveEvent(pi, "session_start", (_event, ctx) => {
    if (gate.closed || !isScriptMode(ctx)) return;
    script.startSession({ ctx, manager: ctx.sessionManager, tracker: getTracker(pi, ctx) });
  });

  onEvent(pi, "input", (event) => {
    if (event.source === "extension") {
      // After a failure that Pi would have retried, a follow-up would be that retry.
      script.checkFailures();
      return script.stopReason ? HANDLED : undefined;
    }
    if (script.hasStarted) return handlePrompt(pi, script, event);
    return isCheckpoint(event) ? HANDLED : undefined;
  });

  onLiveEvent(pi, "agent_start", () => script.startRun());

  // A queued message or a command can start a run without an `input` event.
  onLiveEvent(pi, "context", (_event, ctx) => {
    script.checkFailures();
    if (script.stopReason) ctx.abort();
  });

  onLiveEvent(pi, "session_shutdown", ({ reason }) => {
    if (reason === "quit") script.shutDown();
    else if (reason !== "reload") script.checkLastTurn();
  });

  if (launch.job) installJobHooks(pi, script);
}

/** Handles the `input` event of a prompt on the command line, or of a checkpoint. */
async function handlePrompt(
  pi: GateHost,
  script: Script,
  event: Event<"input">,
): Promise<object | undefined> {
  const isBeforeCommand = isCheckpoint(event);
  const isIdle = (): boolean => isDisposed(script.session.ctx) || script.session.ctx.isIdle();
  // A command can return while its turn runs. The next command may wait for that turn, whereas Pi
  // rejects a prompt, which a job would already have recorded as sent.
  if (script.isJob && !isBeforeCommand && !isIdle()) {
    await waitUntilIdle(script.gate, () => script.session.tracker);
  }
  if (isIdle()) script.checkLastTurn();
  const action = getInputAction(pi, script, event);

  switch (script.stopReason?.type) {
    case undefined:
      if (action) return applyInputAction(script, action);
      return isBeforeCommand ? HANDLED : undefined;
    case "signal":
      // Pi is shutting down, and must not continue to a command meanwhile.
      return new Promise(() => {});
    case "failure":
    case "unanswered":
      return isBeforeCommand ? script.terminate() : HANDLED;
    case "error":
      return script.terminate();
  }
}

function isCheckpoint({ text }: Event<"input">): boolean {
  return text === getAddon().CHECKPOINT;
}
