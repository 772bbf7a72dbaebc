// planSeat, prepareSeat and resetSessionState, in the order that a supervisor calls them.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { planSeat, prepareSeat, resetSessionState } from "pi-retry-control/launch";

import {
  UID,
  setProcessEnv,
  hasEntry,
  getFileMode,
  readText,
  readJson,
  assertThrowsCode,
  createSandbox,
  snapshotTree,
  createSymlink,
  writeFile,
} from "../support/index.js";

const SEAT = { name: "seat", lifecycleUid: UID };
const getStateFile = (sandbox) => `${sandbox.project}/.cotal/pi-sessions/seat-${UID}.json`;

function launchSeat(sandbox, { env, ...seat } = {}) {
  const prepared = prepareSeat({ ...SEAT, ...seat, env: { ...sandbox.env, ...env } });
  return {
    ...prepared,
    state: resetSessionState({ ...SEAT, ...seat, workspaceRoot: sandbox.project }),
  };
}

test("planSeat returns the seat's paths and creates nothing", (t) => {
  const sandbox = createSandbox(t);
  const before = snapshotTree(sandbox.dir);
  const { seatDir, operatorDir } = sandbox;
  assert.deepEqual(planSeat({ ...SEAT, env: sandbox.env }), { seatDir, operatorDir });
  assert.deepEqual(snapshotTree(sandbox.dir), before);
});

test("prepareSeat returns a new, complete env and the ready extension", (t) => {
  const sandbox = createSandbox(t);
  const homes = { COTAL_HOME: `${sandbox.dir}/cotal`, XDG_CONFIG_HOME: `${sandbox.dir}/config` };
  const input = Object.freeze({ ...sandbox.env, ...homes, UNSET: undefined });
  const { seatDir, env, args } = prepareSeat({ ...SEAT, env: input });

  const { COTAL_PI_RETRY_CONTROL_ADDON: binary, ...rest } = env;
  assert.deepEqual(rest, {
    ...sandbox.env,
    ...homes,
    PI_CODING_AGENT_DIR: seatDir,
    COTAL_PI_AGENT_DIR: seatDir,
  });
  assert.ok(binary.endsWith(".node") && fs.existsSync(binary));
  const extension = fs.readdirSync(seatDir).find((name) => name.endsWith(".mjs"));
  assert.deepEqual(args, ["--extension", `${seatDir}/${extension}`]);
  assert.equal(seatDir, sandbox.seatDir);
  assert.equal(getFileMode(seatDir), 0o700);
  assert.deepEqual(fs.readdirSync(sandbox.dir), ["home", "project", "state", "tmp"]);
  assert.deepEqual(fs.readdirSync(sandbox.project), []);
});

test("a relaunch restores a modified ready extension, and does not rewrite an intact one", (t) => {
  const sandbox = createSandbox(t);
  const file = launchSeat(sandbox).args[1];
  const [source, { ino }] = [readText(file), fs.statSync(file)];
  launchSeat(sandbox);
  assert.equal(fs.statSync(file).ino, ino);
  for (const corruptFile of [
    () => writeFile(file, "export default () => {};"),
    () => createSymlink("/x", file),
  ]) {
    corruptFile();
    launchSeat(sandbox);
    assert.equal(readText(file), source);
  }
});

test("a seat does not inherit the variables of the run that it is launched from", (t) => {
  const runVariables = ["RUN", "PID", "VISITED_WRAPPERS", "RETRIES"].map(
    (name) => `COTAL_PI_RETRY_CONTROL_${name}`,
  );
  const { env } = launchSeat(createSandbox(t), {
    env: Object.fromEntries(runVariables.map((name) => [name, "1"])),
  });
  assert.deepEqual(
    runVariables.filter((name) => name in env),
    [],
  );
});

