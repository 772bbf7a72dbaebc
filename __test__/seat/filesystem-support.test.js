// Filesystems that are read-only or lack a system call, simulated with strace's fault injection.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { COMMAND, createCommandRunner, acquireAndReleaseSeat } from "../support/command.js";
import {
  UID,
  assertIncludes,
  hasEntry,
  assertCheckPasses,
  runProcess,
  createSandbox,
} from "../support/index.js";
import { traceCall } from "../support/subprocess-call.js";

for (const fault of ["linkat:error=EPERM", "linkat:error=EOPNOTSUPP", "fsync:error=EINVAL"]) {
  test(`a first launch succeeds with ${fault}`, async (t) => {
    const sandbox = createSandbox(t);
    const { error, calls } = await traceCall(sandbox, "converge", fault);
    assert.deepEqual(
      [error, calls.some(({ line }) => line.endsWith("(INJECTED)"))],
      [undefined, true],
    );
    assertCheckPasses(sandbox.check());
    assert.deepEqual(fs.globSync(`${sandbox.seatDir}/.*.tmp`), []);
  });
}

test("on a read-only root, the launch and doctor name XDG_STATE_HOME", async (t) => {
  const sandbox = createSandbox(t);
  createCommandRunner(sandbox);
  const strace = [
    "strace",
    "-o",
    "/dev/null",
    "-P",
    sandbox.home,
    "-e",
    "inject=faccessat2:error=EROFS",
  ];
  const options = { cwd: sandbox.project, env: { ...sandbox.env, XDG_STATE_HOME: undefined } };
  for (const [command, expected] of [
    ["run", 78],
    ["doctor", 1],
  ]) {
    const { status, stdout, stderr } = await runProcess([...strace, ...COMMAND, command], options);
    assert.equal(status, expected);
    assertIncludes(
      stdout + stderr,
      `"${sandbox.home}": Read-only file system`,
      "set XDG_STATE_HOME",
    );
  }
});

for (const [errno, options] of [
  ["ENOLCK", []],
  ["ENOSYS", ["--uid", UID]],
]) {
  test(`when flock fails with ${errno}, run and doctor both name XDG_STATE_HOME`, async (t) => {
    const sandbox = createSandbox(t);
    createCommandRunner(sandbox);
    const strace = ["strace", "-o", "/dev/null", "-e", `inject=flock:error=${errno}`];
    const assertFlockError = async (args, expected) => {
      const { status, stdout, stderr } = await runProcess([...strace, ...COMMAND, ...args], {
        env: sandbox.env,
      });
      assert.equal(status, expected);
      assertIncludes(
        stdout + stderr,
        "ERR_PI_IO",
        "set XDG_STATE_HOME to a directory on a filesystem that has flock",
      );
    };
    await assertFlockError(["run", ...options], 78);
    await assertFlockError(["doctor"], 1);
    assert.equal(hasEntry(sandbox.seatRoot), false);

    acquireAndReleaseSeat(sandbox, { uid: options[1] });
    await assertFlockError(["run", ...options], 78);
    await assertFlockError(["doctor", ...options.slice(1)], 1);
  });
}
