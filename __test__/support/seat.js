// The harness: a release of the real Pi in a seat, against a scripted provider. A test runs it in
// print mode, opens it on a terminal, or embeds it in this process.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { mkdirSync } from "node:fs";
import path from "node:path";
import test from "node:test";
import { setTimeout } from "node:timers/promises";
import { pathToFileURL } from "node:url";

import { seatDefaultSessionDir } from "pi-retry-control";

import { sendReply } from "./provider.ts";
import { COMMAND } from "./process.ts";
import { EmbeddedPi } from "./embedded.js";
import {
  RELEASES,
  RETRY_ON,
  ROOT,
  UNAVAILABLE,
  assertIncludes,
  hasEntry,
  readText,
  readJson,
  runProcess,
  startProcess,
  createSandboxWithProvider,
  writeFile,
} from "./index.js";
import { startTerminal } from "./terminal.js";

export const OK = { text: "ok" };
/** A response whose token count exceeds the compaction threshold. */
export const FULL_CONTEXT = { text: "full", promptTokens: 120_000 };
export const TOOL_CALL = { tool: "read", input: { path: "none" } };
/** Settings under which any session has something to compact. */
export const COMPACTION_SETTINGS = { compaction: { keepRecentTokens: 1 } };
export const OVERFLOW = {
  status: 400,
  message: "prompt is too long: 213462 tokens > 200000 maximum",
};

/** `command`, with `input` on its standard input. It keeps the pid, so that signals reach it. */
export const pipeInput = (input, command) => [
  "bash",
  "-c",
  'exec "${@:2}" < <(printf %s "$1")',
  "bash",
  input,
  ...command,
];

export function testEachRelease(name, body) {
  for (const release of RELEASES) test(`${release.version}: ${name}`, (t) => body(t, release));
}

/** The provider answers with `replies`, of which the last repeats, or else always with 503. */
export async function createSeat(t, release, ...replies) {
  const { sandbox, provider } = await createSandboxWithProvider(t, (...request) =>
    seat.respond(...request),
  );
  const seat = new Seat(t, release, sandbox, provider);
  seat.replies = replies.length > 0 ? replies : [UNAVAILABLE];
  return seat;
}

/** A seat whose Pi is embedded, and is not started. */
export async function createEmbeddedPi(
  t,
  release,
  { settings = COMPACTION_SETTINGS, model, env, ...startRunCommand } = {},
) {
  const seat = await createSeat(t, release);
  seat.configure(settings, model);
  Object.assign(seat.launch.env, env);
  return seat.embed(startRunCommand);
}

/** Calls `createEmbeddedPi`, and starts the session. */
export async function startEmbeddedPi(t, release, options = {}) {
  return (await createEmbeddedPi(t, release, options)).start(options);
}

class Seat {
  /** The replies to a summary, if they differ. Any reply can have a `delay`. */
  summaryReplies;
  /** The requests so far, parsed. */
  turns = [];
  summaries = [];
  /** Turns that reached the provider during another, or during an embedded Pi's compaction. */
  overlaps = 0;
  inFlight = 0;

  constructor(t, release, sandbox, provider) {
    Object.assign(this, { t, release, sandbox, provider });
    this.pi = [process.execPath, release.cli];
    this.stateFile = `${sandbox.project}/.cotal/pi-sessions/state.json`;
    mkdirSync(path.dirname(this.stateFile), { recursive: true });
    this.logFile = writeFile(`${sandbox.dir}/log`, "");
    this.badProject = `${sandbox.dir}/bad`;
    this.badFile = writeFile(`${this.badProject}/.pi/settings.json`, RETRY_ON);
  }

  async respond(response, body) {
    const request = JSON.parse(body);
    const isTurn = request.tools?.length > 0;
    (isTurn ? this.turns : this.summaries).push(request);
    if (isTurn && (this.inFlight++ > 0 || this.embeddedPi?.isCompacting)) this.overlaps++;
    const replies = (!isTurn && this.summaryReplies) || this.replies;
    const reply = replies.length > 1 ? replies.shift() : replies[0];
    if (reply.delay) await setTimeout(reply.delay);
    if (isTurn) this.inFlight--;
    sendReply(response, reply, body);
  }

  configure(settings, model) {
    this.sandbox.useProvider(this.provider, settings, model);
  }

  /** Prepared on first use, so that a test can change the operator's files before. */
  get launch() {
    return (this.prepared ??= this.sandbox.prepare({ COTAL_PI_SESSION_STATE: this.stateFile }));
  }

  get options() {
    return { cwd: this.sandbox.project, env: this.launch.env };
  }

  /** Runs Pi with exactly these arguments. */
  runWithoutGate(...args) {
    return runProcess([...this.pi, "--approve", ...args.flat()], this.options);
  }

