// State that all copies of this package version share within a process. Module state is not enough:
// Pi evaluates an extension again at each reload, and each bundle has its own copy of the gate.

/** Must equal `version` in package.json. */
export const PACKAGE_VERSION = "0.6.0";

/** The key includes the version, so that copies that differ in their data layout share nothing. */
export const SHARED_STATE_KEY: unique symbol = Symbol.for(`pi-retry-control@${PACKAGE_VERSION}`);

const globals = globalThis as { [SHARED_STATE_KEY]?: Record<string, unknown> };

/** Returns the process-wide value for `name`, and calls `create` if there is none yet. */
export function getSharedValue<Value>(name: string, create: () => Value): Value {
  const state = (globals[SHARED_STATE_KEY] ??= {});
  return (state[name] ??= create()) as Value;
}

/** Returns the process-wide value for `name`, if it has been created. */
export function findSharedValue<Value>(name: string): Value | undefined {
  return globals[SHARED_STATE_KEY]?.[name] as Value | undefined;
}
