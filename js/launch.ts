// The functions that a supervisor calls before it starts Pi. The rules and the filesystem work are in Rust.

import type { Env } from "../index.js";
import { getAddon, getAddonPath } from "./addon.js";
import { applyEnvChanges } from "./env.js";

export interface SeatIdentity {
  name: string;
  /** 26 to 32 characters of `a-z0-9`. Required; the same name and uid reopen the same seat. */
  lifecycleUid: string | undefined;
}

export interface SeatLaunch extends SeatIdentity {
  /** The env that Pi would get unmanaged. It is read and never changed. */
  env: Env;
}

export interface SeatPlan {
  seatDir: string;
  operatorDir: string;
}

export interface PreparedSeat {
  seatDir: string;
  /** The complete env for Pi. */
  env: Record<string, string>;
  /** Pi arguments that load the ready extension. Put them before all others. */
  args: string[];
}

/** Validates a launch and returns its directories. Creates nothing. */
export function planSeat(launch: SeatLaunch): SeatPlan {
  const { seatDir, operatorDir } = getAddon().planSeat(launch);
  return { seatDir, operatorDir };
}

/** Validates a launch, converges its seat, and returns the env and arguments for Pi. */
export function prepareSeat(launch: SeatLaunch): PreparedSeat {
  const prepared = getAddon().prepareSeat(launch, getAddonPath());
  const env: Record<string, string> = {};
  for (const [name, value] of Object.entries(launch.env)) {
    if (value !== undefined) env[name] = value;
  }
  applyEnvChanges(env, prepared.envChanges);
  return { seatDir: prepared.seatDir, env, args: prepared.args };
}

/**
 * Removes the seat's session-state file and returns its path, for `COTAL_PI_SESSION_STATE`.
 * Call it last, so that a failed launch keeps the previous state.
 */
export function resetSessionState(seat: SeatIdentity & { workspaceRoot: string }): string {
  return getAddon().resetSessionState(seat);
}
