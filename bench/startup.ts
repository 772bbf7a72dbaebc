// The time that the gate and `run` add to Pi's start-up.
//
// Complete Pi runs vary by 20%, so each added time is measured in isolation, and only the divisor
// comes from complete runs.

import assert from "node:assert/strict";

import { COMMAND, RELEASES, runProcess } from "../__test__/support/process.ts";
import { startProvider } from "../__test__/support/provider.ts";
import { type Sandbox, writeFile } from "../__test__/support/sandbox.ts";
import {
  computeMedian,
  formatDuration,
  formatPercent,
  measurePair,
  printHeading,
  printRow,
} from "./measure.ts";
import {
  EMPTY_NODE_COMMAND,
  createUserSandbox,
  measureWallTime,
  writeExecutable,
} from "./process.ts";

const GATE_ROUND_COUNT = 9;
const RUN_ROUND_COUNT = 51;

/**
 * An extension that records the time at load and at each event up to the first request. One copy is
 * loaded before the measured extension, and one after it.
 */
const CLOCK_EXTENSION = `export default (pi) => {
  const recordTime = () => void (globalThis.times ??= []).push(performance.now());
  recordTime();
  for (const event of ["session_start", "input", "before_agent_start", "agent_start", "context"])
    pi.on(event, recordTime);
  pi.on("before_provider_request", () => { console.error(globalThis.times.join()); process.exit(0); });
};`;

/** Returns the milliseconds that `run` adds to the program `pi`, which must exit immediately. */
async function measureRunOverhead(sandbox: Sandbox, pi: string): Promise<number> {
  const { difference } = await measurePair(
    () => measureWallTime(sandbox, [pi]),
    () => measureWallTime(sandbox, [...COMMAND, "run", "--pi", pi]),
    RUN_ROUND_COUNT,
  );
  return difference;
}

/** Writes a package with Pi's name and `version` whose CLI is empty, and returns the CLI's path. */
function writeEmptyPi(sandbox: Sandbox, version: string): string {
  const manifest = { name: "@earendil-works/pi-coding-agent", version, type: "module" };
  writeFile(`${sandbox.dir}/empty-pi/package.json`, manifest);
  return writeExecutable(`${sandbox.dir}/empty-pi/cli.js`, "#!/usr/bin/env node\n");
}

/** Returns the milliseconds spent in the gate, and those from Pi's start to its first request. */
async function measureGate(
  sandbox: Sandbox,
  cli: string,
): Promise<{ gateTime: number; startupTime: number }> {
  const seat = sandbox.prepare();
  const before = writeFile(`${sandbox.dir}/before.mjs`, CLOCK_EXTENSION);
  const after = writeFile(`${sandbox.dir}/after.mjs`, CLOCK_EXTENSION);
  const empty = writeFile(`${sandbox.dir}/empty.mjs`, "export default () => {};");

  const startupTimes: number[] = [];
  const measureExtension = async (extensionArgs: string[]): Promise<number> => {
    const args = ["-e", before, ...extensionArgs, "-e", after, "-p", "hi"];
    const options = { cwd: sandbox.project, env: seat.env };
    const { stderr } = await runProcess([process.execPath, cli, ...args], options);
    const times = stderr.split(",").map(Number);
    assert.equal(times.length, 12, stderr);
    startupTimes.push(Math.max(...times));
    // Even indexes are from the clock before the extension, and odd ones from the clock after it.
    return times.reduce((sum, time, index) => sum + (index % 2 ? time : -time), 0);
  };
  const { difference } = await measurePair(
    () => measureExtension(["--extension", empty]),
    () => measureExtension(seat.args),
    GATE_ROUND_COUNT,
    1,
  );
  return { gateTime: difference, startupTime: computeMedian(startupTimes) };
}

export async function benchStartup(): Promise<void> {
  using sandbox = createUserSandbox();
  using provider = await startProvider({ text: "ok" });
  sandbox.useProvider(provider);

  const wrapper = writeExecutable(`${sandbox.dir}/wrapper`, "#!/bin/sh\n");
  const wrapperOverhead = await measureRunOverhead(sandbox, wrapper);
  const measureNode = (): Promise<number> => measureWallTime(sandbox, EMPTY_NODE_COMMAND);
  const nodeTime = computeMedian(await Array.fromAsync({ length: 21 }, measureNode));
  printHeading("Added to a Pi that does nothing", "added", "bare Node", "start-ups");
  printRow(
    "run, behind a wrapper",
    formatDuration(wrapperOverhead),
    formatDuration(nodeTime),
    (wrapperOverhead / nodeTime).toFixed(2),
  );

  printHeading("Added to Pi's start-up", "added", "start-up", "share");
  for (const { version, cli } of RELEASES) {
    const { gateTime, startupTime } = await measureGate(sandbox, cli);
    const directOverhead = await measureRunOverhead(sandbox, writeEmptyPi(sandbox, version));
    for (const [label, added] of Object.entries({
      "the gate": gateTime,
      "run and the gate": gateTime + directOverhead,
      "run and the gate, behind a wrapper": gateTime + wrapperOverhead,
    })) {
      const share = formatPercent(added / startupTime);
      printRow(
        `Pi ${version}: ${label}`,
        formatDuration(added),
        formatDuration(startupTime),
        share,
      );
    }
  }
}
