// Ends Pi's process from inside print mode, which gives extensions no function for that.

import { Writable } from "node:stream";
import { setImmediate } from "node:timers/promises";

import { SHUTDOWN_TIMEOUT_MS } from "../gate/close.js";

/** The status of Pi after SIGTERM. */
export const SIGTERM_STATUS = 143;

/**
 * Makes Pi shut down as after SIGTERM. The promise never settles, so an `input` handler that returns
 * it keeps Pi from running later prompts and from printing the session's last answer.
 */
export async function shutDownPi(hasShutDown: () => boolean): Promise<never> {
  // Pi exits without flushing, and queues its JSON events in a promise chain.
  await setImmediate();
  while (process.stdout.writableLength > 0) {
    await flushStdout();
    await setImmediate();
  }
  // Pi defers a prompt that arrives during `agent_settled`, and can have left its loop meanwhile.
  // It then has no handler for the signal.
  if (!hasShutDown()) {
    // The timer also keeps the event loop alive until the signal arrives.
    setTimeout(() => process.exit(SIGTERM_STATUS), SHUTDOWN_TIMEOUT_MS);
    process.kill(process.pid, "SIGTERM");
  }
  return new Promise(() => {});
}

/** Pi redirects the stream's own `write` to standard error. */
function flushStdout(): Promise<unknown> {
  return new Promise((resolve) =>
    Writable.prototype.write.call(process.stdout, "", "utf8", resolve),
  );
}
