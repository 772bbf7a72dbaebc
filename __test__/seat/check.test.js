// Each condition of checkManagedRetryOff in isolation, on a seat that otherwise passes.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { VERSION } from "@earendil-works/pi-coding-agent";
import * as root from "pi-retry-control";

import { getAddon } from "../../dist/addon.js";
import {
  RETRY_ON,
  runAsPlainUser,
  setProcessEnv,
  assertCheckFails,
  assertCheckPasses,
  createConvergedSandbox,
  snapshotTree,
  createSymlink,
  writeFile,
} from "../support/index.js";

const { PI_VERSION, checkManagedRetryOff, seatDefaultSessionDir } = root;

test("the root exports five functions and two constants", () => {
  assert.deepEqual(Object.keys(root), [
    "COTAL_PI_AGENT_DIR",
    "PI_VERSION",
    "checkManagedRetryOff",
    "convergeSeatAgentDir",
    "operatorAgentDir",
    "seatAgentRoot",
    "seatDefaultSessionDir",
  ]);
  assert.equal(root.COTAL_PI_AGENT_DIR, "COTAL_PI_AGENT_DIR");
  assert.equal(PI_VERSION, VERSION);
});

test("a converged seat passes at load and in a handler, and nothing is written", (t) => {
  const sandbox = createConvergedSandbox(t);
  const before = snapshotTree(sandbox.dir);
  const session = {
    dir: seatDefaultSessionDir(sandbox.seatDir, sandbox.project),
    cwd: sandbox.project,
  };
  assertCheckPasses(sandbox.check());
  for (const mode of ["tui", "print", "json"]) assertCheckPasses(sandbox.check({ mode, session }));
  setProcessEnv(t, sandbox.managedEnv, sandbox.project);
  assertCheckPasses(checkManagedRetryOff(process.env, { cwd: "." }, PI_VERSION));
  assert.deepEqual(snapshotTree(sandbox.dir), before);
});

test("with a session, the JavaScript wrapper returns the addon's result for every input", (t) => {
  const sandbox = createConvergedSandbox(t);
  const session = {
    dir: seatDefaultSessionDir(sandbox.seatDir, sandbox.project),
    cwd: sandbox.project,
  };
  const site = { cwd: sandbox.project, mode: "print", session };
  const verdicts = new Set();
  for (const value of [undefined, "", "rpc", "/other", 1]) {
    const variables = [...Object.keys(sandbox.managedEnv), "PI_CODING_AGENT_SESSION_DIR"];
    for (const args of [
      ...variables.map((name) => [{ ...sandbox.managedEnv, [name]: value }, site, PI_VERSION]),
      ...["cwd", "mode"].map((key) => [sandbox.managedEnv, { ...site, [key]: value }, PI_VERSION]),
      ...["dir", "cwd"].map((key) => [
        sandbox.managedEnv,
        { ...site, session: { ...session, [key]: value } },
        PI_VERSION,
      ]),
      [sandbox.managedEnv, site, value],
    ]) {
      const verdict = checkManagedRetryOff(...args);
      assert.deepEqual(verdict, getAddon().checkManagedRetryOff(...args));
      verdicts.add(verdict.reason);
    }
  }
  assert.ok(verdicts.size > 15, String(verdicts.size));
});

test("without COTAL_PI_AGENT_DIR, the check passes regardless of the other inputs", (t) => {
  const sandbox = createConvergedSandbox(t);
  writeFile(sandbox.projectFile, RETRY_ON);
  const env = { PI_CODING_AGENT_SESSION_DIR: "/s", COTAL_PI_AGENT_DIR: undefined };
  assertCheckPasses(checkManagedRetryOff(env, { cwd: sandbox.project, mode: "rpc" }, "0.80.0"));
});

test("another Pi version fails", (t) => {
  const sandbox = createConvergedSandbox(t);
  assertCheckFails(
    checkManagedRetryOff(sandbox.managedEnv, { cwd: sandbox.project }, "0.80.0"),
    "0.80.0",
    PI_VERSION,
  );
});

for (const [env, fragment] of [
  [{ PI_CODING_AGENT: undefined }, "PI_CODING_AGENT is"],
  [{ PI_CODING_AGENT: "1" }, "PI_CODING_AGENT is"],
  [{ PI_CODING_AGENT_DIR: "/other" }, "PI_CODING_AGENT_DIR differs"],
  [{ PI_CODING_AGENT_DIR: undefined }, "PI_CODING_AGENT_DIR differs"],
  [{ PI_CODING_AGENT_SESSION_DIR: "/s" }, "PI_CODING_AGENT_SESSION_DIR"],
  [{ PI_CODING_AGENT_SESSION_DIR: "" }, "PI_CODING_AGENT_SESSION_DIR"],
  [{ COTAL_PI_AGENT_DIR: "", PI_CODING_AGENT_DIR: "" }, "COTAL_PI_AGENT_DIR"],
  [{ COTAL_PI_AGENT_DIR: "seat", PI_CODING_AGENT_DIR: "seat" }, "COTAL_PI_AGENT_DIR"],
]) {
  test(`an env with ${Object.entries(env).join(" ")} fails`, (t) =>
    assertCheckFails(createConvergedSandbox(t).check({}, env), fragment));
}

