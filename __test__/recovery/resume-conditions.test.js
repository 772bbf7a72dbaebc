// Tests which turn `gate.resume()` continues, and what cancels it.

import assert from "node:assert/strict";

import { UNAVAILABLE, waitUntil } from "../support/index.js";
import { FINISH_CALL, registerFinishTool } from "../support/resumes.js";
import { OK, TOOL_CALL, testEachRelease, createSeat, startEmbeddedPi } from "../support/seat.js";

const ONE_HOUR_DELAY = { delayMs: 3_600_000 };
const getAttempts = ({ failures }) => failures.map(({ attempt }) => attempt);

testEachRelease(
  "resume repeats the request after a failure, and returns false otherwise",
  async (t, release) => {
    const turns = [TOOL_CALL, UNAVAILABLE, UNAVAILABLE, TOOL_CALL, UNAVAILABLE, OK, () => {}];
    const embeddedPi = await startEmbeddedPi(t, release, { turns });
    const { gate, seat } = embeddedPi;
    assert.equal(await gate.resume(ONE_HOUR_DELAY), false);
    await embeddedPi.prompt("task");
    for (const expected of [true, true, true, false]) assert.equal(await gate.resume(), expected);
    const [, first, second, third, fourth, fifth] = seat.provider.requests;
    assert.deepEqual([second, third, fifth], [first, first, fourth]);
    assert.deepEqual(getAttempts(embeddedPi), [1, 2, 1]);

    const aborted = embeddedPi.session.prompt("another");
    await waitUntil(() => seat.turns.length === 7);
    await Promise.all([embeddedPi.session.abort(), aborted]);
    assert.equal(await gate.resume(), false);
    embeddedPi.assertOpen(7);
  },
);

testEachRelease("a new message starts at attempt 1, also after a restart", async (t, release) => {
  const turns = Array(9).fill(UNAVAILABLE);
  const embeddedPi = await startEmbeddedPi(t, release, { turns });
  await embeddedPi.deliverMessage("first");
  for (let round = 0; round < 2; round++) await embeddedPi.resume();
  await embeddedPi.deliverMessage("second");
  await embeddedPi.resume();
  assert.deepEqual(getAttempts(embeddedPi), [1, 2, 3, 1, 2]);

  const restartedPi = await embeddedPi.restart({ turns });
  await restartedPi.resume();
  await restartedPi.deliverMessage("third");
  assert.deepEqual(getAttempts(restartedPi), [3, 1]);
});

testEachRelease(
  "delayMs applies across a reload, and one of several resumes succeeds",
  async (t, release) => {
    const embeddedPi = await startEmbeddedPi(t, release, { turns: [UNAVAILABLE] });
    const { gate } = await embeddedPi.deliverMessage("task");
    const startTime = performance.now();
    const resumes = [
      gate.resume({ delayMs: 300 }),
      gate.resume({ delayMs: 300 }),
      gate.resume(ONE_HOUR_DELAY),
    ];
    await embeddedPi.session.reload();
    const [first, second, long] = await Promise.all(resumes);
    assert.ok(performance.now() - startTime >= 300);
    assert.deepEqual([first !== second, long], [true, false]);
    await gate.idle();
    embeddedPi.assertOpen(2);
    await assert.rejects(gate.resume({ delayMs: "soon" }), { code: "ERR_PI_ARGUMENT" });
  },
);

testEachRelease("another turn cancels a resume, even if that turn fails", async (t, release) => {
  const embeddedPi = await startEmbeddedPi(t, release, {
    turns: [UNAVAILABLE, { status: 401 }, UNAVAILABLE],
  });
  await embeddedPi.deliverMessage("task");
  const pendingResume = embeddedPi.gate.resume(ONE_HOUR_DELAY);
  await embeddedPi.prompt("typed");
  assert.equal(await pendingResume, false);

  embeddedPi.send("at the same moment");
  assert.equal(await embeddedPi.gate.resume(), false);
  await embeddedPi.gate.idle();
  embeddedPi.assertOpen(3);
});

