// Checks the release of the running Pi, and runs the release test if it is not listed.

import type { PiInstallation } from "../../index.js";
import { getAddon, getAddonPath } from "../addon.js";
import { getErrorMessage } from "../errors.js";
import { getSharedValue } from "../shared-state.js";
import { logWarning } from "../stderr.js";
import { getNodeVersion, getProcessInfo } from "./process-info.js";
import { getRunningPi } from "./running.js";

/** Exactly these releases, or the listed ones and any later one that passes the release test. */
export type PiVersions = readonly string[] | "verified";

/** Throws unless `piVersions` accepts the running Pi, and its Node is supported. */
export function acceptRelease(piVersions: PiVersions): void {
  const pi = getRunningPi();
  const check = (): { error?: unknown } => {
    const needsTest = getAddon().checkPiVersion(
      pi?.version,
      getNodeVersion(),
      piVersions,
      process.env,
    );
    return needsTest ? runReleaseTest(pi!) : {};
  };
  const { error } = piVersions === "verified" ? getSharedValue("releaseResult", check) : check();
  if (error) throw error;
}

/** Blocks until the test ends, because an untested Pi may not await a handler. */
function runReleaseTest(pi: PiInstallation): { error?: unknown } {
  try {
    logWarning(`Pi ${pi.version} is not a listed release; testing it, which takes a few seconds`);
    const recordError = runInterruptibly(() =>
      pi.runTest(getProcessInfo(), process.env, getAddonPath()),
    );
    if (recordError) {
      logWarning(`it passed, but will be tested again: ${getErrorMessage(recordError)}`);
    }
    return {};
  } catch (error) {
    // A Pi that failed the test may not await the gate's handlers, so it must exit before it has
    // finished loading. The exit is queued, so that the caller closes the gate first.
    queueMicrotask(() => process.exit(143));
    return { error };
  }
}

/**
 * Calls `block` with Pi's signal listeners removed, since none could run until it returned. Pi has
 * nothing to shut down yet. A host that embeds Pi keeps its listeners.
 */
function runInterruptibly<Result>(block: () => Result): Result {
  const signals = /^pi(-rpc)?$/.test(process.title) ? ["SIGHUP", "SIGINT", "SIGTERM"] : [];
  const listeners = signals.map((signal) => [signal, process.rawListeners(signal)] as const);
  for (const signal of signals) process.removeAllListeners(signal);
  try {
    return block();
  } finally {
    for (const [signal, removed] of listeners) {
      for (const listener of removed) process.on(signal, listener as never);
    }
  }
}
