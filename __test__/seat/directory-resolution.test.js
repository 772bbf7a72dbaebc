// seatAgentRoot and operatorAgentDir depend only on their `env` argument.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { operatorAgentDir, seatAgentRoot } from "pi-retry-control";

import {
  setProcessEnv,
  assertThrowsCode,
  createSandbox,
  createConvergedSandbox,
} from "../support/index.js";

const DEFAULT_ROOT = "/h/.local/state/cotal/pi-agent";

for (const [env, root] of [
  [{ XDG_STATE_HOME: "/s", HOME: "/h" }, "/s/cotal/pi-agent"],
  [{ XDG_STATE_HOME: "/s//t/../" }, "/s/cotal/pi-agent"],
  [{ HOME: "/h" }, DEFAULT_ROOT],
  [{ XDG_STATE_HOME: " ", HOME: "/h" }, DEFAULT_ROOT],
  [{ XDG_STATE_HOME: "\ufeff\t", HOME: "/h" }, DEFAULT_ROOT],
  [{ XDG_STATE_HOME: undefined, HOME: "/" }, "/.local/state/cotal/pi-agent"],
]) {
  test(`seatAgentRoot(${JSON.stringify(env)}) returns ${root}`, () => {
    assert.equal(seatAgentRoot(Object.freeze(env)), root);
    assert.equal(seatAgentRoot({ ...env, COTAL_HOME: "/c", XDG_CONFIG_HOME: "/x" }), root);
  });
}

for (const [env, dir] of [
  [{ HOME: "/h" }, "/h/.pi/agent"],
  [{ HOME: "/h", PI_CODING_AGENT_DIR: "" }, "/h/.pi/agent"],
  [{ PI_CODING_AGENT_DIR: "/a" }, "/a"],
  [{ HOME: "/h", PI_CODING_AGENT_DIR: "~" }, "/h"],
  [{ HOME: "/h", PI_CODING_AGENT_DIR: "~/a" }, "/h/a"],
  [{ PI_CODING_AGENT_DIR: "file:///a%20b" }, "/a b"],
]) {
  test(`operatorAgentDir(${JSON.stringify(env)}) returns ${dir}`, () =>
    assert.equal(operatorAgentDir(env), dir));
}

for (const [resolver, env, code, variable] of [
  [seatAgentRoot, { XDG_STATE_HOME: "state", HOME: "/h" }, "PATH_RELATIVE", "XDG_STATE_HOME"],
  [seatAgentRoot, { XDG_STATE_HOME: "\u0085", HOME: "/h" }, "PATH_RELATIVE", "XDG_STATE_HOME"],
  [seatAgentRoot, {}, "ENV_UNSET", "HOME"],
  [seatAgentRoot, { HOME: "h" }, "PATH_RELATIVE", "HOME"],
  [seatAgentRoot, { HOME: "/caf\ufffd" }, "ENV_ENCODING", "HOME"],
  [operatorAgentDir, {}, "ENV_UNSET", "HOME"],
  [operatorAgentDir, { HOME: "h" }, "PATH_RELATIVE", "HOME"],
  [operatorAgentDir, { PI_CODING_AGENT_DIR: "~/a" }, "ENV_UNSET", "HOME"],
  [
    operatorAgentDir,
    { HOME: "/h", PI_CODING_AGENT_DIR: "a" },
    "PATH_RELATIVE",
    "PI_CODING_AGENT_DIR",
  ],
  [
    operatorAgentDir,
    { HOME: "/h", PI_CODING_AGENT_DIR: "~x" },
    "PATH_RELATIVE",
    "PI_CODING_AGENT_DIR",
  ],
]) {
  test(`${resolver.name}(${JSON.stringify(env)}) throws ${code}`, () => {
    assertThrowsCode(() => resolver(env), `ERR_PI_${code}`, `: ${variable} `);
  });
}

test("process.env is read only when it is passed, and nothing is created", (t) => {
  const sandbox = createSandbox(t);
  setProcessEnv(t, sandbox.env);
  assert.equal(seatAgentRoot(process.env), sandbox.seatRoot);
  assert.equal(seatAgentRoot({ HOME: "/h" }), DEFAULT_ROOT);
  assert.deepEqual({ ...process.env }, sandbox.env);
  assert.equal(fs.existsSync(sandbox.env.XDG_STATE_HOME), false);
});

test("operatorAgentDir with a seat's env returns the operator's directory", (t) => {
  const sandbox = createConvergedSandbox(t);
  assert.equal(
    operatorAgentDir({ ...sandbox.managedEnv, HOME: "/elsewhere" }),
    sandbox.operatorDir,
  );
});
