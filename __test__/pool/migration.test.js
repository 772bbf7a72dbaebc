// What extensions stored in the pooled seats of 0.2.0 to 0.4.0 moves to the operator's agent dir.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import test from "node:test";

import { createCommandRunner } from "../support/command.js";
import {
  UID,
  assertIncludes,
  createSandbox,
  createSymlink,
  hasEntry,
  readText,
  snapshotTree,
  writeFile,
} from "../support/index.js";
import { assertMigrated, moveSeatsToOtherFilesystem, readOperatorFiles } from "./migrated.js";
import {
  advanceFileClock,
  completeStubRun,
  getPooledSeatDir,
  restoreFixture,
  startStubRun,
} from "./support.js";

const VERSIONS = ["0.2.0", "0.3.0", "0.4.0"];

for (const version of VERSIONS) {
  for (const isCrossDevice of [false, true]) {
    const suffix = isCrossDevice ? ", across filesystems" : "";
    test(`the seats of ${version} migrate once, with one line on stderr${suffix}`, (t) => {
      const sandbox = createSandbox(t);
      if (isCrossDevice && !moveSeatsToOtherFilesystem(t, sandbox)) return;
      restoreFixture(sandbox, version);

      const { seatDir, stderr } = completeStubRun(sandbox);
      assert.equal(seatDir, getPooledSeatDir(sandbox));
      assert.match(stderr, /^pi-retry-control: moved .*\n$/);
      assertIncludes(stderr, sandbox.operatorDir, "token.json.conflict-operator");

      const migrated = snapshotTree(sandbox.operatorDir);
      assert.equal(completeStubRun(sandbox).stderr, "");
      assert.deepEqual(snapshotTree(sandbox.operatorDir), migrated);
      assertMigrated(sandbox, version);
    });
  }
}

test("concurrent first launches migrate once, and each starts after the migration", async (t) => {
  const sandbox = createSandbox(t);
  restoreFixture(sandbox, "0.4.0");
  completeStubRun(sandbox, { options: ["--uid", UID] });
  async function startAndRead() {
    const run = await startStubRun(t, sandbox);
    assert.equal(readText(`${sandbox.operatorDir}/todo.json`), "0,second");
    return run;
  }
  const runs = await Promise.all(Array.from({ length: 6 }, startAndRead));
  const results = await Promise.all(runs.map((run) => run.stop()));
  assert.equal(results.filter(({ stderr }) => stderr !== "").length, 1);
  assertMigrated(sandbox, "0.4.0");
});

/** Locks `file` as a run of 0.3.0 or 0.4.0 does. Returns a function that unlocks it. */
async function lockFile(t, file) {
  const child = spawn("flock", [file, "sh", "-c", "echo; read _"]);
  t.after(() => child.stdin.end());
  await once(child.stdout, "data");
  return () => once(child.stdin.end() && child, "close");
}

test("while an older run is live, its pool is unchanged and a new run uses a new seat", async (t) => {
  const sandbox = createSandbox(t);
  restoreFixture(sandbox, "0.4.0");
  const unlock = await lockFile(t, `${getPooledSeatDir(sandbox, 2)}/.pi-retry-control-run`);
  const snapshotSeats = () => [1, 2, 3].map((n) => snapshotTree(getPooledSeatDir(sandbox, n))[1]);
  const before = [snapshotSeats(), readOperatorFiles(sandbox)];

  const run = await startStubRun(t, sandbox);
  assert.equal(run.seatDir, getPooledSeatDir(sandbox, 4));
  assert.deepEqual([snapshotSeats(), readOperatorFiles(sandbox)], before);

  // A live run of this release does not delay the migration.
  await unlock();
  completeStubRun(sandbox);
  assertMigrated(sandbox, "0.4.0");
  assertIncludes((await run.stop()).stderr, "older release", getPooledSeatDir(sandbox, 2));
});

