// Tests the delay of a request after a failure in print and RPC mode, and during a shutdown.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";

import { UNAVAILABLE, startProcess, waitUntil } from "../support/index.js";
import { COMMAND } from "../support/process.ts";
import { getPrompts } from "../support/resumes.js";
import { OK, createSeat, testEachRelease } from "../support/seat.js";

const ONE_HOUR_MS = 3_600_000;

/** Steers a custom message during the first request, and resumes each failure after `delayMs`. */
function registerHost(pi, { install, log, delayMs }) {
  const gate = install({
    key: "host",
    async onFailure({ status }) {
      log(status);
      log(await gate.resume({ delayMs }));
    },
  });
  let isQueued = false;
  pi.on("before_provider_request", () => {
    if (!isQueued) pi.sendMessage({ customType: "inbox", content: "b" }, { deliverAs: "steer" });
    isQueued = true;
  });
}

testEachRelease("print mode stays alive during the delay, and answers", async (t, release) => {
  const requestTimes = [];
  const sendError = (response) => response.writeHead(503, { connection: "close" }).end();
  const seat = await createSeat(t, release, sendError, OK);
  const respond = seat.respond.bind(seat);
  seat.respond = (...request) => requestTimes.push(performance.now()) && respond(...request);
  const result = await seat.run(seat.writeExtension(registerHost, { delayMs: 500 }), "-p", "a");
  seat.assertHealthy(result, 2);
  assert.deepEqual([result.stdout, seat.logEntries], ["ok\n", [503, true]]);
  assert.deepEqual(getPrompts(seat.turns[1]), ["a", "b"]);
  assert.ok(requestTimes[1] - requestTimes[0] >= 500);
});

testEachRelease("SIGTERM during the delay exits with no request", async (t, release) => {
  const seat = await createSeat(t, release, UNAVAILABLE, OK);
  const hostArgs = seat.writeExtension(registerHost, { delayMs: ONE_HOUR_MS });
  const command = [...seat.pi, ...seat.launch.args, ...hostArgs, "-p", "a"];
  const { child, done } = startProcess(command, seat.options);
  await waitUntil(() => seat.logEntries.includes(503));
  child.kill("SIGTERM");
  seat.assertHealthy(await done, 1, 143);
});

testEachRelease("an RPC abort during the delay sends no request", async (t, release) => {
  const seat = await createSeat(t, release, UNAVAILABLE, OK);
  const hostArgs = seat.writeExtension(registerHost, { delayMs: ONE_HOUR_MS });
  const [program, ...args] = [...COMMAND, "run", "--pi", release.cli, "--", "--mode", "rpc"];
  const { project: cwd, env } = seat.sandbox;
  const child = spawn(program, [...args, ...hostArgs], { cwd, env });
  t.after(() => child.kill("SIGKILL"));
  let output = "";
  child.stdout.setEncoding("utf8").on("data", (text) => (output += text));
  const sendCommand = (command) => child.stdin.write(`${JSON.stringify(command)}\n`);

  sendCommand({ type: "prompt", message: "a" });
  await waitUntil(() => seat.logEntries.includes(503));
  sendCommand({ type: "abort" });
  await waitUntil(() => output.includes('"command":"abort"') && seat.logEntries.length === 2);
  assert.deepEqual([seat.logEntries, seat.turns.length], [[503, false], 1]);

  sendCommand({ type: "prompt", message: "c" });
  await waitUntil(() => seat.turns.length === 2);
  assert.deepEqual(getPrompts(seat.turns[1]).toSorted(), ["a", "b", "c"]);
  child.stdin.end();
  await once(child, "close");
});
