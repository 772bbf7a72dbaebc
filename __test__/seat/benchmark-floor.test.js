// The benchmark's floor is only meaningful while it makes the addon's system calls.

import assert from "node:assert/strict";
import test from "node:test";

import { ROOT, createSandbox, readText, runProcess } from "../support/index.js";

/** Each pair of calls, the addon's and then the floor's, with an `access` call around each. */
const SCRIPT = `
  import fs from "node:fs";
  import { recordCheck, recordFirstLaunch, recordRelaunch } from "${ROOT}bench/floor.ts";
  import { TYPICAL_SETTINGS } from "${ROOT}bench/settings.ts";
  import { TestSandbox, writeFile } from "${ROOT}__test__/support/index.js";
  import { convergeSeatAgentDir } from "${ROOT}dist/index.js";

  const sandbox = new TestSandbox();
  writeFile(sandbox.operatorFile, TYPICAL_SETTINGS);
  sandbox.converge();
  const launch = (name) => convergeSeatAgentDir(sandbox.seatRoot + "/" + name, sandbox.operatorDir);
  const firstLaunch = recordFirstLaunch(sandbox, sandbox.seatDir);
  const calls = [
    [() => sandbox.check({ mode: "print" }), recordCheck(sandbox)],
    [() => launch("a"), () => firstLaunch("b")],
    [() => launch("a"), recordRelaunch(sandbox, sandbox.seatDir)],
  ];
  for (const call of calls.flat()) {
    fs.existsSync("/boundary");
    call();
  }
  fs.existsSync("/boundary");`;

/** Returns the name of each call in `log`, and its errno if it failed. */
function parseCalls(log) {
  const calls = Array.from(log.matchAll(/^(\w+)\(.* = (?:-1 (\w+))?/gm), ([, name, errno]) => ({
    name: name === "open" ? "openat" : name,
    errno,
  }));
  return calls.filter(({ name }) => name !== "mmap");
}

test("the floor makes the system calls of a check, a first launch and a relaunch", async (t) => {
  const sandbox = createSandbox(t);
  const log = `${sandbox.dir}/strace.log`;
  const strace = ["strace", "-o", log, "-e", "trace=%file,%desc,geteuid,getrandom"];
  const node = [process.execPath, "--input-type=module", "--eval", SCRIPT];
  // The floor is compiled with the caller's rustc.
  const { status, stderr } = await runProcess([...strace, ...node]);
  assert.equal(status, 0, stderr);

  const traces = readText(log)
    .split(/^.*"\/boundary".*$/m)
    .slice(1, -1)
    .map(parseCalls);
  assert.equal(traces.length, 6);
  for (let index = 0; index < traces.length; index += 2) {
    assert.notDeepEqual(traces[index], []);
    assert.deepEqual(traces[index + 1], traces[index]);
  }
});