test("doctor and list accept seats that are not migrated yet, and change nothing", async (t) => {
  const sandbox = createSandbox(t);
  restoreFixture(sandbox, "0.4.0");
  const command = createCommandRunner(sandbox);
  const before = snapshotTree(sandbox.seatRoot);
  const report = JSON.parse((await command(["doctor", "--json"])).stdout);
  assert.deepEqual([report.problems, report.notes], [[], []]);
  assert.equal((await command(["list"])).stdout.match(/ ok\b/g).length, 3);
  assert.deepEqual(snapshotTree(sandbox.seatRoot), before);
});

test("a secondary seat migrates after the primary seat was removed", (t) => {
  const sandbox = createSandbox(t);
  restoreFixture(sandbox, "0.4.0");
  fs.rmSync(getPooledSeatDir(sandbox), { recursive: true });
  completeStubRun(sandbox);
  assert.equal(readText(`${sandbox.operatorDir}/todo.json`), "0,second");
});

const CREATORS = {
  file: (file, text) => writeFile(file, text),
  directory: (file, text) => writeFile(`${file}/inner`, text),
  symlink: (file, text, sandbox) => createSymlink(writeFile(`${sandbox.dir}/${text}`, text), file),
};
const readEntry = (file) => readText(fs.statSync(file).isDirectory() ? `${file}/inner` : file);

for (const [name, seatType, operatorType, newer, expected] of [
  ["policy.json", "file", "file", "operator", "operator"],
  ["policy.json", "file", "file", "seat", "seat"],
  ["policy.json", "file", "symlink", "seat", "seat"],
  ["policy.json", "file", "symlink", "operator", "operator"],
  ["policy.json", "symlink", "file", "seat", "operator"],
  ["auth.json", "file", "file", "seat", "seat"],
  ["usage.log", "file", "file", "operator", "operator"],
  ["usage.log", "file", "file", "seat", "operator"],
  ["usage.log.1", "file", "symlink", "seat", "operator"],
  ["web-search-cache", "file", "file", "seat", "operator"],
  ["state", "file", "directory", "seat", "operator"],
  ["skills", "directory", "directory", "seat", "operator"],
  [".git", "directory", "directory", "seat", "operator"],
  ["x".repeat(255), "file", "file", "seat", "seat"],
]) {
  const input = `the seat's ${seatType}, the operator's ${operatorType}, ${newer} newer`;
  test(`${name.slice(0, 12)} (${input}): the ${expected}'s stays in effect`, (t) => {
    const sandbox = createSandbox(t);
    const paths = {
      seat: `${completeStubRun(sandbox).seatDir}/${name}`,
      operator: `${sandbox.operatorDir}/${name}`,
    };
    const types = { seat: seatType, operator: operatorType };
    fs.rmSync(paths.seat, { force: true });
    for (const owner of newer === "seat" ? ["operator", "seat"] : ["seat", "operator"]) {
      CREATORS[types[owner]](paths[owner], owner, sandbox);
      advanceFileClock(sandbox);
    }
    completeStubRun(sandbox);
    const copies = fs.readdirSync(sandbox.operatorDir).filter((it) => it.includes(".conflict-"));
    assert.deepEqual(
      [paths.operator, ...copies.map((copy) => `${sandbox.operatorDir}/${copy}`)].map(readEntry),
      expected === "seat" ? ["seat", "operator"] : ["operator", "seat"],
    );
  });
}

test("a seat's newer one-line log never replaces the operator's, from any seat", async (t) => {
  const sandbox = createSandbox(t);
  const history = '{"text":"operator"}\n'.repeat(1000);
  writeFile(`${sandbox.operatorDir}/history.jsonl`, history);
  const runs = [await startStubRun(t, sandbox), await startStubRun(t, sandbox)];
  advanceFileClock(sandbox);
  for (const [index, { seatDir, stop }] of runs.entries()) {
    writeFile(`${seatDir}/history.jsonl`, `{"text":"seat ${index + 1}"}\n`);
    await stop();
  }
  completeStubRun(sandbox);
  assert.deepEqual(readOperatorFiles(sandbox), {
    "history.jsonl": history,
    "history.jsonl.conflict-seat1": '{"text":"seat 1"}\n',
    "history.jsonl.conflict-seat2": '{"text":"seat 2"}\n',
  });
});

