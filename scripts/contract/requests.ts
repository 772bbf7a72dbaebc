// Checks on the requests that a release's CLI sends through the gate, beyond those of `verify`.

import assert from "node:assert/strict";
import fs from "node:fs";

import {
  RETRY_IN_MEMORY,
  type FixtureResult,
  assertGateClosed,
  assertGateOpen,
  runFixture,
} from "./fixture.ts";
import { type Reply, UNAVAILABLE } from "../../__test__/support/provider.ts";
import { RETRY_ON } from "../../__test__/support/sandbox.ts";
import type { ContractCheck } from "./release.ts";

const OK: Reply = { text: "ok" };
const TOOL_CALL: Reply = { tool: "read", input: { path: "none" } };
const COMPACTION_SETTINGS = { compaction: { keepRecentTokens: 1 } };

/** 0.81.1 to 0.87.1 retry summaries, and expose neither the retry nor the setting to extensions. */
const HIDES_SUMMARY_RETRY = /^0\.8[1-7]\./;

/** 0.86 has no `agent_before_settle`, and unlike earlier releases ends a turn at an abort. */
const ABORT_ENDS_STEERED_TURN = /^0\.86\./;

function assertTerminated(result: FixtureResult, cause: RegExp, ...counts: number[]): string {
  const summary = assertGateClosed(result, cause, ...counts);
  assert.ok(result.status === 143 || result.status === "SIGTERM", `exit ${result.status}`);
  return `${summary}, an error, exit ${result.status}`;
}

