// The state that all gates of one Pi session share: the turn state, and which failures each gate has
// been notified of. A tracker persists across reloads, as the session does.

import { AsyncLocalStorage } from "node:async_hooks";

import {
  type Actions,
  type Context,
  type GateContext,
  type GateHost,
  type SessionManager,
  isDisposed,
} from "../pi/api.js";
import { getSharedValue } from "../shared-state.js";
import type { FailedRun, TurnEvent } from "../turn/event.js";
import type { Failure } from "../turn/failure.js";
import { INITIAL_STATE, type TurnState, reduceTurnState } from "../turn/state.js";
import { RunWait, type RunWaitOptions } from "./run-wait.js";

/** The part of a gate that recovery reads. */
export interface GateState {
  readonly closed: boolean;
}

/** The handles to the session. Pi replaces them at each reload. */
export interface Binding {
  pi: GateHost & Actions;
  ctx: Context;
}

export interface FailureListener {
  /** `signal` aborts when the user cancels the turn, and when the session shuts down. */
  onFailure(failed: FailedRun, signal: AbortSignal): unknown;
  /** Returns true if a permanent failure must be reported in `agent_end` too. */
  needsPermanentFailure?(): boolean;
}

export interface BindOptions {
  /** Whether the gate belongs to a host, which can call `resume()`. */
  isHost: boolean;
  /** Called as soon as a failure is final. Only the first gate's is used. */
  logFailure(failure: Failure): void;
}

/** A subset of `AsyncLocalStorage`, so that the published types do not need `@types/node`. */
interface HandlerScope {
  run(removeBlocker: () => void, callHandler: () => unknown): unknown;
  getStore(): (() => void) | undefined;
}

interface Subscription {
  /** The number of `turn.failures` that the gate has been notified of. */
  reportedCount: number;
  /** Absent while Pi reloads the gate's extension. */
  listener?: FailureListener;
}

export class Tracker {
  readonly session: SessionManager;
  /** Inside an `onFailure` call that a run waits for, the function that removes its blocker. */
  readonly handlerScope: HandlerScope = new AsyncLocalStorage<() => void>();
  /** Whether the session has a prompt file. See prompt-file.ts. */
  hasPromptFile = false;

  #turn: TurnState;
  #binding?: Binding;
  #wait?: RunWait;
  #hasHost = false;
  #logFailure?: BindOptions["logFailure"];
  /** Aborted for as long as the turn is cancelled or the session is shut down. */
  #cancellation = new AbortController();
  readonly #subscriptions = new Map<GateState, Subscription>();

  constructor(session: SessionManager, infersState: boolean) {
    this.session = session;
    this.#turn = infersState ? { ...INITIAL_STATE, inferred: {} } : INITIAL_STATE;
  }

  get turn(): TurnState {
    return this.#turn;
  }

  /** Absent while Pi replaces the extensions, and once the session is disposed. */
  get binding(): Binding | undefined {
    return this.#binding && !isDisposed(this.#binding.ctx) ? this.#binding : undefined;
  }

  /** The wait that the current run is in. */
  get wait(): RunWait | undefined {
    return this.#wait;
  }

  get hasHost(): boolean {
    return this.#hasHost;
  }

  get hasListeners(): boolean {
    return this.#getActiveSubscriptions().length > 0;
  }

  /** Whether an open, loaded gate has a failure that it has not been notified of. */
  get hasUnreportedFailures(): boolean {
    return this.#getPendingSubscriptions().length > 0;
  }

  /** Whether a listener must get the latest run's failure before Pi has decided on a compaction. */
  get needsEarlyReport(): boolean {
    const { failed } = this.#turn;
    if (!failed) return false;
    return this.#getActiveSubscriptions().some(
      ({ listener }) => !failed.isPermanent || listener?.needsPermanentFailure?.(),
    );
  }

  dispatchEvent(event: TurnEvent): void {
    const failureCount = this.#turn.failures.length;
    this.#turn = reduceTurnState(this.#turn, event);
    const { failures, isCancelled, isShutDown } = this.#turn;
    const appended = failures[failureCount];
    if (appended) this.#logFailure?.(appended.failure);
    if (isCancelled || isShutDown) this.#cancellation.abort();
    else if (this.#cancellation.signal.aborted) this.#cancellation = new AbortController();
  }

  /** The wait also ends when the turn is cancelled or the session shuts down. */
  startWait(options: Omit<RunWaitOptions, "signal">): RunWait {
    const wait = new RunWait({ ...options, signal: this.#cancellation.signal });
    this.#wait = wait;
    void wait.ended.then(() => (this.#wait = undefined));
    return wait;
  }

  bind(binding: Binding, { isHost, logFailure }: BindOptions): void {
    this.#binding = binding;
    this.#hasHost ||= isHost;
    this.#logFailure ??= logFailure;
  }

  unbind(gate: GateState): void {
    this.#binding = undefined;
    delete this.#subscriptions.get(gate)?.listener;
  }

  /** Replaces the listener of `gate`. It gets the failures from the gate's first call on. */
  subscribe(gate: GateState, listener: FailureListener | undefined): void {
    const { reportedCount = this.#turn.failures.length } = this.#subscriptions.get(gate) ?? {};
    this.#subscriptions.set(gate, { reportedCount, listener });
  }

  /** Returns the `onFailure` call for each gate's next unreported failure, and marks it reported. */
  takeNotifications(): (() => unknown)[] {
    const { signal } = this.#cancellation;
    return this.#getPendingSubscriptions().map((subscription) => {
      const failed = this.#turn.failures[subscription.reportedCount]!;
      subscription.reportedCount++;
      return () => subscription.listener?.onFailure(failed, signal);
    });
  }

  #getActiveSubscriptions(): Subscription[] {
    return [...this.#subscriptions]
      .filter(([gate, { listener }]) => !gate.closed && listener !== undefined)
      .map(([, subscription]) => subscription);
  }

  #getPendingSubscriptions(): Subscription[] {
    const failureCount = this.#turn.failures.length;
    return this.#getActiveSubscriptions().filter((it) => it.reportedCount < failureCount);
  }
}

export function getTracker(pi: GateHost, { sessionManager }: GateContext): Tracker {
  const trackers = getSharedValue("trackers", () => new WeakMap<object, Tracker>());
  let tracker = trackers.get(sessionManager);
  if (!tracker) {
    // Pi 0.99.1 added `getSettings`.
    tracker = new Tracker(sessionManager as SessionManager, pi.getSettings === undefined);
    trackers.set(sessionManager, tracker);
  }
  return tracker;
}
