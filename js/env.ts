import type { EnvChange } from "../index.js";

/** Applies the addon's `changes` to `env`, in order. */
export function applyEnvChanges(
  env: Record<string, string | undefined>,
  changes: readonly EnvChange[],
): void {
  for (const { name, value } of changes) {
    if (value === undefined) delete env[name];
    else env[name] = value;
  }
}
