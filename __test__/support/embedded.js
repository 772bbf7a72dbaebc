// The part of the harness that runs a seat's Pi in this process, through its SDK. See `Seat.embed`.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { setImmediate } from "node:timers/promises";

import { installRetryGate } from "pi-retry-control/gate";

import { SHARED_STATE_KEY } from "../../dist/shared-state.js";
import { setProcessEnv, assertIncludes, waitUntil } from "./index.js";

export const TRIGGER_MESSAGE = [
  { customType: "kick", content: "kick", display: true },
  { triggerTurn: true },
];

export class EmbeddedPi {
  key = randomUUID();
  /** The lines on standard error, and the arguments of each call to `terminate`. */
  stderrLines = [];
  reasons = [];
  /** The session's events, the exceptions from handlers, and the arguments of `onFailure`. */
  events = [];
  errors = [];
  failures = [];
  /** The number of requests that passed the gate's handlers. */
  passedRequestCount = 0;
  /** The number of requests from Pi's own retry that reached the provider. */
  retries = 0;

  static async enter(seat) {
    const { t, release, sandbox, launch } = seat;
    const sdk = await import(`${path.dirname(release.cli)}/index.js`);
    // The gate caches the running Pi per process, and this process runs several releases.
    delete globalThis[SHARED_STATE_KEY]?.runningPi;
    setProcessEnv(t, { ...launch.env, PI_CODING_AGENT: "true" }, sandbox.project);
    const [{ writeSync }, { setTimeout }] = [fs, globalThis];
    t.mock.method(fs, "writeSync", (descriptor, text, ...rest) =>
      descriptor === 2
        ? void seat.embeddedPi.stderrLines.push(`${text}`)
        : writeSync(descriptor, text, ...rest),
    );
    // A closed gate delays a reload by 5 s to let the process exit, which it does not do here.
    t.mock.method(globalThis, "setTimeout", (run, delay, ...rest) =>
      setTimeout(run, delay === 5000 ? 5 : delay, ...rest),
    );
    t.after(() => seat.embeddedPi.runtime?.session.dispose());
    return sdk;
  }

  constructor(seat, sdk) {
    Object.assign(this, { seat, sdk });
  }

  get session() {
    return this.runtime.session;
  }

