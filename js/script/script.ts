// One run of print or JSON mode. It stops at the first prompt without an answer, and sets the exit
// status inside Pi, so that a wrapper passes it on.

import type { JobAttempt } from "../../index.js";
import { getAddon } from "../addon.js";
import { escapeControlCharacters, formatError, getErrorCode } from "../errors.js";
import {
  type Context,
  type SessionManager,
  findLastResponse,
  getRecentHistory,
  isDisposed,
} from "../pi/api.js";
import { findBlockingFailure, findFinalFailure } from "../recovery/final-failure.js";
import type { GateState, Tracker } from "../recovery/tracker.js";
import { appendErrorCode, logError, logWarning, writeLine } from "../stderr.js";
import { classifyTurn } from "../turn/outcome.js";
import { EXIT_FAILURE, EXIT_USAGE, type StopReason, getExitStatus } from "./exit-status.js";
import { SIGTERM_STATUS, observeSignal, shutDownPi } from "./process.js";
import { createSessionSnapshot, getSessionPosition } from "./session.js";

/** The current session. `manager` stays usable after Pi has disposed of `ctx`. */
export interface ScriptSession {
  ctx: Context;
  manager: SessionManager;
  tracker: Tracker;
}

export class Script {
  /** A command among the prompts can replace it. */
  session: ScriptSession;
  /** Whether a run has started since the last {@link checkLastTurn}. */
  hasUncheckedTurn = false;
  hasSuccessfulResponse = false;
  hasShutDown = false;
  readonly gate: GateState;
  readonly #isTextMode: boolean;
  #attempt?: JobAttempt;
  #stopReason?: StopReason;
  /** Whether the SIGTERM that ends Pi is this script's own. */
  #isTerminating = false;

  /** `jobVariable` enables a job. If the job rejects the attempt, this exits the process. */
  constructor(session: ScriptSession, gate: GateState, jobVariable: string | null) {
    this.session = session;
    this.gate = gate;
    this.#isTextMode = session.ctx.mode === "print";
    // Pi dies of SIGINT without stopping its tools, which would overlap the job's next attempt.
    const signals: NodeJS.Signals[] = ["SIGTERM", "SIGHUP"];
    if (jobVariable !== null) signals.push("SIGINT");
    for (const signal of signals) observeSignal(signal, () => this.#handleSignal(signal));
    process.once("exit", () => this.#handleExit());

    if (jobVariable === null) return;
    try {
      const snapshot = createSessionSnapshot(session.manager);
      const piArgs = process.argv.slice(2);
      this.#attempt = new (getAddon().JobAttempt)(jobVariable, piArgs, snapshot, process.env);
    } catch (error) {
      // Only an exit keeps Pi from running a command in its first prompt.
      this.#stopOnError(error);
      process.exit();
    }
  }

  get isJob(): boolean {
    return this.#attempt !== undefined;
  }

  get stopReason(): StopReason | undefined {
    return this.#stopReason;
  }

  stop(reason: StopReason): void {
    this.#stopReason ??= reason;
  }

  /** Stops if a request has failed for good. Pi can still recover from an overflow in a turn. */
  checkFailures(): void {
    const failedRun = findBlockingFailure(this.session.tracker);
    if (failedRun) this.stop({ type: "failure", failedRun });
  }

  /** Stops unless the last turn of this process was answered. Call when that turn is over. */
  checkLastTurn(): void {
    this.checkFailures();
    if (!this.hasUncheckedTurn) return;
    this.hasUncheckedTurn = false;
    const { tracker, manager } = this.session;
    const failedRun = findFinalFailure(tracker);
    if (failedRun) this.stop({ type: "failure", failedRun });
    if (classifyTurn(getRecentHistory(manager)) !== "answered") this.stop({ type: "unanswered" });
  }

  /** Calls `update` if there is a job and the script has not stopped. An exception stops it. */
  updateJob<Result>(update: (attempt: JobAttempt) => Result): Result | undefined {
    if (!this.#attempt || this.#stopReason) return undefined;
    try {
      const result = update(this.#attempt);
      this.#attempt.takeNotices().forEach(logWarning);
      return result;
    } catch (error) {
      this.#stopOnError(error);
      return undefined;
    }
  }

  /** Call in an `input` handler, and return the result. */
  terminate(): Promise<never> {
    this.#isTerminating = true;
    return shutDownPi();
  }

  #stopOnError(error: unknown): number {
    const code = getErrorCode(error);
    logError(appendErrorCode(formatError(error), code));
    const status = code && getAddon().JobAttempt.isUsageCode(code) ? EXIT_USAGE : EXIT_FAILURE;
    this.stop({ type: "error", status });
    return status;
  }

  #handleSignal(signal: NodeJS.Signals): void {
    this.checkFailures();
    this.stop({ type: "signal", signal });
    // Pi 0.79.10 kills a tool without aborting its run, and then takes the tool for successful.
    const { ctx } = this.session;
    if (!isDisposed(ctx)) ctx.abort();
  }

  #handleExit(): void {
    this.checkLastTurn();
    const actualStatus = Number(process.exitCode ?? 0);
    const piStatus = this.#isTerminating && actualStatus === SIGTERM_STATUS ? 0 : actualStatus;
    this.#logStopReason(piStatus);
    const status = this.#finishJob(getExitStatus(this.#stopReason, piStatus));
    if (status !== actualStatus) process.exitCode = status;
  }

  /** Reports a failed or unanswered turn, unless Pi has done so. */
  #logStopReason(piStatus: number): void {
    if (this.#stopReason?.type === "unanswered" && piStatus === 0) {
      const fix = "remove the extension that ended it, or run the command again";
      const message = `a turn was aborted or did not complete; ${fix}`;
      logError(appendErrorCode(message, "ERR_PI_JOB_UNFINISHED"));
    }
    if (this.#stopReason?.type === "failure" && this.#isTextMode) {
      // Pi prints only the error of the last response, which can be that of a later, aborted run.
      const { error } = this.#stopReason.failedRun;
      const lastResponse = findLastResponse(getRecentHistory(this.session.manager));
      const isPrinted = piStatus === EXIT_FAILURE && lastResponse?.errorMessage === error;
      if (!isPrinted) writeLine(escapeControlCharacters(error));
    }
  }

  /** Returns `status`, or the status of an error that keeps a job from succeeding. */
  #finishJob(status: number): number {
    const stopReason = this.#stopReason;
    const failedRun = stopReason?.type === "failure" ? stopReason.failedRun : undefined;
    try {
      this.#attempt?.finish({
        isSuccess: status === 0 && !this.gate.closed,
        isAnswered: stopReason === undefined,
        hasShutDown: this.hasShutDown,
        hasSuccessfulResponse: this.hasSuccessfulResponse,
        failure: failedRun && { ...failedRun.failure, error: failedRun.error },
        position: getSessionPosition(this.session.manager),
      });
      return status;
    } catch (error) {
      // A stopped attempt has reported its first error already.
      if (stopReason?.type === "error") return status;
      const errorStatus = this.#stopOnError(error);
      return status === 0 ? errorStatus : status;
    }
  }
}