test("repeated conflicts on one name keep every conflict copy, and equal files make none", (t) => {
  const sandbox = createSandbox(t);
  const { seatDir } = completeStubRun(sandbox);
  for (const text of ["1", "2", "3", "3"]) {
    advanceFileClock(sandbox);
    fs.renameSync(writeFile(`${seatDir}/todo.tmp`, text), `${seatDir}/todo.json`);
    completeStubRun(sandbox);
  }
  assert.deepEqual(readOperatorFiles(sandbox), {
    "todo.json": "3",
    "todo.json.conflict-operator": "1",
    "todo.json.conflict-operator-2": "2",
  });
});

test("a seat's SQLite side file is never put beside the operator's database", (t) => {
  const sandbox = createSandbox(t);
  writeFile(`${sandbox.operatorDir}/notes.db`, "operator");
  writeFile(`${completeStubRun(sandbox).seatDir}/notes.db-wal`, "seat");
  completeStubRun(sandbox);
  assert.deepEqual(readOperatorFiles(sandbox), {
    "notes.db": "operator",
    "notes.db-wal.conflict-seat1": "seat",
  });
});

test("directories whose names resemble a database and its side file both keep their names", (t) => {
  const sandbox = createSandbox(t);
  const { seatDir } = completeStubRun(sandbox);
  const files = { "work/a": "a", "work-journal/b": "b" };
  for (const [name, text] of Object.entries(files)) writeFile(`${seatDir}/${name}`, text);
  completeStubRun(sandbox);
  assert.deepEqual(readOperatorFiles(sandbox), files);
});

test("a seat's web-search.json replaces the file in ~/.pi that it was saved over", (t) => {
  const sandbox = createSandbox(t);
  const policy = writeFile(`${sandbox.home}/.pi/web-search.json`, "operator");
  const { seatDir } = completeStubRun(sandbox);
  advanceFileClock(sandbox);
  fs.renameSync(writeFile(`${seatDir}/new.tmp`, "seat"), `${seatDir}/web-search.json`);
  completeStubRun(sandbox);
  assert.deepEqual(
    [readText(policy), readText(`${policy}.conflict-operator`)],
    ["seat", "operator"],
  );
});

test("a move across filesystems keeps modes, mtimes, symlinks and non-UTF-8 names", (t) => {
  const sandbox = createSandbox(t);
  if (!moveSeatsToOtherFilesystem(t, sandbox)) return;
  const source = `${completeStubRun(sandbox).seatDir}/state`;
  fs.chmodSync(writeFile(`${source}/bin/tool`, "tool"), 0o751);
  fs.utimesSync(`${source}/bin/tool`, 1000, 1000);
  fs.chmodSync(`${source}/bin`, 0o550);
  createSymlink("/nowhere", `${source}/dangling`);
  const expected = snapshotTree(source);
  const appendByte = (dir) => Buffer.concat([Buffer.from(`${dir}/`), Buffer.from([0xff])]);
  fs.writeFileSync(appendByte(getPooledSeatDir(sandbox)), "bytes");

  completeStubRun(sandbox);
  const destination = `${sandbox.operatorDir}/state`;
  assert.deepEqual(snapshotTree(destination), expected);
  assert.equal(fs.statSync(`${destination}/bin/tool`).mtimeMs, 1_000_000);
  assert.equal(readText(appendByte(sandbox.operatorDir)), "bytes");
  fs.chmodSync(`${destination}/bin`, 0o750);
});

test("locks, temporary files, Pi's diagnostics and a pinned seat's entries do not move", (t) => {
  const sandbox = createSandbox(t);
  const { seatDir } = completeStubRun(sandbox);
  const pinnedDir = completeStubRun(sandbox, { options: ["--uid", UID] }).seatDir;
  const names = ["a.lock", "a.tmp", "crashes.json", "pi-debug.log", "settings.json.bak"];
  const files = [...names.map((name) => `${seatDir}/${name}`), `${pinnedDir}/todo.json`];
  for (const file of files) writeFile(file, "kept");
  assert.deepEqual([completeStubRun(sandbox).stderr, readOperatorFiles(sandbox)], ["", {}]);
  assert.deepEqual(files.filter(hasEntry), files);
});
