import { setTimeout as sleep } from "node:timers/promises";

/** Node's timers stop while the machine is suspended, so a wait reads the clock this often. */
const TICK_MS = 1000;

/** The end of a delay. A suspend does not postpone it, and neither does a clock that is set back. */
export class Deadline {
  readonly #wallTime: number;
  readonly #monotonicTime: number;

  constructor(delayMs: number) {
    // `Date.now()` is rounded down.
    this.#wallTime = Date.now() + 1 + delayMs;
    this.#monotonicTime = performance.now() + delayMs;
  }

  get remainingMs(): number {
    return Math.min(this.#wallTime - Date.now(), this.#monotonicTime - performance.now());
  }

  /**
   * Resolves to true at the deadline, or to false once `signal` aborts. `onTick` gets the remaining
   * time, rounded up to seconds, at the start and whenever that changes.
   */
  async wait(signal?: AbortSignal, onTick?: (remainingMs: number) => void): Promise<boolean> {
    while (true) {
      if (signal?.aborted) return false;
      const { remainingMs } = this;
      if (remainingMs <= 0) return true;
      onTick?.(Math.ceil(remainingMs / TICK_MS) * TICK_MS);
      // The only rejection is the abort.
      await sleep(Math.ceil(remainingMs % TICK_MS) || TICK_MS, 0, { signal }).catch(() => {});
    }
  }
}
