// Exit statuses and request counts of the real Pi CLI with the gate, in print mode and on a terminal.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import fs from "node:fs";
import test from "node:test";

import {
  RELEASES,
  RETRY_ON,
  ROOT,
  SUPPORT,
  UNAVAILABLE,
  assertSigterm,
  readJson,
  runProcess,
  createSymlink,
  writeFile,
} from "../support/index.js";
import { testEachRelease, createSeat } from "../support/seat.js";

const [PINNED] = RELEASES;
const PROMPT_ARGS = ["-p", "hi"];
const MODEL_ARGS = ["--provider", "lab", "--model", "m"];

function createSettingsLock({ sandbox, launch }) {
  fs.mkdirSync(`${launch.seatDir}/settings.json.lock`);
  fs.utimesSync(sandbox.lockPath, new Date(), new Date(Date.now() + 60_000));
}

testEachRelease(
  "control: outside a seat, the extension does nothing and Pi retries",
  async (t, release) => {
    const seat = await createSeat(t, release);
    writeFile(seat.sandbox.projectFile, RETRY_ON);
    seat.launch.env = seat.sandbox.env;
    seat.assertHealthy(
      await seat.runWithoutGate("--extension", `${ROOT}dist/extension.js`, PROMPT_ARGS),
      4,
      1,
    );
  },
);

testEachRelease("a seat sends one request, even with --no-extensions", async (t, release) => {
  const seat = await createSeat(t, release);
  seat.assertHealthy(await seat.run("--no-extensions", PROMPT_ARGS), 1, 1);
});

testEachRelease("a failure at load terminates print mode with SIGTERM", async (t, release) => {
  const seat = await createSeat(t, release);
  writeFile(seat.sandbox.projectFile, RETRY_ON);
  const id = (seat.launch.env.COTAL_PI_EXPECTED_SESSION = randomUUID());
  const { status, stderr } = await seat.run("--session-id", id, PROMPT_ARGS);
  assertSigterm(status);
  seat.assertEnded(stderr, seat.sandbox.projectFile, 0, id);
});

testEachRelease("a failure in session_start exits 143, or 0 on a terminal", async (t, release) => {
  const seat = await createSeat(t, release);
  const { file, id } = seat.createSavedSession(seat.badProject);

  const { status, stderr } = await seat.run("--session", file, PROMPT_ARGS);
  assert.equal(status, 143);
  seat.assertEnded(stderr, seat.badFile, 0, id);

  fs.rmSync(seat.stateFile);
  const terminal = seat.openTerminal("--session", file, "hi");
  assert.equal(await terminal.status, 0);
  seat.assertEnded(terminal.text, seat.badFile, 0, id);
  assert.match(terminal.text, /pi connector: .*\s*$/, "the reason is the last thing on the screen");
});

for (const [flags, fragment] of [
  [["--no-session"], "the session dir is"],
  [["--mode", "rpc"], "--mode rpc"],
]) {
  test(`${flags.join(" ")} terminates the seat`, async (t) => {
    const seat = await createSeat(t, PINNED);
    seat.assertEnded((await seat.run(flags, PROMPT_ARGS)).stderr, fragment, 0);
  });
}

test("a shutdown that hangs does not keep a closed seat alive", async (t) => {
  const seat = await createSeat(t, PINNED);
  const hangingExtension = seat.writeExtension((pi, { sleep }) =>
    pi.on("session_shutdown", () => sleep(1e6)),
  );
  const { status, stderr } = await seat.run(hangingExtension, "--no-session", PROMPT_ARGS);
  assert.equal(status, 143);
  seat.assertEnded(stderr, "the session dir is", 0);
});

test("an existing settings lock terminates the seat at load", async (t) => {
  const seat = await createSeat(t, PINNED);
  createSettingsLock(seat);
  const { status, stderr } = await seat.run(MODEL_ARGS, PROMPT_ARGS);
  assertSigterm(status);
  seat.assertEnded(stderr, seat.sandbox.lockPath, 0);
});

test("a settings lock that is released before the check allows one request", async (t) => {
  const seat = await createSeat(t, PINNED);
  createSettingsLock(seat);
  const unlockExtension = seat.writeExtension(
    (_pi, context) => context.fs.rmdirSync(context.lock),
    {
      lock: seat.sandbox.lockPath,
    },
  );
  const { status, stderr } = await seat.runWithoutGate(
    unlockExtension,
    seat.launch.args,
    MODEL_ARGS,
    PROMPT_ARGS,
  );
  assert.equal(status, 143);
  seat.assertEnded(stderr, "Pi began a retry", 1);
});

test("an SDK host with the CLI marker and retry on sends one request, prints the error and exits", async (t) => {
  const seat = await createSeat(t, PINNED);
  const { status, stderr } = await runProcess(
    [process.execPath, `${SUPPORT}/sdk-host.js`],
    seat.options,
  );
  assert.equal(status, "SIGTERM");
  seat.assertEnded(stderr, "Pi began a retry", 1);
});

test("an unsupported running Pi is rejected, although a supported copy is next to the extension", async (t) => {
  const seat = await createSeat(t, PINNED);
  const otherPiDir = `${seat.sandbox.dir}/other-pi`;
  fs.cpSync(`${PINNED.dir}/dist`, `${otherPiDir}/dist`, {
    recursive: true,
    filter: (file) => !/\.(map|ts)$/.test(file),
  });
  createSymlink(`${PINNED.dir}/node_modules`, `${otherPiDir}/node_modules`);
  createSymlink(`${ROOT}/node_modules`, `${seat.sandbox.dir}/node_modules`);
  writeFile(`${otherPiDir}/package.json`, {
    ...readJson(`${PINNED.dir}/package.json`),
    version: "0.79.9",
  });
  seat.pi = [
    process.execPath,
    createSymlink(`${otherPiDir}/dist/cli.js`, `${seat.sandbox.dir}/bin/pi`),
  ];
  const { status, stderr } = await seat.run(PROMPT_ARGS);
  assertSigterm(status);
  seat.assertEnded(stderr, "the Pi version is 0.79.9", 0);
});

testEachRelease(
  "--session-id, --session, --continue and --fork leave the gate open",
  async (t, release) => {
    const seat = await createSeat(t, release, { text: "fine" });
    const id = randomUUID();
    for (const flags of [["--session-id", id], ["--session", id], ["--continue"], ["--fork", id]]) {
      const { status, stdout, stderr } = await seat.run(flags, PROMPT_ARGS);
      assert.deepEqual([status, stdout], [0, "fine\n"]);
      assert.doesNotMatch(stderr, /pi connector/);
    }
    assert.deepEqual(
      seat.provider.requests.map((body) => body.split('"fine"').length - 1),
      [0, 1, 2, 3],
    );
  },
);

test("on a terminal, an error, /reload and /new leave the gate open, and a lock at /new closes it", async (t) => {
  const answers = [{ text: "second answer" }, { text: "third answer" }];
  const seat = await createSeat(t, PINNED, UNAVAILABLE, ...answers);
  const terminal = seat.openTerminal("first");
  await terminal.waitForText("503");
  await terminal.submit("/reload", "Reloaded");
  await terminal.submit("again", "second answer");
  await terminal.submit("/new", "New session");
  await terminal.submit("once more", "third answer");
  assert.equal(seat.provider.requests.length, 3);
  assert.doesNotMatch(terminal.text, /pi connector/);

  createSettingsLock(seat);
  await terminal.submit("/new", "pi connector");
  assert.equal(await terminal.status, 0);
  seat.assertEnded(terminal.text, seat.sandbox.lockPath, 3);
});
