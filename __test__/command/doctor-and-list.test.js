// `doctor` and `list` report what a launch would find, and write nothing.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { convergeSeatAgentDir } from "pi-retry-control";

import { COMMAND, createCommandRunner, writeShellScript } from "../support/command.js";
import {
  PI_CLI,
  RELEASES,
  RETRY_ON,
  UID,
  assertIncludes,
  readJson,
  createSandbox,
  createConvergedSandbox,
  snapshotTree,
  createSymlink,
  writeFile,
} from "../support/index.js";
import { startTerminal } from "../support/terminal.js";

/** Runs the command, and asserts that no file and no directory mtime changed. */
async function runReadOnly(sandbox, args, env) {
  const runCommand = createCommandRunner(sandbox);
  const snapshotState = () => [
    snapshotTree(sandbox.dir),
    [sandbox.operatorDir, sandbox.seatDir].map(
      (dir) => fs.statSync(dir, { throwIfNoEntry: false })?.mtimeMs,
    ),
  ];
  const before = snapshotState();
  const result = await runCommand(args, env);
  assert.deepEqual(snapshotState(), before);
  return result;
}

async function runDoctor(sandbox, args = [], env = {}) {
  const { status, stdout } = await runReadOnly(sandbox, ["doctor", "--json", ...args], env);
  const report = JSON.parse(stdout);
  assert.deepEqual([status, report.ok], report.problems.length > 0 ? [1, false] : [0, true]);
  return {
    ...report,
    errors: report.problems.map(({ code, file }) => [code.replace("ERR_PI_", ""), file]),
  };
}

test("doctor prints the Pi, the directories and no problem for a valid setup", async (t) => {
  const sandbox = createSandbox(t);
  writeFile(sandbox.operatorFile, { retry: { provider: { maxRetries: 2 } } });
  writeFile(`${sandbox.operatorDir}/hooks/x.ts`, "");
  writeFile(sandbox.projectFile, '{"retry": true,}');
  const { status, stdout } = await runReadOnly(sandbox, ["doctor"]);
  assert.equal(status, 0);
  assertIncludes(
    stdout,
    `0.79.10 at ${sandbox.dir}/bin/pi`,
    sandbox.operatorDir,
    sandbox.seatRoot,
    "hooks, settings.json",
    "No problems.",
  );
  assertIncludes(stdout, `2 by retry.provider.maxRetries in "${sandbox.operatorFile}"`);
  assert.doesNotMatch(stdout, /Codex|421/);
  assertIncludes(
    stdout,
    `"${sandbox.projectFile}" is not valid JSON at line 1, column 16: a trailing comma`,
  );
});

test("providerRetries matches the settings that Pi merges", async (t) => {
  const sandbox = createSandbox(t);
  writeFile(sandbox.operatorFile, { retry: { provider: { maxRetries: 2 } } });
  const expectedCounts = new Set();
  for (const provider of [{ timeoutMs: 1 }, { maxRetries: 0 }, { maxRetries: 5 }]) {
    writeFile(sandbox.projectFile, { retry: { provider } });
    for (const { dir, cli } of RELEASES) {
      const { SettingsManager } = await import(`${dir}/dist/core/settings-manager.js`);
      const merged = SettingsManager.create(sandbox.project, sandbox.operatorDir, {
        projectTrusted: true,
      });
      const expected = merged.getProviderRetrySettings().maxRetries ?? 0;
      const { providerRetries } = await runDoctor(sandbox, ["--pi", cli]);
      assert.equal(parseInt(providerRetries[0]) || 0, expected);
      assert.doesNotMatch(providerRetries.join(), /Bedrock/);
      expectedCounts.add(expected);
    }
  }
  assert.deepEqual(expectedCounts, new Set([0, 2, 5]));
  assertIncludes(
    (await runDoctor(sandbox, [], { AWS_MAX_ATTEMPTS: "3" })).providerRetries.join(),
    "Bedrock",
  );
});

