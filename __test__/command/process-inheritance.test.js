// `run` passes the state of its process to Pi unchanged. A script replaces Pi and prints that state,
// and a direct start of the same script is the control.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { COMMAND, writeShellScript } from "../support/command.js";
import { assertIncludes, createSandbox, runProcess, writeFile } from "../support/index.js";

/** Runs `shellScript` with `"$@"` as `pi`, then as `run --pi pi --`. Returns the equal stdout. */
async function assertSameOutput(sandbox, shellScript, pi) {
  const runScript = (...command) =>
    runProcess(["sh", "-c", shellScript, "sh", ...command], { env: sandbox.env });
  const expected = await runScript(pi);
  assert.deepEqual(await runScript(...COMMAND, "run", "--pi", pi, "--"), expected);
  return expected.stdout;
}

/** Tests the bit of signal `number` in a mask of /proc/self/status. */
function hasSignal(statusText, field, number) {
  const [, mask] = new RegExp(`^${field}:\\s(\\w+)$`, "m").exec(statusText);
  return ((BigInt(`0x${mask}`) >> BigInt(number - 1)) & 1n) === 1n;
}

const SIGUSR1 = 10;
const SIGPIPE = 13;

for (const [envFlags, isSigpipeIgnored, isSigusr1Blocked] of [
  ["--default-signal", false, false],
  ["--ignore-signal=PIPE", true, false],
  ["--ignore-signal=HUP,INT,SEGV --block-signal=USR1,PIPE,TERM", false, true],
]) {
  test(`under env ${envFlags}, Pi gets the same signal dispositions and mask`, async (t) => {
    const sandbox = createSandbox(t);
    // A shell would change the mask. sed quits before it opens the files in Pi's arguments.
    const shebang = "#!/usr/bin/env -S sed -n -e /^Sig[BI]/p -e /^SigIgn/q -- /proc/self/status\n";
    const pi = writeFile(`${sandbox.dir}/pi`, shebang);
    fs.chmodSync(pi, 0o755);
    const output = await assertSameOutput(sandbox, `exec env ${envFlags} "$@"`, pi);
    assert.equal(hasSignal(output, "SigIgn", SIGPIPE), isSigpipeIgnored);
    assert.equal(hasSignal(output, "SigBlk", SIGUSR1), isSigusr1Blocked);
  });
}

test("Pi gets the extra descriptors, and no other besides the seat's lock", async (t) => {
  const sandbox = createSandbox(t);
  const pi = writeShellScript(
    `${sandbox.dir}/pi`,
    "echo three >&3; cat <&7; find /proc/self/fd/ -type l ! -lname '*-run' -printf '%f\\n'",
  );
  const shellScript = 'echo piped | "$@" 7<&0 3>&1 4</dev/null 9>&2 </dev/null | cat';
  assertIncludes(await assertSameOutput(sandbox, shellScript, pi), "three\npiped\n", "\n9\n");
});

for (const [redirections, expected] of [
  ["<&-", "1 2 3"],
  [">&-", "0 2 3"],
  ["<&- >&- 2>&-", "3"],
]) {
  test(`with ${redirections}, the descriptors below 10 in Pi are ${expected}`, async (t) => {
    const sandbox = createSandbox(t);
    const pi = writeShellScript(
      `${sandbox.dir}/pi`,
      'for fd in 0 1 2 3 4 5 6 7 8 9; do [ -e /proc/$$/fd/$fd ] && fds="$fds $fd"; done; echo $fds >&3',
    );
    const output = await assertSameOutput(sandbox, `exec "$@" 3>&1 ${redirections}`, pi);
    assert.equal(output, `${expected}\n`);
  });
}

test("Pi gets variables that are not UTF-8 or that a shell would drop", async (t) => {
  const sandbox = createSandbox(t);
  const pi = writeShellScript(
    `${sandbox.dir}/pi`,
    "LC_ALL=C grep -az ^INPUT /proc/$$/environ | LC_ALL=C sort -z | cat -v",
  );
  const shellScript = String.raw`exec env INPUT_A-B=1 "$(printf 'INPUT_\376=\377')" "$@"`;
  const output = await assertSameOutput(sandbox, shellScript, pi);
  assert.equal(output, "INPUT_A-B=1^@INPUT_M-~=M-^?^@");
});

test("Pi gets arguments that are empty, not UTF-8 or flags of the command", async (t) => {
  const sandbox = createSandbox(t);
  const pi = writeShellScript(
    `${sandbox.dir}/pi`,
    `[ "$1" = --extension ] && shift 2; printf '[%s]' "$@" | cat -v`,
  );
  const shellScript = String.raw`exec "$@" "$(printf 'a\377')" "" '$(x) y' --help -- --uid`;
  const output = await assertSameOutput(sandbox, shellScript, pi);
  assert.equal(output, "[aM-^?][][$(x) y][--help][--][--uid]");
});

test("Pi gets the pid and stdin, and its exit status is that of run", async (t) => {
  const sandbox = createSandbox(t);
  const pi = writeShellScript(`${sandbox.dir}/pi`, "echo $$; cat; exit 42");
  const argv = ["sh", "-c", 'echo $$; exec "$@" <<END\ninput\nEND', "sh", ...COMMAND];
  const { status, stdout } = await runProcess([...argv, "run", "--pi", pi], { env: sandbox.env });
  const [shellPid, piPid, input] = stdout.split("\n");
  assert.deepEqual([status, piPid, input], [42, shellPid, "input"]);
});

test("run finds Pi in a PATH directory whose name is not UTF-8", async (t) => {
  const sandbox = createSandbox(t);
  writeShellScript(`${sandbox.dir}/bin/pi`, "exit 42");
  const shellScript = String.raw`dir=$PWD/$(printf '\377'); mv bin "$dir"; PATH=$dir exec "$0" run`;
  const options = { cwd: sandbox.dir, env: sandbox.env };
  assert.equal((await runProcess(["sh", "-c", shellScript, ...COMMAND], options)).status, 42);
});
