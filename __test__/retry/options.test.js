// The job options and subcommands, where no Pi starts.

import assert from "node:assert/strict";
import test from "node:test";

import { RELEASES, assertIncludes } from "../support/index.js";
import { createFixture } from "./support.js";

test("an invalid job option exits with 2, names the option and sends nothing", async (t) => {
  const { seat, runShell, listJobs } = await createFixture(t, RELEASES[0]);
  const rows = [
    ["run --retries many -- -p hi", "--retries"],
    ["run --retries=-1 -- -p hi", "--retries"],
    ["run --retries 1 --max-wait soon -- -p hi", "90s"],
    ["run --retries 1 --fallback-model sonnet -- -p hi", "PROVIDER/MODEL"],
    ["run --job a --max-wait 1m -- -p hi", "--retries"],
    ["run --job a --fallback-model lab/m -- -p hi", "--retries"],
    ["run --job a --resume-failed -- -p hi", "--resume-failed"],
    ["run --job a -- --session-id b -p hi", "--job"],
    ["run --job a --retries 1 -- --no-session -p hi", "--no-session"],
    ["run --job a --retries 1 -- --mode rpc", "rpc"],
    ["resume unknown", "unknown"],
    ["abandon unknown", "unknown"],
  ];
  for (const [args, fragment] of rows) {
    const { status, stderr } = await runShell(`pi-retry-control ${args}`);
    assert.equal(status, 2, `${args}: ${stderr}`);
    assertIncludes(stderr, "pi connector: ", fragment);
  }
  assert.deepEqual([seat.provider.requests, await listJobs()], [[], []]);
});
