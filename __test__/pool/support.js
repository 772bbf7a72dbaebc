// Launches of `run` with a stub or the real Pi, and the seats that earlier releases stored.

import assert from "node:assert/strict";
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import readline from "node:readline";
import zlib from "node:zlib";

import { COMMAND, writeShellScript } from "../support/command.js";
import { createSymlink, readJson, writeFile } from "../support/index.js";

/** The stub prints its agent dir and its arguments on one line, then runs until stdin closes. */
function getStubCommand(sandbox, { options = [], args = [], prefix = [] }) {
  const stub = `${sandbox.dir}/stub-pi`;
  if (!fs.existsSync(stub)) writeShellScript(stub, 'echo "$PI_CODING_AGENT_DIR" "$@"; read _; :');
  return [...prefix, ...COMMAND, "run", "--pi", stub, ...options, "--", ...args];
}

function parseStubOutput(output) {
  const [seatDir, ...args] = String(output).trim().split(" ");
  return { seatDir, args };
}

/** Runs `run` with a stub Pi to completion, whatever its exit status. */
export function spawnStubRun(sandbox, launch = {}) {
  const [program, ...args] = getStubCommand(sandbox, launch);
  const env = { ...sandbox.env, ...launch.env };
  const { status, signal, stdout, stderr } = spawnSync(program, args, { env, encoding: "utf8" });
  return { status: status ?? signal, stderr, ...parseStubOutput(stdout) };
}

/** Like `spawnStubRun`, and asserts that the launch succeeds. */
export function completeStubRun(sandbox, launch) {
  const result = spawnStubRun(sandbox, launch);
  assert.equal(result.status, 0, result.stderr);
  return result;
}

/** Starts a run with a stub Pi, which has its seat locked until `stop` or the end of the test. */
export async function startStubRun(t, sandbox, launch = {}) {
  const [program, ...args] = getStubCommand(sandbox, launch);
  const child = spawn(program, args, { env: { ...sandbox.env, ...launch.env } });
  const closed = once(child, "close");
  const stderr = child.stderr.toArray();
  t.after(() => child.kill("SIGKILL"));
  const { value } = await readline.createInterface(child.stdout)[Symbol.asyncIterator]().next();
  if (!value) assert.fail(`the launch failed: ${(await stderr).join("")}`);
  async function stop() {
    child.stdin.end();
    await closed;
    return { stderr: (await stderr).join("") };
  }
  return { ...parseStubOutput(value), stop };
}

/** Starts `command` in RPC mode. `send` resolves to the `data` of the response. */
export function startRpcPi(t, sandbox, command) {
  const [program, ...args] = [...command, "--mode", "rpc"];
  const stdio = ["pipe", "pipe", "ignore"];
  const child = spawn(program, args, { cwd: sandbox.project, env: sandbox.env, stdio });
  const status = once(child, "exit").then(([code, signal]) => code ?? signal);
  t.after(() => child.kill("SIGKILL"));
  const lines = readline.createInterface(child.stdout)[Symbol.asyncIterator]();
  const sendCommand = (type, fields) =>
    child.stdin.write(`${JSON.stringify({ type, ...fields })}\n`);
  async function waitForMessage(predicate) {
    for (;;) {
      const { value } = await lines.next();
      assert.ok(value, "Pi exited");
      const message = JSON.parse(value);
      if (predicate(message)) return message;
    }
  }
  async function send(type, fields) {
    sendCommand(type, fields);
    const { success, error, data } = await waitForMessage((message) => message.command === type);
    assert.ok(success, error);
    return data;
  }
  function kill(signal = "SIGKILL") {
    child.kill(signal);
    return status;
  }
  return { status, sendCommand, send, waitForMessage, kill };
}

/** The directory of the pooled seat with this number. The formula is a stored format. */
export function getPooledSeatDir(sandbox, seatNumber = 1) {
  let hash = 0x6c62272e07bb014262b821756295c58dn;
  for (const byte of Buffer.from(sandbox.operatorDir)) {
    hash = BigInt.asUintN(128, (hash ^ BigInt(byte)) * 0x1000000000000000000013bn);
  }
  const primary = `${sandbox.seatRoot}/pi-${hash.toString(16).padStart(32, "0")}`;
  if (seatNumber === 1) return primary;
  return `${primary.slice(0, -6)}n${String(seatNumber).padStart(5, "0")}`;
}

/** Blocks until the kernel's coarse clock, which sets file timestamps, has advanced. */
export function advanceFileClock(sandbox) {
  const probe = `${sandbox.dir}/clock`;
  const readClock = () => fs.statSync(writeFile(probe, "x")).mtimeMs;
  const start = readClock();
  const sleepCell = new Int32Array(new SharedArrayBuffer(4));
  // Fine-grained timestamps advance at once, so wait for at least one tick at 250 Hz.
  while (readClock() < start + 5) Atomics.wait(sleepCell, 0, 0, 2);
}

/**
 * Recreates what `version` stored (see fixtures/capture.js), and returns the fixture. A ctime
 * cannot be set, so the entries are written in the recorded order.
 */
export function restoreFixture(sandbox, version) {
  const fixture = readJson(`${import.meta.dirname}/fixtures/${version}.json`);
  const resolvePath = (text) =>
    text
      .replace(/^OPERATOR/, sandbox.operatorDir)
      .replace(/^SEAT(\d)/, (_, seatNumber) => getPooledSeatDir(sandbox, Number(seatNumber)));
  const creators = {
    directory: (file) => fs.mkdirSync(file, { recursive: true }),
    text: (file, text) => writeFile(file, text),
    gzip: (file, data) => writeFile(file, zlib.gunzipSync(Buffer.from(data, "base64"))),
    symlink: (file, target) => createSymlink(resolvePath(target), file),
    "hard link": (file, source) => fs.linkSync(resolvePath(source), file),
  };
  const stepCount = Math.max(...fixture.entries.map((entry) => entry.at(-1))) + 1;
  for (let step = 0; step < stepCount; step++) {
    for (const [name, type, content, mtimeStep, ctimeStep] of fixture.entries) {
      const file = resolvePath(name);
      if (mtimeStep === step) {
        fs.mkdirSync(path.dirname(file), { recursive: true });
        creators[type](file, content);
      } else if (ctimeStep === step) {
        fs.lchownSync(file, process.geteuid(), process.getegid());
      }
    }
    advanceFileClock(sandbox);
  }
  return fixture;
}