  /** Returns a saved session with two exchanges, the last of which reports `tokens`. */
  seedHistory(cwd = this.seat.sandbox.project, tokens = 900) {
    const manager = this.sdk.SessionManager.create(cwd);
    const model = { api: "openai-completions", provider: "lab", model: "m" };
    for (const input of [10, tokens]) {
      const cost = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0, total: 0 };
      const usage = { ...cost, input, totalTokens: input, cost };
      const [content, timestamp] = [[{ type: "text", text: "an answer" }], Date.now()];
      manager.appendMessage({ role: "user", content: "a question", timestamp });
      const response = { role: "assistant", content, stopReason: "stop", usage, timestamp };
      manager.appendMessage({ ...response, ...model });
    }
    return manager;
  }

  async start({ sessionManager, settingsManager, gate, driver = {}, ...options } = {}) {
    const { sdk, seat } = this;
    const { extensions = [], bind = true, screen } = options;
    const installGate = (pi) => {
      this.pi = driver.pi = pi;
      this.gate = driver.gate = installRetryGate(pi, {
        key: this.key,
        piVersions: [seat.release.version],
        terminate: (reason) => this.reasons.push(reason),
        onFailure: driver.onFailure ?? ((failure) => this.failures.push(failure)),
        ...gate,
      });
      pi.on("context", () => void this.passedRequestCount++);
      pi.registerCommand("kick", { handler: async () => pi.sendMessage(...TRIGGER_MESSAGE) });
    };
    const createRuntime = async ({ cwd, ...session }) => {
      const resourceLoaderOptions = { extensionFactories: [installGate, ...extensions] };
      const settings = { cwd, settingsManager, resourceLoaderOptions };
      const services = await sdk.createAgentSessionServices(settings);
      const created = await sdk.createAgentSessionFromServices({ ...session, services });
      created.session.subscribe((event) => this.events.push(event));
      assert.deepEqual(services.resourceLoader.getExtensions().errors, []);
      return { ...created, services, diagnostics: [] };
    };
    sessionManager ??= sdk.SessionManager.create(process.cwd());
    const runtimeOptions = {
      cwd: sessionManager.getCwd(),
      agentDir: sdk.getAgentDir(),
      sessionManager,
    };
    this.runtime = await sdk.createAgentSessionRuntime(createRuntime, runtimeOptions);
    if (bind) {
      const rebindSession = () =>
        this.session.bindExtensions({ ...screen, onError: ({ error }) => this.errors.push(error) });
      this.runtime.setRebindSession(rebindSession);
      await rebindSession();
    }
    return this;
  }

  /** Turns retry on in Pi's memory alone, and counts the `retries`. */
  enableRetry() {
    const { session, seat } = this;
    session.settingsManager.applyOverrides({ retry: { enabled: true, baseDelayMs: 10 } });
    // Pi starts its retry right after the backoff, which identifies that run.
    const [prepareRetry, continueRun] = [session["_prepareRetry"], session.agent.continue];
    let isDue = false;
    session["_prepareRetry"] = async (response) =>
      (isDue = await prepareRetry.call(session, response));
    session.agent.continue = async () => {
      const isRetry = isDue && !session.agent.state.isStreaming;
      const before = seat.turns.length;
      isDue = false;
      await continueRun.call(session.agent);
      if (isRetry) this.retries += seat.turns.length - before;
    };
  }

  /** Sends each prompt, and waits for `gate.idle()`. */
  async prompt(...prompts) {
    for (const prompt of prompts) await this.session.prompt(prompt);
    await this.gate.idle();
    return this;
  }

  /** Starts a turn with a custom message, as Cotal does. */
  send(content) {
    const message = { customType: "inbox", content, display: true };
    this.pi.sendMessage(message, { triggerTurn: true, deliverAs: "steer" });
  }

  /** Calls `send`, and waits for `gate.idle()`. */
  async deliverMessage(content) {
    this.send(content);
    await this.gate.idle();
    return this;
  }

  /** Resumes a turn, which must succeed, and waits for its end. */
  async resume() {
    assert.equal(await this.gate.resume(), true);
    await this.gate.idle();
  }

  /** Starts another Pi on a copy of the session file, as if this one had been killed. */
  async restart(options = {}) {
    const { sessionFile } = this.session;
    const copy = `${path.dirname(sessionFile)}/${randomUUID()}.jsonl`;
    fs.copyFileSync(sessionFile, copy);
    const restartedPi = await this.seat.embed(options);
    return restartedPi.start({ ...options, sessionManager: this.sdk.SessionManager.open(copy) });
  }

  /** Starts a turn that may be parked, and waits until it ends or the gate closes. */
  async startTurn(text = "typed") {
    const turn = { hasEnded: false };
    void this.session.prompt(text).finally(() => (turn.hasEnded = true));
    await waitUntil(() => turn.hasEnded || this.gate.closed);
    await this.drainEventLoop();
  }

  /** Lets a turn that has started reach `context`, where it is counted unless it is parked. */
  async drainEventLoop() {
    for (let round = 0; round < 20; round++) await setImmediate();
  }

  getEvents(type) {
    return this.events.filter((event) => event.type === type);
  }

  get isCompacting() {
    // Pi ends a second overflow's compaction without having started it.
    const ends = this.getEvents("compaction_end").filter(
      (it) => !/after one/.test(it.errorMessage),
    );
    return this.getEvents("compaction_start").length > ends.length;
  }

  get isBusy() {
    return this.session.isStreaming || this.isCompacting;
  }

  assertClosed(fragment, turns = 0) {
    assert.deepEqual([this.passedRequestCount, this.seat.provider.requests.length], [turns, turns]);
    assert.deepEqual([this.gate.closed, this.reasons.length, this.errors], [true, 1, []]);
    assertIncludes(this.reasons[0], fragment);
    assert.match(this.reasons[0], /^pi connector: /);
    assert.equal(this.stderrLines[0], `${this.reasons[0]}\n`);
  }

  assertQuit(sessionId = this.session.sessionId) {
    const line = `${JSON.stringify({ version: 1, sessionId, status: "quit" })}\n`;
    assert.equal(fs.readFileSync(this.seat.stateFile, "utf8"), line);
  }

  assertOpen(turns) {
    assert.deepEqual([this.stderrLines, this.errors, this.gate.closed], [[], [], false]);
    assert.equal(this.seat.turns.length, turns);
  }
}
