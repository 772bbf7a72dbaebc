// One run of print or JSON mode. It stops at the first prompt without an answer, and sets the exit
// status inside Pi, so that a wrapper passes it on.

import type { JobAttempt } from "../../index.js";
import { getAddon } from "../addon.js";
import { escapeControlCharacters, formatError, getErrorCode } from "../errors.js";
import type { Launch } from "../gate/variables.js";
import {
  type Context,
  type SessionManager,
  findLastResponse,
  getRecentHistory,
  isDisposed,
} from "../pi/api.js";
import { observeSignal } from "../pi/signals.js";
import { findBlockingFailure, findFinalFailure } from "../recovery/final-failure.js";
import type { GateState, Tracker } from "../recovery/tracker.js";
import { EX_CONFIG, appendErrorCode, logError, logWarning, writeLine } from "../stderr.js";
import { classifyTurn } from "../turn/outcome.js";
import { type StopReason, getExitStatus } from "./exit-status.js";
import { SIGTERM_STATUS, shutDownPi } from "./process.js";
import { getSessionPosition } from "./session.js";

/** The current session. `manager` stays usable after Pi has disposed of `ctx`. */
interface ScriptSession {
  ctx: Context;
  manager: SessionManager;
  tracker: Tracker;
}

export class Script {
  readonly gate: GateState;
  readonly #signals: NodeJS.Signals[] = ["SIGTERM", "SIGHUP"];
  readonly #attempt?: JobAttempt;
  /** Absent until print or JSON mode starts. A command among the prompts can replace it. */
  #session?: ScriptSession;
  #stopReason?: StopReason;
  #isTextMode = false;
  #hasRun = false;
  /** Whether a run has started since the last {@link checkLastTurn}. */
  #hasUncheckedTurn = false;
  #hasShutDown = false;
  /** Whether the SIGTERM that ends Pi is this script's own. */
  #isTerminating = false;

