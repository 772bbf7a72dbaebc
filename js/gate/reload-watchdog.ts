// Pi drops an extension that fails to load, so after a reload or a session change it may run
// without a gate. It reports neither that nor the end of loading, which can take any time. So the
// gate checks the next project in `session_shutdown`, which Pi awaits, and then polls the session
// file until a new extension instance receives an event.

import fs from "node:fs";

import { ConnectorError } from "../errors.js";
import { type Context, type Entry, onLiveEvent } from "../pi/api.js";
import { readSessionEntries, readSessionHeader, getFileSize } from "../pi/session-file.js";
import { pollUntil } from "../poll.js";
import { getSharedValue } from "../shared-state.js";
import { SHUTDOWN_TIMEOUT_MS } from "./close.js";
import { joinSession } from "./gates.js";
import type { ExtensionInstance } from "./instance.js";
import { checkSeat } from "./variables.js";

const POLL_INTERVAL_MS = 100;

export function installReloadWatchdog(instance: ExtensionInstance): void {
  const { pi, gate } = instance;
  const activations = getSharedValue("instanceActivations", () => ({ count: 0 }));

  // Only an event proves that an instance is active: a factory can install the gate and then throw.
  onLiveEvent(pi, ["session_start", "agent_start"], () => {
    if (!instance.isReplaced) activations.count++;
  });

  // A turn can still pass through this instance while Pi loads the next one.
  let lastMessageTime = 0;
  onLiveEvent(pi, "message_end", ({ message }) => {
    lastMessageTime = Math.max(lastMessageTime, message.timestamp);
  });

  /** Polls the session `file` for a response that did not pass through this instance. */
  const startPolling = (
    file: string,
    site: { cwd: string; mode?: string },
    reason: string,
  ): void => {
    const startOffset = getFileSize(file);
    lastMessageTime = Date.now();
    const isUngatedResponse = ({ message }: Entry): boolean =>
      message?.role === "assistant" && message.timestamp > lastMessageTime;
    const checkSession = (): void => {
      checkSeat(gate.launch, site);
      if (readSessionEntries(file, startOffset, getFileSize(file)).some(isUngatedResponse))
        throw createGateLostError(reason, file);
    };
    const activationCount = activations.count;
    const isFinished = (): boolean =>
      activations.count > activationCount || instance.closeOnError(checkSession);
    void pollUntil(isFinished, { intervalMs: POLL_INTERVAL_MS, isReferenced: () => false });
  };

  onLiveEvent(pi, "session_shutdown", ({ reason, targetSessionFile }, ctx) => {
    if (reason === "quit") return undefined;
    const closed = instance.closeOnError(() => {
      if (!instance.claimEvent(ctx)) return;
      const file = targetSessionFile ?? ctx.sessionManager.getSessionFile?.() ?? "";
      const cwd = checkNextSession(file, instance, ctx);
      startPolling(file, { cwd, mode: ctx.mode }, reason);
    });
    // After this timeout the process has exited, unless a host's `terminate` hook kept it alive.
    return closed ? new Promise((resolve) => setTimeout(resolve, SHUTDOWN_TIMEOUT_MS)) : undefined;
  });
}

/** Checks the project of the session that Pi is about to open from `file`, and returns it. */
function checkNextSession(file: string, instance: ExtensionInstance, ctx: Context): string {
  const header = readSessionHeader(file);
  const tracker = instance.attachSession(ctx);
  if (typeof header?.id === "string") {
    for (const gate of instance.gates) joinSession(gate, tracker, header.id);
  }

  // Pi keeps the current cwd if that of the session no longer exists.
  const cwd = typeof header?.cwd === "string" && fs.existsSync(header.cwd) ? header.cwd : ctx.cwd;
  checkSeat(instance.gate.launch, { cwd });
  // Otherwise Pi would reinstall a package that the operator has updated or removed.
  instance.gate.launch.syncPackages();
  return cwd;
}

function createGateLostError(reason: string, file: string): Error {
  return new ConnectorError(
    "ERR_PI_GATE_LOST",
    `no extension installed the gate at /${reason}, and Pi ran a turn without it in "${file}"`,
    "pass the args from prepareSeat before your own extension, and launch the seat again",
  );
}
