// Signals for `run --retries`, during an attempt and during a wait.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { writeShellScript } from "../support/command.js";
import { RELEASES, assertIncludes, readText, waitUntil } from "../support/index.js";
import { OK, testEachRelease } from "../support/seat.js";
import { startTerminal } from "../support/terminal.js";
import { NO_REPLY, createErrorReply, createFixture, getProcessState } from "./support.js";

const NEWEST = RELEASES.at(-1);
const RUN = "exec pi-retry-control run --job a --retries 5";
const LONG_RATE_LIMIT = createErrorReply(429, { "retry-after": "500" }, "rate limit");

/** Logs Pi's pid, and then each SIGINT and SIGTERM in place of Pi's own handling. SIGHUP exits. */
function writeSignalLogger(seat) {
  const args = seat.writeExtension((pi, { log }) => {
    pi.on("before_provider_request", () => {
      log(process.pid);
      for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) {
        const removedListeners = process.listeners(signal);
        process.on(signal, () => (signal === "SIGHUP" ? process.exit(129) : log(signal)));
        for (const listener of removedListeners) process.off(signal, listener);
      }
    });
  });
  return args.join(" ");
}

const waitForRequest = (seat) => waitUntil(() => seat.turns.length > 0);

/** Returns the fields of /proc/`pid`/stat from the third, the state, on. */
const readStatFields = (pid) => readText(`/proc/${pid}/stat`).split(") ").at(-1).split(" ");

test("a signal for both the command and its process group reaches Pi once", async (t) => {
  const { seat, startShell } = await createFixture(t, NEWEST, NO_REPLY);
  const { child, done } = startShell(`${RUN} -- ${writeSignalLogger(seat)} -p hi`);
  await waitForRequest(seat);
  const [piPid] = seat.logEntries;

  process.kill(-child.pid, "SIGINT");
  await waitUntil(() => seat.logEntries.length > 1);
  // As `timeout` does.
  process.kill(child.pid, "SIGTERM");
  process.kill(-child.pid, "SIGTERM");
  await waitUntil(() => seat.logEntries.length > 2);
  child.kill("SIGHUP");
  assert.equal((await done).status, "SIGHUP");
  assert.deepEqual(seat.logEntries, [piPid, "SIGINT", "SIGTERM"]);
});

test("on a terminal, Ctrl-Z stops Pi too, and Ctrl-C reaches it once", async (t) => {
  const { seat, options } = await createFixture(t, NEWEST, NO_REPLY);
  const terminal = startTerminal(t, ["bash", "--norc", "-i"], options);
  terminal.sendKeys(`(${RUN} -- ${writeSignalLogger(seat)} -p hi)\r`);
  await waitForRequest(seat);
  const [piPid] = seat.logEntries;
  const parentPid = Number(readStatFields(piPid)[1]);

  terminal.sendKeys("\u001a");
  await waitUntil(() => [piPid, parentPid].every((pid) => getProcessState(pid) === "T"));
  terminal.sendKeys("fg\r");
  await waitUntil(() => getProcessState(piPid) !== "T");
  terminal.sendKeys("\u0003");
  await waitUntil(() => seat.logEntries.length > 1);
  process.kill(parentPid, "SIGHUP");
  await waitUntil(() => !getProcessState(parentPid));
  assert.deepEqual(seat.logEntries, [piPid, "SIGINT"]);
});

for (const [name, prefix] of [
  ["execs", "exec"],
  ["forks", ""],
]) {
  test(`SIGKILL of the command kills a Pi behind a wrapper that ${name}`, async (t) => {
    const { seat, sandbox, startShell } = await createFixture(t, NEWEST, NO_REPLY);
    const wrapper = writeShellScript(`${sandbox.dir}/wrapper`, `${prefix} pi "$@"\nexit $?`);
    const { child } = startShell(`${RUN} --pi ${wrapper} -- ${writeSignalLogger(seat)} -p hi`);
    await waitForRequest(seat);
    const [piPid] = seat.logEntries;
    assert.ok(getProcessState(piPid));
    child.kill("SIGKILL");
    await waitUntil(() => !getProcessState(piPid));
  });
}

test("a background process of an extension outlives a finished attempt", async (t) => {
  const { seat, runShell } = await createFixture(t, NEWEST, OK);
  const extension = seat.writeExtension((_pi, { log }) => {
    const { spawn } = process.getBuiltinModule("node:child_process");
    const child = spawn("sleep", ["100"], { stdio: "ignore" });
    child.unref();
    log(child.pid);
  });
  seat.assertHealthy(await runShell(`${RUN} -- ${extension.join(" ")} -p hi`), 1);
  const [pid] = seat.logEntries;
  assert.ok(getProcessState(pid));
  process.kill(pid);
});

testEachRelease("a wait is idle and locks the job, and SIGTERM ends it", async (t, release) => {
  const fixture = await createFixture(t, release, LONG_RATE_LIMIT, OK);
  const { seat, startShell, runShell, listJobs } = fixture;
  const { child, done } = startShell(`${RUN} -- -p hi`);
  let stderr = "";
  child.stderr.on("data", (text) => (stderr += text));
  await waitUntil(() => stderr.includes("retry 1 of 5") && getProcessState(child.pid) === "S");

  const readStatus = (field) =>
    Number(new RegExp(`^${field}:\\s*(\\d+)`, "m").exec(readText(`/proc/${child.pid}/status`))[1]);
  const wakeUpCount = readStatus("voluntary_ctxt_switches");
  assert.equal((await listJobs())[0].state, "running");
  for (const command of ["pi-retry-control abandon a", `${RUN} -- -p hi`]) {
    assert.equal((await runShell(command)).status, 2, command);
  }
  assert.equal(readStatus("voluntary_ctxt_switches"), wakeUpCount);
  assert.ok(readStatus("VmRSS") < 10_000);
  assert.equal(fs.globSync(`/proc/${child.pid}/task/*`).length, 1);

  child.kill("SIGTERM");
  assert.equal((await done).status, "SIGTERM");
  assertIncludes(stderr, "pi-retry-control resume a");
  seat.assertHealthy(await runShell(`${RUN} -- -p hi`), 2);
});

test("a terminal shows a countdown, which Ctrl-C ends", async (t) => {
  const { options, listJobs } = await createFixture(t, NEWEST, LONG_RATE_LIMIT);
  const terminal = startTerminal(t, ["sh", "-c", `${RUN} -- -p hi`], options);
  await waitUntil(() => new Set(terminal.text.match(/Retrying in \d+m \d+s/g)).size > 1);
  terminal.sendKeys("\u0003");
  assert.equal(await terminal.status, 130);
  assert.equal((await listJobs())[0].state, "failed");
});

test("under nohup, SIGHUP ends neither an attempt nor a wait", async (t) => {
  const hangUpAndFail = (response) => {
    child.kill("SIGHUP");
    createErrorReply(503, {}, "unavailable")(response);
  };
  const { seat, startShell } = await createFixture(t, NEWEST, hangUpAndFail, OK);
  const { child, done } = startShell(`${RUN.replace("exec", "exec nohup")} -- -p hi`);
  child.stderr.on("data", () => child.kill("SIGHUP"));
  seat.assertHealthy(await done, 2);
});
