// Repeated addon calls leak neither file descriptors nor memory.

import assert from "node:assert/strict";
import test from "node:test";

import { IS_LONG_RUN, SUPPORT, runProcess, createConvergedSandbox } from "../support/index.js";

// Each worker has its own heap, so the RSS varies more and needs a larger tolerance.
for (const [threadMode, callCount, toleranceBytes] of [
  ["one thread", IS_LONG_RUN ? 1_000_000 : 100_000, 2 << 20],
  ["workers", IS_LONG_RUN ? 200_000 : 16_000, 32 << 20],
]) {
  test(`${callCount} calls from ${threadMode} grow neither descriptors nor memory`, async (t) => {
    const node = [process.execPath, "--expose-gc", "--max-semi-space-size=1"];
    const { status, stdout, stderr } = await runProcess(
      [...node, `${SUPPORT}/leak-probe.js`, threadMode, callCount],
      { env: createConvergedSandbox(t).managedEnv },
    );
    assert.equal(status, 0, stderr);
    const [, warm, , last] = JSON.parse(stdout);
    t.diagnostic(`${(last.bytes - warm.bytes) >> 10} KiB over the second half`);
    assert.equal(last.descriptors, warm.descriptors);
    assert.ok(last.bytes - warm.bytes < toleranceBytes, stdout);
  });
}
