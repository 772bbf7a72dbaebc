// Connects Pi's events to the script of print or JSON mode, and to its job if it has one.

import { getAddon } from "../addon.js";
import { type Event, type GateHost, isDisposed, onEvent, onLiveEvent } from "../pi/api.js";
import { type GateState, getTracker } from "../recovery/tracker.js";
import { getSharedValue } from "../shared-state.js";
import { isFailedResponse, isPrompt } from "../turn/history.js";
import { getInjectedMessages } from "../turn/resume-artifacts.js";
import { resumeCommandTurn } from "./command-turn.js";
import { waitUntil } from "./process.js";
import { Script } from "./script.js";
import { getMessagesAfter, getSessionPosition } from "./session.js";

const HANDLED = { action: "handled" };

interface PromptInput {
  text: string;
  images: object[];
}

/** `InputAction` in core's job/attempt. */
type InputAction =
  | { action: "skip" | "quit" }
  | { action: "send"; prompt: PromptInput }
  | { action: "replay"; prompt: PromptInput; previousEntryId: string | null }
  | { action: "resumeCommandTurn"; previousEntryId: string | null };

/** `jobVariable` is the launch's job variable, or `null` without a job. */
export function installScriptHooks(
  pi: GateHost,
  gate: GateState,
  jobVariable: string | null,
): void {
  // A command among the prompts can reload the extensions, and the script continues.
  const shared = getSharedValue("script", (): { script?: Script } => ({}));

  onLiveEvent(pi, "session_start", (_event, ctx) => {
    if (gate.closed || (ctx.mode !== "print" && ctx.mode !== "json")) return;
    const session = { ctx, manager: ctx.sessionManager, tracker: getTracker(pi, ctx) };
    shared.script ??= new Script(session, gate, jobVariable);
    shared.script.session = session;
  });

  onEvent(pi, "input", (event) => {
    const { script } = shared;
    if (event.source === "extension") {
      // After a failure, a follow-up would join the failed turn and change its next request.
      script?.checkFailures();
      return script?.stopReason ? HANDLED : undefined;
    }
    if (script) return handlePrompt(script, event);
    return isCheckpoint(event) ? HANDLED : undefined;
  });

  onLiveEvent(pi, "agent_start", (_event, ctx) => {
    const { script } = shared;
    if (script) script.hasUncheckedTurn = true;
    script?.updateJob((attempt) => attempt.startRun(getSessionPosition(ctx.sessionManager)));
  });

  // A queued message or a command can start a run without an `input` event.
  onLiveEvent(pi, "context", (_event, ctx) => {
    const { script } = shared;
    script?.checkFailures();
    script?.updateJob((attempt) => attempt.detectSavedTurn(getSessionPosition(ctx.sessionManager)));
    if (script?.stopReason) ctx.abort();
  });

  onLiveEvent(pi, "session_shutdown", ({ reason }) => {
    if (reason === "reload" || !shared.script) return;
    shared.script.checkLastTurn();
    shared.script.hasShutDown = reason === "quit";
  });

  if (jobVariable !== null) installJobHooks(pi, shared);
}

function installJobHooks(pi: GateHost, shared: { script?: Script }): void {
  onLiveEvent(pi, "message_end", ({ message }) => {
    const { script } = shared;
    if (isPrompt(message)) script?.updateJob((attempt) => attempt.countUserMessage());
    if (script && message.role === "assistant" && !isFailedResponse(message)) {
      script.hasSuccessfulResponse = true;
    }
  });
  // An abort can follow an answer, and then drops the messages that were queued for the turn.
  onLiveEvent(pi, "agent_end", (_event, ctx) => {
    shared.script?.checkFailures();
    if (ctx.signal?.aborted) shared.script?.stop({ type: "unanswered" });
  });
  // Pi 0.79.10 creates a session's file at the first response.
  onLiveEvent(pi, "tool_execution_start", (_event, ctx) => {
    shared.script?.updateJob((attempt) =>
      attempt.detectSavedTurn(getSessionPosition(ctx.sessionManager)),
    );
  });
}

/** Handles the `input` event of a prompt on the command line, or of a checkpoint. */
async function handlePrompt(script: Script, event: Event<"input">): Promise<object | undefined> {
  const isBeforeCommand = isCheckpoint(event);
  const isIdle = (): boolean => isDisposed(script.session.ctx) || script.session.ctx.isIdle();
  // A command can return while its turn runs. The next command may wait for that turn, whereas Pi
  // rejects a prompt, which a job would already have recorded as sent.
  if (script.isJob && !isBeforeCommand) await waitUntil(isIdle);
  if (isIdle()) script.checkLastTurn();

  const action = script.updateJob((attempt) => {
    const prompt = { text: event.text, images: event.images ?? [] };
    return attempt.handleInput(prompt, getSessionPosition(script.session.manager)) as InputAction;
  });
  if (action?.action === "quit") script.stop({ type: "done" });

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
    case "done":
      return script.terminate();
  }
}

async function applyInputAction(script: Script, action: InputAction): Promise<object> {
  const { tracker, manager } = script.session;
  if (action.action === "send") {
    // The tracker has seen this attempt's text, which can lack the first attempt's input.
    tracker.dispatchEvent({ type: "input", text: action.prompt.text, source: "interactive" });
  } else if (action.action === "replay") {
    const injectedMessages = getInjectedMessages(getMessagesAfter(manager, action.previousEntryId));
    tracker.dispatchEvent({ type: "resume", by: "replay", turnStart: { injectedMessages } });
    tracker.dispatchEvent({ type: "replay" });
  } else {
    if (action.action === "resumeCommandTurn")
      await resumeCommandTurn(script, action.previousEntryId);
    return HANDLED;
  }
  return { action: "transform", ...action.prompt };
}

function isCheckpoint({ text }: Event<"input">): boolean {
  return text === getAddon().JobAttempt.getCheckpoint();
}
