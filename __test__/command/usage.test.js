// The command line: usage errors, help, the version and completions.

import assert from "node:assert/strict";
import test from "node:test";

import { COMMAND, createCommandRunner, installCommand } from "../support/command.js";
import {
  ROOT,
  assertIncludes,
  createSandbox,
  hasEntry,
  readJson,
  readText,
  runProcess,
} from "../support/index.js";

for (const [args, expectedStatus, fragment] of [
  [["run", "--", "--agent-dir"], 2, "--agent-dir needs a value"],
  [["run", "--", "auth", "login"], 2, "auth command"],
  [["run", "--uid", "short"], 2, "not a valid lifecycle token"],
  [["run", "--uid"], 2, "a value is required for '--uid <UID>'"],
  [["run", "--name", "../x"], 2, "invalid name"],
  [["run", "-p", "hi"], 2, "'-p' found; put Pi's arguments after --, or see"],
  [["run", "--nmae", "x"], 2, "did you mean '--name'?"],
  [["run", "--pi", "/missing"], 78, "/missing"],
  [["doctor", "a", "b"], 2, "unexpected argument 'b'"],
  [["list", "--bad\u001b[2J\n\nx"], 2, String.raw`--bad\u001b[2J\u000a\u000ax`],
  [["docter"], 2, "did you mean 'doctor'?"],
  [["delete"], 2, "unrecognized subcommand 'delete'"],
  [[], 2, "--help"],
]) {
  test(`${JSON.stringify(args)} exits with ${expectedStatus} and creates no seat`, async (t) => {
    const sandbox = createSandbox(t);
    const { status, stdout, stderr } = await createCommandRunner(sandbox)(args);
    assert.deepEqual([status, stdout], [expectedStatus, ""]);
    assertIncludes(stderr, fragment);
    assert.match(stderr, /^pi connector: .+; .+\n$/);
    assert.equal(/\(ERR_PI_\w+\)$/m.test(stderr), args[0] === "run");
    assert.equal(hasEntry(sandbox.seatRoot), false);
  });
}

for (const [args, ...fragments] of [
  [["--help"], "run", "doctor", "list", "verify", "completions"],
  [["run", "-h"], "--resume-failed", "--name", "--uid", "--pi", "75", "78"],
  [["doctor", "--help"], "[SEAT]", "--pi", "--json"],
  [["list", "--help"], "--json"],
  [["verify", "--help"], "--pi", "--json"],
]) {
  test(`${args.join(" ")} prints its usage and exits with 0`, async (t) => {
    const { status, stdout, stderr } = await createCommandRunner(createSandbox(t))(args);
    assert.deepEqual([status, stderr], [0, ""]);
    assertIncludes(stdout, "Usage: pi-retry-control", ...fragments);
  });
}

test("--version and -v print the version in package.json", async (t) => {
  const runCommand = createCommandRunner(createSandbox(t));
  const stdout = `${readJson(`${ROOT}package.json`).version}\n`;
  for (const flag of ["--version", "-v"]) {
    assert.deepEqual(await runCommand([flag]), { status: 0, stdout, stderr: "" });
  }
});

test("the last of two --pi flags applies", async (t) => {
  const runCommand = createCommandRunner(createSandbox(t));
  assert.equal((await runCommand(["run", "--pi", "/missing", "--pi=/bin/true"])).status, 0);
});

test("list exits with 1 if stdout cannot be written", async (t) => {
  const argv = ["sh", "-c", '"$0" list >/dev/full', ...COMMAND];
  const { status, stderr } = await runProcess(argv, { env: createSandbox(t).env });
  assert.equal(status, 1);
  assertIncludes(stderr, 'pi connector: cannot write to "stdout"');
});

test("the manual's line for Bash completes a flag of run", async (t) => {
  const sandbox = createSandbox(t);
  createCommandRunner(sandbox);
  installCommand(sandbox);
  const [line] = /^source .*completions.*/m.exec(readText(`${ROOT}docs/commands.md`));
  const script = `${line}
    read -r _ _ handler _ <<<"$(complete -p pi-retry-control | sed 's/ -o [a-z]*//g')"
    COMP_WORDS=(pi-retry-control run --ui) COMP_CWORD=2
    "$handler" pi-retry-control --ui run
    echo "\${COMPREPLY[*]}"`;
  const { stdout, stderr } = await runProcess(["bash", "-c", script], { env: sandbox.env });
  assert.equal(stdout, "--uid\n", stderr);
});
