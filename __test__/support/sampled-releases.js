import { IS_LONG_RUN, RELEASES } from "./index.js";

/**
 * The releases for a case whose subject is not Pi's own behavior: the newest, which starts in half
 * the time of the pin, and under `test:long` both.
 */
export const SAMPLED_RELEASES = IS_LONG_RUN ? RELEASES : RELEASES.slice(-1);
