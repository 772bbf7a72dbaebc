// The exit status of `run` in each of Pi's modes.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import readline from "node:readline";
import test from "node:test";

import { getExitStatus } from "../../dist/script/exit-status.js";
import { COMMAND } from "../support/command.js";
import { BUN } from "../support/consumer.js";
import {
  RETRY_ON,
  ROOT,
  UID,
  UNAVAILABLE,
  readText,
  runProcess,
  startProcess,
  waitUntil,
  writeFile,
} from "../support/index.js";
import { testNewestRelease } from "../support/job.js";
import { OK, OVERFLOW, testEachRelease, createSeat } from "../support/seat.js";
import { startTerminal } from "../support/terminal.js";

const PROMPT_ARGS = ["-p", "hi"];
const RETRY_ON_ERROR = /^pi connector: .+ \(ERR_PI_RETRY_ON\)\s*$/m;

function writeWrapper(file, ...command) {
  writeFile(file, `#!/bin/sh\n${command.map((word) => `'${word}'`).join(" ")} "$@"\n`);
  fs.chmodSync(file, 0o755);
}

/** Runs the command on the real Pi, or on a wrapper that remains Pi's parent process. */
async function createRunner(t, release, replies, { isWrapped = true, seatArgs = [] } = {}) {
  const seat = await createSeat(t, release, ...replies);
  const { sandbox } = seat;
  writeWrapper(`${sandbox.dir}/bin/pi`, ...seat.pi);
  const options = {
    cwd: sandbox.project,
    env: { ...sandbox.env, PATH: `${sandbox.dir}/bin:${sandbox.env.PATH}` },
  };
  const runArgs = [
    "run",
    ...seatArgs,
    ...(isWrapped ? [] : ["--pi", release.cli]),
    "--",
    "--approve",
  ];
  const getCommand = (...args) => [...COMMAND, ...runArgs, ...args.flat()];
  return {
    seat,
    options,
    getCommand,
    runPi: (...args) => runProcess(getCommand(...args), options),
  };
}

testEachRelease(
  "a transient failure exits 75, another failure 1, and an answer 0",
  async (t, release) => {
    const cases = [
      [["--mode", "text"], [UNAVAILABLE], 75],
      [["--mode", "json"], [UNAVAILABLE], 75],
      [["--mode", "text"], [OK, { status: 401 }], 1],
      [["--mode", "json"], [OVERFLOW], 1],
      [["--mode", "json", "--no-session"], [OK, OK], 0],
    ];
    const { runPi, seat } = await createRunner(
      t,
      release,
      cases.flatMap(([, replies]) => replies),
    );
    seat.sandbox.useProvider(seat.provider, { compaction: { enabled: false } });
    for (const [flags, replies, expected] of cases) {
      seat.provider.requests.length = 0;
      const prompts = replies.map(() => "hi");
      seat.assertHealthy(await runPi(flags, "-p", prompts), replies.length, expected);
    }
  },
);

testEachRelease(
  "under Bun, a transient failure exits 75 and a closed gate 78",
  async (t, release) => {
    const { runPi, seat } = await createRunner(t, release, []);
    writeWrapper(`${seat.sandbox.dir}/bin/pi`, BUN, release.cli);
    seat.assertHealthy(await runPi(PROMPT_ARGS), 1, 75);
    const host = seat.writeExtension((api, { install }) => {
      const gate = install();
      api.on("session_start", () => gate.close("enough"));
    });
    assert.equal((await runPi(host, PROMPT_ARGS)).status, 78);
    writeFile(seat.sandbox.projectFile, RETRY_ON);
    assert.equal((await runPi(PROMPT_ARGS)).status, 78);
  },
);

testEachRelease("SIGTERM during a request exits 143", async (t, release) => {
  const { seat, getCommand, options } = await createRunner(t, release, [OK, () => {}], {
    isWrapped: false,
  });
  const { child, done } = startProcess(getCommand("-p", "a", "b"), options);
  await waitUntil(() => seat.provider.requests.length === 2);
  child.kill("SIGTERM");
  seat.assertHealthy(await done, 2, 143);
});

testNewestRelease("a child Pi in a pinned seat exits 1 for a 503, not 75", async (t, release) => {
  const child = `'${process.execPath}' '${release.cli}' --no-session -p sub </dev/null 2>/dev/null`;
  const bash = { tool: "bash", input: { command: `${child}; echo "status $?"` } };
  const { runPi, seat } = await createRunner(t, release, [bash, UNAVAILABLE, OK], {
    seatArgs: ["--uid", UID],
  });
  const ready = `export { default } from ${JSON.stringify(`${ROOT}dist/extension.js`)};`;
  writeFile(`${seat.sandbox.operatorDir}/extensions/gate.js`, ready);
  seat.assertHealthy(await runPi(PROMPT_ARGS), 3);
  assert.match(seat.provider.requests[2], /status 1\\n/);
});

