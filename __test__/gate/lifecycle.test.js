// A closed gate never reopens, lives as long as the process, and is inactive outside a seat.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { installRetryGate } from "pi-retry-control/gate";

import { Driver } from "../support/driver.js";
import { ROOT, RETRY_ON, setProcessEnv, createSymlink, writeFile } from "../support/index.js";
import { createEmbeddedPi, testEachRelease, startEmbeddedPi } from "../support/seat.js";

test("outside a seat, the gate accesses neither pi nor ctx, and stays open", async (t) => {
  setProcessEnv(t, {});
  const { proxy: revokedProxy, revoke } = Proxy.revocable({}, {});
  revoke();
  const gate = installRetryGate(revokedProxy, { terminate: assert.fail });
  gate.close("ignored");
  await gate.idle();
  assert.equal(await gate.resume(), false);
  assert.deepEqual([gate.check(revokedProxy), gate.closed, gate.managed], [false, false, false]);
});

for (const [name, replaceSession] of Object.entries({
  reload: (host) => host.session.reload(),
  new: (host) => host.runtime.newSession(),
  resume: (host) => host.runtime.switchSession(host.seedHistory().getSessionFile()),
  fork: (host) => host.runtime.fork(host.session.getUserMessagesForForking().at(-1).entryId),
})) {
  for (const isClosed of [true, false]) {
    testEachRelease(
      `${isClosed ? "a closed" : "an open"} gate keeps its state across ${name}`,
      async (t, release) => {
        const host = await createEmbeddedPi(t, release);
        await host.start({ sessionManager: host.seedHistory() });
        const first = host.gate;
        if (isClosed) first.close("closed earlier");
        await replaceSession(host);
        assert.notEqual(host.gate, first);
        assert.equal(host.gate.managed, true);
        await host.startTurn();
        if (isClosed) host.assertClosed("closed earlier");
        else host.assertOpen(1);
      },
    );
  }
}

testEachRelease(
  "two copies of the module with the same key share one gate and its first hooks",
  async (t, release) => {
    const host = await createEmbeddedPi(t, release);
    fs.cpSync(`${ROOT}/dist`, `${host.seat.sandbox.dir}/copy`, { recursive: true });
    writeFile(`${host.seat.sandbox.dir}/copy/package.json`, { type: "module" });
    const copy = await import(`${host.seat.sandbox.dir}/copy/gate/index.js`);
    const gates = {};
    const installGates = (pi) => {
      const options = { piVersions: [release.version], terminate: assert.fail };
      gates.same = copy.installRetryGate(pi, { key: host.key, ...options });
      gates.other = copy.installRetryGate(pi, { key: `${host.key}-other`, ...options });
    };
    await host.start({ extensions: [installGates] });
    gates.same.close("closed by the copy");
    host.assertClosed("closed by the copy");
    assert.equal(gates.other.closed, false);
  },
);

testEachRelease(
  "close() sets closed, stops the driver, records the quit, prints the error and terminates, in order",
  async (t, release) => {
    const host = await createEmbeddedPi(t, release);
    const driver = new Driver();
    const steps = [];
    const createStepRecorder = (name) => (value) =>
      steps.push([name, value, host.gate.closed, host.stderrLines.join("")]);
    const gate = {
      stopDriver: () => createStepRecorder("stop")(driver.quit()) && host.gate.close("again"),
      persistQuit: createStepRecorder("persist"),
      terminate: createStepRecorder("terminate"),
    };
    await host.start({ gate, extensions: [driver.extension] });
    host.gate.close("a\u001b[2J\nreason");
    const reason = "pi connector: a\\u001b[2J\\u000areason";
    assert.deepEqual(steps, [
      ["stop", undefined, true, ""],
      ["persist", host.session.sessionId, true, ""],
      ["terminate", reason, true, `${reason}\n`],
    ]);
    driver.deliver("late");
    await host.drainEventLoop();
    assert.deepEqual([host.passedRequestCount, driver.state], [0, "quit"]);
  },
);

testEachRelease(
  "check(ctx) returns true in a later handler once the gate has closed",
  async (t, release) => {
    const checkResults = [];
    const host = await createEmbeddedPi(t, release);
    const registerCheck = (pi) =>
      pi.on("session_start", (_event, ctx) => void checkResults.push(host.gate.check(ctx)));
    await host.start({ extensions: [registerCheck] });
    await host.runtime.switchSession(host.seedHistory(host.seat.badProject).getSessionFile());
    assert.deepEqual(checkResults, [false, true]);
  },
);

testEachRelease(
  "a check that throws terminates the seat, even if writing to stderr fails",
  async (t, release) => {
    const host = await startEmbeddedPi(t, release);
    fs.writeSync.mock.mockImplementation(() => assert.fail("EPIPE"));
    assert.equal(host.gate.check(undefined), true);
    assert.equal(host.reasons.length, 1);
  },
);

testEachRelease(
  "a piVersions list without the running version closes the gate",
  async (t, release) => {
    const host = await startEmbeddedPi(t, release, { gate: { piVersions: ["1.0.0", "2.0.0"] } });
    host.assertClosed(`is ${release.version}, and a managed seat needs one of 1.0.0, 2.0.0`);
  },
);

testEachRelease(
  "the quit is not written through a symlink in the workspace",
  async (t, release) => {
    const host = await startEmbeddedPi(t, release);
    const outside = `${host.seat.sandbox.dir}/outside`;
    fs.mkdirSync(`${outside}/pi-sessions`, { recursive: true });
    createSymlink(outside, `${host.seat.sandbox.project}/.cotal`);
    writeFile(host.seat.sandbox.projectFile, RETRY_ON);
    await host.startTurn();
    host.assertClosed("recording the quit failed: refusing to write under");
    assert.deepEqual(fs.readdirSync(`${outside}/pi-sessions`), []);
  },
);
