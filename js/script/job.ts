// Reports Pi's progress to the job's attempt, and continues the turn that an earlier one left.

import type { InputAction, JobAttempt } from "../../index.js";
import {
  type Actions,
  type Event,
  type GateHost,
  type Message,
  getRecentHistory,
  onLiveEvent,
} from "../pi/api.js";
import { waitUntilIdle } from "../recovery/idle.js";
import { restartTurn } from "../recovery/restart-turn.js";
import { getTracker } from "../recovery/tracker.js";
import { findLastFailure, isPrompt } from "../turn/history.js";
import { classifyTurn } from "../turn/outcome.js";
import { getInjectedMessages } from "../turn/resume-artifacts.js";
import type { Script } from "./script.js";
import { getMessagesAfter, getSessionPosition } from "./session.js";

export const HANDLED = { action: "handled" };

export function installJobHooks(pi: GateHost, script: Script): void {
  onLiveEvent(pi, "session_start", (_event, ctx) => {
    script.updateJob((attempt) => attempt.startSession(getSessionPosition(ctx.sessionManager)));
    // Only an exit keeps Pi from running a command in its first prompt.
    if (script.stopReason?.type === "error") process.exit();
  });
  onLiveEvent(pi, "agent_start", () => script.updateJob((attempt) => attempt.confirmTurn()));
  onLiveEvent(pi, "before_provider_request", () => script.updateJob((it) => it.setFailure()));

  onLiveEvent(pi, "message_end", ({ message }, ctx) => {
    if (isPrompt(message)) script.updateJob((attempt) => attempt.countUserMessage());
    if (message.role !== "assistant" || ctx.signal?.aborted) return;
    // A wait for a retry can follow, and the process can be killed during it.
    const hasFailed = message.stopReason === "error";
    const failure = hasFailed ? findLastFailure(getRecentHistory(ctx.sessionManager)) : undefined;
    const json =
      failure && JSON.stringify({ ...failure, error: message.errorMessage?.toWellFormed() ?? "" });
    script.updateJob((attempt) => attempt.setFailure(json));
  });

  // An abort can follow an answer, and then drops the messages that were queued for the turn.
  onLiveEvent(pi, "agent_end", (_event, ctx) => {
    script.checkFailures();
    // The gate withdraws a run only in order to continue its turn.
    const isAborted = ctx.signal?.aborted && !getTracker(pi, ctx).turn.isWithdrawn;
    if (isAborted) script.stop({ type: "unanswered" });
  });

  onLiveEvent(pi, "tool_execution_start", (_event, ctx) =>
    script.updateJob((attempt) => {
      const [name, value] = attempt.startTool(getSessionPosition(ctx.sessionManager));
      process.env[name] = value;
    }),
  );
  onLiveEvent(pi, "tool_execution_end", () => script.updateJob((it) => it.endTool()));
}

export function getInputAction(
  pi: GateHost,
  script: Script,
  { text, images = [] }: Event<"input">,
): InputAction | undefined {
  return script.updateJob((attempt: JobAttempt) => {
    const commands = (pi as GateHost & Actions).getCommands();
    const names = commands.filter(({ source }) => source === "extension").map(({ name }) => name);
    const prompt = { text, images: images as Record<string, string>[] };
    return attempt.handleInput(prompt, names, getSessionPosition(script.session.manager));
  });
}

/** Returns the result for the `input` event. */
export async function applyInputAction(script: Script, action: InputAction): Promise<object> {
  const { tracker, manager } = script.session;
  if (action.type === "skip") return HANDLED;
  if (action.type === "send") {
    // The tracker has seen the event's text, which can be that of a checkpoint.
    tracker.dispatchEvent({ type: "input", text: action.prompt.text, source: "interactive" });
    return { action: "transform", ...action.prompt };
  }

  const turn = getMessagesAfter(manager, action.previousEntryId);
  // A command can be complete without a turn.
  if ((classifyTurn(turn) ?? "answered") === "answered") {
    script.updateJob((attempt) => attempt.confirmTurn());
    return HANDLED;
  }
  const injectedMessages = getInjectedMessages(turn);
  if (action.replay) {
    tracker.dispatchEvent({ type: "resume", by: "replay", turnStart: { injectedMessages } });
    tracker.dispatchEvent({ type: "replay" });
    return { action: "transform", ...action.replay };
  }

  // The turn's input was the message that a command sent, so extensions must get that as the replay.
  const firstMessage = turn.find((message) => isPrompt(message) || message.role === "assistant");
  const prompt =
    firstMessage?.role === "user"
      ? { text: getMessageText(firstMessage), expands: false }
      : undefined;
  await restartTurn(script.gate, tracker, { prompt, injectedMessages }, prompt);
  await waitUntilIdle(script.gate, () => tracker);
  return HANDLED;
}

function getMessageText({ content = "" }: Message): string {
  return typeof content === "string" ? content : content.map(({ text }) => text).join("");
}
