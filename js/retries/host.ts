// The host of `--retries`. It carries out the decisions of the scheduler in retry/schedule.rs.

import type { RetryScheduler } from "../../index.js";
import { getAddon } from "../addon.js";
import { escapeControlCharacters, formatError, getErrorCode } from "../errors.js";
import type { Gate } from "../gate/gates.js";
import { type Context, getModelName, hasSettleBoundary, isScriptMode } from "../pi/api.js";
import { Deadline } from "../recovery/deadline.js";
import { resumeTurn } from "../recovery/resume.js";
import type { Binding, GateState, Tracker } from "../recovery/tracker.js";
import { appendErrorCode, logError, logWarning } from "../stderr.js";
import type { FailedRun } from "../turn/event.js";
import { type Fallback, dropsImages, resolveFallback } from "./fallbacks.js";
import { findReplacedPrimary, getPrimary, select, selectFallback } from "./selection.js";

export class RetryHost implements GateState {
  readonly #scheduler: RetryScheduler;
  readonly #gate: Gate;
  /** The fallbacks that have credentials, by model name, in the order of the options. */
  readonly #fallbacks = new Map<string, Fallback>();
  readonly #lastFailures = new Map<string, FailedRun>();

  constructor(scheduler: RetryScheduler, gate: Gate) {
    this.#scheduler = scheduler;
    this.#gate = gate;
  }

  get closed(): boolean {
    return this.#gate.closed;
  }

  get hasFallbacks(): boolean {
    return this.#scheduler.fallbackModels.length > 0;
  }

  subscribe(tracker: Tracker): void {
    tracker.subscribe(this, {
      onFailure: (failed, signal) => this.#handleFailure(tracker, failed, signal),
      needsPermanentFailure: () => isOnFallback(tracker),
    });
  }

  /** Call before the first prompt. Resolves the fallbacks, and applies a recorded retry time. */
  async start(binding: Binding): Promise<void> {
    const { ctx } = binding;
    try {
      this.#resolveFallbacks(ctx);
    } catch (error) {
      process.once("exit", () =>
        logError(appendErrorCode(formatError(error), getErrorCode(error))),
      );
      return exitPi(ctx, getAddon().getErrorStatus(getErrorCode(error) ?? ""));
    }
    if (!ctx.model || !this.#scheduler.isBackingOff(getModelName(ctx.model))) return;

    const { line, request } = this.#scheduler.decideStart(this.#listModels(binding));
    this.#log(ctx, line);
    if (!request) return exitPi(ctx, getAddon().EXIT_TRANSIENT);
    await this.#selectModel(binding, request.model);
    await new Deadline(request.delayMs).wait();
  }

  /** Returns to the primary model, unless that is backing off or the turn is being resumed. */
  async startTurn({ binding, turn }: Tracker): Promise<void> {
    const primary = binding && !turn.pendingResume && findReplacedPrimary(binding);
    if (!primary || this.#scheduler.isBackingOff(getModelName(primary.model))) return;
    await select(binding, this.#gate.launch.seatDir, primary);
  }

  #resolveFallbacks(ctx: Context): void {
    const fallbacks = this.#scheduler.fallbackModels.map((name) => resolveFallback(ctx, name));
    for (const fallback of fallbacks) {
      const name = getModelName(fallback.model);
      if (ctx.modelRegistry.hasConfiguredAuth(fallback.model)) this.#fallbacks.set(name, fallback);
      else this.#log(ctx, `the fallback ${name} has no credentials, so it is skipped`);
    }
  }

  async #handleFailure(tracker: Tracker, failed: FailedRun, signal: AbortSignal): Promise<void> {
    const { binding } = tracker;
    if (!binding) return;
    const { failure, error } = failed;
    const details = { ...failure, error };
    const hasProgressed = failure.attempt === 1;
    if (failed.isPermanent && !isOnFallback(tracker)) {
      // By now an extension can have selected another model.
      const { model } = failure;
      const { line } = this.#scheduler.decideRetry(model, details, hasProgressed, [model]);
      return this.#log(binding.ctx, line);
    }
    // Before 0.87.0, print mode has moved on by the time that a summary is known to have failed.
    const isTooLate =
      !tracker.wait && isScriptMode(binding.ctx) && !hasSettleBoundary(tracker.session);
    if (signal.aborted || isTooLate) return;

    const model = getModelName(binding.ctx.model!);
    const models = this.#listModels(binding);
    this.#lastFailures.set(model, failed);
    const { line, request } = this.#scheduler.decideRetry(model, details, hasProgressed, models);
    this.#log(binding.ctx, line);
    if (!request) {
      // A fallback's failure must not hide that a later attempt can succeed on another model.
      const cause = models
        .map((name) => this.#lastFailures.get(name))
        .find((it) => it?.isRetryable);
      return tracker.dispatchEvent({ type: "retries_stopped", cause: cause ?? failed });
    }
    await this.#selectModel(binding, request.model);
    await resumeTurn(this, () => tracker, { delayMs: request.delayMs, signal });
  }

  /** Returns the names of the primary model and of the fallbacks that suit the conversation. */
  #listModels(binding: Binding): string[] {
    const primary = getPrimary(binding).model;
    const fallbacks = [...this.#fallbacks.values()]
      .map(({ model }) => model)
      .filter((model) => !dropsImages(binding.ctx, primary, model));
    return [...new Set([primary, ...fallbacks].map(getModelName))];
  }

  async #selectModel(binding: Binding, name: string): Promise<void> {
    if (name === getModelName(binding.ctx.model!)) return;
    const { seatDir } = this.#gate.launch;
    const primary = getPrimary(binding);
    if (name === getModelName(primary.model)) return select(binding, seatDir, primary);

    const { model, thinkingLevel: optionLevel } = this.#fallbacks.get(name)!;
    const settingsLevel = binding.pi.getSettings?.().modelThinkingLevels?.[name];
    const thinkingLevel = optionLevel ?? settingsLevel ?? primary.thinkingLevel;
    return selectFallback(binding, seatDir, { model, thinkingLevel });
  }

  #log(ctx: Context, line: string): void {
    const { jobId } = this.#scheduler;
    // Pi's terminal interface would overwrite a line on standard error.
    if (ctx.mode === "tui") ctx.ui.notify(escapeControlCharacters(line), "warning");
    else logWarning(jobId === null ? line : `job ${jobId}: ${line}`);
  }
}

function isOnFallback({ binding }: Tracker): boolean {
  return binding !== undefined && findReplacedPrimary(binding) !== undefined;
}

/** Call in `session_start`, and return the result, which never settles. */
function exitPi(ctx: Context, status: number): Promise<never> {
  process.once("exit", () => (process.exitCode = status));
  // Only Pi's own shutdown restores the terminal.
  if (ctx.mode === "tui") ctx.shutdown();
  else process.exit();
  return new Promise(() => {});
}
