// After a check fails, no code path sends a request. Runs on the real Pi SDK.
// A parked turn never settles, so no test awaits one or compacts after starting one.

import assert from "node:assert/strict";
import fs from "node:fs";

import { sendReply } from "../support/provider.ts";
import { TRIGGER_MESSAGE } from "../support/embedded.js";
import { RETRY_ON, assertIncludes, getFileMode, waitUntil, writeFile } from "../support/index.js";
import { TOOL_CALL, createEmbeddedPi, testEachRelease, startEmbeddedPi } from "../support/seat.js";

/** A model and settings with which `seedHistory` is past the compaction threshold. */
const SMALL_CONTEXT = {
  settings: { compaction: { reserveTokens: 200, keepRecentTokens: 1 } },
  model: { contextWindow: 1000 },
};

const TRIGGERS = {
  "a command": async (host, file) => {
    await host.runtime.switchSession(file);
    await host.startTurn("/kick");
  },
  "a typed prompt": async (host, file) => {
    await host.runtime.switchSession(file);
    await host.startTurn();
  },
  "the switch's own continuation": async (host, file) => {
    await host.runtime.switchSession(file, {
      withSession: async (ctx) => void ctx.sendMessage(...TRIGGER_MESSAGE),
    });
    await host.drainEventLoop();
  },
};

for (const [name, runTrigger] of Object.entries(TRIGGERS)) {
  testEachRelease(
    `after a switch to a project with retry on, ${name} sends nothing`,
    async (t, release) => {
      const host = await startEmbeddedPi(t, release);
      await runTrigger(host, host.seedHistory(host.seat.badProject).getSessionFile());
      host.assertClosed(host.seat.badFile);
      host.assertQuit();
      assert.equal(getFileMode(host.seat.stateFile), 0o600);
    },
  );

  testEachRelease(
    `control: after a switch to a passing project, ${name} sends one request`,
    async (t, release) => {
      const host = await startEmbeddedPi(t, release);
      await runTrigger(host, host.seedHistory().getSessionFile());
      assert.equal(host.passedRequestCount, 1);
      await waitUntil(() => host.seat.turns.length > 0);
      host.assertOpen(1);
    },
  );
}

const getFirstEntryId = (host) =>
  host.session.sessionManager.getEntries().find((entry) => entry.type === "message").id;
const summarizeBranch = (host) =>
  host.session.navigateTree(getFirstEntryId(host), { summarize: true });

async function startWithFullContext(t, release) {
  const host = await createEmbeddedPi(t, release, SMALL_CONTEXT);
  return host.start({ sessionManager: host.seedHistory() });
}

function assertCompactionCancelled(host) {
  assert.deepEqual(
    host.getEvents("compaction_end").map((end) => [end.aborted, end.willRetry]),
    [[true, false]],
  );
}

for (const [name, runTrigger] of Object.entries({
  "manual compaction": (host) => assert.rejects(host.session.compact(), /Compaction cancelled/),
  "a branch summary": async (host) =>
    assert.deepEqual(await summarizeBranch(host), { cancelled: true }),
  "the compaction before a prompt": async (host) => {
    await host.startTurn();
    assertCompactionCancelled(host);
  },
})) {
  testEachRelease(`${name} after the project enables retry closes the gate`, async (t, release) => {
    const host = await startWithFullContext(t, release);
    writeFile(host.seat.sandbox.projectFile, RETRY_ON);
    await runTrigger(host);
    host.assertClosed(host.seat.sandbox.projectFile);
    host.assertQuit();
  });
}

testEachRelease(
  "control: on a passing project, compaction and a branch summary reach the provider",
  async (t, release) => {
    const host = await startWithFullContext(t, release);
    await host.session.compact();
    const compactionRequestCount = host.seat.provider.requests.length;
    assert.ok(compactionRequestCount > 0);
    await summarizeBranch(host);
    assert.equal(host.seat.summaries.length, compactionRequestCount + 1);
    host.assertOpen(0);
  },
);

testEachRelease(
  "a turn after the project enables retry is parked before its message starts",
  async (t, release) => {
    const host = await startEmbeddedPi(t, release);
    writeFile(host.seat.sandbox.projectFile, RETRY_ON);
    await host.startTurn();
    host.assertClosed(host.seat.sandbox.projectFile);
    host.assertQuit();
    assert.deepEqual(host.getEvents("message_start"), []);
  },
);

testEachRelease(
  "a gate that closes in the middle of a tool loop stops the loop",
  async (t, release) => {
    const host = await startEmbeddedPi(t, release);
    host.seat.replies.unshift((response) => {
      host.gate.close("the supervisor's own reason");
      sendReply(response, TOOL_CALL);
    });
    await host.startTurn();
    host.assertClosed("pi connector: the supervisor's own reason", 1);
  },
);

