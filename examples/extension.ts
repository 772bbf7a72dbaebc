// A host with an inbox, a backoff and recovery after a restart. To send it a message, move a text
// file into .inbox. The host deletes the file once the message's turn is answered.

import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { type Failure, installRetryGate } from "pi-retry-control/gate";

const BACKOFF_MS = [250, 1000, 4000, 16_000];
const POLL_INTERVAL_MS = 50;

export default function registerHost(pi: ExtensionAPI): void {
  const gate = installRetryGate(pi, { key: "example", piVersions: "verified", onFailure: recover });
  if (!gate.managed) return;
  const stopping = new AbortController();
  /** The messages that Pi has been given, or that start no turn because they preceded an Escape. */
  const seenIds = new Set<string>();
  /** The messages that Pi has been given, and has not discarded. */
  const sentIds = new Set<string>();
  let isRunning = false;

  /** The recovery policy. Pi sends no request until this returns or the resume's delay elapses. */
  async function recover(failure: Failure, { signal }: { signal: AbortSignal }): Promise<void> {
    const { transient, attempt, retryAfterMs } = failure;
    if (!transient && retryAfterMs === undefined) return;
    const backoffMs = BACKOFF_MS[attempt - 1];
    const delayMs = Math.max(backoffMs ?? 0, retryAfterMs ?? 0);
    const options = { signal: AbortSignal.any([signal, stopping.signal]) };
    if (backoffMs !== undefined) await gate.resume({ delayMs, ...options });
    // The host gives up, but the next message must still wait for the provider's retry time.
    else await sleep(delayMs, undefined, options).catch(() => {});
  }

  function deliverMessages(ctx: ExtensionContext): void {
    if (stopping.signal.aborted || ctx.signal?.aborted) return;
    const inboxIds = listInbox();
    if (inboxIds.every((id) => seenIds.has(id))) return;
    const savedIds = listSavedIds(ctx);
    const ids = inboxIds.filter((id) => !sentIds.has(id) && !savedIds.includes(id));
    for (const id of inboxIds) seenIds.add(id);
    for (const id of ids) sentIds.add(id);
    if (ids.length === 0) return;
    const content = ids.map((id) => fs.readFileSync(`.inbox/${id}`, "utf8")).join("\n");
    const message = { customType: "inbox", content, display: true, details: ids };
    pi.sendMessage(message, { triggerTurn: true, deliverAs: "steer" });
  }

  /** Keeps the current messages until a later one arrives. Escape discards those in Pi's queue. */
  function holdMessages(): void {
    for (const id of listInbox()) seenIds.add(id);
    sentIds.clear();
  }

  async function pollInbox(ctx: ExtensionContext): Promise<void> {
    while (!stopping.signal.aborted) {
      if (listInbox().some((id) => !seenIds.has(id))) {
        if (!isRunning) await gate.idle();
        deliverMessages(ctx);
      }
      await sleep(POLL_INTERVAL_MS, undefined, { ref: false });
    }
  }

  pi.on("session_start", ({ reason }, ctx) => {
    // The gate's own handler cannot stop this one, so check before writing "running".
    if (gate.check(ctx)) return;
    recordRunning(ctx.sessionManager.getSessionId());
    fs.mkdirSync(".inbox", { recursive: true });

    const { state, failure } = gate.getLastTurn() ?? {};
    if (state === "answered") acknowledgeMessages(ctx);
    if (state === "aborted" || reason !== "startup") holdMessages();
    else if (failure) void recover(failure, stopping);
    else if (state === "interrupted") void gate.resume({ signal: stopping.signal });
    void pollInbox(ctx);
  });

  pi.on("agent_start", () => {
    isRunning = true;
  });

  pi.on("agent_end", ({ messages }, ctx) => {
    if (gate.isResuming) return;
    isRunning = false;
    const response = messages.findLast((message) => message.role === "assistant");
    if (ctx.signal?.aborted) holdMessages();
    else if (response?.stopReason !== "error") acknowledgeMessages(ctx);
  });

  pi.on("session_shutdown", () => stopping.abort());

  pi.registerCommand("stop", {
    description: "Exit, and leave a failed turn to the next launch",
    async handler(_text, ctx) {
      // A shutdown waits until Pi is idle, which it is not during a backoff.
      stopping.abort();
      ctx.shutdown();
    },
  });
}

function listInbox(): string[] {
  return fs.readdirSync(".inbox").toSorted();
}

/** A message that the session has is in every later request, so it is never sent again. */
function listSavedIds({ sessionManager }: ExtensionContext): string[] {
  return sessionManager
    .getBranch()
    .flatMap((entry) =>
      entry.type === "custom_message" && entry.customType === "inbox"
        ? (entry.details as string[])
        : [],
    );
}

function acknowledgeMessages(ctx: ExtensionContext): void {
  const savedIds = new Set(listSavedIds(ctx));
  for (const id of listInbox()) {
    if (savedIds.has(id)) fs.rmSync(`.inbox/${id}`);
  }
}

/** The gate overwrites this with "quit" if it ends the seat. */
function recordRunning(sessionId: string): void {
  const file = process.env.COTAL_PI_SESSION_STATE;
  if (!file) return;
  const line = `${JSON.stringify({ version: 1, sessionId, status: "running" })}\n`;
  fs.writeFileSync(`${file}.${process.pid}`, line, { mode: 0o600 });
  fs.renameSync(`${file}.${process.pid}`, file);
}