for (const settings of [
  RETRY_ON,
  {},
  { retry: null },
  { retry: { enabled: 0 } },
  { retry: { enabled: "false" } },
  { retry: { enabled: false }, sessionDir: "s" },
  "",
  "{",
  "[]",
  '\ufeff{"retry":{"enabled":false}}',
  '{"retry":{"enabled":false},"retry":{}}',
]) {
  test(`a seat file of ${JSON.stringify(settings)} fails`, (t) => {
    const sandbox = createConvergedSandbox(t);
    writeFile(sandbox.seatFile, settings);
    assertCheckFails(sandbox.check(), sandbox.seatFile);
    assert.equal(fs.existsSync(sandbox.lockPath), false);
  });
}

test("a missing or symlinked seat file fails", (t) => {
  const sandbox = createConvergedSandbox(t);
  fs.renameSync(sandbox.seatFile, `${sandbox.dir}/moved.json`);
  assertCheckFails(sandbox.check(), sandbox.seatFile, "missing");
  createSymlink(`${sandbox.dir}/moved.json`, sandbox.seatFile);
  assertCheckFails(sandbox.check(), sandbox.seatFile, "symlink");
});

for (const settings of [
  ...[{ enabled: true }, { enabled: null }, { enabled: 0 }, null, true, false, []].map((retry) => ({
    retry,
  })),
  { sessionDir: "s" },
  { sessionDir: null },
  `\ufeff${JSON.stringify(RETRY_ON)}`,
]) {
  test(`a project file of ${JSON.stringify(settings)} fails`, (t) => {
    const sandbox = createConvergedSandbox(t);
    writeFile(sandbox.projectFile, settings);
    assertCheckFails(sandbox.check(), sandbox.projectFile);
  });
}

for (const settings of [
  {},
  { retry: { maxRetries: 5 } },
  { retry: { enabled: false } },
  { nested: RETRY_ON },
  "",
  "{",
  "null",
  '[{"retry":true}]',
  '{"retry":true,}',
  '{"retry":true,"retry":{}}',
]) {
  test(`a project file of ${JSON.stringify(settings)} passes`, (t) => {
    const sandbox = createConvergedSandbox(t);
    writeFile(sandbox.projectFile, settings);
    assertCheckPasses(sandbox.check());
  });
}

test("a project file that Pi cannot read passes, and a symlink loop or a symlink to retry settings fails", (t) => {
  const sandbox = createConvergedSandbox(t);
  writeFile(`${sandbox.project}/.pi`, "a file");
  assertCheckPasses(sandbox.check());
  fs.rmSync(`${sandbox.project}/.pi`);
  fs.mkdirSync(sandbox.projectFile, { recursive: true });
  assertCheckPasses(sandbox.check());
  createSymlink("/nowhere", sandbox.projectFile);
  assertCheckPasses(sandbox.check());
  createSymlink(sandbox.projectFile, sandbox.projectFile);
  assertCheckFails(sandbox.check(), sandbox.projectFile);
  createSymlink(writeFile(`${sandbox.dir}/linked.json`, RETRY_ON), sandbox.projectFile);
  assertCheckFails(sandbox.check(), sandbox.projectFile);
  fs.chmodSync(`${sandbox.dir}/linked.json`, 0);
  assertCheckPasses(runAsPlainUser(sandbox, () => sandbox.check()));
});

test("a cwd with .. after a symlink is resolved lexically, as in Pi", (t) => {
  const sandbox = createConvergedSandbox(t);
  writeFile(sandbox.projectFile, RETRY_ON);
  createSymlink(sandbox.operatorDir, `${sandbox.project}/link`);
  assertCheckFails(sandbox.check({ cwd: `${sandbox.project}/link/..` }), sandbox.projectFile);
});

test("rpc mode, another session dir and an in-memory session fail", (t) => {
  const sandbox = createConvergedSandbox(t);
  const expected = seatDefaultSessionDir(sandbox.seatDir, sandbox.project);
  assertCheckFails(sandbox.check({ mode: "rpc" }), "rpc");
  assertCheckFails(
    sandbox.check({ session: { dir: "/other", cwd: sandbox.project } }),
    "/other",
    expected,
  );
  assertCheckFails(sandbox.check({ session: { dir: "", cwd: sandbox.project } }), expected);
  assertCheckFails(sandbox.check({ session: { dir: expected, cwd: "/other" } }), expected);
});
