// Which seat `run` uses, and what each launch writes to it.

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
  hasEntry,
  readJson,
  readText,
  writeFile,
} from "../support/index.js";
import { completeStubRun, getPooledSeatDir, spawnStubRun, startStubRun } from "./support.js";

const PINNED = { options: ["--uid", UID] };

test("the pooled seat's directory depends on the name and the operator's agent dir", (t) => {
  const sandbox = createSandbox(t);
  const getSeatDir = (launch) => completeStubRun(sandbox, launch).seatDir;
  const seatDir = getSeatDir();
  assert.equal(seatDir, getPooledSeatDir(sandbox));

  const otherName = getSeatDir({ options: ["--name", "other"] });
  const otherOperator = getSeatDir({ env: { PI_CODING_AGENT_DIR: sandbox.project } });
  assert.equal(new Set([seatDir, otherName, otherOperator]).size, 3);
  assert.equal(getSeatDir({ env: { PI_CODING_AGENT_DIR: seatDir } }), seatDir);
});

test("each launch copies the operator's settings, and writes them only if they differ", (t) => {
  const sandbox = createSandbox(t);
  writeFile(sandbox.operatorFile, { theme: "first" });
  const file = `${completeStubRun(sandbox).seatDir}/settings.json`;
  const getCtime = () => fs.statSync(file, { bigint: true }).ctimeNs;
  const before = getCtime();
  completeStubRun(sandbox);
  assert.equal(getCtime(), before);

  writeFile(sandbox.operatorFile, { packages: ["npm:guard"] });
  for (const text of [readText(file), "{", "", '{"retry":{"enabled":true},"apiKeys":{}}']) {
    writeFile(file, text);
    completeStubRun(sandbox);
    assert.deepEqual(readJson(file), { packages: ["npm:guard"], retry: { enabled: false } });
  }
});

for (const [operatorVersion, seatVersion, expected] of [
  ["0.9.0", "0.10.0", "0.10.0"],
  ["0.10.0", "0.9.0", "0.10.0"],
  [undefined, "0.9.0", "0.9.0"],
  ["0.9.0", "invalid", "0.9.0"],
]) {
  const input = `${operatorVersion} for the operator and ${seatVersion} in the seat`;
  test(`lastChangelogVersion ${input} gives ${expected}`, (t) => {
    const sandbox = createSandbox(t);
    writeFile(sandbox.operatorFile, { lastChangelogVersion: operatorVersion });
    const file = `${completeStubRun(sandbox).seatDir}/settings.json`;
    writeFile(file, { lastChangelogVersion: seatVersion, theme: "seat" });
    completeStubRun(sandbox);
    assert.deepEqual(readJson(file), { lastChangelogVersion: expected, retry: { enabled: false } });
  });
}

test("a launch removes the link to an entry that the operator deleted", (t) => {
  const sandbox = createSandbox(t);
  writeFile(`${sandbox.operatorDir}/state/x`, "");
  const { seatDir } = completeStubRun(sandbox);
  assert.equal(hasEntry(`${seatDir}/state`), true);
  fs.rmSync(`${sandbox.operatorDir}/state`, { recursive: true });
  completeStubRun(sandbox);
  assert.deepEqual([hasEntry(`${seatDir}/state`), hasEntry(`${seatDir}/auth.json`)], [false, true]);
});

test("runs use the first free seat, or the seat that --agent-dir names", async (t) => {
  const sandbox = createSandbox(t);
  const start = (launch) => startStubRun(t, sandbox, launch);
  const [first, second, third] = [await start(), await start(), await start()];
  assert.deepEqual(
    [first, second, third].map(({ seatDir }) => seatDir),
    [1, 2, 3].map((seatNumber) => getPooledSeatDir(sandbox, seatNumber)),
  );
  const oldGate = `${third.seatDir}/.pi-retry-control-old.mjs`;
  const args = ["--agent-dir", third.seatDir, "--extension", oldGate];
  await first.stop();
  const fallback = completeStubRun(sandbox, { args: [...args, "-c"] });
  assert.deepEqual([fallback.seatDir, fallback.args], [first.seatDir, [...first.args, "-c"]]);
  await third.stop();
  assert.equal((await start({ args })).seatDir, third.seatDir);

  const command = createCommandRunner(sandbox);
  const report = JSON.parse((await command(["doctor", "--json"])).stdout);
  assert.deepEqual(report.seatDirs, [first.seatDir]);
  assert.equal((await start(PINNED)).seatDir, (await start(PINNED)).seatDir);
  assert.equal((await command(["list"])).stdout.match(/Z +yes +ok/g).length, 3);
});

