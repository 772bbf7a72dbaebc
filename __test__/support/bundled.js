// Packages a host as Cotal does: bundled, with no node_modules.

import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";

import { build } from "esbuild";

import { runSuccessfully } from "./consumer.js";
import { SUPPORT, writeFile } from "./index.js";

/** Returns the launch that the host prepares. `extension` names a file in `cotal/`. */
export async function launchBundled({ sandbox }, extension, isBinaryAdjacent) {
  const dist = `${sandbox.dir}/cotal/dist`;
  const entryPoints = {
    connector: `${SUPPORT}/cotal/connector.js`,
    standalone: `${SUPPORT}/cotal/${extension}`,
  };
  await build({ entryPoints, outdir: dist, bundle: true, format: "esm", platform: "node" });
  writeFile(`${sandbox.dir}/cotal/package.json`, { type: "module" });

  const built = sandbox.prepare().env.COTAL_PI_RETRY_CONTROL_ADDON;
  const binary = isBinaryAdjacent ? `${dist}/${path.basename(built)}` : `${sandbox.dir}/addon.node`;
  fs.cpSync(built, binary);
  const env = {
    ...sandbox.env,
    ...(!isBinaryAdjacent && { COTAL_PI_RETRY_CONTROL_ADDON: binary }),
  };
  const command = [process.execPath, `${dist}/connector.js`];
  const launch = JSON.parse(await runSuccessfully(command, { cwd: sandbox.project, env }));
  assert.equal(launch.env.COTAL_PI_RETRY_CONTROL_ADDON, binary);
  return launch;
}