for (const literal of ["2.0", "0.2e1", '"2"']) {
  test(`a maxRetries of ${literal} is reported as 2`, async (t) => {
    const sandbox = createSandbox(t);
    writeFile(sandbox.operatorFile, `{"retry": {"provider": {"maxRetries": ${literal}}}}`);
    assert.match((await runDoctor(sandbox)).providerRetries.join(), /^2 by retry\.provider/);
  });
}

test("doctor lists every error of a first launch, with its file and its fix", async (t) => {
  const sandbox = createSandbox(t);
  writeFile(sandbox.operatorFile, {
    apiKeys: { a: "secret" },
    sessionDir: "s",
    skills: ["a/../../b", "file://bad%"],
  });
  for (const name of ["oauth.json", "commands/x.md"])
    writeFile(`${sandbox.operatorDir}/${name}`, "");
  writeFile(sandbox.projectFile, { ...RETRY_ON, sessionDir: "s" });
  createSymlink(sandbox.home, sandbox.seatRoot);
  const env = { PI_CODING_AGENT_SESSION_DIR: "/s" };
  const { errors, problems } = await runDoctor(sandbox, ["--pi", "/missing"], env);
  assert.deepEqual(errors, [
    ["UNSAFE_PATH", sandbox.seatRoot],
    ...["LEGACY_CREDENTIALS", "ENTRY", "ENTRY"].map((code) => [code, sandbox.operatorFile]),
    ["LEGACY_CREDENTIALS", `${sandbox.operatorDir}/oauth.json`],
    ["LEGACY_COMMANDS", `${sandbox.operatorDir}/commands`],
    ["RETRY_ON", sandbox.projectFile],
    ["NOT_FOUND", "/missing"],
  ]);
  const { stdout } = await runReadOnly(sandbox, ["doctor", "--pi", "/missing"], env);
  assertIncludes(
    stdout,
    "8 problems.",
    ...problems.map(({ problem, fix }) => `${problem}\n  Fix: ${fix}\n`),
  );
  assert.doesNotMatch(stdout, /secret/);
});

test("under run, doctor ignores an untrusted project", async (t) => {
  const sandbox = createConvergedSandbox(t);
  writeFile(sandbox.projectFile, RETRY_ON);
  assertIncludes((await runDoctor(sandbox)).problems[0].fix, "--no-approve");
  writeFile(`${sandbox.operatorDir}/trust.json`, { [sandbox.dir]: false, [sandbox.project]: null });
  assert.deepEqual((await runDoctor(sandbox)).errors, []);
  assert.deepEqual((await runDoctor(sandbox, ["seat"])).errors, [
    ["RETRY_ON", sandbox.projectFile],
  ]);
});

test("doctor inspects the seat with a given name, uid or directory", async (t) => {
  const sandbox = createConvergedSandbox(t);
  writeFile(sandbox.operatorFile, "{");
  assert.deepEqual((await runDoctor(sandbox, ["seat"])).errors, []);

  writeFile(sandbox.seatFile, { ...RETRY_ON, sessionDir: "s" });
  writeFile(sandbox.lockPath, "");
  fs.rmSync(`${sandbox.seatDir}/skills`);
  fs.mkdirSync(`${sandbox.seatDir}/skills`);
  for (const seat of [UID, `seat-${UID}`, `${sandbox.seatDir}/`]) {
    assert.deepEqual((await runDoctor(sandbox, [seat])).errors, [
      ["LOCK", sandbox.lockPath],
      ["SESSION_DIR", sandbox.seatFile],
      ["LINK_BLOCKED", `${sandbox.seatDir}/skills`],
    ]);
  }
  assert.deepEqual((await runDoctor(sandbox, ["other"])).errors, [["NO_SEAT", "other"]]);
});