  /** If `launch` has a job that this process cannot take over, this exits the process. */
  constructor(gate: GateState, launch: Launch) {
    this.gate = gate;
    // Pi dies of SIGINT without stopping its tools, which would overlap the job's next attempt.
    if (launch.job || launch.retries) this.#signals.push("SIGINT");
    try {
      if (launch.job) this.#attempt = new (getAddon().JobAttempt)(launch.job);
    } catch (error) {
      process.exit(this.#stopOnError(error));
    }
    process.once("exit", () => {
      if (this.hasStarted) this.#handleExit();
      this.#logContinueNotice();
      this.#attempt?.release();
    });
  }

  get hasStarted(): boolean {
    return this.#session !== undefined;
  }

  get session(): ScriptSession {
    return this.#session!;
  }

  get isJob(): boolean {
    return this.#attempt !== undefined;
  }

  get stopReason(): StopReason | undefined {
    return this.#stopReason;
  }

  startSession(session: ScriptSession): void {
    for (const signal of this.#signals.splice(0)) {
      observeSignal(signal, () => this.#handleSignal(signal));
    }
    this.#session = session;
    this.#isTextMode = session.ctx.mode === "print";
  }

  startRun(): void {
    this.#hasRun = true;
    this.#hasUncheckedTurn = true;
  }

  stop(reason: StopReason): void {
    this.#stopReason ??= reason;
  }

  /** Stops if a further request would be a retry that nobody has asked for. */
  checkFailures(): void {
    const failedRun = this.#session && findBlockingFailure(this.#session.tracker);
    if (failedRun) this.stop({ type: "failure", failedRun });
  }

  /** Stops unless the last turn of this process was answered. Call when that turn is over. */
  checkLastTurn(): void {
    this.checkFailures();
    if (!this.#session || !this.#hasUncheckedTurn) return;
    this.#hasUncheckedTurn = false;
    const { tracker, manager } = this.#session;
    const failedRun = findFinalFailure(tracker);
    if (failedRun) this.stop({ type: "failure", failedRun });
    if (classifyTurn(getRecentHistory(manager)) !== "answered") this.stop({ type: "unanswered" });
  }

  /** Calls `update` if there is a job and the script is running. An exception stops the script. */
  updateJob<Result>(update: (attempt: JobAttempt) => Result): Result | undefined {
    if (!this.#attempt || !this.hasStarted || this.#stopReason) return undefined;
    try {
      return update(this.#attempt);
    } catch (error) {
      this.#stopOnError(error);
      return undefined;
    }
  }

  /** Call in an `input` handler, and return the result. */
  terminate(): Promise<never> {
    this.#isTerminating = true;
    return shutDownPi(() => this.#hasShutDown);
  }

  /** Call when Pi quits. An extension can keep the process alive after that. */
  shutDown(): void {
    if (!this.hasStarted) return;
    this.checkLastTurn();
    this.#hasShutDown = true;
    this.#recordOutcome(0, false);
  }

  #stopOnError(error: unknown): number {
    const code = getErrorCode(error);
    logError(appendErrorCode(formatError(error), code));
    const status = getAddon().getErrorStatus(code ?? "");
    this.stop({ type: "error", status });
    return status;
  }

  #handleSignal(signal: NodeJS.Signals): void {
    this.stop({ type: "signal", signal });
    // Pi 0.79.10 kills a tool without aborting its run, and then takes the tool for successful.
    const { ctx } = this.session;
    if (!isDisposed(ctx)) ctx.abort();
    // The default action of SIGINT skips the `exit` event.
    if (signal !== "SIGINT") return;
    this.#recordOutcome(getExitStatus({ type: "signal", signal }, 0), false);
    this.#logContinueNotice();
  }

  #handleExit(): void {
    this.checkLastTurn();
    const actualStatus = Number(process.exitCode ?? 0);
    const piStatus = this.#isTerminating && actualStatus === SIGTERM_STATUS ? 0 : actualStatus;
    this.#logStopReason(piStatus);
    const status = this.#recordOutcome(piStatus, true);
    if (status !== actualStatus) process.exitCode = status;
  }

  /** Reports a failed or unanswered turn, unless Pi has done so. */
  #logStopReason(piStatus: number): void {
    if (this.#stopReason?.type === "unanswered" && piStatus === 0) {
      const turn = this.#attempt ? `a turn of the job "${this.#attempt.getId()}"` : "a turn";
      const fix = "remove the extension that ended it, or run the command again";
      const message = `${turn} was aborted or did not complete; ${fix}`;
      logError(appendErrorCode(message, "ERR_PI_JOB_UNFINISHED"));
    }
    if (this.#stopReason?.type === "failure" && this.#isTextMode) {
      // Pi prints only the error of the last response, which can be that of a later, aborted run.
      const { error } = this.#stopReason.failedRun;
      const lastResponse = findLastResponse(getRecentHistory(this.session.manager));
      const isPrinted =
        piStatus === getAddon().EXIT_FAILURE && lastResponse?.errorMessage === error;
      if (!isPrinted) writeLine(escapeControlCharacters(error));
    }
  }

  #logContinueNotice(): void {
    const notice = this.#attempt?.getContinueNotice();
    if (notice) logWarning(notice);
  }

  /** Returns the exit status, which is that of an error if one keeps a job from succeeding. */
  #recordOutcome(piStatus: number, isExiting: boolean): number {
    const stopReason = this.#stopReason;
    const exitStatus = this.gate.closed ? EX_CONFIG : getExitStatus(stopReason, piStatus);
    try {
      if (stopReason?.type === "failure") {
        const { failure, error } = stopReason.failedRun;
        this.#attempt?.setFailure(JSON.stringify({ ...failure, error: error.toWellFormed() }));
      }
      this.#attempt?.recordOutcome({
        exitStatus,
        isExiting,
        isAnswered: stopReason === undefined && !this.gate.closed,
        hasShutDown: this.#hasShutDown,
        hasRun: this.#hasRun,
        position: getSessionPosition(this.session.manager),
      });
      return exitStatus;
    } catch (error) {
      // The call at the exit reports the error, unless the attempt has reported another one.
      if (!isExiting || stopReason?.type === "error") return exitStatus;
      const errorStatus = this.#stopOnError(error);
      return exitStatus === 0 ? errorStatus : exitStatus;
    }
  }
}
