// Tests `onFailure` and `gate.idle()`.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { installRetryGate } from "pi-retry-control/gate";

import { sendReply, startProvider } from "../support/provider.ts";
import { compareVerdicts } from "../../scripts/contract/transient.ts";
import { BUN, runSuccessfully } from "../support/consumer.js";
import { GatedDriver } from "../support/driver.js";
import { RELEASES, UNAVAILABLE, createSandbox, waitUntil } from "../support/index.js";
import {
  FULL_CONTEXT,
  OK,
  OVERFLOW,
  createEmbeddedPi,
  testEachRelease,
  createSeat,
  startEmbeddedPi,
} from "../support/seat.js";

const [PINNED] = RELEASES;

/** Returns `failures` without `time`, `model` and `error`, after checking those. */
function getFailureDetails({ failures }) {
  return failures.map(({ time, model, error, ...details }) => {
    assert.match(error, details.status ? new RegExp(details.status) : /\w/);
    assert.deepEqual([new Date(time).toISOString(), model], [time, "lab/m"]);
    return details;
  });
}

const isSettledSoon = (promise) => Promise.race([promise.then(() => true), sleep(300, false)]);

testEachRelease(
  "transient is true for the errors that plain Pi retries",
  async (t, { version, cli }) => {
    t.diagnostic(
      await compareVerdicts({ version, command: [process.execPath, cli] }, createSandbox(t)),
    );
  },
);

test("transient matches plain Pi's retry in a compiled Pi", async (t) => {
  const sandbox = createSandbox(t);
  const outputDir = `${sandbox.dir}/compiled`;
  const build = [BUN, "build", "--compile", `${PINNED.dir}/dist/bun/cli.js`];
  await runSuccessfully([...build, "--outfile", `${outputDir}/pi`], {
    cwd: sandbox.dir,
    env: sandbox.env,
  });
  fs.cpSync(`${PINNED.dir}/package.json`, `${outputDir}/package.json`);
  fs.cpSync(`${PINNED.dir}/dist/modes/interactive/theme`, `${outputDir}/theme`, {
    recursive: true,
  });
  await compareVerdicts(
    { version: PINNED.version, command: [`${outputDir}/pi`] },
    sandbox,
    [1, 14],
  );
});

testEachRelease("a failure has the provider's status and retry delay", async (t, release) => {
  const sendError = (headers) => (response) => response.writeHead(429, headers).end("slow down");
  const sendEmptyStream = (response) => response.writeHead(200).end();
  const turns = [
    { status: 401 },
    sendError({ "retry-after": "7" }),
    sendError({ "retry-after-ms": "250", "retry-after": "1" }),
    sendError({ "retry-after": new Date(0).toUTCString() }),
    sendError({ "retry-after": "soon" }),
    sendEmptyStream,
  ];
  const embeddedPi = await startEmbeddedPi(t, release, { turns });
  await embeddedPi.prompt(...turns.map(() => "hi"));
  const { sessionId } = embeddedPi.session;
  const createRateLimit = (retryAfterMs) => ({
    transient: true,
    status: 429,
    retryAfterMs,
  });
  const expected = [
    { transient: false, status: 401 },
    ...[7000, 250, 0].map(createRateLimit),
    { transient: true, status: 429 },
    { transient: true },
  ];
  assert.deepEqual(
    getFailureDetails(embeddedPi),
    expected.map((failure) => ({ sessionId, attempt: 1, ...failure })),
  );
});

testEachRelease("an abort and a recovered overflow are not reported", async (t, release) => {
  const embeddedPi = await startEmbeddedPi(t, release, {
    turns: [OK, OVERFLOW, OK, { ...UNAVAILABLE, delay: 1000 }],
  });
  await embeddedPi.prompt("a", "b");
  const last = embeddedPi.session.prompt("c");
  await waitUntil(() => embeddedPi.seat.turns.length === 4);
  await Promise.all([embeddedPi.session.abort(), last, embeddedPi.gate.idle()]);
  assert.deepEqual([embeddedPi.failures, embeddedPi.getEvents("compaction_end").length], [[], 1]);
});

testEachRelease("a repeated overflow is reported once, as not transient", async (t, release) => {
  const embeddedPi = await startEmbeddedPi(t, release, { turns: [OK, OVERFLOW, OVERFLOW] });
  await embeddedPi.prompt("a", "b");
  const { sessionId } = embeddedPi.session;
  assert.deepEqual(getFailureDetails(embeddedPi), [
    { sessionId, transient: false, attempt: 1, status: 400 },
  ]);
});

