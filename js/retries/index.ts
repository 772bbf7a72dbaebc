// The built-in host of `--retries`.

import type { GateHost } from "../pi/api.js";

/** `options` is the value of the retries variable. */
export function installRetries(_pi: GateHost, _options: string): void {}
