// A seat links pi-web-access's policy from wherever the operator's own Pi reads it.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import {
  setProcessEnv,
  hasEntry,
  readText,
  createSandbox,
  startProcess,
  createSymlink,
  writeFile,
} from "../support/index.js";

const CONFIG_DIRECTORIES = { agent: "home/.pi/agent", legacy: "home/.pi", xdg: "config/pi" };
const readSeatPolicy = (sandbox) => {
  const file = `${sandbox.seatDir}/web-search.json`;
  return fs.existsSync(file) ? readText(file) : "none";
};

for (const [files, variables, expected, version] of [
  ["", "", "none"],
  ["legacy", "", "legacy"],
  ["agent legacy xdg", "", "agent"],
  ["agent legacy", "", "legacy", "0.28.0"],
  ["agent legacy xdg", "XDG_CONFIG_HOME", "xdg"],
  ["agent legacy", "XDG_CONFIG_HOME", "legacy"],
  ["agent", "XDG_CONFIG_HOME", "none"],
  ["legacy xdg", "XDG_CONFIG_HOME PI_CODING_AGENT_DIR", "none"],
  ["agent xdg", "XDG_CONFIG_HOME PI_CODING_AGENT_DIR", "agent"],
]) {
  test(`with files in [${files}] and [${variables}] set, version ${version ?? "latest"} reads ${expected}`, (t) => {
    const sandbox = createSandbox(t);
    const values = {
      XDG_CONFIG_HOME: `${sandbox.dir}/config`,
      PI_CODING_AGENT_DIR: sandbox.operatorDir,
    };
    const env = Object.fromEntries(
      Object.entries(values).filter(([name]) => variables.includes(name)),
    );
    const name = "pi-web-access";
    if (version)
      writeFile(`${sandbox.operatorDir}/npm/node_modules/${name}/package.json`, { name, version });
    sandbox.prepare(env);
    for (const location of files.match(/\w+/g) ?? [])
      writeFile(`${sandbox.dir}/${CONFIG_DIRECTORIES[location]}/web-search.json`, location);
    const outer = sandbox.prepare(env);
    assert.equal(readSeatPolicy(sandbox), expected);
    if (env.PI_CODING_AGENT_DIR) return;

    // The same from inside a seat, and from the call that is given no env.
    setProcessEnv(t, { ...sandbox.env, ...env });
    for (const launch of [() => sandbox.prepare(outer.env), () => sandbox.converge()]) {
      fs.rmSync(`${sandbox.seatDir}/web-search.json`, { force: true });
      launch();
      assert.equal(readSeatPolicy(sandbox), expected);
    }
  });
}

test("a supervised seat's symlink exists only while the operator's Pi reads that file", (t) => {
  const sandbox = createSandbox(t);
  const link = `${sandbox.seatDir}/web-search.json`;
  writeFile(`${sandbox.dir}/config/pi/web-search.json`, "policy");
  createSymlink("/some/other/policy.json", link);
  for (const launch of ["first", "second"]) {
    sandbox.prepare({ XDG_CONFIG_HOME: `${sandbox.dir}/config` });
    assert.equal(readText(link), "policy", `at the ${launch} launch`);
  }
  sandbox.prepare();
  assert.equal(hasEntry(link), false);
});

test("a save that replaces the old link while a launch waits for Pi's lock is kept", async (t) => {
  const sandbox = createSandbox(t);
  writeFile(`${sandbox.dir}/config/pi/web-search.json`, "policy");
  sandbox.prepare({ XDG_CONFIG_HOME: `${sandbox.dir}/config` });
  fs.mkdirSync(sandbox.lockPath);
  const save = "sleep 0.2; printf saved >new; mv new web-search.json; rmdir settings.json.lock";
  const { done } = startProcess(["sh", "-c", save], { cwd: sandbox.seatDir });
  sandbox.prepare();
  await done;
  assert.equal(readText(`${sandbox.seatDir}/web-search.json`), "saved");
});