testEachRelease(
  "an overflow whose summary fails reports the summary's failure",
  async (t, release) => {
    const sendRateLimit = (response) =>
      response.writeHead(429, { "retry-after": "7" }).end("slow down");
    const cases = [
      [UNAVAILABLE, { transient: true, status: 503 }],
      [sendRateLimit, { transient: true, status: 429, retryAfterMs: 7000 }],
      [{ status: 401 }, { transient: false, status: 401 }],
      [(response) => response.destroy(), { transient: true }],
    ];
    const embeddedPi = await startEmbeddedPi(t, release, {
      turns: [OK, ...cases.map(() => OVERFLOW)],
    });
    await embeddedPi.session.prompt("a");
    for (const [summary] of cases) {
      embeddedPi.seat.summaryReplies = [summary];
      await embeddedPi.session.prompt("b");
    }
    await embeddedPi.gate.idle();
    const { sessionId } = embeddedPi.session;
    assert.deepEqual(
      getFailureDetails(embeddedPi),
      cases.map(([, expected]) => ({ sessionId, attempt: 1, ...expected })),
    );
  },
);

for (const summary of [OK, UNAVAILABLE]) {
  const outcome = summary === OK ? "succeeds" : "fails";

  testEachRelease(`a message waits for a compaction that ${outcome}`, async (t, release) => {
    const driver = new GatedDriver();
    const slowReply = { ...summary, delay: 400 };
    const embeddedPi = await startEmbeddedPi(t, release, {
      driver,
      turns: [OK, FULL_CONTEXT],
      summaries: [slowReply, slowReply],
    });
    await embeddedPi.session.prompt("first");
    driver.deliver("a");
    await waitUntil(() => embeddedPi.seat.summaries.length > 0);
    driver.deliver("b");
    await waitUntil(() => !driver.isBusy);
    assert.deepEqual(
      [driver.acknowledged, embeddedPi.seat.turns.length, embeddedPi.seat.overlaps],
      [["a", "b"], 3, 0],
    );
  });

  testEachRelease(`idle waits for a manual compaction that ${outcome}`, async (t, release) => {
    const slowReply = { ...summary, delay: 200 };
    const extensions = [(pi) => pi.on("session_compact", () => sleep(200))];
    const embeddedPi = await startEmbeddedPi(t, release, {
      summaries: [slowReply, slowReply],
      extensions,
    });
    await embeddedPi.prompt("a", "b");
    embeddedPi.session.compact().catch(() => {});
    await embeddedPi.gate.idle();
    assert.equal(embeddedPi.getEvents("compaction_end").length, 1);
  });
}

test("under Bun, idle waits for a compaction, and overflow recovery is no retry", async (t) => {
  const slowReply = (response) => setTimeout(sendReply, 200, response, OK);
  const seat = await createSeat(t, PINNED, OK, OVERFLOW, slowReply);
  seat.sandbox.useProvider(seat.provider, { compaction: { keepRecentTokens: 1 } });
  seat.pi = [BUN, PINNED.cli];
  const host = seat.writeExtension((pi, { install, log }) => {
    const gate = install({ key: "host", onFailure: log });
    let idle;
    pi.on("session_before_compact", () => void (idle = gate.idle().then(() => log("idle"))));
    pi.on("agent_end", () => log("agent_end"));
    pi.on("session_shutdown", () => idle);
  });
  const { status, stderr } = await seat.run(host, "-p", "a", "b");
  assert.deepEqual([status, stderr], [0, ""]);
  assert.deepEqual(seat.logEntries, ["agent_end", "agent_end", "agent_end", "idle"]);
});

testEachRelease("turns started from onFailure and by two waiters run alone", async (t, release) => {
  const sendMessage = () => {
    assert.equal(embeddedPi.isBusy, false);
    embeddedPi.pi.sendMessage({ customType: "x", content: "x" }, { triggerTurn: true });
  };
  const extensions = [(pi) => pi.on("agent_end", () => sleep(50))];
  const embeddedPi = await startEmbeddedPi(t, release, {
    turns: [UNAVAILABLE],
    driver: { onFailure: () => embeddedPi.gate.idle().then(sendMessage) },
    extensions,
  });
  sendMessage();
  await Promise.all([
    embeddedPi.gate.idle().then(sendMessage),
    embeddedPi.gate.idle().then(sendMessage),
  ]);
  await embeddedPi.gate.idle();
  assert.deepEqual(
    [embeddedPi.stderrLines, embeddedPi.getEvents("agent_start").length, embeddedPi.seat.overlaps],
    [[], 4, 0],
  );
});