test("removing a service's COTAL_HOME does not remove the seat", (t) => {
  const sandbox = createSandbox(t);
  const service = `${sandbox.dir}/service`;
  writeFile(`${service}/config/kept`, "");
  const env = {
    XDG_STATE_HOME: undefined,
    COTAL_HOME: service,
    XDG_CONFIG_HOME: `${service}/config`,
  };
  const { seatDir } = launchSeat(sandbox, { env });
  fs.rmSync(service, { recursive: true });
  assert.equal(seatDir, `${sandbox.home}/.local/state/cotal/pi-agent/seat-${UID}`);
  assert.equal(readJson(`${seatDir}/settings.json`).retry.enabled, false);
});

test("PI_CODING_AGENT_DIR in env selects the operator dir", (t) => {
  const sandbox = createSandbox(t);
  writeFile(`${sandbox.home}/custom/settings.json`, { theme: "custom" });
  launchSeat(sandbox, { env: { PI_CODING_AGENT_DIR: "~/custom" } });
  assert.equal(readJson(sandbox.seatFile).theme, "custom");
  assert.equal(fs.readlinkSync(`${sandbox.seatDir}/auth.json`), `${sandbox.home}/custom/auth.json`);
});

test("a seat launched from inside another inherits neither its settings nor its session", (t) => {
  const sandbox = createSandbox(t);
  writeFile(sandbox.operatorFile, { theme: "operator" });
  const outer = launchSeat(sandbox);
  writeFile(sandbox.seatFile, { theme: "outer", retry: { enabled: false } });
  const env = {
    ...outer.env,
    COTAL_PI_SESSION_STATE: outer.state,
    COTAL_PI_EXPECTED_SESSION: "outer",
  };

  const inner = launchSeat(sandbox, { name: "inner", env });
  assert.equal(readJson(`${inner.seatDir}/settings.json`).theme, "operator");
  assert.equal(fs.readlinkSync(`${inner.seatDir}/auth.json`), `${sandbox.operatorDir}/auth.json`);
  assert.equal(inner.env.COTAL_PI_SESSION_STATE, undefined);
  assert.equal(inner.env.COTAL_PI_EXPECTED_SESSION, undefined);
  assert.deepEqual(launchSeat(sandbox, { env }).env, env);
});

test("resetSessionState makes private directories and removes only this seat's file", (t) => {
  const sandbox = createSandbox(t);
  assert.equal(launchSeat(sandbox).state, getStateFile(sandbox));
  const dirs = [`${sandbox.project}/.cotal`, `${sandbox.project}/.cotal/pi-sessions`];
  assert.deepEqual(dirs.map(getFileMode), [0o700, 0o700]);

  writeFile(getStateFile(sandbox), "old");
  writeFile(`${dirs[1]}/other.json`, "kept");
  for (const dir of dirs) fs.chmodSync(dir, 0o755);
  launchSeat(sandbox);
  assert.deepEqual(fs.readdirSync(dirs[1]), ["other.json"]);
  assert.deepEqual(dirs.map(getFileMode), [0o755, 0o700]);
});

for (const name of ["..", "a b", "é😀", "-x", "$(x)", "n".repeat(128)]) {
  test(`the name ${name.slice(0, 9)} is used unescaped as one path segment`, (t) => {
    const sandbox = createSandbox(t);
    assert.equal(launchSeat(sandbox, { name }).seatDir, `${sandbox.seatRoot}/${name}-${UID}`);
    assert.deepEqual(fs.readdirSync(sandbox.seatRoot), [`${name}-${UID}`]);
  });
}

const BAD_NAMES = [
  "",
  " a",
  "a\ufeff",
  "a\nb",
  "a\rb",
  "../x",
  "a\\b",
  "a\ud800",
  "a\0",
  "n".repeat(129),
  "語".repeat(128),
];
const BAD_UIDS = [
  "x/../../victim",
  "",
  "a".repeat(25),
  "a".repeat(33),
  UID.toUpperCase(),
  `${UID}\n`,
  `${UID}\0`,
];