  /** Runs Pi with the ready extension first. */
  run(...args) {
    return this.runWithoutGate(this.launch.args, ...args);
  }

  openTerminal(...args) {
    const command = [...this.pi, "--approve", ...this.launch.args, ...args.flat()];
    return startTerminal(this.t, command, this.options);
  }

  /** Runs Pi through the `run` command, with `runArgs` before `--` and `args` after it. */
  startRunCommand(runArgs, args, { env, input } = {}) {
    const command = [...COMMAND, "run", "--pi", this.release.cli, ...runArgs, "--", ...args.flat()];
    const options = { cwd: this.sandbox.project, env: { ...this.sandbox.env, ...env } };
    return startProcess(input === undefined ? command : pipeInput(input, command), options);
  }

  /**
   * Makes this process the seat until the test ends, and returns a Pi that is not started. It
   * replaces an earlier one. After `turns` and `summaries`, every reply is "ok".
   */
  async embed({ turns = [], summaries = [] } = {}) {
    this.embeddedPi?.runtime?.session.dispose();
    Object.assign(this, { replies: [...turns, OK], summaryReplies: [...summaries, OK] });
    Object.assign(this, { turns: [], summaries: [], overlaps: 0 });
    this.sdk ??= await EmbeddedPi.enter(this);
    return (this.embeddedPi = new EmbeddedPi(this, this.sdk));
  }

  /**
   * Writes `factory` out as an extension, and returns the arguments that load it. It gets `pi`, and
   * `data` together with `fs`, `sleep`, `log` and an `install` for the gate.
   */
  writeExtension(factory, data = {}, file = `${this.sandbox.dir}/${randomUUID()}.mjs`) {
    const toJson = JSON.stringify;
    const source = `
      import fs from "node:fs";
      import { setTimeout as sleep } from "node:timers/promises";
      import { installRetryGate } from ${toJson(pathToFileURL(`${ROOT}dist/gate/index.js`))};
      const log = (value) => fs.appendFileSync(${toJson(this.logFile)}, JSON.stringify(value) + "\\n");
      export default (pi) => {
        const piVersions = [${toJson(this.release.version)}];
        const install = (options) => installRetryGate(pi, { piVersions, ...options });
        return (${factory})(pi, { fs, sleep, log, install, ...${toJson(data)} });
      };`;
    return ["--extension", writeFile(file, source)];
  }

  /** Print mode has none of the terminal's commands, so this extension registers equivalents. */
  get commandExtension() {
    return this.writeExtension((pi, { fs, sleep }) => {
      const addCommand = (name, handler) => pi.registerCommand(name, { handler });
      addCommand("reload-extensions", (_text, ctx) => ctx.reload());
      addCommand("new-session", (_text, ctx) => ctx.newSession());
      addCommand("switch-session", (file, ctx) => ctx.switchSession(file));
      addCommand("wait", (delay) => sleep(Number(delay)));
      addCommand("enable-retry", async () => {
        fs.mkdirSync(".pi", { recursive: true });
        fs.writeFileSync(".pi/settings.json", '{"retry":{"enabled":true,"baseDelayMs":5}}');
      });
    });
  }

  /** Arguments to put first: Pi reads a project with retry on, which is deleted before any check. */
  get retryInMemory() {
    writeFile(this.sandbox.projectFile, { retry: { enabled: true, baseDelayMs: 5 } });
    return this.writeExtension((_pi, { fs }) => fs.rmSync(".pi", { recursive: true }));
  }

  /** A saved session that belongs to `cwd`. */
  createSavedSession(
    cwd = this.sandbox.project,
    dir = seatDefaultSessionDir(this.launch.seatDir, cwd),
  ) {
    const id = randomUUID();
    const header = { type: "session", version: 3, id, timestamp: new Date().toISOString(), cwd };
    return { id, file: writeFile(`${dir}/${id}.jsonl`, `${JSON.stringify(header)}\n`) };
  }

  get logEntries() {
    return readText(this.logFile)
      .split("\n")
      .filter(Boolean)
      .map((line) => JSON.parse(line));
  }

  get state() {
    return hasEntry(this.stateFile) ? readJson(this.stateFile) : undefined;
  }

  assertEnded(output, fragment, requests, sessionId) {
    assert.equal(new Set(output.match(/pi connector: [^;]+/g)).size, 1, output);
    assertIncludes(output, fragment);
    assert.equal(this.provider.requests.length, requests);
    if (sessionId) assert.deepEqual(this.state, { version: 1, sessionId, status: "quit" });
  }

  assertHealthy({ status, stderr }, requests, expected = 0) {
    assert.doesNotMatch(stderr, /pi connector|Extension error/);
    assert.deepEqual([this.provider.requests.length, status], [requests, expected], stderr);
  }
}
