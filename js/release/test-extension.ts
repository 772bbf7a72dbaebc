// The extension that the release test loads into Pi: a gate, and a command for each transition.
// `release/checks.rs` has the checks.

import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import type { ExtensionAPI, ExtensionCommandContext } from "@earendil-works/pi-coding-agent";

import { SHUTDOWN_TIMEOUT_MS } from "../gate/close.js";
import { type OnFailure, installRetryGate } from "../gate/index.js";
import { onEvent } from "../pi/api.js";
import { getSharedValue } from "../shared-state.js";

const SLOW_HANDLER_MS = 100;

/** Each key is the name of a command, without its `test-` prefix. */
const TRANSITIONS: Record<string, (ctx: ExtensionCommandContext) => Promise<unknown>> = {
  "new-session": (ctx) => ctx.newSession(),
  reload: (ctx) => ctx.reload(),
  "switch-session": (ctx) => ctx.switchSession(getFirstSessionFile(ctx)),
  fork: (ctx) => ctx.fork(ctx.sessionManager.getLeafId()!, { position: "at" }),
};

export default function installTestGate(pi: ExtensionAPI): void {
  const { version, closesGate, resumesFailure } = JSON.parse(
    process.env.RELEASE_TEST_OPTIONS ?? "",
  );
  // Pi has read the project's settings by now, and the gate has not.
  fs.rmSync(".pi/settings.json", { force: true });
  const resumeFirstFailure: OnFailure = ({ attempt }) =>
    attempt === 1 && gate.resume({ delayMs: SLOW_HANDLER_MS });
  const gate = installRetryGate(pi, {
    piVersions: [version],
    terminate: exitAfterTimeout,
    onFailure: resumesFailure ? resumeFirstFailure : undefined,
  });
  // A turn that starts again from idle must not count as a continuation.
  if (resumesFailure) onEvent(pi, "agent_settled", () => process.exit(1));
  if (closesGate) {
    pi.on("agent_start", () => sleep(SLOW_HANDLER_MS).then(() => gate.close("closed by the test")));
  }

  const loads = getSharedValue("testExtensionLoads", () => ({ count: 0 }));
  loads.count++;
  for (const [name, runTransition] of Object.entries(TRANSITIONS)) {
    pi.registerCommand(`test-${name}`, {
      async handler(_args, ctx) {
        const loadCountBefore = loads.count;
        getFirstSessionFile(ctx);
        // Most releases save the selected model, and must do so in the seat's settings.
        await pi.setModel(ctx.model!);
        await runTransition(ctx).catch((error: unknown) => console.error(error));
        // Pi loads its extensions again in every transition. Without one, the check must fail.
        if (loads.count === loadCountBefore) process.exit(1);
      },
    });
  }
}

/** Returns the session file of the `ctx` of the first call. */
function getFirstSessionFile(ctx: ExtensionCommandContext): string {
  return getSharedValue("testFirstSessionFile", () => ctx.sessionManager.getSessionFile()!);
}

/** Sends no signal, so that only the gate's handlers stop Pi. A parked Pi usually exits sooner. */
function exitAfterTimeout(): void {
  setTimeout(() => process.exit(143), SHUTDOWN_TIMEOUT_MS).unref();
}
