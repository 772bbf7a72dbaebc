// One gate in one evaluation of its extension. Pi evaluates it again for each reload and session.

import { type Context, type GateContext, type GateHost, onLiveEvent } from "../pi/api.js";
import { reportWhenIdle } from "../recovery/report.js";
import {
  type Binding,
  type FailureListener,
  type Tracker,
  getTracker,
} from "../recovery/tracker.js";
import { getSharedValue } from "../shared-state.js";
import { runAndLogError } from "../stderr.js";
import type { Failure } from "../turn/failure.js";
import { closeGates } from "./close.js";
import { type Gate, getAllGates, joinSession } from "./gates.js";

type Handler = (event: unknown, ctx: Context) => unknown;

/** If a host never binds the extensions there is no `session_start`, so requests bind too. */
const BINDING_EVENTS = [
  "session_start",
  "agent_start",
  "session_before_compact",
  "session_before_tree",
] as const;

export class ExtensionInstance {
  readonly pi: GateHost;
  readonly gate: Gate;
  /** The tracker of this instance's session. Set by the first event. */
  tracker?: Tracker;
  /** Whether Pi has started to replace this instance. */
  isReplaced = false;
  /** The instance that handles each event, keyed by the `ctx` that the event's handlers share. */
  readonly #leaders = getSharedValue(
    "eventLeaders",
    () => new WeakMap<Context, ExtensionInstance>(),
  );

  constructor(pi: GateHost, gate: Gate) {
    this.pi = pi;
    this.gate = gate;
  }

  /** The gates of this instance's session. */
  get gates(): Gate[] {
    const { gate, tracker } = this;
    return getAllGates().filter((it) => it === gate || (tracker && it.trackers.has(tracker)));
  }

  /**
   * Runs `check` and returns `gate.closed`. Pi catches a handler's exception and continues, so an
   * exception must close the gate. It closes the session's other gates too, which skip this event.
   */
  closeOnError(check: () => void): boolean {
    try {
      if (!this.gate.closed) check();
    } catch (error) {
      closeGates(this.gates, error);
    }
    return this.gate.closed;
  }

  attachSession(ctx: GateContext): Tracker {
    this.tracker = getTracker(this.pi, ctx);
    joinSession(this.gate, this.tracker, ctx.sessionManager.getSessionId?.());
    return this.tracker;
  }

  bindSession(listener: FailureListener | undefined, isHost: boolean): void {
    const { pi, gate } = this;
    const logFailure = (failure: Failure): void => appendFailure(gate, failure);
    onLiveEvent(pi, BINDING_EVENTS, (_event, ctx) => {
      if (this.isReplaced) return;
      const tracker = this.attachSession(ctx);
      tracker.bind({ pi: pi as Binding["pi"], ctx }, { isHost, logFailure });
      tracker.subscribe(gate, listener);
      // A turn can have failed while this instance was loading.
      reportWhenIdle(tracker);
    });
    onLiveEvent(pi, "session_shutdown", ({ reason }) => {
      if (reason !== "quit") this.isReplaced = true;
    });
  }

  /** Call last, so that the other handlers of a shutdown still find the session bound. */
  unbindSession(): void {
    onLiveEvent(this.pi, "session_shutdown", () => {
      if (this.isReplaced) this.tracker?.unbind(this.gate);
    });
  }

  /** Returns this instance's tracker, or after its replacement, that of the gate's last session. */
  getCurrentTracker(): Tracker {
    return this.isReplaced ? this.gate.lastSession!.tracker : this.tracker!;
  }

  /** Returns true if this instance handles the event for all: the first one with an open gate. */
  claimEvent(ctx: Context): boolean {
    const leader = this.#leaders.get(ctx);
    if (leader && !leader.gate.closed) return leader === this;
    this.#leaders.set(ctx, this);
    return true;
  }

  /** Returns a `pi` whose handlers run once per event, however many gates are loaded. */
  createLeaderHost(): GateHost {
    const subscribeAsLeader = (name: never, handler: Handler): unknown => {
      const wrapper: Handler = (event, ctx) =>
        this.claimEvent(ctx) ? handler(event, ctx) : undefined;
      return this.pi.on(name, wrapper as never);
    };
    return { getSettings: this.pi.getSettings, on: subscribeAsLeader };
  }
}

function appendFailure({ launch }: Gate, failure: Failure): void {
  runAndLogError("recording a failure", () => launch.appendFailure(JSON.stringify(failure)));
}
