// A migration that is killed, or whose system call fails, is completed by the next launch.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import {
  IS_LONG_RUN,
  PROPERTY_OPTIONS,
  assertIncludes,
  createSandbox,
  readText,
  writeFile,
} from "../support/index.js";
import { assertMigrated, moveSeatsToOtherFilesystem, readOperatorFiles } from "./migrated.js";
import { completeStubRun, getPooledSeatDir, restoreFixture, spawnStubRun } from "./support.js";

/** Every system call by which the migration changes a directory entry or writes a file. */
const MUTATING_CALLS = "renameat,renameat2,unlinkat,mkdirat,symlinkat,fsync";

function createFixtureSandbox(t, version, isCrossDevice) {
  const sandbox = createSandbox(t);
  if (isCrossDevice && !moveSeatsToOtherFilesystem(t, sandbox)) return undefined;
  restoreFixture(sandbox, version);
  return sandbox;
}

function traceLaunch(sandbox, ...injections) {
  const log = `${sandbox.dir}/strace.log`;
  const flags = injections.flatMap((injection) => ["-e", `inject=${injection}`]);
  const prefix = ["strace", "-o", log, "-e", `trace=${MUTATING_CALLS},write`, ...flags];
  return { ...spawnStubRun(sandbox, { prefix }), log: readText(log) };
}

/** The calls up to the migration's line on stderr, numbered as strace's `when=` counts them. */
function listMigrationCalls(log) {
  const counts = {};
  const calls = [];
  for (const [line, name] of log.matchAll(/^(\w+)\(.*$/gm)) {
    if (line.startsWith("write(2,")) break;
    counts[name] = (counts[name] ?? 0) + 1;
    // A call that fails leaves the same state as a kill just before the next call.
    if (name !== "write" && line.endsWith("= 0")) calls.push({ name, when: counts[name], line });
  }
  return calls;
}

/** Without LONG_RUN, the seed selects every nth call. */
const STRIDE = IS_LONG_RUN ? 1 : 7;
const isSampled = (_call, index) => (index + PROPERTY_OPTIONS.seed) % STRIDE === 0;

for (const [version, isCrossDevice, fault] of [
  ["0.4.0", false, "signal=KILL"],
  ["0.3.0", true, "signal=KILL"],
  ["0.2.0", true, "error=ENOSPC"],
]) {
  const filesystems = isCrossDevice ? "two filesystems" : "one filesystem";
  test(`${fault} at each step of migrating ${version} on ${filesystems} loses nothing`, async (t) => {
    const control = createFixtureSandbox(t, version, isCrossDevice);
    if (!control) return;
    const calls = listMigrationCalls(traceLaunch(control).log);
    assert.ok(calls.length > 20);
    for (const { name, when, line } of calls.filter(isSampled)) {
      await t.test(line, (subtest) => {
        const sandbox = createFixtureSandbox(subtest, version, isCrossDevice);
        const { status, log } = traceLaunch(sandbox, `${name}:${fault}:when=${when}`);
        assert.ok(status === "SIGKILL" || log.includes("(INJECTED)"));
        completeStubRun(sandbox);
        assertMigrated(sandbox, version);
      });
    }
  });
}

test("a filesystem without RENAME_NOREPLACE migrates completely", (t) => {
  const sandbox = createFixtureSandbox(t, "0.4.0", false);
  const { status, log } = traceLaunch(sandbox, "renameat2:error=EINVAL");
  assert.deepEqual([status, log.includes("(INJECTED)")], [0, true]);
  assertMigrated(sandbox, "0.4.0");
});

// overlayfs returns EXDEV for a directory of a lower layer, even within its parent directory.
test("a directory that no rename can move is copied, and then removed in place", (t) => {
  const sandbox = createSandbox(t);
  const { seatDir } = completeStubRun(sandbox);
  writeFile(`${seatDir}/memory/a`, "a");
  const { log } = traceLaunch(sandbox, "renameat2:error=EXDEV:when=1", "renameat:error=EXDEV");
  assert.equal(log.match(/"memory", \d+, .*\(INJECTED\)/g).length, 2);
  assert.equal(readText(`${sandbox.operatorDir}/memory/a`), "a");
  assert.equal(fs.readlinkSync(`${seatDir}/memory`), `${sandbox.operatorDir}/memory`);
});

test("an entry that cannot move stays in its seat with a warning, and the others move", (t) => {
  const sandbox = createSandbox(t);
  const { seatDir } = completeStubRun(sandbox);
  for (const name of ["a", "b"]) writeFile(`${seatDir}/${name}`, name);
  const result = traceLaunch(sandbox, "renameat2:error=EACCES:when=1");
  assertIncludes(result.stderr, `cannot move "${seatDir}/a"`);
  assert.deepEqual([result.status, result.seatDir], [0, getPooledSeatDir(sandbox, 2)]);
  assert.deepEqual([readText(`${seatDir}/a`), readOperatorFiles(sandbox)], ["a", { b: "b" }]);
});
