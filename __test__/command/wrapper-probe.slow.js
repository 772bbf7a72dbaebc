// `doctor` and `verify` start a wrapper to identify its Pi. Pi migrates old files at start-up, which
// must not happen in the user's project or agent dir.

import assert from "node:assert/strict";
import test from "node:test";

import {
  createCommandRunner,
  writeShellScript,
  installPiShim,
  installPiWrapper,
} from "../support/command.js";
import {
  IS_LONG_RUN,
  RELEASES,
  assertIncludes,
  readText,
  createSandbox,
  snapshotTree,
  writeFile,
} from "../support/index.js";
import { SAMPLED_RELEASES } from "../support/sampled-releases.js";

const PI = 'node "$REAL_DIR" "$@"';
const CLEAR_ENV = 'exec env -i HOME="$HOME" PATH="$PATH"';
const SEAT_VARIABLES = [
  "PI_CODING_AGENT_DIR",
  "COTAL_PI_AGENT_DIR",
  "COTAL_PI_RETRY_CONTROL_ADDON",
];
const keepVariables = (names) =>
  `${CLEAR_ENV} ${names.map((name) => `${name}="$${name}"`).join(" ")} ${PI}`;

const WRAPPERS = {
  "passes everything on": { body: `exec ${PI}` },
  "is behind a shim": { body: `exec ${PI}`, hasShim: true },
  "enters the project": { body: `cd "$HOME/../project"; exec ${PI}` },
  "sets the agent dir": {
    body: `PI_CODING_AGENT_DIR="$HOME/.pi/agent" exec ${PI}`,
    changedVariable: SEAT_VARIABLES[0],
  },
  "clears the env": {
    body: `${CLEAR_ENV} ${PI}`,
    changedVariable: SEAT_VARIABLES[0],
    hidesPi: true,
  },
  // Without NODE_OPTIONS, only a second start can report the variables that reach Pi.
  "passes only the seat on": { body: keepVariables(SEAT_VARIABLES), startCount: 2 },
  "passes only the agent dir on": {
    body: keepVariables([SEAT_VARIABLES[0]]),
    changedVariable: SEAT_VARIABLES[1],
    startCount: 2,
  },
};

/** These depend on the order of Pi's start-up: `--version` before the migrations, and its lock. */
const RELEASE_DEPENDENT_WRAPPERS = ["sets the agent dir", "passes only the seat on"];

/**
 * `verify` uses the probe of `doctor`, and then runs the release test without the wrapper. So only
 * `test:long` repeats that test for every wrapper and release.
 */
const VERIFIED_WRAPPERS = ["enters the project", "clears the env", "passes only the seat on"];

for (const [description, wrapper] of Object.entries(WRAPPERS)) {
  const { body, changedVariable, hasShim, hidesPi, startCount = 1 } = wrapper;
  const releases = RELEASE_DEPENDENT_WRAPPERS.includes(description) ? RELEASES : SAMPLED_RELEASES;
  for (const { version, cli } of releases) {
    const isSampled = cli === RELEASES.at(-1).cli && VERIFIED_WRAPPERS.includes(description);
    const runsVerify = IS_LONG_RUN || isSampled;
    const commands = runsVerify ? "doctor and verify change" : "doctor changes";
    test(`on Pi ${version}, ${commands} no file behind a wrapper that ${description}`, async (t) => {
      const sandbox = createSandbox(t);
      const runCommand = createCommandRunner(sandbox, cli);
      const log = `${sandbox.dir}/starts`;
      const pi = writeShellScript(installPiWrapper(sandbox), `printf x >>${log}\n${body}`);
      // `verify` passes on only the variables that name a location.
      sandbox.env.REAL_DIR = cli;
      if (hasShim) installPiShim(sandbox);
      writeFile(`${sandbox.project}/.pi/commands/a.md`, "");
      writeFile(`${sandbox.operatorDir}/stray.jsonl`, '{"type":"session","cwd":"/"}\n');
      const snapshotUserFiles = () => [sandbox.project, sandbox.home].map(snapshotTree);
      const before = snapshotUserFiles();

      writeFile(log, "");
      const report = JSON.parse((await runCommand(["doctor", "--json"])).stdout);
      assert.deepEqual(
        [report.pi, report.piVersion, readText(log).length],
        [pi, version, startCount],
      );
      assert.deepEqual(
        report.problems.map(({ code }) => code),
        changedVariable ? ["ERR_PI_AGENT_DIR"] : [],
      );
      if (changedVariable) assertIncludes(report.problems[0].problem, `drops ${changedVariable}`);
      assert.deepEqual(snapshotUserFiles(), before);
      if (!runsVerify) return;

      writeFile(log, "");
      const { status, stderr } = await runCommand(["verify"]);
      assert.deepEqual([status, readText(log).length], [hidesPi ? 1 : 0, startCount], stderr);
      if (hidesPi) assertIncludes(stderr, "hides its Pi", "--pi");
      assert.deepEqual(snapshotUserFiles(), before);
    });
  }
}
