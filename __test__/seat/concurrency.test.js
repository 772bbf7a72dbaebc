// Converge and the check, concurrent with Pi's saves, with each other, and with symlink swaps.

import assert from "node:assert/strict";
import { fork } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { text as readStream } from "node:stream/consumers";
import test from "node:test";

import { convergeSeatAgentDir } from "pi-retry-control";
import { resetSessionState } from "pi-retry-control/launch";

import {
  IS_LONG_RUN,
  SEAT_ENTRY_NAMES,
  SUPPORT,
  UID,
  assertCheckPasses,
  readText,
  readJson,
  createSandbox,
  createConvergedSandbox,
  snapshotTree,
  writeFile,
} from "../support/index.js";
import { createExitError } from "../support/process.ts";

/** Forks race-worker.js, and returns a function that sends a message and resolves to the reply. */
async function startWorker(sandbox, running, role, options) {
  const child = fork(`${SUPPORT}/race-worker.js`, [role, JSON.stringify(options)], {
    env: sandbox.env,
    stdio: ["ignore", "ignore", "pipe", "ipc"],
  });
  running.push(child);
  const exited = Promise.all([once(child, "exit"), readStream(child.stderr)]).then(
    ([[code, signal], stderr]) => {
      throw createExitError(`the ${role} process`, { status: code ?? signal, stderr });
    },
  );
  const receiveMessage = async () => (await Promise.race([once(child, "message"), exited]))[0];
  await receiveMessage();
  return (message = "stop") => {
    child.send(message);
    return receiveMessage();
  };
}

/** Registers the cleanup hooks so that the workers are killed before the sandbox is removed. */
function createRaceFixture(t, createFixtureSandbox) {
  const running = [];
  t.after(() => running.forEach((child) => child.kill("SIGKILL")));
  const sandbox = createFixtureSandbox(t);
  return { sandbox, spawnWorker: (role, options) => startWorker(sandbox, running, role, options) };
}

/** Runs `call` at least `count` times, and until it has returned true (a collision) 20 times. */
function runRace(t, count, call) {
  const deadline = Date.now() + 60_000;
  let [calls, collisionCount] = [0, 0];
  while (calls < count || (collisionCount < 20 && Date.now() < deadline))
    if (call(calls++)) collisionCount++;
  t.diagnostic(`${calls} calls, of which ${collisionCount} collided with the worker`);
  assert.ok(collisionCount >= 20, "fewer than 20 collisions");
}

const CALLS = IS_LONG_RUN ? 100_000 : 2000;

async function assertNothingLost(t, stopWorker) {
  const { saves, ...faults } = await stopWorker();
  t.diagnostic(`${saves} saves`);
  assert.deepEqual(faults, { lost: [], errors: [] });
}

test("the check and converge never fail while Pi saves", async (t) => {
  const { sandbox, spawnWorker } = createRaceFixture(t, createConvergedSandbox);
  const stopWorker = await spawnWorker("saver", {
    project: sandbox.project,
    agentDir: sandbox.seatDir,
  });
  runRace(t, CALLS, (round) => {
    assertCheckPasses(sandbox.check(round % 2 ? { mode: "print" } : {}));
    sandbox.converge();
    return readText(sandbox.seatFile) === "";
  });
  await assertNothingLost(t, stopWorker);
});

test("converge loses none of Pi's saves while it keeps turning retry off", async (t) => {
  const { sandbox, spawnWorker } = createRaceFixture(t, createConvergedSandbox);
  const stopWorker = await spawnWorker("saver", {
    project: sandbox.project,
    agentDir: sandbox.seatDir,
    turnsRetryOn: true,
  });
  runRace(t, CALLS, () => {
    const { ino } = fs.statSync(sandbox.seatFile);
    sandbox.converge();
    return fs.statSync(sandbox.seatFile).ino !== ino;
  });
  await assertNothingLost(t, stopWorker);
});

test("a first launch never seeds from a file that the operator's Pi is saving", async (t) => {
  const { sandbox, spawnWorker } = createRaceFixture(t, createSandbox);
  writeFile(sandbox.operatorFile, { unchangedKey: "kept" });
  const stopWorker = await spawnWorker("saver", {
    project: sandbox.project,
    agentDir: sandbox.operatorDir,
  });
  runRace(t, CALLS / 20, () => {
    fs.rmSync(sandbox.seatFile, { force: true });
    const wasTorn = readText(sandbox.operatorFile) === "";
    sandbox.converge();
    assert.equal(readJson(sandbox.seatFile).unchangedKey, "kept");
    return wasTorn;
  });
  await assertNothingLost(t, stopWorker);
});

test("16 concurrent first launches of one seat all succeed", async (t) => {
  const { sandbox, spawnWorker } = createRaceFixture(t, createSandbox);
  writeFile(sandbox.operatorFile, { extensions: ["mine/x.ts"] });
  const { operatorDir } = sandbox;
  const launchers = await Promise.all(
    Array.from({ length: 16 }, () => spawnWorker("launcher", { operatorDir })),
  );
  for (let index = 0; index < (IS_LONG_RUN ? 1000 : 25); index++) {
    const seatDir = `${sandbox.dir}/state-${index}/root/seat`;
    const answers = await Promise.all(launchers.map((launch) => launch(seatDir)));
    assert.deepEqual(new Set(answers), new Set(["ok"]));
    assert.deepEqual(fs.readdirSync(seatDir), [...SEAT_ENTRY_NAMES, "mine"].toSorted());
    assert.deepEqual(readJson(`${seatDir}/settings.json`), {
      extensions: ["mine/x.ts"],
      retry: { enabled: false },
    });
    for (const name of fs.readdirSync(seatDir).filter((other) => other !== "settings.json")) {
      assert.equal(fs.readlinkSync(`${seatDir}/${name}`), `${operatorDir}/${name}`);
    }
  }
});

test("swapping paths for symlinks during launches modifies nothing outside the seat", async (t) => {
  const { sandbox, spawnWorker } = createRaceFixture(t, (context) =>
    createSandbox(context, "/dev/shm"),
  );
  const [seat, state, outside] = [`seat-${UID}`, `seat-${UID}.json`, `${sandbox.dir}/outside`];
  const swaps = [
    [sandbox.seatRoot, `${seat}/settings.json`],
    [sandbox.seatDir, "settings.json"],
    [sandbox.seatFile, ""],
    [`${sandbox.project}/.cotal`, `pi-sessions/${state}`],
    [`${sandbox.project}/.cotal/pi-sessions`, state],
  ].map(([at, file], index) => {
    writeFile(`${outside}/${index}${file && "/"}${file}`, '{"retry":null}');
    return { at, file, outside: `${outside}/${index}` };
  });
  sandbox.converge();
  const before = [snapshotTree(outside), snapshotTree(sandbox.operatorDir)];

  const stopWorker = await spawnWorker("swapper", { swaps, scratch: `${sandbox.dir}/scratch` });
  const calls = [
    () => convergeSeatAgentDir(sandbox.seatDir, sandbox.operatorDir),
    () => resetSessionState({ workspaceRoot: sandbox.project, name: "seat", lifecycleUid: UID }),
  ];
  runRace(t, 2 * (IS_LONG_RUN ? 20_000 : 1000), (round) => {
    try {
      calls[round % 2]();
      return false;
    } catch (error) {
      assert.match(error.message, /^pi connector: /);
      return error.message.includes("it is a symlink");
    }
  });
  t.diagnostic(`${(await stopWorker()).swapsMade} swaps`);
  assert.deepEqual([snapshotTree(outside), snapshotTree(sandbox.operatorDir)], before);
});