testEachRelease("a change of session or branch cancels a resume", async (t, release) => {
  const turns = [{ status: 401 }, UNAVAILABLE, UNAVAILABLE, UNAVAILABLE];
  const embeddedPi = await startEmbeddedPi(t, release, { turns });
  await embeddedPi.prompt("abandoned");
  const { sessionFile } = embeddedPi.session;
  const failedResponseId = embeddedPi.session.sessionManager.getLeafId();
  await embeddedPi.runtime.newSession();
  const { gate } = await embeddedPi.deliverMessage("task");

  const pendingResume = gate.resume(ONE_HOUR_DELAY);
  await embeddedPi.runtime.switchSession(sessionFile);
  const results = [await pendingResume, await gate.resume(), await embeddedPi.gate.resume()];
  assert.deepEqual(results, [false, false, false]);

  // A new failure is resumable, also through the gate of an earlier extension instance.
  await embeddedPi.deliverMessage("task");
  assert.equal(await gate.resume(), true);
  await gate.idle();
  const cancelledResume = gate.resume(ONE_HOUR_DELAY);
  await embeddedPi.session.navigateTree(failedResponseId);
  assert.deepEqual([await cancelledResume, await gate.resume()], [false, false]);
  embeddedPi.assertOpen(4);
});

testEachRelease(
  "a restart resumes an interrupted turn, but not one that a tool ended",
  async (t, release) => {
    const embeddedPi = await startEmbeddedPi(t, release, {
      turns: [FINISH_CALL],
      extensions: [registerFinishTool],
    });
    await embeddedPi.prompt("task");
    const answeredPi = await embeddedPi.restart({ turns: [TOOL_CALL, () => {}] });
    assert.equal(await answeredPi.gate.resume(), false);
    answeredPi.assertOpen(0);

    answeredPi.send("another");
    await waitUntil(() => answeredPi.seat.turns.length === 2);
    const interruptedRequest = answeredPi.seat.turns[1];
    const restartedPi = await answeredPi.restart({ turns: [OK] });
    await restartedPi.resume();
    assert.deepEqual(restartedPi.seat.turns, [interruptedRequest]);

    // A posted custom message starts no turn, although Pi saves it in the same form.
    restartedPi.pi.sendMessage({ customType: "inbox", content: "posted" });
    const postedPi = await restartedPi.restart({ turns: [() => {}] });
    assert.equal(await postedPi.gate.resume(), false);

    postedPi.send("a third");
    await waitUntil(() => postedPi.seat.turns.length === 1);
    const [firstRequest] = postedPi.seat.turns;
    const interruptedPi = await postedPi.restart({ turns: [OK, () => {}] });
    assert.equal(interruptedPi.gate.getLastTurn().state, "interrupted");
    await interruptedPi.resume();
    assert.deepEqual(interruptedPi.seat.turns, [firstRequest]);

    const aborted = interruptedPi.session.prompt("a fourth");
    await waitUntil(() => interruptedPi.seat.turns.length === 2);
    await Promise.all([interruptedPi.session.abort(), aborted]);
    assert.equal(await (await interruptedPi.restart()).gate.resume(), false);
  },
);

testEachRelease("a restarted host on a terminal resumes from session_start", async (t, release) => {
  const seat = await createSeat(t, release, UNAVAILABLE, { text: "back again" });
  const host = seat.writeExtension((pi, { install, log }) => {
    const gate = install({ key: "host", onFailure: () => process.kill(process.pid, "SIGKILL") });
    const recover = async () => {
      const isResumed = await gate.resume();
      log(isResumed);
      if (!isResumed)
        pi.sendMessage({ customType: "inbox", content: "mail" }, { triggerTurn: true });
    };
    pi.on("session_start", () => void recover());
  });
  await seat.openTerminal(host, "--session-id", "kept").status;
  await seat.openTerminal(host, "--session-id", "kept").waitForText("back again");
  assert.deepEqual(
    [seat.logEntries, seat.turns],
    [
      [false, true],
      [seat.turns[0], seat.turns[0]],
    ],
  );
});
