// The gates of this process. They are plain data, since copies of this module share them.

import { getSharedValue } from "../shared-state.js";
import type { Tracker } from "../recovery/tracker.js";
import { type Launch, readLaunch } from "./variables.js";

/** The steps of closing, in order. None is awaited, and none can stop the next. */
export interface GateHooks {
  /** Stops whatever starts turns in this seat. */
  stopDriver?: () => unknown;
  /** Records that the seat quit. Default: writes `quit` to `COTAL_PI_SESSION_STATE`. */
  persistQuit?: (sessionId: string | undefined) => unknown;
  /** Ends the process. Default: SIGTERM. */
  terminate?: (reason: string) => unknown;
}

export interface Gate extends GateHooks {
  closed: boolean;
  launch: Launch;
  /** One for each session that the gate has been loaded in. */
  trackers: WeakSet<Tracker>;
  /** The most recent session. During a session switch, `id` is that of the next session. */
  lastSession?: { tracker: Tracker; id: string | undefined };
}

function getGateMap(): Map<string, Gate> {
  return getSharedValue("gates", () => new Map());
}

export function getAllGates(): Gate[] {
  return [...getGateMap().values()];
}

/** Returns the gate without a key, which the ready extension installs. It covers the process. */
export function getProcessGate(): Gate | undefined {
  return getGateMap().get("");
}

/** Returns the gate for `key`, which survives reloads, or `undefined` in the operator's own Pi. */
export function getOrCreateGate(key: string, known?: Launch): Gate | undefined {
  if (getGateMap().has(key)) return getGateMap().get(key);
  const launch = readLaunch(getProcessGate()?.launch ?? known);
  if (launch) getGateMap().set(key, { closed: false, launch, trackers: new WeakSet() });
  return getGateMap().get(key);
}

export function joinSession(gate: Gate, tracker: Tracker, id: string | undefined): void {
  gate.trackers.add(tracker);
  gate.lastSession = { tracker, id };
}

/** Sets each hook that `gate` does not have yet, and returns the added ones that closing runs. */
export function addHooks(gate: Gate, hooks: GateHooks): GateHooks {
  const newHooks: GateHooks = {
    stopDriver: gate.stopDriver ? undefined : hooks.stopDriver,
    persistQuit: gate.persistQuit ? undefined : hooks.persistQuit,
  };
  gate.stopDriver ??= hooks.stopDriver;
  gate.persistQuit ??= hooks.persistQuit;
  gate.terminate ??= hooks.terminate;
  return newHooks;
}

export function markClosed(gate: Gate): void {
  gate.closed = true;
}
