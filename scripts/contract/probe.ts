// The extension that a fixture loads into Pi: the gate, and options that trigger its checks.

import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { type RetryGateOptions, installRetryGate } from "pi-retry-control/gate";

export interface ProbeOptions {
  /** Omits the gate, for a control. */
  ungated?: boolean;
  /** Removes the project's settings after Pi has read them and before the gate does. */
  revertsProject?: boolean;
  /** Turns retry on in the project once the first turn is over. */
  enablesProjectRetry?: boolean;
  /** Closes the gate at the first tool call, without a signal, so only its handlers block Pi. */
  closesAtTool?: boolean;
  /** Adds to the system prompt, and injects a message with each prompt. */
  injectsMessages?: boolean;
  /** Resumes each failure from `onFailure` after this delay, and logs whether Pi was busy. */
  resumeDelayMs?: number;
  /** Steers a custom message during the first request. */
  steersMessage?: boolean;
  logsEvents?: boolean;
}

interface Event {
  message?: { role: string; stopReason?: string };
  systemPrompt?: string;
}

const EVENTS = [
  "session_start",
  "agent_start",
  "message_start",
  "context",
  "agent_end",
  "session_shutdown",
];

const scheduleExit = (): unknown => setTimeout(() => process.exit(143), 5000).unref();

export default function installProbe(pi: ExtensionAPI): void {
  const { version, ...probe }: ProbeOptions & { version: string } = JSON.parse(
    process.env.PROBE ?? "",
  );
  if (probe.revertsProject) fs.rmSync(".pi/settings.json", { force: true });
  let context: ExtensionContext | undefined;
  const resumeTurn = async (): Promise<void> => {
    await sleep(probe.resumeDelayMs);
    fs.writeSync(2, context?.isIdle() ? "waited idle\n" : "waited busy\n");
    await gate?.resume();
  };
  const options: RetryGateOptions = {
    onFailure: probe.resumeDelayMs === undefined ? undefined : resumeTurn,
    piVersions: [version],
    terminate: probe.closesAtTool ? scheduleExit : undefined,
  };
  const gate = probe.ungated ? undefined : installRetryGate(pi, options);
  // The pinned Pi's types lack the events of later releases.
  const on = pi.on as (name: string, handler: (event: Event) => unknown) => void;

  pi.on("session_start", (_event, ctx) => void (context = ctx));
  let needsSteering = probe.steersMessage;
  on("before_provider_request", () => {
    const message = { customType: "inbox", content: "steered", display: true };
    if (needsSteering) pi.sendMessage(message, { deliverAs: "steer" });
    needsSteering = false;
  });
  on("tool_call", () => void (probe.closesAtTool && gate?.close("closed by the probe")));
  if (probe.enablesProjectRetry) {
    on("agent_end", () => fs.writeFileSync(".pi/settings.json", '{"retry":null}'));
  }
  if (probe.injectsMessages) {
    on("before_agent_start", ({ systemPrompt }) => ({
      systemPrompt: `${systemPrompt}\nBe brief.`,
      message: { customType: "brief", content: "a brief", display: false },
    }));
  }
  // The last handler wins, so this also shows that a later extension cannot overrule the gate.
  on("cache_warming_decision", () => ({ action: "warm" }));
  for (const name of probe.logsEvents ? EVENTS : []) {
    on(name, ({ message }) => void fs.writeSync(2, `event ${message?.role ?? name}\n`));
  }
  let isAnswered = false;
  on("message_end", ({ message }) => {
    isAnswered = message?.stopReason === "stop";
  });
  // Starts a turn as Cotal does, and returns once the model has answered, or in a seat has failed.
  pi.registerCommand("inbound", {
    async handler(_text, ctx) {
      isAnswered = false;
      const message = { customType: "inbox", content: "an inbound", display: true };
      pi.sendMessage(message, { triggerTurn: true, deliverAs: "steer" });
      if (gate?.managed) return gate.idle();
      const isOver = (): boolean => isAnswered && ctx.isIdle();
      while (!isOver()) await sleep(10);
    },
  });
  pi.registerCommand("resume-all", {
    async handler() {
      while (await gate?.resume());
    },
  });
}
