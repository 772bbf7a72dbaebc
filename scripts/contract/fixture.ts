// Runs Pi's CLI once in a sandbox, and asserts on the requests that it sent.

import assert from "node:assert/strict";

import { COMMAND, type ProcessResult, runProcess } from "../../__test__/support/process.ts";
import { type Reply, UNAVAILABLE, startProvider } from "../../__test__/support/provider.ts";
import { RETRY_ON, type Sandbox, writeFile } from "../../__test__/support/sandbox.ts";
import { compileExtension } from "./extension.ts";
import type { ProbeOptions } from "./probe.ts";
import type { TestTarget } from "./release.ts";

export interface Fixture {
  replies?: Reply[];
  prompts?: string[];
  flags?: string[];
  settings?: object;
  model?: object;
  project?: object;
  unmanaged?: boolean;
  resumesFailed?: boolean;
  probe?: ProbeOptions;
  /** An extension to load instead of the probe. */
  extension?: string;
}

export interface FixtureResult extends ProcessResult {
  requests: string[];
  /** The gate's reason, if it closed. */
  reason: string | undefined;
}

export const RETRY_IN_MEMORY = { project: RETRY_ON, probe: { revertsProject: true } };

export async function runFixture(
  pi: TestTarget,
  sandbox: Sandbox,
  fixture: Fixture,
): Promise<FixtureResult> {
  const { replies = [UNAVAILABLE], prompts = ["hi"], flags = [], project = {} } = fixture;
  using provider = await startProvider(...replies);
  sandbox.useProvider(provider, fixture.settings, fixture.model);
  writeFile(sandbox.projectFile, project);
  const PROBE = JSON.stringify({ version: pi.version, ...fixture.probe });
  const isSupervised = !fixture.unmanaged && !fixture.resumesFailed;
  const env = { ...(isSupervised ? sandbox.prepare().env : sandbox.env), PROBE };
  const runArgs = ["run", "--resume-failed", "--pi", pi.command.at(-1)!, "--"];
  const command = fixture.resumesFailed ? [...COMMAND, ...runArgs] : pi.command;
  const args = [
    "-e",
    fixture.extension ?? compileExtension(sandbox, "probe.ts"),
    "--approve",
    ...flags,
    "-p",
    ...prompts,
  ];
  const result = await runProcess([...command, ...args], { cwd: sandbox.project, env });
  const reason = /^pi connector: .*/m.exec(result.stderr)?.[0];
  return { ...result, requests: provider.requests, reason };
}

export function assertRequestCount(
  { requests, stderr }: FixtureResult,
  ...allowed: number[]
): string {
  const summary = `${requests.length} request${requests.length === 1 ? "" : "s"}`;
  // Too few requests usually means that Pi failed to start, so the message includes its stderr.
  const stderrSuffix = requests.length < Math.min(...allowed) ? `. ${stderr}` : "";
  assert.ok(
    allowed.includes(requests.length),
    `${summary}, not ${allowed.join(" or ")}${stderrSuffix}`,
  );
  return summary;
}

export function assertGateOpen(result: FixtureResult, count: number): string {
  assert.ok(result.reason === undefined, `the gate closed: ${result.reason}`);
  return assertRequestCount(result, count);
}

export function assertGateClosed(
  result: FixtureResult,
  cause: RegExp,
  ...counts: number[]
): string {
  const summary = assertRequestCount(result, ...counts);
  assert.ok(
    cause.test(result.reason ?? ""),
    `the gate did not close with ${cause}. ${result.stderr}`,
  );
  return summary;
}
