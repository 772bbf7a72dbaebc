// A driver in the shape of Cotal's, which has its own delivery, acknowledgement and redelivery. Of a
// turn's recovery it knows only `agent_end`, Pi's abort signal and `gate.isResuming`.

import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { installRetryGate } from "pi-retry-control/gate";

const BACKOFF_MS = [250, 1000, 4000, 16_000];

const listInbox = () => fs.readdirSync(".inbox").toSorted();

export default function registerDriver(pi) {
  const stopping = new AbortController();
  const gate = installRetryGate(pi, {
    key: "driver",
    piVersions: "verified",
    onFailure({ transient, attempt, retryAfterMs = 0 }, { signal }) {
      if (!transient) return undefined;
      const backoffMs = BACKOFF_MS[attempt - 1];
      if (!backoffMs) return sleep(retryAfterMs, undefined, { signal }).catch(() => {});
      return gate.resume({ delayMs: Math.max(backoffMs, retryAfterMs), signal: stopping.signal });
    },
  });

  /** The messages that Pi has been given, and those of them that a request has contained. */
  let sentIds = [];
  let requestedIds = [];
  /** The messages that start no turn, because they preceded an abort. */
  let heldIds = [];
  let pollTimer;

  function deliverMessages(ctx) {
    const ids = listInbox().filter((id) => !sentIds.includes(id));
    if (ctx.signal?.aborted || ids.every((id) => heldIds.includes(id))) return;
    sentIds.push(...ids);
    const message = { customType: "inbox", content: ids.join("\n"), display: true };
    pi.sendMessage(message, { triggerTurn: true, deliverAs: "steer" });
  }

  pi.on("session_start", ({ reason }, ctx) => {
    fs.mkdirSync(".inbox", { recursive: true });
    if (reason !== "startup") heldIds = listInbox();
    pollTimer = setInterval(deliverMessages, 50, ctx);
  });
  pi.on("session_shutdown", () => clearInterval(pollTimer));

  // A restart redelivers every message, so a request drops each repeated copy.
  pi.on("context", ({ messages }) => {
    requestedIds = [];
    const removeCopies = (message) => {
      if (message.customType !== "inbox") return message;
      const ids = message.content.split("\n").filter((id) => !requestedIds.includes(id));
      requestedIds.push(...ids);
      return ids.length > 0 ? { ...message, content: ids.join("\n") } : [];
    };
    return { messages: messages.flatMap(removeCopies) };
  });

  pi.on("agent_end", ({ messages }, ctx) => {
    if (gate.isResuming) return;
    if (ctx.signal.aborted) {
      heldIds = listInbox();
      sentIds = [...requestedIds];
    } else if (messages.at(-1).stopReason === "stop") {
      for (const id of requestedIds) fs.rmSync(`.inbox/${id}`, { force: true });
    }
  });

  pi.registerCommand("stop", {
    async handler(_text, ctx) {
      stopping.abort();
      ctx.shutdown();
    },
  });
}
