// Copies of the real Pi under a version number that is not listed.

import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";

import {
  UNAVAILABLE,
  hasEntry,
  readText,
  readJson,
  startProcess,
  createSandboxWithProvider,
  writeFile,
} from "./index.js";

export const UNLISTED_VERSION = "99.0.0";

/** Faults to inject into a copy, each as a pattern in Pi's source and its replacement. */
export const IGNORES_RETRY_SETTING = [/return this\.settings\.retry\?\.enabled/, "return true"];
export const AWAITS_NO_HANDLER = [/await (handler\([^)]*ctx\))/g, "void $1"];
export const REREADS_AGENT_DIR = [
  /(runtimeSettingsManager = SettingsManager\.create\(cwd, )agentDir/,
  "$1getAgentDir()",
];

/** Creates a sandbox whose provider responds with 503, and a copy of `release` that logs its starts. */
export async function createUnlistedPi(t, release, fault) {
  const { sandbox, provider } = await createSandboxWithProvider(t, UNAVAILABLE);
  const dir = `${sandbox.dir}/install/pi`;
  const filter = (file) => !/\.(map|d\.ts)$/.test(file);
  fs.cpSync(`${release.dir}/dist`, `${dir}/dist`, { recursive: true, filter });
  writeFile(`${dir}/package.json`, {
    ...readJson(`${release.dir}/package.json`),
    version: UNLISTED_VERSION,
  });
  fs.symlinkSync(`${release.dir}/node_modules`, `${dir}/node_modules`);
  fs.symlinkSync(path.resolve(release.dir, "../.."), `${sandbox.dir}/install/node_modules`);
  if (fault) injectFault(dir, ...fault);

  const [log, hang] = [writeFile(`${sandbox.dir}/starts`, ""), `${sandbox.dir}/hang`];
  const cli = release.cli.replace(release.dir, dir);
  const preamble = `{
    const fs = process.getBuiltinModule("node:fs");
    fs.appendFileSync("${log}", JSON.stringify({ pid: process.pid, env: process.env }) + "\\n");
    if (process.env.RELEASE_TEST_OPTIONS && fs.existsSync("${hang}"))
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 90_000);
  }`;
  writeFile(cli, readText(cli).replace("\n", `\n${preamble}\n`));

  return {
    sandbox,
    provider,
    dir,
    cli,
    /** While this file exists, each Pi that the release test starts hangs. */
    hangFile: hang,
    /** Returns the pid and env of each Pi that the release test started. */
    listTestProcesses: () =>
      readText(log)
        .split("\n")
        .filter(Boolean)
        .map((line) => JSON.parse(line))
        .filter(({ env }) => env.RELEASE_TEST_OPTIONS),
    /** Starts a seat as a supervisor does. */
    launchSeat({ command = [process.execPath, cli], args, flags = [], env } = {}) {
      const seat = sandbox.prepare(env);
      const argv = [...command, ...(args ?? seat.args), ...flags, "-p", "hi"];
      return startProcess(argv, { cwd: sandbox.project, env: seat.env, timeout: 180_000 });
    },
    listRecords() {
      const root = `${sandbox.env.XDG_STATE_HOME}/pi-retry-control/verified`;
      const entries = hasEntry(root)
        ? fs.readdirSync(root, { recursive: true, withFileTypes: true })
        : [];
      return entries
        .filter((entry) => entry.isFile())
        .map((file) => `${file.parentPath}/${file.name}`);
    },
    /** Returns the release test's files in TMPDIR. */
    listTempFiles: () =>
      fs.readdirSync(sandbox.env.TMPDIR).filter((name) => name.startsWith("pi-")),
  };
}

function injectFault(dir, pattern, replacement) {
  const files = fs.globSync(`${dir}/dist/**/*.js`).filter((file) => readText(file).match(pattern));
  assert.notDeepEqual(files, [], `${pattern} is not in Pi's source`);
  for (const file of files) writeFile(file, readText(file).replace(pattern, replacement));
}
