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
import type { TurnEvent } from "../turn/event.js";
import type { Failure } from "../turn/failure.js";
import { INITIAL_STATE, type TurnState, reduceTurnState } from "../turn/state.js";

export type OnFailure = (failure: Failure) => unknown;

/** The part of a gate that recovery reads. */
export interface GateState {
  readonly closed: boolean;
}

/** The handles to the session. Pi replaces them at each reload. */
export interface Binding {
  pi: GateHost & Actions;
  ctx: Context;
}

export interface Subscription {
  gate: GateState;
  /** Whether the gate belongs to a host, which can call `resume()`. */
  isHost: boolean;
  /** Called through {@link Tracker.takeNotifications}. */
  onFailure?: OnFailure;
  /** Called as soon as a failure is final. Only the first subscription's is used. */
  logFailure: OnFailure;
}

/** A request that waits in `context` for the hosts' decision on the preceding failure. */
export interface RequestDelay {
  /** The number of `onFailure` calls and `resume()` calls that the request is waiting for. */
  blockerCount: number;
  /** Whether the `delayMs` of a `resume()` call has elapsed, which overrides `blockerCount`. */
  hasElapsed: boolean;
}

/** A subset of `AsyncLocalStorage`, so that the published types do not need `@types/node`. */
interface HandlerScope {
  run(removeBlocker: () => void, callHandler: () => unknown): unknown;
  getStore(): (() => void) | undefined;
}

interface Listener {
  /** The number of `turn.failures` that the gate has been notified of. */
  reportedCount: number;
  /** Absent while Pi reloads the gate's extension. */
  onFailure?: OnFailure;
}

export class Tracker {
  readonly session: SessionManager;
  /** Inside an `onFailure` call that delays a request, the function that removes its blocker. */
  readonly handlerScope: HandlerScope = new AsyncLocalStorage<() => void>();
  requestDelay?: RequestDelay;
  /** Whether the session has a prompt file. See prompt-file.ts. */
  hasPromptFile = false;

  #turn: TurnState;
  #binding?: Binding;
  #hasHost = false;
  #logFailure?: OnFailure;
  readonly #listeners = new Map<GateState, Listener>();

  constructor(session: SessionManager, isLegacy: boolean) {
    this.session = session;
    this.#turn = isLegacy ? { ...INITIAL_STATE, legacy: {} } : INITIAL_STATE;
  }

  get turn(): TurnState {
    return this.#turn;
  }

  /** Absent while Pi replaces the extensions, and once the session is disposed. */
  get binding(): Binding | undefined {
    return this.#binding && !isDisposed(this.#binding.ctx) ? this.#binding : undefined;
  }

  get hasHost(): boolean {
    return this.#hasHost;
  }

  /** Whether an open, loaded gate has a failure that it has not been notified of. */
  get hasUnreportedFailures(): boolean {
    return this.#getPendingListeners().length > 0;
  }

  dispatchEvent(event: TurnEvent): void {
    const failureCount = this.#turn.failures.length;
    this.#turn = reduceTurnState(this.#turn, event);
    const appended = this.#turn.failures[failureCount];
    if (appended) this.#logFailure?.(appended.failure);
  }

  bind(binding: Binding, { gate, isHost, onFailure, logFailure }: Subscription): void {
    this.#binding = binding;
    this.#hasHost ||= isHost;
    this.#logFailure ??= logFailure;
    const reportedCount = this.#listeners.get(gate)?.reportedCount ?? this.#turn.failures.length;
    this.#listeners.set(gate, { reportedCount, onFailure });
  }

  unbind(gate: GateState): void {
    this.#binding = undefined;
    delete this.#listeners.get(gate)?.onFailure;
  }

  /** Returns the `onFailure` call for each gate's next unreported failure, and marks it reported. */
  takeNotifications(): (() => unknown)[] {
    return this.#getPendingListeners().map((listener) => {
      const { failure } = this.#turn.failures[listener.reportedCount]!;
      listener.reportedCount++;
      return () => listener.onFailure?.({ ...failure });
    });
  }

  #getPendingListeners(): Listener[] {
    const pending: Listener[] = [];
    for (const [gate, listener] of this.#listeners) {
      const isActive = !gate.closed && listener.onFailure !== undefined;
      if (isActive && listener.reportedCount < this.#turn.failures.length) pending.push(listener);
    }
    return pending;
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
