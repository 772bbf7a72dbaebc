// Diagnostics, written synchronously to descriptor 2: the process may exit before a stream flushes.

import { escapeControlCharacters, formatError, getErrorCode, getErrorMessage } from "./errors.js";

/** The exit status of `run` when a launch is rejected or the gate closes. */
export const EX_CONFIG = 78;

const WRITE_RETRY_INTERVAL_MS = 10;

/** Appends `code` in parentheses, so that a script can match the end of the line. */
export function appendErrorCode(message: string, code: string | undefined): string {
  return code ? `${message} (${code})` : message;
}

/** Writes `text` with the error prefix. See {@link writeLine} for `deadline`. */
export function logError(text: string, deadline: number = 0): void {
  writeLine(formatError(text), deadline);
}

/** Writes `text`, which reports no error, with the package name as its prefix. */
export function logWarning(text: string): void {
  writeLine(`pi-retry-control: ${escapeControlCharacters(text)}`);
}

/** Calls `run`, and returns a message that names `step` if it throws. A rejection is logged. */
export function runAndCatchError(step: string, run: () => unknown): string | undefined {
  const formatFailure = (error: unknown): string => `${step} failed: ${getErrorMessage(error)}`;
  try {
    Promise.resolve(run()).catch((error: unknown) => logError(formatFailure(error)));
    return undefined;
  } catch (error) {
    return formatFailure(error);
  }
}

/** Calls `run`, and logs an exception or a rejection without closing the gate. */
export function runAndLogError(step: string, run: () => unknown): void {
  const message = runAndCatchError(step, run);
  if (message) logError(message);
}

/** Writes `line`, and retries on `EAGAIN` until `performance.now()` reaches `deadline`. */
export function writeLine(line: string, deadline: number = 0): void {
  let unwritten = Buffer.from(`${line}\n`);
  let hasWaited = false;
  while (unwritten.length > 0) {
    try {
      const byteCount = process.getBuiltinModule("node:fs").writeSync(2, unwritten);
      unwritten = unwritten.subarray(byteCount ?? unwritten.length);
    } catch (error) {
      // A write error cannot be reported anywhere, and must not keep the seat from exiting.
      if (getErrorCode(error) !== "EAGAIN" || performance.now() >= deadline) return;
      // The output that filled the pipe ends in mid-line.
      if (!hasWaited) unwritten = Buffer.concat([Buffer.from("\n"), unwritten]);
      hasWaited = true;
      sleepSync(WRITE_RETRY_INTERVAL_MS);
    }
  }
}

function sleepSync(milliseconds: number): void {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, milliseconds);
}
