// In a pooled seat the gate restores the caller's environment, and retry stays off.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import {
  COMMAND,
  createCommandRunner,
  installPiShim,
  installPiWrapper,
  writeShellScript,
} from "../support/command.js";
import {
  RELEASES,
  UID,
  UNAVAILABLE,
  assertIncludes,
  readJson,
  readText,
  runProcess,
} from "../support/index.js";
import { OK, createSeat, testEachRelease } from "../support/seat.js";
import { startTerminal } from "../support/terminal.js";
import { startStubRun } from "./support.js";

const NEWEST = RELEASES.at(-1);

/** Installs an operator's extension that logs the environment of a child that it starts at load. */
async function createEnvLogger(t, release, ...replies) {
  const seat = await createSeat(t, release, ...replies);
  const { sandbox } = seat;
  createCommandRunner(sandbox, release.cli);
  seat.writeExtension(
    (_pi, { log }) => {
      const { execFileSync } = process.getBuiltinModule("node:child_process");
      log(String(execFileSync("env", ["-0"])).split("\0"));
    },
    {},
    `${sandbox.operatorDir}/extensions/log-env.js`,
  );
  async function captureEnv(command, env) {
    const options = { cwd: sandbox.project, env: { ...sandbox.env, ...env } };
    const { status, stderr } = await runProcess([...command, "-p", "hi"], options);
    assert.deepEqual([status, stderr], [0, ""]);
    return seat.logEntries.at(-1).toSorted();
  }
  return { seat, sandbox, captureEnv };
}

const RUN = [...COMMAND, "run", "--"];

for (const [title, release, value] of [
  ["unset", RELEASES[0], undefined],
  ["empty", NEWEST, ""],
  ["a path with a tilde", RELEASES[0], "~/.pi/../.pi/agent/"],
  ["a relative path", NEWEST, "../home/.pi/agent"],
]) {
  test(`with PI_CODING_AGENT_DIR ${title}, a child gets plain Pi's environment`, async (t) => {
    const { captureEnv } = await createEnvLogger(t, release, OK);
    const env = { PI_CODING_AGENT_DIR: value };
    assert.deepEqual(await captureEnv(RUN, env), await captureEnv(["pi"], env));
  });
}

test("with --agent-dir and a non-UTF-8 variable, a child gets plain Pi's environment", async (t) => {
  const { sandbox, captureEnv } = await createEnvLogger(t, NEWEST, OK);
  const agentDir = `${sandbox.home}/other`;
  fs.renameSync(sandbox.operatorDir, agentDir);
  const script = `export PI_CODING_AGENT_DIR="$(printf '/\\377')" OTHER="$(printf '\\376')"`;
  const shell = writeShellScript(`${sandbox.dir}/set-variables`, `${script}; exec "$@"`);
  const expected = await captureEnv([shell, "pi", "--agent-dir", "~/other"]);
  assert.ok(expected.includes(`PI_CODING_AGENT_DIR=${agentDir}`));
  assert.deepEqual(await captureEnv([shell, ...RUN, "--agent-dir", "~/other"]), expected);
});

test("behind a wrapper and a shim that calls run, a child gets plain Pi's environment", async (t) => {
  const { sandbox, captureEnv } = await createEnvLogger(t, NEWEST, OK);
  const wrapper = installPiWrapper(sandbox);
  installPiShim(sandbox);
  const env = { PI_CODING_AGENT_DIR: sandbox.operatorDir };
  assert.deepEqual(await captureEnv(RUN, env), await captureEnv([wrapper], env));
});

test("a run inside a supervised seat restores that seat's variables, but not its state file", async (t) => {
  const { seat, captureEnv } = await createEnvLogger(t, NEWEST, OK);
  const env = { ...seat.launch.env, COTAL_PI_RETRY_CONTROL_PID: "1" };
  const expected = await captureEnv(["pi"], { ...env, COTAL_PI_SESSION_STATE: undefined });
  assert.ok(expected.includes(`PI_CODING_AGENT_DIR=${seat.launch.seatDir}`));
  assert.deepEqual(await captureEnv(RUN, env), expected);
});

test("a wrapper that sets another agent dir ends the run before any request", async (t) => {
  const seat = await createSeat(t, NEWEST, OK);
  const { sandbox } = seat;
  const command = createCommandRunner(sandbox, NEWEST.cli);
  const script = `PI_CODING_AGENT_DIR="$HOME/.pi/agent" exec node "$REAL_PI" "$@"`;
  writeShellScript(installPiWrapper(sandbox), script);
  const { status, stderr } = await command(["run", "--", "-p", "hi"]);
  assertIncludes(stderr, "ERR_PI_AGENT_DIR");
  assert.deepEqual([status, seat.provider.requests.length], [78, 0]);
});

testEachRelease(
  "a child Pi retries under a pooled run, and not under --uid",
  async (t, release) => {
    const childCall = { tool: "bash", input: { command: "pi -p child </dev/null" } };
    const seat = await createSeat(t, release);
    const command = createCommandRunner(seat.sandbox, release.cli);
    async function countChildRequests(...options) {
      seat.replies = [childCall, UNAVAILABLE, OK];
      seat.turns = [];
      await command(["run", ...options, "--", "-p", "parent"]);
      return seat.turns.filter(({ messages }) => messages.length === 2).length - 1;
    }
    assert.deepEqual([await countChildRequests(), await countChildRequests("--uid", UID)], [2, 1]);
  },
);

testEachRelease(
  "an operator's gate is managed in a pooled Pi, also after a reload",
  async (t, release) => {
    const seat = await createSeat(t, release);
    const { sandbox } = seat;
    const command = createCommandRunner(sandbox, release.cli);
    seat.writeExtension(
      (pi, { install, log }) => {
        log(install({ key: `gate-${Math.random()}` }).managed);
        // Neither a change of the variable nor its removal affects Pi's settings or the check.
        process.env.PI_CODING_AGENT_DIR = `${process.env.HOME}/elsewhere`;
        pi.registerCommand("reload-extensions", { handler: (_text, ctx) => ctx.reload() });
      },
      {},
      `${sandbox.operatorDir}/extensions/host.js`,
    );
    const settings = readText(sandbox.operatorFile);
    const { status, stderr } = await command(["run", "--", "-p", "/reload-extensions", "hi"]);
    assert.deepEqual([status, seat.turns.length, seat.logEntries], [75, 1, [true, true]], stderr);
    assert.equal(readText(sandbox.operatorFile), settings);
  },
);

testEachRelease("after a Pi update, the changelog appears in one run only", async (t, release) => {
  const seat = await createSeat(t, release, { text: "an answer" });
  const { sandbox } = seat;
  createCommandRunner(sandbox, release.cli);
  seat.configure({ lastChangelogVersion: "0.79.0", collapseChangelog: true });
  async function isChangelogShown() {
    const terminal = startTerminal(t, [...RUN, "hi"], { cwd: sandbox.project, env: sandbox.env });
    await terminal.waitForText("an answer", 0);
    terminal.sendKeys("\u0004");
    assert.equal(await terminal.status, 0);
    return terminal.text.includes("/changelog");
  }
  // The first run is in a secondary seat, and the second in the primary seat.
  const other = await startStubRun(t, sandbox);
  assert.equal(await isChangelogShown(), true);
  await other.stop();
  assert.equal(await isChangelogShown(), false);
  assert.equal(readJson(sandbox.operatorFile).lastChangelogVersion, "0.79.0");
});
