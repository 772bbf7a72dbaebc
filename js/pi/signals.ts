/** Calls `listener` before Pi's own listeners, and keeps the default action if there are none. */
export function observeSignal(signal: NodeJS.Signals, listener: () => void): void {
  process.prependOnceListener(signal, () => {
    listener();
    if (process.listenerCount(signal) === 0) process.kill(process.pid, signal);
  });
}
