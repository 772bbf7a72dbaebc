// The public functions that do I/O, against the node:fs baseline and against their floor.

import assert from "node:assert/strict";
import fs from "node:fs";

import * as addon from "pi-retry-control";

import { Sandbox, writeFile } from "../__test__/support/sandbox.ts";
import * as baseline from "./baseline.ts";
import { recordCheck, recordFirstLaunch, recordRelaunch } from "./floor.ts";
import { formatDuration, printHeading, measurePair, printRow, timeCalls } from "./measure.ts";
import { LARGE_SETTINGS, TYPICAL_SETTINGS } from "./settings.ts";

type Api = typeof baseline;

const ROUND_COUNT = 31;

const COLUMNS = ["addon", "node:fs", "ratio", "floor", "/ floor"];

/** Each ratio comes from a paired run of its own. */
async function compareImplementations(
  label: string,
  runBatch: (api: Api) => number,
  runFloorBatch: () => number,
): Promise<void> {
  const runAddonBatch = (): number => runBatch(addon);
  const withBaseline = await measurePair(runAddonBatch, () => runBatch(baseline), ROUND_COUNT);
  const withFloor = await measurePair(runFloorBatch, runAddonBatch, ROUND_COUNT);
  printRow(
    label,
    formatDuration(withBaseline.first),
    formatDuration(withBaseline.second),
    `${withBaseline.ratio.toFixed(2)}x`,
    formatDuration(withFloor.first),
    `${withFloor.ratio.toFixed(2)}x`,
  );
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
    compareImplementations(
      `Check, ${label}${variant}`,
      (api) =>
        timeCalls(count, () => assert.ok(api.checkManagedRetryOff(env, site, addon.PI_VERSION).ok)),
      () => timeCalls(count, recordCheck(sandbox)),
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

function benchLaunches(
  sandbox: Sandbox,
  label: string,
  count: number,
  kind: "relaunch" | "firstLaunch",
): Promise<void> {
  const existingDir = `${sandbox.seatRoot}/existing`;
  /** `createLaunch` runs before the timing starts. */
  function timeLaunches(createLaunch: () => (seatName: string) => void): number {
    // Every side relaunches a seat that the addon made, so that they read the same bytes.
    addon.convergeSeatAgentDir(existingDir, sandbox.operatorDir);
    const launch = createLaunch();
    const time = timeCalls(count, (index) =>
      launch(kind === "relaunch" ? "existing" : `new-${index}`),
    );
    fs.rmSync(sandbox.seatRoot, { recursive: true });
    return time;
  }

  const recordFloor = kind === "relaunch" ? recordRelaunch : recordFirstLaunch;
  return compareImplementations(
    label,
    (api) =>
      timeLaunches(
        () => (name) =>
          api.convergeSeatAgentDir(`${sandbox.seatRoot}/${name}`, sandbox.operatorDir),
      ),
    () => timeLaunches(() => recordFloor(sandbox, existingDir)),
  );
}

async function benchSettings(label: string, settings: object): Promise<void> {
  const isTypical = settings === TYPICAL_SETTINGS;
  const count = isTypical ? 50 : 4;
  {
    using sandbox = new Sandbox();
    writeFile(sandbox.operatorFile, settings);
    await benchChecks(sandbox, label, settings, isTypical ? 1000 : 10);
    await benchLaunches(sandbox, `Relaunch, ${label}`, count, "relaunch");
    // The disk's time does not depend on the shape, so it is measured for one large shape only.
    if (isTypical || settings === LARGE_SETTINGS.packages) {
      await benchLaunches(sandbox, `First launch on disk, ${label}`, 4, "firstLaunch");
    }
  }
  {
    using sandbox = new Sandbox("/dev/shm");
    writeFile(sandbox.operatorFile, settings);
    await benchLaunches(sandbox, `First launch on tmpfs, ${label}`, count, "firstLaunch");
  }
}

export async function benchCalls(): Promise<void> {
  printHeading("Call", ...COLUMNS);
  await benchSettings("0.5 KB", TYPICAL_SETTINGS);
}

export async function benchLargeCalls(): Promise<void> {
  printHeading("Call", ...COLUMNS);
  for (const [shape, settings] of Object.entries(LARGE_SETTINGS)) {
    await benchSettings(`500 KB, ${shape}`, settings);
  }
}
