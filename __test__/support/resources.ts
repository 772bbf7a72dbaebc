// Resolves resources with Pi's package manager, to compare a seat with the operator's dir.

import assert from "node:assert/strict";
import fs from "node:fs";

import type * as Sdk from "@earendil-works/pi-coding-agent";

import type { Sandbox } from "./sandbox.ts";

/** The enabled real paths, relative to the sandbox. Set HOME and PI_OFFLINE first. */
export async function resolveEnabledPaths(
  sdk: typeof Sdk,
  sandbox: Sandbox,
  agentDir: string,
): Promise<string[]> {
  const settingsManager = sdk.SettingsManager.create(sandbox.project, agentDir);
  assert.deepEqual(settingsManager.drainErrors(), []);
  const manager = new sdk.DefaultPackageManager({
    cwd: sandbox.project,
    agentDir,
    settingsManager,
  });
  const byType: [string, Sdk.ResolvedResource[]][] = Object.entries(
    await manager.resolve(async () => "skip"),
  );
  const toRelativeRealPath = (file: string): string =>
    fs.realpathSync(file).slice(sandbox.dir.length + 1);
  return byType
    .flatMap(([type, resources]) =>
      resources
        .filter(({ enabled }) => enabled)
        .map(({ path }) => `${type}: ${toRelativeRealPath(path)}`),
    )
    .toSorted();
}
