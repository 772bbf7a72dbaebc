// A host with an inbox, a backoff and recovery after a restart. To send it a message, move a text
// file into .inbox/new. Delivery moves the file to .inbox/sent, and the acknowledgement deletes it.

import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { type Failure, installRetryGate } from "pi-retry-control/gate";

const BACKOFF_MS = [250, 1000, 4000, 16_000];
const POLL_INTERVAL_MS = 50;

export default function registerHost(pi: ExtensionAPI): void {
  const gate = installRetryGate(pi, { key: "example", piVersions: "verified", onFailure: recover });
  if (!gate.managed) return;
  const shutdown = new AbortController();
  let recoveryCount = 0;

  async function recover(failure?: Failure): Promise<void> {
    const backoffMs = failure ? BACKOFF_MS[failure.attempt - 1] : 0;
    if (failure?.transient === false || backoffMs === undefined) return;
    const delayMs = Math.max(backoffMs, failure?.retryAfterMs ?? 0);
    recoveryCount++;
    await gate.resume({ delayMs, signal: shutdown.signal });
    recoveryCount--;
  }

  /** A message that the session has is in every later request, so it is never sent again. */
  function acknowledgeMessages(): void {
    for (const { customType, details } of gate.getLastTurn()?.messages ?? []) {
      if (customType !== "inbox") continue;
      for (const id of details as string[]) fs.rmSync(`.inbox/sent/${id}`, { force: true });
    }
  }

  function deliverMessages(): void {
    const state = gate.getLastTurn()?.state;
    if (state !== "running") acknowledgeMessages();
    // Escape, /new and a kill discard queued messages. Sending those at once would undo an Escape.
    const lostIds = state === undefined || state === "answered" ? listMessages("sent") : [];
    const newIds = listMessages("new");
    for (const id of newIds) fs.renameSync(`.inbox/new/${id}`, `.inbox/sent/${id}`);
    const ids = [...lostIds, ...newIds];
    if (ids.length === 0) return;
    const content = ids.map((id) => fs.readFileSync(`.inbox/sent/${id}`, "utf8")).join("\n");
    const message = { customType: "inbox", content, display: true, details: ids };
    pi.sendMessage(message, { triggerTurn: true, deliverAs: "steer" });
  }

  async function pollInbox(ctx: ExtensionContext): Promise<void> {
    while (!shutdown.signal.aborted) {
      if (listMessages("new").length + listMessages("sent").length > 0) {
        const canSteer = !ctx.isIdle() && gate.getLastTurn()?.state === "running";
        if (!canSteer) await gate.idle();
        // A new turn would cancel the resume and skip its delay.
        if (recoveryCount === 0 && !shutdown.signal.aborted) deliverMessages();
      }
      await sleep(POLL_INTERVAL_MS, undefined, { ref: false });
    }
  }

  pi.on("session_start", (_event, ctx) => {
    // The gate's own handler cannot stop this one, so check before writing "running".
    if (gate.check(ctx)) return;
    recordRunning(ctx.sessionManager.getSessionId());
    for (const name of ["new", "sent"]) fs.mkdirSync(`.inbox/${name}`, { recursive: true });
    acknowledgeMessages();
    const turn = gate.getLastTurn();
    if (turn?.state === "failed" || turn?.state === "interrupted") void recover(turn.failure);
    void pollInbox(ctx);
  });
  // Not earlier: Pi writes a new session to disk only with its first response.
  pi.on("agent_end", acknowledgeMessages);
  pi.on("session_shutdown", () => shutdown.abort());
}

function listMessages(state: "new" | "sent"): string[] {
  return fs.globSync("*", { cwd: `.inbox/${state}` }).toSorted();
}

/** The gate overwrites this with "quit" if it ends the seat. */
function recordRunning(sessionId: string): void {
  const file = process.env.COTAL_PI_SESSION_STATE;
  if (!file) return;
  const line = `${JSON.stringify({ version: 1, sessionId, status: "running" })}\n`;
  fs.writeFileSync(`${file}.${process.pid}`, line, { mode: 0o600 });
  fs.renameSync(`${file}.${process.pid}`, file);
}