test("a launch reads each link of its seat once, and lists no other seat", async (t) => {
  const sandbox = createSandbox(t);
  writeFile(`${sandbox.operatorDir}/mcp.json`, "{}");
  writeFile(sandbox.operatorFile, { extensions: ["mcp-auth.json"] });
  for (let count = 0; count < 3; count++) await startStubRun(t, sandbox);
  const { seatDir } = completeStubRun(sandbox);

  const log = `${sandbox.dir}/strace.log`;
  completeStubRun(sandbox, { prefix: ["strace", "-y", "-o", log, "-e", "readlinkat,getdents64"] });
  const calls = [...readText(log).matchAll(/^(\w+)\(\d+<(.*?)>, (?:"(.*?)")?/gm)];
  const seatCalls = calls.filter(([, , dir]) => dir.startsWith(sandbox.seatRoot));
  assert.deepEqual([...new Set(seatCalls.map(([, , dir]) => dir))], [seatDir]);
  const names = seatCalls.flatMap(([, , , name]) => name ?? []);
  assert.ok(names.includes("mcp.json"));
  assert.deepEqual(names, [...new Set(names)]);
});

test("a symlink in place of the run lock fails the launch with its path", (t) => {
  const sandbox = createSandbox(t);
  const lock = `${completeStubRun(sandbox).seatDir}/.pi-retry-control-run`;
  fs.rmSync(lock);
  fs.symlinkSync("/nowhere", lock);
  const { status, stderr } = spawnStubRun(sandbox);
  assert.equal(status, 78);
  assertIncludes(stderr, "ERR_PI_IO", lock, "repair that path");
});

const LAUNCHERS = {
  pooled: (sandbox) => completeStubRun(sandbox).seatDir,
  pinned: (sandbox) => completeStubRun(sandbox, PINNED).seatDir,
  supervised: (sandbox) => sandbox.prepare().seatDir,
};

/** Writes one gate file with the name format of 0.4.0, and one with the current format. */
function writeOutdatedGates(seatDir) {
  const names = [".pi-retry-control-0123456789abcdef.mjs", ".pi-retry-control-gate-0123.mjs"];
  return names.map((name) => writeFile(`${seatDir}/${name}`, ""));
}

for (const [kind, launch] of Object.entries(LAUNCHERS)) {
  test(`a launch of an idle ${kind} seat removes the gate files of other releases`, (t) => {
    const sandbox = createSandbox(t);
    const seatDir = launch(sandbox);
    const current = fs.globSync(`${seatDir}/.*.mjs`);
    writeOutdatedGates(seatDir);
    assert.equal(launch(sandbox), seatDir);
    assert.deepEqual([fs.globSync(`${seatDir}/.*.mjs`), current.length], [current, 1]);
  });
}

test("gate files of other releases stay while a run has the pinned seat locked", async (t) => {
  const sandbox = createSandbox(t);
  const { seatDir } = await startStubRun(t, sandbox, PINNED);
  const gates = writeOutdatedGates(seatDir);
  LAUNCHERS.pinned(sandbox);
  assert.deepEqual(gates.filter(hasEntry), gates);
});

test("gate files of other releases stay while a process has the supervised seat's env", async (t) => {
  const sandbox = createSandbox(t);
  const { seatDir, env } = sandbox.prepare();
  const child = spawn("sh", ["-c", "echo; read _"], { env });
  t.after(() => child.kill());
  await once(child.stdout, "data");
  const gates = writeOutdatedGates(seatDir);
  sandbox.prepare();
  assert.deepEqual(gates.filter(hasEntry), gates);
});

for (const kind of ["pinned", "supervised"]) {
  test(`in a ${kind} seat, a renamed link becomes a copy before the link is restored`, (t) => {
    const sandbox = createSandbox(t);
    fs.chmodSync(writeFile(`${sandbox.operatorDir}/AGENTS.md`, "old"), 0o640);
    writeFile(`${sandbox.operatorDir}/memory/a`, "");
    const seatDir = LAUNCHERS[kind](sandbox);
    for (const name of ["AGENTS.md", "CLAUDE.md", "memory"]) {
      fs.renameSync(`${seatDir}/${name}`, `${seatDir}/${name}.bak`);
    }

    LAUNCHERS[kind](sandbox);
    writeFile(`${seatDir}/AGENTS.md`, "new");
    const backup = `${seatDir}/AGENTS.md.bak`;
    assert.deepEqual([readText(backup), fs.lstatSync(backup).mode], ["old", 0o100640]);
    assert.equal(readText(`${sandbox.operatorDir}/AGENTS.md`), "new");
    // Links to a directory or to nothing have no file to copy.
    for (const name of ["CLAUDE.md", "memory"]) {
      assert.equal(fs.readlinkSync(`${seatDir}/${name}.bak`), `${sandbox.operatorDir}/${name}`);
    }
  });
}