for (const [options, code, fragment] of [
  ...BAD_NAMES.map((name) => [{ name }, "NAME", "invalid name"]),
  ...BAD_UIDS.map((lifecycleUid) => [
    { lifecycleUid },
    "LIFECYCLE_UID",
    "is not a valid lifecycle token",
  ]),
  [
    { lifecycleUid: undefined },
    "LIFECYCLE_UID",
    "requires lifecycleUid for its private Pi agent directory",
  ],
  [
    { env: { PI_CODING_AGENT_SESSION_DIR: "" } },
    "SESSION_DIR",
    "a managed Pi seat cannot use PI_CODING_AGENT_SESSION_DIR",
  ],
  [{ env: { XDG_STATE_HOME: "state" } }, "PATH_RELATIVE", "XDG_STATE_HOME"],
  [{ env: { PI_CODING_AGENT_DIR: "agent" } }, "PATH_RELATIVE", "PI_CODING_AGENT_DIR"],
  [{ env: { HOME: undefined } }, "ENV_UNSET", "HOME"],
]) {
  test(`${JSON.stringify(options).slice(0, 60)} is rejected with ${code}, and nothing changes`, (t) => {
    const sandbox = createSandbox(t);
    for (const name of ["victim", `x-${UID}`])
      writeFile(`${sandbox.project}/.cotal/${name}.json`, "kept");
    setProcessEnv(t, sandbox.env, sandbox.project);
    const before = snapshotTree(sandbox.dir);
    const input = {
      ...SEAT,
      ...options,
      env: { ...sandbox.env, ...options.env },
      workspaceRoot: sandbox.project,
    };
    const calls = [planSeat, prepareSeat, ...(options.env ? [] : [resetSessionState])];
    for (const call of calls) assertThrowsCode(() => call(input), `ERR_PI_${code}`, fragment);
    assert.deepEqual(snapshotTree(sandbox.dir), before);
  });
}

test("a launch that converge rejects keeps the session state", (t) => {
  const sandbox = createSandbox(t);
  writeFile(launchSeat(sandbox).state, "running");
  writeFile(sandbox.seatFile, { sessionDir: "s" });
  assertThrowsCode(() => launchSeat(sandbox), "ERR_PI_SESSION_DIR", sandbox.seatFile);
  assert.equal(readText(getStateFile(sandbox)), "running");
});

for (const relative of [".cotal", ".cotal/pi-sessions", `.cotal/pi-sessions/seat-${UID}.json`]) {
  const isFile = relative.endsWith(".json");
  const expectedPrefix = isFile ? "refusing to delete" : "refusing to write under";

  test(`a symlink at ${relative} is rejected, and its target is untouched`, (t) => {
    const sandbox = createSandbox(t);
    writeFile(`${sandbox.dir}/outside/.cotal/pi-sessions/seat-${UID}.json`, "kept");
    const link = createSymlink(
      `${sandbox.dir}/outside/${relative}`,
      `${sandbox.project}/${relative}`,
    );
    const before = [snapshotTree(sandbox.project), snapshotTree(`${sandbox.dir}/outside`)];
    assertThrowsCode(
      () => launchSeat(sandbox),
      "ERR_PI_UNSAFE_PATH",
      `${expectedPrefix} "${link}": it is a symlink`,
    );
    assert.deepEqual(
      [snapshotTree(sandbox.project), snapshotTree(`${sandbox.dir}/outside`)],
      before,
    );
  });

  test(`the wrong kind of entry at ${relative} is rejected`, (t) => {
    const sandbox = createSandbox(t);
    const kept = writeFile(`${sandbox.project}/${relative}${isFile ? "/inner" : ""}`, "kept");
    assertThrowsCode(
      () => launchSeat(sandbox),
      "ERR_PI_UNSAFE_PATH",
      expectedPrefix,
      isFile ? "not a regular file" : "not a directory",
    );
    assert.ok(hasEntry(kept));
  });
}
