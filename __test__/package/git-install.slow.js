// The installs from a git URL in docs/install.md. They use the caller's environment, because npm,
// pnpm and Cargo need their registries and caches in order to build the clone.

import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import test from "node:test";

import {
  LAUNCHER,
  PNPM,
  assertGated,
  assertRunWorks,
  createConsumer,
} from "../support/consumer.js";
import { IS_LONG_RUN, ROOT, readText, writeFile } from "../support/index.js";

/** The builds share their dependencies, and skip optimization. */
const CARGO_ENV = {
  CARGO_TARGET_DIR: `${ROOT}target/git-install`,
  CARGO_PROFILE_RELEASE_OPT_LEVEL: "0",
  CARGO_PROFILE_RELEASE_LTO: "off",
  CARGO_PROFILE_RELEASE_CODEGEN_UNITS: "16",
  CARGO_PROFILE_RELEASE_INCREMENTAL: "false",
};

/** Each install compiles the package again, so only `test:long` runs more than one. */
const LONG_RUN_ONLY = { skip: !IS_LONG_RUN && "only in test:long" };

function installFromGit(t, linePrefix) {
  const lines = readText(`${ROOT}docs/install.md`).split("\n");
  const [line, ...otherLines] = lines.filter((text) => text.startsWith(linePrefix));
  assert.deepEqual([typeof line, otherLines], ["string", []]);
  return createConsumer(t, ["sh", "-c", line], (sandbox) => ({
    ...process.env,
    ...CARGO_ENV,
    URL: `git+file://${path.resolve(ROOT)}`,
    PATH: `${path.dirname(PNPM)}:${process.env.PATH}`,
    npm_config_prefix: `${sandbox.dir}/global`,
    npm_config_prefer_offline: "true",
  }));
}

for (const [name, linePrefix, options = {}] of [
  ["npm", 'npm install --allow-git=all "'],
  ["pnpm", "pnpm add --allow-build", LONG_RUN_ONLY],
]) {
  test(
    `${name} builds the command and the library, and installs no dependency`,
    options,
    async (t) => {
      const project = await installFromGit(t, linePrefix);
      const entries = fs.readdirSync(`${project.app}/node_modules`);
      assert.deepEqual(
        entries.filter((entry) => !entry.startsWith(".")),
        ["pi-retry-control"],
      );
      await assertRunWorks(project, `${project.app}/node_modules/.bin/pi-retry-control`);
      const launcher = writeFile(`${project.app}/launch.js`, LAUNCHER);
      await assertGated(project, await project.runLauncher(process.execPath, launcher));
    },
  );
}

// Under --global, npm 11 runs no script of a git dependency but `prepare`, even with --install-links.
// This package has none, because npm treats it as an install script of the tarball.
test("npm pack builds a tarball whose global command starts a seat", LONG_RUN_ONLY, async (t) => {
  const project = await installFromGit(t, 'npm install --global "');
  await assertRunWorks(project, `${project.sandbox.dir}/global/bin/pi-retry-control`);
});
