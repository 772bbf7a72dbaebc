// Runs a host with an inbox on a terminal, and checks every request at the provider.

import assert from "node:assert/strict";
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { build } from "esbuild";

import { ROOT, readText, waitUntil, writeFile } from "./index.js";
import { sendReply } from "./provider.ts";
import { getPrompts, registerBriefHook } from "./resumes.js";
import { COMPACTION_SETTINGS, OK, createSeat } from "./seat.js";

export const ESCAPE = "\u001b";

/** Replaces each host's own backoff, which would take 21 s to exhaust. */
export const BACKOFF_MS = [250, 250];

/** Three of a host's poll intervals. */
const DELIVERY_MS = 150;

const findMessageIds = (text) => text.match(/mail-\d+/g) ?? [];

/** Logs each process id, and starts a turn from a timer when the file `timer` appears. */
function registerBystander(pi, { log, fs: { existsSync, rmSync } }) {
  let timer;
  const startTurn = () => {
    if (!existsSync("timer")) return;
    pi.sendMessage({ customType: "timer", content: "a timer's turn" }, { triggerTurn: true });
    rmSync("timer");
  };
  pi.on("session_start", () => {
    log(process.pid);
    timer = setInterval(startTurn, 50);
  });
  pi.on("session_shutdown", () => clearInterval(timer));
}

async function bundleHost(file, outfile) {
  const source = readText(ROOT + file);
  const contents = source.replace("[250, 1000, 4000, 16_000]", JSON.stringify(BACKOFF_MS));
  assert.notEqual(contents, source);
  const stdin = { contents, resolveDir: ROOT, loader: "ts" };
  await build({ stdin, outfile, bundle: true, format: "esm", platform: "node" });
}

export class InboxHost {
  /** The provider's next replies, after which it answers. `retryAfter` is in seconds. */
  replies = [];
  sentIds = [];
  /** The messages that were in an answered request, which can be that of a summary. */
  #answeredIds = new Set();
  #violations = [];
  /** The earliest permitted time of the next request. It is infinite after an Escape. */
  #notBefore = 0;
  #sessionId = "first";

