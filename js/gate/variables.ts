// Connects the addon's launch state to `process.env`. The rules are in the core's seat/variables.rs.

import type { LaunchState } from "../../index.js";
import { getAddon } from "../addon.js";
import { applyEnvChanges } from "../env.js";
import { getSharedValue } from "../shared-state.js";

export type Launch = Omit<LaunchState, "getEnvChanges">;

interface CheckSite {
  cwd: string;
  mode?: string;
  /** The session's file, or else its directory. */
  transcript?: string;
  trusted?: boolean;
}

/**
 * Returns `undefined` in the operator's own Pi. `known` is the launch that an earlier gate read.
 * In a pooled seat, the first call restores the caller's environment.
 */
export function readLaunch(known: Launch | undefined): Launch | undefined {
  // After the restore, the variables are absent or describe an outer seat.
  const cache = getSharedValue("launchCache", (): { pooledLaunch?: Launch } => ({}));
  if (cache.pooledLaunch) return cache.pooledLaunch;

  const seatDir = process.env.COTAL_PI_AGENT_DIR;
  if (seatDir === undefined || seatDir === known?.seatDir) return known;
  try {
    const launch = new (getAddon().LaunchState)(process.env);
    applyEnvChanges(process.env, launch.getEnvChanges());
    if (launch.kind === "pooled") cache.pooledLaunch = launch;
    return launch;
  } catch (error) {
    return createFailedLaunch(seatDir, process.env.COTAL_PI_RETRY_CONTROL_RUN === "1", error);
  }
}

/**
 * Returns a launch whose methods throw `error`. It has just enough state to close the gate without
 * the addon.
 */
export function createFailedLaunch(seatDir: string, isUnderRun: boolean, error: unknown): Launch {
  const { COTAL_PI_RETRY_CONTROL_PID: seatPid, COTAL_PI_EXPECTED_SESSION: session } = process.env;
  const throwError = (): never => {
    throw error;
  };
  return {
    seatDir,
    kind: isUnderRun ? "pinned" : "supervised",
    isChild: seatPid !== undefined && seatPid !== String(process.pid),
    job: null,
    retries: null,
    expectedSession: session ?? null,
    check: throwError,
    syncPackages: throwError,
    writeQuit: throwError,
    appendFailure: throwError,
  };
}

/** Returns true if the `run` command started this Pi. */
export function isRunCommand({ kind, isChild }: Launch): boolean {
  return kind !== "supervised" && !isChild;
}

/**
 * Throws unless retry is off at `site`, or if a supervised seat violates its other rules. Under
 * `run` and in a child Pi, a project's settings apply only if `site.trusted` is true.
 */
export function checkSeat(launch: Launch, site: CheckSite): void {
  launch.check(process.env, site.cwd, site.mode, site.transcript, site.trusted ?? false);
}
