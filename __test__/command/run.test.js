// `pi-retry-control run` starts Pi in a seat.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { getAddonPath } from "../../dist/addon.js";
import {
  COMMAND,
  createCommandRunner,
  writeShellScript,
  installPiShim,
  installPiWrapper,
} from "../support/command.js";
import {
  RELEASES,
  RETRY_ON,
  UID,
  UNAVAILABLE,
  assertIncludes,
  hasEntry,
  readJson,
  runProcess,
  createSandbox,
  snapshotTree,
  createSandboxWithProvider,
  writeFile,
} from "../support/index.js";
import { startTerminal } from "../support/terminal.js";

for (const { version, cli } of RELEASES) {
  test(`on Pi ${version}, a run sends one request, and --no-extensions keeps the gate`, async (t) => {
    const { sandbox, provider } = await createSandboxWithProvider(t, UNAVAILABLE);
    const runCommand = createCommandRunner(sandbox, cli);
    assert.equal((await runCommand(["run", "--", "-p", "hi"])).status, 75);
    assert.equal(provider.requests.length, 1);

    writeFile(sandbox.projectFile, RETRY_ON);
    const { status, stderr } = await runCommand([
      "run",
      "--",
      "--approve",
      "--no-extensions",
      "-p",
      "hi",
    ]);
    assertIncludes(stderr, sandbox.projectFile, "ERR_PI_RETRY_ON");
    assert.deepEqual([status, provider.requests.length], [78, 1]);
    assert.match(fs.readdirSync(sandbox.seatRoot).join(), /^pi-[a-z0-9]{32}$/);
  });
}

test("the same uid reopens the same seat, which keeps its own settings", async (t) => {
  const sandbox = createSandbox(t);
  const runCommand = createCommandRunner(sandbox);
  const pi = writeShellScript(`${sandbox.dir}/idle`, "");
  writeFile(sandbox.operatorFile, { theme: "first" });
  await runCommand(["run", "--name", "seat", "--uid", UID, "--pi", pi]);
  writeFile(sandbox.operatorFile, { theme: "second" });
  await runCommand(["run", "--uid", UID, "--pi", pi]);
  assert.deepEqual(fs.readdirSync(sandbox.seatRoot), [`seat-${UID}`]);
  assert.equal(readJson(sandbox.seatFile).theme, "first");
});

test("a Pi subcommand exits with 2 and prints the command line for the real Pi", async (t) => {
  const { sandbox, provider } = await createSandboxWithProvider(t, UNAVAILABLE);
  const runCommand = createCommandRunner(sandbox, RELEASES[1].cli);
  const pi = installPiWrapper(sandbox);
  installPiShim(sandbox);
  const before = snapshotTree(sandbox.dir);
  for (const [args, line] of [
    [["--", "remove", "npm:guard"], "remove npm:guard"],
    [["--uid", UID, "--", "install", "it's $(x)"], `install "it's "'$(x)'`],
    [["--", "list"], "list"],
    [["--", "--agent-dir", "d", "update"], "--agent-dir d update"],
  ]) {
    const { status, stderr } = await runCommand(["run", ...args]);
    assert.equal(status, 2);
    assertIncludes(stderr, `instead: ${pi} ${line} (ERR_PI_FLAG)`);
  }
  assert.deepEqual([snapshotTree(sandbox.dir), provider.requests], [before, []]);
});

test("a shim with no Pi after it on the PATH exits with 78 and ERR_PI_NOT_FOUND", async (t) => {
  const sandbox = createSandbox(t);
  sandbox.env.PATH = `${sandbox.dir}/none`;
  const { status, stderr } = await runProcess([installPiShim(sandbox), "-p", "hi"], {
    env: sandbox.env,
  });
  assert.equal(status, 78);
  assertIncludes(stderr, "ERR_PI_NOT_FOUND");
});

test("on a terminal, a run is interactive", async (t) => {
  const { sandbox } = await createSandboxWithProvider(
    t,
    { text: "an answer" },
    { text: "another answer" },
  );
  createCommandRunner(sandbox);
  const terminal = startTerminal(t, [...COMMAND, "run", "--", "hi"], {
    cwd: sandbox.project,
    env: sandbox.env,
  });
  await terminal.waitForText("an answer");
  await terminal.submit("again", "another answer");
  terminal.sendKeys("\u0004");
  assert.equal(await terminal.status, 0);
});

test("a release that is older than the pin exits with 78 and creates no seat", async (t) => {
  const sandbox = createSandbox(t);
  writeFile(`${sandbox.dir}/old/package.json`, {
    name: "@earendil-works/pi-coding-agent",
    version: "0.79.9",
  });
  const { status, stderr } = await createCommandRunner(sandbox)([
    "run",
    "--pi",
    writeShellScript(`${sandbox.dir}/old/dist/cli.js`, ""),
  ]);
  assert.equal(status, 78);
  assertIncludes(stderr, "0.79.9", "0.79.10 or later", "ERR_PI_VERSION");
  assert.equal(hasEntry(sandbox.seatRoot), false);
});

test("an executable with no addon beside it exits with 78, unless the variable names one", async (t) => {
  const sandbox = createSandbox(t);
  const executable = `${sandbox.dir}/pi-retry-control`;
  fs.copyFileSync(COMMAND[0], executable);
  const argv = [executable, "run", "--pi", "/bin/true"];
  const { status, stderr } = await runProcess(argv, { env: sandbox.env });
  assertIncludes(stderr, `"${executable}.linux-`, "(ERR_PI_ADDON_MISSING)");
  assert.deepEqual([status, hasEntry(sandbox.seatRoot)], [78, false]);

  const env = { ...sandbox.env, COTAL_PI_RETRY_CONTROL_ADDON: getAddonPath() };
  assert.equal((await runProcess(argv, { env })).status, 0);
});
