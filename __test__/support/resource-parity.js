import assert from "node:assert/strict";

import { resolveEnabledPaths } from "./resources.ts";
import { RELEASES } from "./index.js";

export const SDKS = {};
for (const { version, dir } of RELEASES) SDKS[version] = await import(`${dir}/dist/index.js`);
const [PINNED] = Object.values(SDKS);

export const listEnabledResources = (sandbox, agentDir, sdk = PINNED) =>
  resolveEnabledPaths(sdk, sandbox, agentDir);

/** Launches twice, asserts that the seat resolves as the operator's dir does, and returns that. */
export async function assertParity(sandbox, sdk) {
  const expected = await listEnabledResources(sandbox, sandbox.operatorDir, sdk);
  for (const launch of ["first launch", "relaunch"]) {
    sandbox.converge();
    assert.deepEqual(
      { [launch]: await listEnabledResources(sandbox, sandbox.seatDir, sdk) },
      { [launch]: expected },
    );
  }
  return expected;
}
