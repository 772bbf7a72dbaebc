// Pi's settings lock: a live lock blocks, a stale lock is removed, and a permanent lock is an error.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import {
  PI_CLI,
  UNAVAILABLE,
  assertCheckFails,
  assertCheckPasses,
  readText,
  readJson,
  assertThrowsCode,
  runProcess,
  runPi,
  createConvergedSandbox,
  createSymlink,
  createSandboxWithProvider,
  writeFile,
} from "../support/index.js";

function createLock(sandbox, ageInSeconds = 0) {
  fs.mkdirSync(sandbox.lockPath);
  const time = Date.now() / 1000 - ageInSeconds;
  fs.utimesSync(sandbox.lockPath, time, time);
}

/** Starts a process that writes `settings` and releases the lock after 300 ms. */
function finishSave(sandbox, settings) {
  const code = `const [, file, text, lock] = process.argv;
    setTimeout(() => [fs.writeFileSync(file, text), fs.rmdirSync(lock)], 300);`;
  const args = [sandbox.seatFile, JSON.stringify(settings), sandbox.lockPath];
  return runProcess([process.execPath, "-e", code, ...args], { env: sandbox.env });
}

test("converge waits for a live lock, and keeps the save made under it", async (t) => {
  const sandbox = createConvergedSandbox(t);
  createLock(sandbox);
  const finished = finishSave(sandbox, { theme: "saved", retry: { enabled: true } });
  sandbox.converge();
  assert.deepEqual(readJson(sandbox.seatFile), { theme: "saved", retry: { enabled: false } });
  assert.equal((await finished).status, 0);
});

test("the check waits for a slow save instead of failing", async (t) => {
  const sandbox = createConvergedSandbox(t);
  createLock(sandbox);
  writeFile(sandbox.seatFile, "");
  const finished = finishSave(sandbox, { retry: { enabled: false } });
  assertCheckPasses(sandbox.check({ mode: "print" }));
  assert.equal((await finished).status, 0);
});

for (const age of [60, 9.7]) {
  test(`converge removes a lock of ${age} seconds once it is stale`, (t) => {
    const sandbox = createConvergedSandbox(t);
    createLock(sandbox, age);
    const staleAt = fs.statSync(sandbox.lockPath).mtimeMs + 10_000;
    sandbox.converge();
    assert.ok(Date.now() >= Math.floor(staleAt));
    assert.equal(fs.existsSync(sandbox.lockPath), false);
  });
}

test("a lock with a future mtime throws ERR_PI_LOCK and is not removed", (t) => {
  const sandbox = createConvergedSandbox(t);
  createLock(sandbox, -3600);
  assertThrowsCode(() => sandbox.converge(), "ERR_PI_LOCK", sandbox.lockPath);
  assert.ok(fs.existsSync(sandbox.lockPath));
});

test("a non-empty stale lock throws ERR_PI_LOCK and is not removed", (t) => {
  const sandbox = createConvergedSandbox(t);
  writeFile(`${sandbox.lockPath}/kept`, "kept");
  fs.utimesSync(sandbox.lockPath, 0, 0);
  assertThrowsCode(() => sandbox.converge(), "ERR_PI_LOCK", sandbox.lockPath, "not empty");
  assert.equal(readText(`${sandbox.lockPath}/kept`), "kept");
});

test("the check takes no lock through a symlinked root or seat", (t) => {
  for (const dir of ["seatRoot", "seatDir"]) {
    const sandbox = createConvergedSandbox(t);
    writeFile(sandbox.seatFile, "");
    createLock(sandbox, 60);
    fs.renameSync(sandbox[dir], `${sandbox.dir}/outside`);
    createSymlink(`${sandbox.dir}/outside`, sandbox[dir]);
    assertCheckFails(sandbox.check({ mode: "print" }), sandbox[dir], "it is a symlink");
    assert.ok(fs.existsSync(sandbox.lockPath));
  }
});

test("an unreleased lock fails the check at load, but not in a running session", (t) => {
  const sandbox = createConvergedSandbox(t);
  createLock(sandbox);
  assertCheckFails(sandbox.check(), sandbox.lockPath);
  assertCheckPasses(sandbox.check({ mode: "print" }));
});

for (const [kind, createEntry] of Object.entries({
  file: (path) => writeFile(path, ""),
  symlink: (path) => createSymlink("/", path),
})) {
  test(`a ${kind} as the lock fails both the launch and the check at load`, (t) => {
    const sandbox = createConvergedSandbox(t);
    createEntry(sandbox.lockPath);
    assertThrowsCode(() => sandbox.converge(), "ERR_PI_LOCK", sandbox.lockPath, "not a directory");
    assertCheckFails(sandbox.check(), sandbox.lockPath, "not a directory");
  });
}

test("a Pi killed in the middle of a save relaunches without delay, with its settings", async (t) => {
  const { sandbox, provider } = await createSandboxWithProvider(t, UNAVAILABLE);
  const options = { cwd: sandbox.project, env: sandbox.prepare().env };
  const killAtWrite = [
    "strace",
    "-o",
    "/dev/null",
    "-P",
    sandbox.seatFile,
    "-e",
    "inject=write:signal=KILL",
  ];
  await runProcess([...killAtWrite, process.execPath, PI_CLI, "install", sandbox.project], options);
  assert.deepEqual([readText(sandbox.seatFile), fs.existsSync(sandbox.lockPath)], ["", true]);

  const { stderr } = await runPi([...sandbox.prepare().args, "-p", "hi"], options);
  assert.doesNotMatch(stderr, /pi connector|Warning/);
  assert.equal(provider.requests.length, 1);
});
