// Before Pi 0.99.1: whether extensions' changes to the system prompt remain after a turn.

import type { TurnStart } from "../event.js";

/** The last release that retains them until the next prompt. */
const LAST_RETAINING_VERSION = "0.79.10";

/**
 * Returns the system prompt of every request in a run that a custom message starts now. `reported`
 * is `ctx.getSystemPrompt()`. On 0.80.3 to 0.85.1 that still includes the changes after the turn,
 * but Pi reverts to the base prompt once such a run has called a tool.
 */
export function getEffectiveSystemPrompt(
  version: string | undefined,
  reported: string,
  { baseSystemPrompt = reported }: TurnStart,
): string {
  return version === LAST_RETAINING_VERSION ? reported : baseSystemPrompt;
}
