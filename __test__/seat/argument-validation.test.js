// An invalid argument causes a coded error or a failed check, never a crash or a passed check.

import assert from "node:assert/strict";
import test from "node:test";

import * as api from "pi-retry-control";
import { planSeat, prepareSeat, resetSessionState } from "pi-retry-control/launch";

import {
  UID,
  assertCheckFails,
  assertCheckPasses,
  assertThrowsCode,
  createConvergedSandbox,
} from "../support/index.js";

const NOT_STRINGS = [null, 1, 1n, true, {}, [], Symbol("s"), () => {}, Buffer.from("/a"), "/a\0b"];
const NOT_OBJECTS = [undefined, null, "HOME=/h", 1, Symbol("s")];

test("a wrong type or a NUL byte throws ERR_PI_ARGUMENT with the parameter's name", (t) => {
  const sandbox = createConvergedSandbox(t);
  const seat = { name: "n", lifecycleUid: UID };
  for (const [name, values, call] of [
    ["env", NOT_OBJECTS, api.operatorAgentDir],
    ["env", NOT_OBJECTS, api.seatAgentRoot],
    ["HOME", NOT_STRINGS, (HOME) => api.operatorAgentDir({ HOME })],
    ["seatDir", NOT_STRINGS, (value) => api.convergeSeatAgentDir(value, sandbox.operatorDir)],
    ["operatorDir", NOT_STRINGS, (value) => api.convergeSeatAgentDir(sandbox.seatDir, value)],
    ["agentDir", NOT_STRINGS, (value) => api.seatDefaultSessionDir(value, "/")],
    ["cwd", [...NOT_STRINGS, undefined], (value) => api.seatDefaultSessionDir("/", value)],
    ["the argument", NOT_OBJECTS, planSeat],
    ["env", NOT_OBJECTS, (env) => prepareSeat({ ...seat, env })],
    [
      "workspaceRoot",
      NOT_STRINGS,
      (workspaceRoot) => resetSessionState({ ...seat, workspaceRoot }),
    ],
  ]) {
    for (const value of values)
      assertThrowsCode(() => call(value), "ERR_PI_ARGUMENT", `: ${name} must be`);
  }
});

test("an invalid argument makes the check fail instead of throwing", (t) => {
  const sandbox = createConvergedSandbox(t);
  for (const value of NOT_STRINGS) {
    assertCheckFails(sandbox.check({ cwd: value }), "site.cwd");
    assertCheckFails(sandbox.check({ mode: value }), "site.mode");
    assertCheckFails(sandbox.check({ session: { dir: value, cwd: "/" } }), "site.session.dir");
    assertCheckFails(sandbox.check({}, { COTAL_PI_AGENT_DIR: value }), "COTAL_PI_AGENT_DIR");
    assertCheckFails(
      api.checkManagedRetryOff(sandbox.managedEnv, { cwd: "/" }, value),
      "hostVersion",
    );
  }
  for (const value of NOT_OBJECTS) {
    assertCheckFails(api.checkManagedRetryOff(sandbox.managedEnv, value, api.PI_VERSION), "site");
    assertCheckFails(api.checkManagedRetryOff(value, { cwd: "/" }, api.PI_VERSION), "env");
  }
  const site = {
    get cwd() {
      throw new Error("a throwing getter");
    },
  };
  assert.equal(api.checkManagedRetryOff(sandbox.managedEnv, site, api.PI_VERSION).ok, false);
});

test("an unrelated variable with an invalid value is ignored", (t) => {
  assertCheckPasses(createConvergedSandbox(t).check({}, { UNRELATED: 1 }));
  assert.equal(api.operatorAgentDir({ HOME: "/h", UNRELATED: {} }), "/h/.pi/agent");
});

test("a 256-byte file name causes an error that suggests a shorter name", (t) => {
  const sandbox = createConvergedSandbox(t);
  const long = `${sandbox.seatRoot}/${"n".repeat(256)}`;
  assertThrowsCode(
    () => api.convergeSeatAgentDir(long, sandbox.operatorDir),
    "ERR_PI_IO",
    long,
    "shorter name",
  );
  assertCheckFails(sandbox.check({ cwd: long }), long, "shorter name");
});