  /** `resumesAfterRestart` is false for a host that redelivers at once. */
  static async start(t, release, { file, inbox = ".inbox", resumesAfterRestart }) {
    const host = new InboxHost();
    const seat = await createSeat(t, release, (response, body) => host.#respond(response, body));
    seat.summaryReplies = [(response, body) => host.#summarize(response, body)];
    seat.configure(COMPACTION_SETTINGS);
    const outfile = `${seat.sandbox.dir}/host.mjs`;
    await bundleHost(file, outfile);
    const otherArgs = [registerBriefHook, registerBystander].map((it) => seat.writeExtension(it));
    Object.assign(host, { seat, resumesAfterRestart, summaryReply: OK });
    host.args = ["--extension", outfile, ...otherArgs.flat()];
    host.inbox = `${seat.sandbox.project}/${inbox}`;
    await host.#launchPi();
    return host;
  }

  /** Moves a new message into the inbox, and returns its id. */
  sendMessage() {
    const id = `mail-${this.sentIds.length + 100}`;
    this.sentIds.push(id);
    if (this.#notBefore === Infinity) this.#notBefore = 0;
    fs.renameSync(writeFile(`${this.seat.sandbox.dir}/temporary`, id), `${this.inbox}/${id}`);
    return id;
  }

  /** Sends a message, and waits until the provider has received a request for each of `replies`. */
  async sendMessageWithReplies(...replies) {
    this.replies.push(...replies);
    this.sendMessage();
    await waitUntil(() => this.replies.length === 0, "the requests");
  }

  /** Sends a message whose request stays open. Returns the function that replies to it. */
  async startRequest() {
    const reply = Promise.withResolvers();
    await this.sendMessageWithReplies(reply.promise);
    return reply.resolve;
  }

  /** Sends a message while Pi is busy, and gives the host the time to steer it. */
  async steerMessage() {
    this.sendMessage();
    await sleep(DELIVERY_MS);
  }

  /** Sends a message that gets a 429, and waits for the countdown. */
  async startCountdown(retryAfter) {
    const offset = this.terminal.raw.length;
    await this.sendMessageWithReplies({ status: 429, retryAfter });
    await this.waitForCountdown(offset);
  }

  waitForCountdown(offset) {
    return this.terminal.waitForText("failed with HTTP 429. Resuming in", offset);
  }

  async startTimerTurn() {
    const file = writeFile(`${this.seat.sandbox.project}/timer`, "");
    await waitUntil(() => !fs.existsSync(file), "the timer");
  }

  async waitForAnswer() {
    const id = this.sentIds.at(-1);
    await waitUntil(() => this.#answeredIds.has(id), `the answer to ${id}`);
    await waitUntil(() => this.listInbox().length === 0, "an empty inbox");
  }

  listInbox() {
    return fs.readdirSync(this.inbox);
  }

  /** Calls `cancel`, which presses Escape by default, and forbids requests until the next message. */
  async cancelTurn(cancel = () => this.terminal.sendKeys(ESCAPE)) {
    const countAborts = () => this.readSessions().join("").split('aborted"').length;
    const abortCount = countAborts();
    this.forbidRequests();
    await cancel();
    await waitUntil(() => countAborts() > abortCount, "the abort");
    await this.waitForStrayRequests();
  }

  forbidRequests() {
    this.#notBefore = Infinity;
  }

  allowRequests() {
    this.#notBefore = 0;
  }

  waitForStrayRequests() {
    return sleep(2 * BACKOFF_MS[0]);
  }

  /** Ends Pi with `signal`, or waits for its exit, and launches it again on the same session. */
  async restartPi(signal) {
    if (signal) process.kill(this.seat.logEntries.at(-1), signal);
    await this.terminal.status;
    if (!this.resumesAfterRestart) this.allowRequests();
    await this.#launchPi();
  }

  /** Like `restartPi`, but on a new session. */
  replaceSeat() {
    this.#sessionId = `after-${this.sentIds.length}`;
    this.allowRequests();
    return this.restartPi("SIGTERM");
  }

  /** Runs `/new`, and then replaces the seat, so that later restarts know the session's id. */
  async startNewSession() {
    await this.terminal.submit("/new", "New session");
    this.forbidRequests();
    await this.waitForStrayRequests();
    assert.deepEqual(this.listInbox(), [this.sentIds.at(-1)]);
    await this.replaceSeat();
  }

  readSessions() {
    return fs.globSync(`${this.seat.sandbox.operatorDir}/sessions/*/*.jsonl`).map(readText);
  }

  /** No request has broken a rule, and every message is either answered or still in the inbox. */
  assertNoViolation() {
    const pendingIds = this.listInbox();
    const isLost = (id) => !pendingIds.includes(id) && !this.#answeredIds.has(id);
    assert.deepEqual([this.#violations, this.sentIds.filter(isLost)], [[], []]);
    assert.doesNotMatch(this.terminal.text, /pi connector|Extension .*error/);
  }

  async #launchPi() {
    const startCount = this.seat.logEntries.length;
    this.terminal = this.seat.openTerminal(this.args, "--session-id", this.#sessionId);
    await waitUntil(() => this.seat.logEntries.length > startCount, "session_start");
  }

  #checkTime(description) {
    const earlyMs = this.#notBefore - performance.now();
    if (earlyMs > 0) this.#violations.push(`${description} is ${earlyMs} ms early`);
  }

  #summarize(response, body) {
    this.#checkTime("a summary");
    if (this.summaryReply === OK) for (const id of findMessageIds(body)) this.#answeredIds.add(id);
    sendReply(response, this.summaryReply);
  }

  async #respond(response, body) {
    const ids = findMessageIds(getPrompts(JSON.parse(body)).join());
    this.#checkTime(`the request for ${ids}`);
    // This detects both a repeated and a reordered message.
    if (ids.some((id, index) => id <= ids[index - 1]))
      this.#violations.push(`a request has ${ids}`);

    const reply = await (this.replies.shift() ?? OK);
    if (reply.text) {
      for (const id of ids) this.#answeredIds.add(id);
    } else if (!reply.tool && reply.status !== 401) {
      const delayMs = Math.max(BACKOFF_MS[0], (reply.retryAfter ?? 0) * 1000);
      this.#notBefore = performance.now() + delayMs;
    }
    if (reply.retryAfter) response.setHeader("retry-after", reply.retryAfter);
    sendReply(response, reply);
  }
}