testEachRelease(
  "a first load that fails keeps the extension, and records the expected session",
  async (t, release) => {
    const host = await createEmbeddedPi(t, release, {
      env: { COTAL_PI_EXPECTED_SESSION: "expected" },
    });
    process.chdir(host.seat.badProject);
    await host.start({ sessionManager: host.sdk.SessionManager.create(host.seat.sandbox.project) });
    await host.startTurn();
    host.assertClosed(host.seat.badFile);
    host.assertQuit("expected");
  },
);

testEachRelease(
  "a first load that fails with no session known records nothing",
  async (t, release) => {
    const host = await createEmbeddedPi(t, release);
    process.chdir(host.seat.badProject);
    await host.start();
    host.assertClosed(host.seat.badFile);
    assert.equal(fs.existsSync(host.seat.stateFile), false);
  },
);

testEachRelease(
  "a load that fails after a reload records the running session",
  async (t, release) => {
    const host = await startEmbeddedPi(t, release);
    process.chdir(host.seat.badProject);
    await host.session.reload();
    await host.startTurn();
    host.assertClosed(host.seat.badFile);
    host.assertQuit();
  },
);

testEachRelease(
  "a host that never binds its extensions sends nothing in a project with retry on",
  async (t, release) => {
    const host = await createEmbeddedPi(t, release, SMALL_CONTEXT);
    await host.start({ sessionManager: host.seedHistory(host.seat.badProject), bind: false });
    assert.equal(host.gate.closed, false);
    await host.startTurn();
    assertCompactionCancelled(host);
    host.assertClosed(host.seat.badFile);
  },
);

for (const [env, fragment] of [
  [{ PI_CODING_AGENT: "" }, "not the Pi CLI"],
  [{ PI_CODING_AGENT_SESSION_DIR: "/elsewhere" }, "PI_CODING_AGENT_SESSION_DIR"],
]) {
  testEachRelease(
    `an env with ${Object.entries(env)} closes the gate at load`,
    async (t, release) => {
      const host = await createEmbeddedPi(t, release);
      Object.assign(process.env, env);
      await host.start({ bind: false });
      host.assertClosed(fragment);
      await host.startTurn();
      host.assertClosed(fragment);
    },
  );
}

for (const [name, fragment, createSessionManager] of [
  [
    "a session dir of its own",
    "the session dir is",
    (host) => host.sdk.SessionManager.create(host.seat.sandbox.project, host.seat.sandbox.home),
  ],
  [
    "no session file",
    'the session dir is ""',
    (host) => host.sdk.SessionManager.inMemory(host.seat.sandbox.project),
  ],
  [
    "a project sessionDir",
    "sets sessionDir",
    (host) => {
      writeFile(host.seat.badFile, { sessionDir: "s" });
      return host.sdk.SessionManager.create(host.seat.badProject);
    },
  ],
]) {
  testEachRelease(`a session with ${name} closes the gate as it starts`, async (t, release) => {
    const host = await createEmbeddedPi(t, release);
    await host.start({ sessionManager: createSessionManager(host) });
    host.assertClosed(fragment);
    await host.startTurn();
    host.assertClosed(fragment);
  });
}

testEachRelease(
  "deleting COTAL_PI_AGENT_DIR in a running seat closes the gate",
  async (t, release) => {
    const host = await startEmbeddedPi(t, release);
    delete process.env.COTAL_PI_AGENT_DIR;
    await host.startTurn();
    host.assertClosed("COTAL_PI_AGENT_DIR is not set");
  },
);

const throwHookError = () => {
  throw new Error("broken hook");
};

for (const [name, expectedMessage, injectFault] of [
  [
    "the state file cannot be written",
    "recording the quit failed",
    (host) => void writeFile(`${host.seat.stateFile}/inner`, ""),
  ],
  [
    "stopDriver throws",
    "stopping the driver failed: broken hook",
    () => ({ stopDriver: throwHookError }),
  ],
  [
    "stopDriver rejects",
    "stopping the driver failed: broken hook",
    () => ({ stopDriver: async () => throwHookError() }),
  ],
  [
    "persistQuit throws",
    "recording the quit failed: broken hook",
    () => ({ persistQuit: throwHookError }),
  ],
  [
    "terminate throws",
    "ending the process failed: broken hook",
    (host) => ({
      terminate: (reason) => host.reasons.push(reason) && throwHookError(),
    }),
  ],
]) {
  testEachRelease(
    `a closed gate blocks compaction, summaries and turns when ${name}`,
    async (t, release) => {
      const host = await createEmbeddedPi(t, release, SMALL_CONTEXT);
      await host.start({ sessionManager: host.seedHistory(), gate: injectFault(host) });
      writeFile(host.seat.sandbox.projectFile, RETRY_ON);
      await assert.rejects(host.session.compact(), /Compaction cancelled/);
      assert.deepEqual(await summarizeBranch(host), { cancelled: true });
      await host.startTurn();
      host.assertClosed(host.seat.sandbox.projectFile);
      assertIncludes(host.stderrLines.join(""), expectedMessage);
    },
  );
}
