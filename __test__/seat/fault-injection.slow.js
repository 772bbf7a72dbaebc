// strace injects an error or SIGKILL at each system call of a launch and of the check.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { acquireAndReleaseSeat } from "../support/command.js";
import {
  LINKED_DIRS,
  RETRY_ON,
  SEAT_ENTRY_NAMES,
  assertCheckFails,
  assertIncludes,
  hasEntry,
  assertCheckPasses,
  readText,
  createSandbox,
  createSymlink,
  writeFile,
} from "../support/index.js";
import { ERROR_FAULTS, KILL_FAULTS, injectFaultAtEachSyscall } from "../support/fault-injection.js";
import { traceCall } from "../support/subprocess-call.js";

const OPERATOR = '{"theme":"operator"}';
const SEEDED = '{"theme":"operator","retry": { "enabled": false }}';
const [EDITED, REPAIRED] = [true, false].map((enabled) =>
  JSON.stringify({ theme: "seat", retry: { enabled } }),
);

/** `before` is the content of the seat's settings file before a relaunch. */
const LAUNCHES = {
  "a first launch": { after: SEEDED },
  "a rewrite": { before: EDITED, after: REPAIRED },
  "a second seeding": { before: "", after: SEEDED },
  "a link swap": { before: REPAIRED, after: REPAIRED, wrongLink: "sessions" },
};

function prepareLaunch(sandbox, { before, wrongLink }) {
  writeFile(sandbox.operatorFile, OPERATOR);
  writeFile(`${sandbox.operatorDir}/policy.json`, "policy");
  if (before === undefined) return;
  sandbox.converge();
  writeFile(sandbox.seatFile, before);
  if (wrongLink) createSymlink("/wrong", `${sandbox.seatDir}/${wrongLink}`);
}

function assertConverged(sandbox, { after }) {
  assert.equal(readText(sandbox.seatFile), after);
  for (const name of [...SEAT_ENTRY_NAMES, "policy.json"].filter(
    (other) => other !== "settings.json",
  )) {
    assert.equal(fs.readlinkSync(`${sandbox.seatDir}/${name}`), `${sandbox.operatorDir}/${name}`);
  }
}

function assertRecovers(sandbox, launch) {
  const actual = hasEntry(sandbox.seatFile) ? readText(sandbox.seatFile) : undefined;
  assert.ok([launch.before, launch.after].includes(actual), `the seat file is ${actual}`);
  // Backdates a stale lock to avoid the wait, which settings-lock.test.js covers.
  if (hasEntry(sandbox.lockPath)) fs.utimesSync(sandbox.lockPath, 0, 0);
  sandbox.converge();
  assertConverged(sandbox, launch);
  assertCheckPasses(sandbox.check());
  assert.deepEqual(
    [readText(sandbox.operatorFile), readText(`${sandbox.operatorDir}/policy.json`)],
    [OPERATOR, "policy"],
  );
  assert.deepEqual(
    fs.readdirSync(sandbox.operatorDir),
    [...LINKED_DIRS, "policy.json", "settings.json"].toSorted(),
  );
}

for (const [name, launch] of Object.entries(LAUNCHES)) {
  const setUp = (sandbox) => prepareLaunch(sandbox, launch);

  test(`SIGKILL in ${name} leaves a complete settings file, and the next launch succeeds`, (t) =>
    injectFaultAtEachSyscall(t, "converge", KILL_FAULTS, setUp, (sandbox, { growth }) => {
      assert.equal(growth, undefined, "the process survived");
      assertRecovers(sandbox, launch);
    }));

  test(`an error in ${name} results in a converged seat or an error that names the path`, (t) =>
    injectFaultAtEachSyscall(t, "converge", ERROR_FAULTS, setUp, (sandbox, { error, growth }) => {
      assert.notEqual(growth, undefined, "the process died");
      if (error) assertIncludes(error.message, "pi connector: cannot ", `"${sandbox.dir}`);
      else assertConverged(sandbox, launch);
      assertRecovers(sandbox, launch);
    }));

  test(`every descriptor in ${name} is close-on-exec, and a file is synced before it is visible`, async (t) => {
    const sandbox = createSandbox(t);
    setUp(sandbox);
    const { calls } = await traceCall(sandbox, "converge");
    for (const { line } of calls.filter((call) => call.name.startsWith("open")))
      assertIncludes(line, "O_CLOEXEC");
    const steps = calls
      .map((call) => call.name)
      .filter((call) => /^(write|fsync|linkat|renameat)/.test(call));
    assert.match(
      steps.join(),
      launch.wrongLink ? /^renameat2?$/ : /^write,fsync,(linkat|renameat2?)$/,
    );
  });
}

const launchPooledSeat = (sandbox) => acquireAndReleaseSeat(sandbox).seatDir;

/** A pooled seat with outdated settings, no gate file, and an entry to migrate. */
function createOutdatedSeat(sandbox) {
  const seatDir = launchPooledSeat(sandbox);
  fs.rmSync(fs.globSync(`${seatDir}/.pi-retry-control-*.mjs`)[0]);
  writeFile(`${seatDir}/state/kept`, "own");
  writeFile(`${sandbox.operatorDir}/state/policy`, "policy");
  writeFile(sandbox.operatorFile, OPERATOR);
}

for (const [what, faults] of Object.entries({ SIGKILL: KILL_FAULTS, "an error": ERROR_FAULTS })) {
  test(`${what} in a run loses nothing, and leaves no lock`, (t) =>
    injectFaultAtEachSyscall(t, "run", faults, createOutdatedSeat, (sandbox) => {
      const [seatDir] = fs.globSync(`${sandbox.seatRoot}/*`);
      assert.equal(hasEntry(`${seatDir}/settings.json.lock`), false);
      assert.equal(JSON.parse(readText(`${seatDir}/settings.json`)).retry.enabled, false);
      launchPooledSeat(sandbox);
      assert.equal(readText(`${seatDir}/settings.json`), SEEDED);
      assert.equal(readText(`${seatDir}/state/policy`), "policy");
      assert.deepEqual(fs.globSync(`${sandbox.operatorDir}/state.conflict-*/kept`).map(readText), [
        "own",
      ]);
    }));
}

test("a migration does not take the operator's inaccessible entry for a missing one", async (t) => {
  const traceRun = async (inject) => {
    const sandbox = createSandbox(t);
    createOutdatedSeat(sandbox);
    return { sandbox, ...(await traceCall(sandbox, "run", inject)) };
  };
  const { sandbox: control, calls } = await traceRun();
  const { name, when } = calls.find(({ line }) =>
    line.includes(`"${control.operatorDir}/state", {`),
  );
  const { sandbox, stderr } = await traceRun(`${name}:error=EACCES:when=${when}`);
  assert.match(stderr, /cannot inspect .*state/);
  assert.equal(readText(`${sandbox.operatorDir}/state/policy`), "policy");
});

for (const [name, applyChange] of Object.entries({
  "a project with retry on": (sandbox) => writeFile(sandbox.projectFile, RETRY_ON),
  "a seat with retry on": (sandbox) => writeFile(sandbox.seatFile, RETRY_ON),
  "an empty seat file": (sandbox) => writeFile(sandbox.seatFile, ""),
  "a file as the lock": (sandbox) => writeFile(sandbox.lockPath, ""),
})) {
  test(`no error makes the check pass ${name}`, (t) =>
    injectFaultAtEachSyscall(
      t,
      "check",
      ERROR_FAULTS,
      (sandbox) => [sandbox.converge(), applyChange(sandbox)],
      (sandbox, { value }) => assertCheckFails(value, sandbox.dir),
    ));
}
