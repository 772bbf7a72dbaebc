// Ends Pi's process from inside print mode, which gives extensions no function for that.

import { setImmediate, setTimeout as sleep } from "node:timers/promises";

const POLL_INTERVAL_MS = 10;

/** How long the `session_shutdown` handlers can take before {@link shutDownPi} exits anyway. */
const SHUTDOWN_TIMEOUT_MS = 5000;

/** The status of Pi after SIGTERM. */
export const SIGTERM_STATUS = 143;

/**
 * Makes Pi shut down as after SIGTERM. The promise never settles, so an `input` handler that returns
 * it keeps Pi from running later prompts and from printing the session's last answer.
 */
export async function shutDownPi(): Promise<never> {
  // Pi exits without flushing, and queues its JSON events in a promise chain.
  await setImmediate();
  await waitUntil(() => process.stdout.writableLength === 0);
  // The timer also keeps the event loop alive until the signal arrives.
  setTimeout(() => process.exit(SIGTERM_STATUS), SHUTDOWN_TIMEOUT_MS);
  process.kill(process.pid, "SIGTERM");
  return new Promise(() => {});
}

/** Calls `listener` before Pi's own listeners, and keeps the default action if there are none. */
export function observeSignal(signal: NodeJS.Signals, listener: () => void): void {
  process.prependOnceListener(signal, () => {
    listener();
    if (process.listenerCount(signal) === 0) process.kill(process.pid, signal);
  });
}

/** Polls every `POLL_INTERVAL_MS` until `predicate` returns true. */
export async function waitUntil(predicate: () => boolean): Promise<void> {
  while (!predicate()) await sleep(POLL_INTERVAL_MS);
}