test("doctor applies the rules for the kind of the last launch", async (t) => {
  const sandbox = createSandbox(t);
  sandbox.prepare();
  writeFile(sandbox.projectFile, { sessionDir: "s" });
  const listErrors = async () =>
    (await runDoctor(sandbox, ["seat"], { PI_CODING_AGENT_SESSION_DIR: "/s" })).errors;
  const supervised = [
    ["SESSION_DIR", "PI_CODING_AGENT_SESSION_DIR"],
    ["SESSION_DIR", sandbox.projectFile],
  ];
  assert.deepEqual(await listErrors(), supervised);
  await createCommandRunner(sandbox)([
    "run",
    "--uid",
    UID,
    "--pi",
    writeShellScript(`${sandbox.dir}/idle`, ""),
  ]);
  assert.deepEqual(await listErrors(), []);
  sandbox.prepare();
  assert.deepEqual(await listErrors(), supervised);
});

test("doctor notes a hidden entry and the settings keys that differ", async (t) => {
  const sandbox = createSandbox(t);
  const settings = { theme: "dark", packages: ["../../pkg"], same: { a: [1, "b c"] }, gone: 1 };
  writeFile(sandbox.operatorFile, JSON.stringify(settings));
  sandbox.converge();
  writeFile(`${sandbox.seatDir}/state.json`, "hides nothing");
  assert.deepEqual((await runDoctor(sandbox, ["seat"])).notes, []);

  writeFile(sandbox.seatFile, {
    ...readJson(sandbox.seatFile),
    theme: "secret",
    gone: undefined,
    own: 1,
  });
  for (const dir of [sandbox.seatDir, sandbox.operatorDir]) writeFile(`${dir}/policy.json`, "");
  const { notes, ok } = await runDoctor(sandbox, ["seat"]);
  assert.deepEqual(
    [ok, ...notes.map(({ code, file }) => [code, file])],
    [
      true,
      ["HIDDEN_ENTRY", `${sandbox.seatDir}/policy.json`],
      ["OTHER_SETTINGS", sandbox.seatFile],
    ],
  );
  const { stdout } = await runReadOnly(sandbox, ["doctor", "seat"]);
  assertIncludes(
    stdout,
    `hides "${sandbox.operatorDir}/policy.json"`,
    "the operator's in gone, own, theme\n",
  );
  assert.doesNotMatch(stdout, /secret/);
});

test("doctor notes NPM_LOCK for a missing package on an early Pi", async (t) => {
  const sandbox = createSandbox(t);
  writeFile(sandbox.operatorFile, { packages: ["npm:a"] });
  const listNoteCodes = async ({ cli }) =>
    (await runDoctor(sandbox, ["--pi", cli])).notes.map(({ code }) => code);
  assert.deepEqual(
    [await listNoteCodes(RELEASES[0]), await listNoteCodes(RELEASES[1])],
    [["NPM_LOCK"], []],
  );
  writeFile(`${sandbox.operatorDir}/npm/node_modules/a/package.json`, {
    name: "a",
    version: "1.0.0",
  });
  assert.deepEqual(await listNoteCodes(RELEASES[0]), []);
});

test("doctor reads the version of a wrapper from --version", async (t) => {
  const sandbox = createConvergedSandbox(t);
  for (const [body, version, errors] of [
    [`exec node "$REAL_PI" "$@"`, "0.79.10", []],
    ["echo 0.1.0", "0.1.0", [["VERSION", `${sandbox.dir}/wrapper`]]],
  ]) {
    writeShellScript(`${sandbox.dir}/wrapper`, body);
    const report = await runDoctor(sandbox, ["--pi", `${sandbox.dir}/wrapper`], {
      REAL_PI: PI_CLI,
    });
    assert.deepEqual([report.piVersion, report.errors], [version, errors]);
  }
});

