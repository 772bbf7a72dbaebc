// The one-way gate in front of every request that Pi can make.

import { ConnectorError } from "../errors.js";
import { PI_VERSION } from "../index.js";
import type { GateContext, GateHost } from "../pi/api.js";
import { trackAborts } from "../recovery/abort.js";
import { hideResumeArtifacts } from "../recovery/hide-artifacts.js";
import { waitUntilIdle } from "../recovery/idle.js";
import { type LastTurn, type TurnMessage, getLastTurn } from "../recovery/last-turn.js";
import { reportFailures } from "../recovery/report.js";
import { type ResumeOptions, resumeTurn } from "../recovery/resume.js";
import { trackTurns } from "../recovery/track-events.js";
import type { FailureListener, Tracker } from "../recovery/tracker.js";
import { type PiVersions, acceptRelease } from "../release/accept.js";
import type { Failure } from "../turn/failure.js";
import { isContinuing } from "../turn/state.js";
import { checkSessionSeat, installBarriers } from "./barriers.js";
import { closeGates, runLateCloseHooks } from "./close.js";
import { type GateHooks, addHooks, getOrCreateGate, getProcessGate } from "./gates.js";
import { ExtensionInstance } from "./instance.js";
import { installReloadWatchdog } from "./reload-watchdog.js";
import { preventResends } from "./resends.js";
import { checkSeat } from "./variables.js";

export { ACCEPTED_PI_VERSIONS } from "../release/listed.js";
export type { Failure, GateContext, GateHost, LastTurn, PiVersions, ResumeOptions, TurnMessage };

/** `signal` aborts on Escape, and when the session shuts down. */
export type OnFailure = (
  failure: Failure & { error: string },
  options: { signal: AbortSignal },
) => unknown;

export interface RetryGateOptions extends GateHooks {
  /** Gates with one key are one gate, across reloads and copies of this module. */
  key?: string;
  /** The Pi releases to accept. Default: `[PI_VERSION]`. */
  piVersions?: PiVersions;
  /**
   * Called once for each failed request: inside Pi's run for a transient failure or a usage limit,
   * and otherwise once Pi has decided on it. Pi sends no request until the handler settles or the
   * delay of a `resume()` has elapsed. Each extension instance passes its own handler.
   */
  onFailure?: OnFailure;
}

export interface RetryGate {
  /** Whether this Pi runs in a seat. In the operator's own, the gate does nothing. */
  readonly managed: boolean;
  readonly closed: boolean;
  /** True in an `agent_end` handler if the gate is about to continue the turn. Ignore that event. */
  readonly isResuming: boolean;
  /** Runs the check for a handler's `ctx`, and returns whether the gate is closed. */
  check(ctx: GateContext): boolean;
  /** Closes the gate for a reason of the caller's own. */
  close(reason: string): void;
  /**
   * Resolves when a turn can start and run alone, and never on a closed gate. Pi is not idle while
   * it awaits a handler of a turn or a compaction, so awaiting this in such a handler deadlocks. A
   * message that steers a running turn needs no wait.
   */
  idle(): Promise<void>;
  /**
   * Keeps Pi busy for `delayMs`, and then continues the failed or interrupted turn with no new
   * message. Resolves to true once that turn has continued. Resolves to false if the last turn was
   * answered or aborted, or if during the wait `signal` aborts, Escape is pressed or the session
   * changes.
   */
  resume(options?: ResumeOptions): Promise<boolean>;
  /** Returns the session's last turn, if it has one. Usable from `session_start` on. */
  getLastTurn(): LastTurn | undefined;
}

const UNMANAGED_GATE: RetryGate = {
  managed: false,
  closed: false,
  isResuming: false,
  check: () => false,
  close: () => {},
  idle: async () => {},
  resume: async () => false,
  getLastTurn: () => undefined,
};

/** Installs the gate from an extension factory. In the operator's own Pi it does nothing. */
export function installRetryGate(pi: GateHost, options?: RetryGateOptions): RetryGate {
  const { key, piVersions, onFailure } = options ?? {};
  const gate = getOrCreateGate(key ?? "");
  if (!gate) return { ...UNMANAGED_GATE };

  const addedHooks = addHooks(gate, options ?? {});
  if (gate.closed || getProcessGate()?.closed) runLateCloseHooks(gate, addedHooks);

  const instance = new ExtensionInstance(pi, gate);
  try {
    instance.bindSession(
      onFailure && createListener(onFailure),
      key !== undefined || onFailure !== undefined,
    );
    installBarriers(instance);
    const leader = instance.createLeaderHost();
    preventResends(leader);
    hideResumeArtifacts(leader);
    trackAborts(leader);
    trackTurns(leader);
    reportFailures(leader, gate);
    instance.unbindSession();
    installReloadWatchdog(instance);
  } catch (error) {
    closeGates([gate], error);
  }

  instance.closeOnError(() => {
    if (!gate.launch.isChild) acceptRelease(piVersions ?? [PI_VERSION]);
    checkSeat(gate.launch, { cwd: process.cwd() });
  });

  return createGateHandle(instance);
}

function createListener(onFailure: OnFailure): FailureListener {
  return {
    onFailure: ({ failure, error }, signal) => onFailure({ ...failure, error }, { signal }),
  };
}

function createGateHandle(instance: ExtensionInstance): RetryGate {
  const { gate } = instance;
  const getTracker = (): Tracker => instance.getCurrentTracker();
  const waitForIdle = (): Promise<void> => {
    if (instance.tracker) return waitUntilIdle(gate, getTracker);
    // Before the first event there is no turn to wait for.
    return gate.closed ? new Promise(() => {}) : Promise.resolve();
  };
  return {
    managed: true,
    get closed() {
      return gate.closed;
    },
    get isResuming() {
      return instance.tracker !== undefined && isContinuing(getTracker().turn);
    },
    check: (ctx) =>
      instance.closeOnError(() => {
        instance.attachSession(ctx);
        checkSessionSeat(instance, ctx);
      }),
    close: (reason) => closeGates([gate], reason),
    idle: waitForIdle,
    async resume(options = {}) {
      validateResumeOptions(options);
      if (instance.tracker) return resumeTurn(gate, getTracker, options);
      await waitForIdle();
      return false;
    },
    getLastTurn: () => instance.tracker && getLastTurn(getTracker()),
  };
}

function validateResumeOptions({ delayMs = 0, signal }: ResumeOptions): void {
  const fix = "correct the call to resume()";
  if (!Number.isFinite(delayMs)) {
    throw new ConnectorError("ERR_PI_ARGUMENT", "delayMs must be a finite number", fix);
  }
  if (signal !== undefined && typeof signal?.aborted !== "boolean") {
    throw new ConnectorError("ERR_PI_ARGUMENT", "signal must be an AbortSignal", fix);
  }
}
