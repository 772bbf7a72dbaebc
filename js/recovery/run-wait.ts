// A wait inside one of Pi's runs. Pi is busy meanwhile, so it queues messages and handles Escape.

const KEEP_ALIVE_INTERVAL_MS = 3_600_000;

export interface RunWaitOptions {
  /** Ends the wait, without a call to either function. */
  signal: AbortSignal;
  /** Called when the delay of a `resume()` has elapsed. Resolves to whether the turn continues. */
  onResume(): Promise<boolean>;
  /** Called if the last blocker is removed without a resume. */
  onRelease?(): void;
}

/** Ends at the first resume, when it has no blocker left, or when its signal aborts. */
export class RunWait {
  readonly ended: Promise<void>;
  readonly #options: RunWaitOptions;
  readonly #controller = new AbortController();
  #blockerCount = 0;

  constructor(options: RunWaitOptions) {
    this.#options = options;
    // If a handler awaits no timer or socket, Node would exit in the middle of print mode.
    const timer = setInterval(() => {}, KEEP_ALIVE_INTERVAL_MS);
    const { promise, resolve } = Promise.withResolvers<void>();
    this.ended = promise;
    this.signal.addEventListener("abort", () => {
      clearInterval(timer);
      resolve();
    });
    options.signal.addEventListener("abort", () => this.end(), { signal: this.signal });
    if (options.signal.aborted) this.end();
  }

  /** Aborts when the wait ends. */
  get signal(): AbortSignal {
    return this.#controller.signal;
  }

  /** Returns the function that removes the blocker. Only its first call has an effect. */
  addBlocker(): () => void {
    let isRemoved = false;
    this.#blockerCount++;
    return () => {
      if (isRemoved) return;
      isRemoved = true;
      this.#blockerCount--;
      if (this.#blockerCount === 0 && this.end()) this.#options.onRelease?.();
    };
  }

  /** Resolves to false if the wait has already ended. */
  async resume(): Promise<boolean> {
    return this.end() && this.#options.onResume();
  }

  /** Returns false if the wait has already ended. */
  end(): boolean {
    if (this.signal.aborted) return false;
    this.#controller.abort();
    return true;
  }
}