test("list shows each seat, most recently used first", async (t) => {
  const sandbox = createSandbox(t);
  assert.equal((await runReadOnly(sandbox, ["list", "--json"])).stdout, "[]\n");
  sandbox.converge();
  const unsafeNameDir = `${sandbox.seatRoot}/a-b\u001b[2J\u009b-${UID}`;
  convergeSeatAgentDir(unsafeNameDir, sandbox.operatorDir);
  writeFile(`${unsafeNameDir}/settings.json`, "{");
  fs.utimesSync(unsafeNameDir, 0, 86_400);
  writeFile(`${sandbox.seatRoot}/not a seat`, "");

  const [json, table] = [
    await runReadOnly(sandbox, ["list", "--json"]),
    await runReadOnly(sandbox, ["list"]),
  ];
  const seats = JSON.parse(json.stdout);
  assert.deepEqual(
    seats.map(({ name, uid, dir, healthy }) => [name, uid, dir, healthy]),
    [
      ["seat", UID, sandbox.seatDir, true],
      ["a-b\u001b[2J\u009b", UID, unsafeNameDir, false],
    ],
  );
  assertIncludes(
    table.stdout,
    `a-b\\u001b[2J\\u009b  ${UID}  ${sandbox.operatorDir}  1970-01-02T00:00:00Z          ERR_PI_SETTINGS_SYNTAX`,
  );
  assert.doesNotMatch((json.stdout + table.stdout).replaceAll("\n", ""), /\p{Cc}/u);
});

test("starting Pi updates lastUse", async (t) => {
  const sandbox = createConvergedSandbox(t);
  const runCommand = createCommandRunner(sandbox);
  fs.utimesSync(sandbox.seatDir, 0, 0);
  await runCommand(["run", "--uid", UID, "--", "--version"]);
  const [{ lastUse }] = JSON.parse((await runCommand(["list", "--json"])).stdout);
  assert.ok(Date.parse(lastUse) > Date.now() - 600_000, lastUse);
});

test("output is colored only on a terminal without NO_COLOR", async (t) => {
  const sandbox = createSandbox(t);
  const outputs = [(await createCommandRunner(sandbox)(["doctor"])).stdout];
  for (const NO_COLOR of ["", "1"]) {
    const terminal = startTerminal(t, [...COMMAND, "doctor"], {
      cwd: sandbox.project,
      env: { ...sandbox.env, NO_COLOR },
    });
    assert.equal(await terminal.status, 0);
    outputs.push(terminal.raw);
  }
  assert.deepEqual(
    outputs.map((text) => text.includes("\u001b[32m")),
    [false, true, false],
  );
});

test("list sorts 100 seats by lastUse, and reports the errors of each", async (t) => {
  const sandbox = createSandbox(t);
  const expected = Array.from({ length: 100 }, (_, index) => [`seat${index}`, index % 7 !== 0]);
  for (const [index, [name, isHealthy]] of expected.entries()) {
    const dir = `${sandbox.seatRoot}/${name}-${UID}`;
    convergeSeatAgentDir(dir, sandbox.operatorDir);
    if (!isHealthy) writeFile(`${dir}/settings.json`, "{");
    fs.utimesSync(dir, 0, 1000 - index);
  }
  const seats = JSON.parse((await createCommandRunner(sandbox)(["list", "--json"])).stdout);
  assert.deepEqual(
    seats.map(({ name, healthy }) => [name, healthy]),
    expected,
  );
  assert.equal(seats[0].lastUse, "1970-01-01T00:16:40.000Z");
});

test("with an empty TMPDIR, the wrapper probe creates its agent dir in /tmp", async (t) => {
  const sandbox = createSandbox(t);
  const wrapper = writeShellScript(`${sandbox.dir}/wrapper`, 'echo "$PI_CODING_AGENT_DIR" >seen');
  await createCommandRunner(sandbox)(["doctor", "--pi", wrapper], { TMPDIR: "" });
  const agentDir = fs.readFileSync(`${sandbox.project}/seen`, "utf8").trim();
  assert.ok(agentDir.startsWith(`${fs.realpathSync("/tmp")}/pi-retry-control-`), agentDir);
  assert.equal(fs.existsSync(agentDir), false);
});