testEachRelease("a closed gate is never idle, and reports nothing", async (t, release) => {
  const extensions = [(pi) => pi.on("turn_end", () => embeddedPi.gate.close("closed"))];
  const embeddedPi = await startEmbeddedPi(t, release, { turns: [UNAVAILABLE], extensions });
  await embeddedPi.gate.idle();
  await embeddedPi.session.prompt("hi");
  assert.deepEqual([await isSettledSoon(embeddedPi.gate.idle()), embeddedPi.failures], [false, []]);
});

testEachRelease("outside a seat, idle resolves and nothing is reported", async (t, release) => {
  const env = { COTAL_PI_AGENT_DIR: undefined };
  const embeddedPi = await startEmbeddedPi(t, release, {
    env,
    turns: [{ status: 401, delay: 100 }],
  });
  const turn = embeddedPi.session.prompt("hi");
  await waitUntil(() => embeddedPi.seat.turns.length > 0);
  await embeddedPi.gate.idle();
  assert.equal(embeddedPi.getEvents("agent_end").length, 0);
  await turn;
  await sleep(100);
  assert.deepEqual(embeddedPi.failures, []);
});

testEachRelease(
  "an exception in onFailure is logged, and the seat continues",
  async (t, release) => {
    const driver = { onFailure: () => assert.fail("handler error") };
    const embeddedPi = await startEmbeddedPi(t, release, { turns: [UNAVAILABLE], driver });
    await embeddedPi.prompt("a", "b");
    assert.deepEqual(
      [embeddedPi.stderrLines, embeddedPi.seat.turns.length],
      [["pi connector: onFailure failed: handler error\n"], 2],
    );
  },
);

testEachRelease(
  "each extension instance receives its own failures, and idle follows the session",
  async (t, release) => {
    const seat = await createSeat(t, release);
    const host = seat.writeExtension((pi, { install, log }) => {
      const instanceNumber = (globalThis.instanceCount = (globalThis.instanceCount ?? 0) + 1);
      const gate = install({
        key: "host",
        onFailure: ({ status }) => log([instanceNumber, status]),
      });
      globalThis.firstGate ??= gate;
      pi.registerCommand("idle", { handler: () => globalThis.firstGate.idle() });
    });
    const prompts = [
      "a",
      "/idle",
      "/reload-extensions",
      "b",
      "/idle",
      "/new-session",
      "/idle",
      "c",
    ];
    seat.assertHealthy(await seat.run(host, seat.commandExtension, "-p", prompts), 3, 1);
    assert.deepEqual(
      seat.logEntries,
      [1, 2, 3].map((instanceNumber) => [instanceNumber, 503]),
    );
  },
);

// Later releases do not reload during a turn.
for (const stage of ["session_shutdown", "factory", "session_start"]) {
  test(`a turn that fails while a reload waits in ${stage} is reported once`, async (t) => {
    let runDuringReload;
    const slowReply = (pi) =>
      stage === "factory" ? runDuringReload?.() : pi.on(stage, () => runDuringReload?.());
    const gate = { onFailure: undefined };
    const host = (pi) => {
      const options = {
        key: `host ${embeddedPi.key}`,
        onFailure: (it) => embeddedPi.failures.push(it),
      };
      installRetryGate(pi, { ...options, terminate: assert.fail });
    };
    let sendError;
    const turns = [(response) => (sendError = () => sendReply(response, UNAVAILABLE))];
    const embeddedPi = await createEmbeddedPi(t, PINNED, { turns });
    await embeddedPi.start({ gate, extensions: [slowReply, host] });
    const turn = embeddedPi.session.prompt("hi");
    await waitUntil(() => sendError);
    runDuringReload = async () => {
      sendError();
      await turn;
      await sleep(50); // Several poll intervals.
    };
    await embeddedPi.session.reload();
    await embeddedPi.gate.idle();
    assert.deepEqual(
      embeddedPi.failures.map(({ status }) => status),
      [503],
    );
  });
}

test("an extension's own requests do not delay idle after a summary", async (t) => {
  const embeddedPi = await startEmbeddedPi(t, PINNED, { summaries: [UNAVAILABLE, UNAVAILABLE] });
  await embeddedPi.prompt("a", "b");
  const otherProvider = await startProvider(() => {});
  t.after(() => otherProvider.close());
  fetch(otherProvider.baseUrl, { method: "POST" }).catch(() => {});
  await waitUntil(() => otherProvider.requests.length > 0);
  const compaction = assert.rejects(embeddedPi.session.compact());
  await waitUntil(() => embeddedPi.seat.summaries.length > 0);
  fetch(otherProvider.baseUrl).catch(() => {});
  await compaction;
  await embeddedPi.gate.idle();
  assert.equal(otherProvider.requests.length, 2);
});