export const REQUEST_CHECKS: Record<string, ContractCheck> = {
  "a resumed turn": async (pi, sandbox) => {
    const replies = [UNAVAILABLE, TOOL_CALL, UNAVAILABLE, UNAVAILABLE, OK];
    // The extension adds to the system prompt, which a resumed turn must not lose.
    const fixture = { replies, prompts: ["a", "b"], probe: { injectsMessages: true } };
    const retried = await runFixture(pi, sandbox, { ...fixture, unmanaged: true });
    const resumed = await runFixture(pi, sandbox, {
      ...fixture,
      prompts: ["a", "/resume-all", "b"],
    });
    assert.deepEqual(resumed.requests, retried.requests, resumed.stderr);
    return `${assertGateOpen(resumed, 6)}, each as Pi's own retry sends it`;
  },

  "a wait in agent_end": async (pi, sandbox) => {
    const replies = [UNAVAILABLE, TOOL_CALL, UNAVAILABLE, UNAVAILABLE, OK];
    const steersMessage = !ABORT_ENDS_STEERED_TURN.test(pi.version);
    const probe = { injectsMessages: true, resumeDelayMs: 50, steersMessage };
    const fixture = { replies, prompts: ["a", "b"], probe };
    const retried = await runFixture(pi, sandbox, { ...fixture, unmanaged: true });
    const resumed = await runFixture(pi, sandbox, fixture);
    assert.deepEqual(resumed.requests, retried.requests, resumed.stderr);
    assert.deepEqual([resumed.status, resumed.stdout], [0, retried.stdout]);
    assert.deepEqual(resumed.stderr.match(/^waited \w+/gm), Array(3).fill("waited busy"));
    return `${assertGateOpen(resumed, 6)}, each as Pi's own retry sends it`;
  },

  "a host's resumed turn": async (pi, sandbox) => {
    const replies = [UNAVAILABLE, TOOL_CALL, UNAVAILABLE, OK];
    const fixture = { replies, prompts: ["/inbound", "b"], probe: { injectsMessages: true } };
    const retried = await runFixture(pi, sandbox, { ...fixture, unmanaged: true });
    const resumed = await runFixture(pi, sandbox, {
      ...fixture,
      prompts: ["/inbound", "/resume-all", "b"],
    });
    assert.deepEqual(resumed.requests, retried.requests, resumed.stderr);
    return `${assertGateOpen(resumed, 5)}, for a turn that a custom message began`;
  },

  "a resumed job": async (pi, sandbox) => {
    const replies = [TOOL_CALL, UNAVAILABLE, OK];
    const fixture = { replies, prompts: ["a", "b"], probe: { injectsMessages: true } };
    const retried = await runFixture(pi, sandbox, { ...fixture, unmanaged: true });
    const jobFixture = { ...fixture, resumesFailed: true, flags: ["--session-id", "job"] };
    const first = await runFixture(pi, sandbox, jobFixture);
    const second = await runFixture(pi, sandbox, { ...jobFixture, replies: [OK] });
    assert.deepEqual([first.status, second.status, second.stdout], [75, 0, retried.stdout]);
    assert.deepEqual([...first.requests, ...second.requests], retried.requests);
    return "a second process sends what Pi's own retry sends";
  },

  "event order": async (pi, sandbox) => {
    const probe = { revertsProject: true, ungated: true, logsEvents: true };
    const project = { retry: { enabled: true, maxRetries: 1 } };
    const { stderr } = await runFixture(pi, sandbox, { project, probe });
    const events = stderr.match(/(?<=^event )\w+/gm)?.filter((name) => name !== "system");
    const request = "context assistant agent_end";
    assert.equal(
      events?.join(" "),
      `session_start agent_start user ${request} agent_start ${request} session_shutdown`,
    );
    return "a retry is a new run, and passes through context";
  },

  "files that Pi creates in a seat": async (pi, sandbox) => {
    const listRealEntries = (): string[] =>
      fs
        .readdirSync(sandbox.seatDir, { withFileTypes: true })
        .flatMap((entry) => (entry.isSymbolicLink() ? [] : entry.name));
    sandbox.prepare();
    const before = listRealEntries();
    assertGateOpen(await runFixture(pi, sandbox, {}), 1);
    assert.deepEqual(listRealEntries(), before);
    return "none, and every symlink is intact";
  },

  "CLI imported by a launcher": async (pi, sandbox) => {
    const command = [process.execPath, "--eval", "import(process.argv[1])", "--", pi.cli];
    return assertGateOpen(await runFixture({ ...pi, command }, sandbox, {}), 1);
  },

  "project turns retry on": async (pi, sandbox) =>
    assertTerminated(
      await runFixture(pi, sandbox, { project: RETRY_ON }),
      /overrides the seat's/,
      0,
    ),

  "project edited in mid-session": async (pi, sandbox) => {
    const probe = { enablesProjectRetry: true, logsEvents: true };
    const result = await runFixture(pi, sandbox, { replies: [OK], prompts: ["a", "b"], probe });
    const exitCause = result.stderr.includes("event session_shutdown")
      ? "Pi shuts down"
      : "the shutdown timeout terminates it";
    return `${assertTerminated(result, /overrides the seat's/, 1)}; ${exitCause}`;
  },

  "no session file": async (pi, sandbox) =>
    assertTerminated(
      await runFixture(pi, sandbox, { flags: ["--no-session"] }),
      /the session dir is/,
      0,
    ),

  "on in memory only: turn": async (pi, sandbox) =>
    assertTerminated(await runFixture(pi, sandbox, RETRY_IN_MEMORY), /retry on in memory/, 0, 1),

  "on in memory only: summary": async (pi, sandbox) => {
    const replies = [OK, { text: "ok", promptTokens: 120_000 }, UNAVAILABLE];
    const fixture = { replies, prompts: ["a", "b"], settings: COMPACTION_SETTINGS };
    const control = await runFixture(pi, sandbox, fixture);
    assert.ok(control.requests.length > 2, "the control makes no summary request");
    const result = await runFixture(pi, sandbox, { ...fixture, ...RETRY_IN_MEMORY });
    const repeats = result.requests.length - new Set(result.requests).size;
    if (HIDES_SUMMARY_RETRY.test(pi.version)) {
      assert.equal(repeats, 3, "repeats of the summary");
      return "the known gap: one summary is resent 3 times";
    }
    assert.ok(repeats === 0, `Pi retried a summary ${repeats} times, and no event shows it`);
    return result.reason
      ? assertTerminated(result, /retry on in memory/, 0)
      : "Pi does not retry summaries";
  },

  "no false positives": async (pi, sandbox) => {
    const overflow = { status: 400, message: "prompt is too long: 213462 tokens > 200000 maximum" };
    const replies = [UNAVAILABLE, TOOL_CALL, OK, overflow, OK];
    const result = await runFixture(pi, sandbox, {
      replies,
      prompts: ["a", "b", "c"],
      settings: COMPACTION_SETTINGS,
    });
    assert.deepEqual([result.reason, result.status, result.stdout], [undefined, 0, "ok\n"]);
    assert.ok(result.requests.length >= 6, "the overflow was not compacted and sent again");
    return "the gate stays open through an error, a tool loop and an overflow";
  },

  "cache warming": async (pi, sandbox) => {
    const replies = [{ tool: "bash", input: { command: "sleep 2" } }, OK];
    // A cache that lives 10.5 s is refreshed after 0.5 s.
    const fixture = { replies, model: { promptCache: { short: 10.5 } } };
    const warms = fs.existsSync(`${pi.dir}/dist/core/cache-warmer.js`);
    const control = await runFixture(pi, sandbox, fixture);
    assert.equal(
      control.requests.length > 2,
      warms,
      `${control.requests.length} requests with an open gate`,
    );
    const probe = { closesAtTool: true };
    assertGateClosed(await runFixture(pi, sandbox, { ...fixture, probe }), /the probe/, 1);
    return warms ? "stopped by a closed gate" : "not in this release";
  },
};
