// The public functions that do I/O, against the node:fs baseline.

import assert from "node:assert/strict";
import fs from "node:fs";

import * as addon from "pi-retry-control";

import { Sandbox, writeFile } from "../__test__/support/sandbox.ts";
import * as baseline from "./baseline.ts";
import { formatDuration, printHeading, measurePair, printRow, timeCalls } from "./measure.ts";
import { LARGE_SETTINGS, TYPICAL_SETTINGS } from "./settings.ts";

type Api = typeof baseline;

const ROUND_COUNT = 31;

async function compareImplementations(
  label: string,
  runBatch: (api: Api) => number,
): Promise<void> {
  const { first, second, ratio } = await measurePair(
    () => runBatch(addon),
    () => runBatch(baseline),
    ROUND_COUNT,
  );
  printRow(label, formatDuration(first), formatDuration(second), `${ratio.toFixed(1)}x`);
}

async function benchChecks(
  sandbox: Sandbox,
  label: string,
  settings: object,
  count: number,
): Promise<void> {
  const seat = { ...sandbox.prepare().env, PI_CODING_AGENT: "true" };
  const session = {
    dir: addon.seatDefaultSessionDir(sandbox.seatDir, sandbox.project),
    cwd: sandbox.project,
  };
  const site = { cwd: sandbox.project, mode: "print", session };
  const benchCheck = (variant: string, env: NodeJS.ProcessEnv): Promise<void> =>
    compareImplementations(`Check, ${label}${variant}`, (api) =>
      timeCalls(count, () => assert.ok(api.checkManagedRetryOff(env, site, addon.PI_VERSION).ok)),
    );

  const originalEnv = { ...process.env };
  await benchCheck("", Object.assign(process.env, seat));
  if (settings === TYPICAL_SETTINGS) {
    writeFile(sandbox.projectFile, settings);
    await benchCheck(", a project file too", process.env);
  }
  for (const name of Object.keys(seat)) delete process.env[name];
  Object.assign(process.env, originalEnv);
}

function timeLaunches(sandbox: Sandbox, api: Api, count: number, areFirst: boolean): number {
  const getSeatDir = (index: number): string =>
    `${sandbox.seatRoot}/bench-${areFirst ? index : -1}`;
  // Both sides relaunch a seat that the addon made, so that they read the same bytes.
  addon.convergeSeatAgentDir(getSeatDir(-1), sandbox.operatorDir);
  const time = timeCalls(count, (index) =>
    api.convergeSeatAgentDir(getSeatDir(index), sandbox.operatorDir),
  );
  fs.rmSync(sandbox.seatRoot, { recursive: true });
  return time;
}

async function benchSettings(label: string, settings: object): Promise<void> {
  const isTypical = settings === TYPICAL_SETTINGS;
  const count = isTypical ? 50 : 4;
  {
    using sandbox = new Sandbox();
    writeFile(sandbox.operatorFile, settings);
    await benchChecks(sandbox, label, settings, isTypical ? 1000 : 10);
    await compareImplementations(`Relaunch, ${label}`, (api) =>
      timeLaunches(sandbox, api, count, false),
    );
    // The disk's time does not depend on the shape, so it is measured for one large shape only.
    if (isTypical || settings === LARGE_SETTINGS.packages) {
      await compareImplementations(`First launch on disk, ${label}`, (api) =>
        timeLaunches(sandbox, api, 4, true),
      );
    }
  }
  {
    using sandbox = new Sandbox("/dev/shm");
    writeFile(sandbox.operatorFile, settings);
    await compareImplementations(`First launch on tmpfs, ${label}`, (api) =>
      timeLaunches(sandbox, api, count, true),
    );
  }
}

export async function benchCalls(): Promise<void> {
  printHeading("Call", "addon", "node:fs", "ratio");
  await benchSettings("0.5 KB", TYPICAL_SETTINGS);
}

export async function benchLargeCalls(): Promise<void> {
  printHeading("Call", "addon", "node:fs", "ratio");
  for (const [shape, settings] of Object.entries(LARGE_SETTINGS)) {
    await benchSettings(`500 KB, ${shape}`, settings);
  }
}
