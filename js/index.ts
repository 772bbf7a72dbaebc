import type * as Bindings from "../index.js";
import { getAddon } from "./addon.js";
import { formatError } from "./errors.js";

export type { RetryCheck, RetryCheckSite } from "../index.js";

/** The variable that marks a process as a managed seat. Its value is the seat dir. */
export const COTAL_PI_AGENT_DIR = "COTAL_PI_AGENT_DIR";

/** The Pi release that `checkManagedRetryOff` accepts. */
export const PI_VERSION = "0.79.10";

/** The operator's own Pi agent dir, from `env` alone. */
export const operatorAgentDir: typeof Bindings.operatorAgentDir = (env) =>
  getAddon().operatorAgentDir(env);

/** The directory that contains every seat of this user, from `env` alone. Creates nothing. */
export const seatAgentRoot: typeof Bindings.seatAgentRoot = (env) => getAddon().seatAgentRoot(env);

/**
 * Makes `seatDir` an agent dir that mirrors `operatorDir` with retry off. Safe beside a live seat.
 */
export const convergeSeatAgentDir: typeof Bindings.convergeSeatAgentDir = (seatDir, operatorDir) =>
  getAddon().convergeSeatAgentDir(seatDir, operatorDir);

/**
 * Whether Pi's retry is off here. Passes unless `env.COTAL_PI_AGENT_DIR` is defined; never throws.
 */
export const checkManagedRetryOff: typeof Bindings.checkManagedRetryOff = (
  env,
  site,
  hostVersion,
) => {
  try {
    // The operator's own Pi must work without the addon, which rejects a non-object `env`.
    const isUnmanaged = typeof env === "object" && env && env.COTAL_PI_AGENT_DIR === undefined;
    return isUnmanaged ? { ok: true } : getAddon().checkManagedRetryOff(env, site, hostVersion);
  } catch (error) {
    return { ok: false, reason: formatError(error) };
  }
};

/** The directory in which Pi keeps the sessions of `cwd`, when its agent dir is `agentDir`. */
export const seatDefaultSessionDir: typeof Bindings.seatDefaultSessionDir = (agentDir, cwd) =>
  getAddon().seatDefaultSessionDir(agentDir, cwd);