for (const mode of ["text", "json", "rpc"]) {
  testEachRelease(`retry on at load exits 78 in ${mode} mode`, async (t, release) => {
    const { runPi, seat } = await createRunner(t, release, []);
    writeFile(seat.sandbox.projectFile, RETRY_ON);
    const { status, stderr } = await runPi("--mode", mode, mode === "rpc" ? [] : PROMPT_ARGS);
    assert.deepEqual([status, seat.provider.requests.length], [78, 0]);
    assert.match(stderr, RETRY_ON_ERROR);
  });
}

testEachRelease(
  "a gate that closes on a terminal exits 78, at load or later",
  async (t, release) => {
    const { seat, getCommand, options } = await createRunner(t, release, []);
    const { file } = seat.createSavedSession(seat.badProject, `${seat.sandbox.dir}/sessions`);
    const assertExits78 = async (...args) => {
      const terminal = startTerminal(t, getCommand(...args), options);
      assert.equal(await terminal.status, 78);
      assert.match(terminal.text, RETRY_ON_ERROR);
    };
    await assertExits78("--session", file, "hi");
    writeFile(seat.sandbox.projectFile, RETRY_ON);
    await assertExits78("hi");
  },
);

testNewestRelease("a shutdown that hangs after gate.close() exits 78", async (t, release) => {
  const { runPi, seat } = await createRunner(t, release, []);
  const host = seat.writeExtension((api, { install, sleep }) => {
    const gate = install({ key: "host" });
    api.on("agent_end", () => gate.close("enough"));
    api.on("session_shutdown", () => sleep(1e6));
  });
  const { status, stderr } = await runPi(host, PROMPT_ARGS);
  assert.equal(status, 78);
  assert.match(stderr, /^pi connector: enough \(ERR_PI_GATE_CLOSED\)$/m);
});

testEachRelease(
  "RPC mode runs until set_auto_retry enables retry, then exits 78",
  async (t, release) => {
    const { seat, getCommand, options } = await createRunner(t, release, [OK, UNAVAILABLE]);
    const operator = readText(seat.sandbox.operatorFile);
    const [program, ...args] = getCommand("--mode", "rpc");
    const child = spawn(program, args, options);
    t.after(() => child.stdin.end());
    const [closed, stderr] = [once(child, "close"), child.stderr.toArray()];
    const events = [];
    readline.createInterface(child.stdout).on("line", (line) => events.push(JSON.parse(line)));
    const sendCommand = (message) => child.stdin.write(`${JSON.stringify(message)}\n`);
    const countEvents = (type) => events.filter((event) => event.type === type).length;
    const prompt = { type: "prompt", message: "hi", streamingBehavior: "followUp" };

    sendCommand({ type: "new_session" });
    await waitUntil(() => events.some((event) => event.command === "new_session"));
    sendCommand({ type: "set_auto_retry", enabled: false });
    for (const turns of [1, 2]) {
      sendCommand(prompt);
      await waitUntil(() => countEvents("agent_end") === turns);
    }
    assert.deepEqual([seat.provider.requests.length, countEvents("auto_retry_start")], [2, 0]);

    sendCommand({ type: "set_auto_retry", enabled: true });
    sendCommand(prompt);
    assert.deepEqual(await closed, [78, null]);
    assert.match(Buffer.concat(await stderr).toString(), RETRY_ON_ERROR);
    assert.deepEqual([seat.provider.requests.length, countEvents("extension_error")], [2, 0]);
    assert.equal(readText(seat.sandbox.operatorFile), operator);
  },
);

test("the exit status follows the stop reason, unless Pi's own is above 1", () => {
  const createFailure = (isRetryable) => ({ type: "failure", failedRun: { isRetryable } });
  for (const [stopReason, piStatus, expected] of [
    [undefined, 0, 0],
    [undefined, 1, 1],
    [createFailure(true), 0, 75],
    [createFailure(true), 1, 75],
    [createFailure(true), 143, 143],
    [createFailure(false), 0, 1],
    [{ type: "unanswered" }, 0, 1],
    [{ type: "signal", signal: "SIGHUP" }, 0, 129],
    [{ type: "error", status: 2 }, 1, 2],
  ]) {
    assert.equal(getExitStatus(stopReason, piStatus), expected, JSON.stringify(stopReason));
  }
});
