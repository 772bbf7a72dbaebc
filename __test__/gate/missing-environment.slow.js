// A seat's copy of the gate detects from its own path that it is managed, even without the variables.

import assert from "node:assert/strict";
import test from "node:test";

import { COMMAND, writeShellScript } from "../support/command.js";
import { RELEASES, RETRY_ON, assertSigterm, runProcess, writeFile } from "../support/index.js";
import { testEachRelease, createSeat } from "../support/seat.js";

const PROMPT_ARGS = ["-p", "hi"];

/** Writes a `pi` wrapper that keeps only HOME, PATH, PI_OFFLINE and matches of `keepPattern`. */
function writeEnvClearingWrapper({ sandbox, pi }, keepPattern = "^$") {
  const keptVariables = `$(env | grep -E '^(HOME|PATH|PI_OFFLINE)=|${keepPattern}')`;
  return writeShellScript(
    `${sandbox.dir}/bin/pi`,
    `exec env -i ${keptVariables} '${pi.join("' '")}' "$@"`,
  );
}

testEachRelease(
  "a wrapper that clears the env causes an error and no request",
  async (t, release) => {
    const seat = await createSeat(t, release);
    const runCommand = (pi) =>
      runProcess([...COMMAND, "run", "--pi", pi, "--", ...PROMPT_ARGS], {
        ...seat.options,
        env: seat.sandbox.env,
      });

    const rejected = await runCommand(writeEnvClearingWrapper(seat));
    seat.assertEnded(rejected.stderr, "a wrapper that clears the env", 0);
    assert.equal(rejected.status, 78);

    const supervised = await runProcess(
      [writeEnvClearingWrapper(seat), ...seat.launch.args, ...PROMPT_ARGS],
      seat.options,
    );
    seat.assertEnded(supervised.stderr, "a wrapper that clears the env", 0);
    assertSigterm(supervised.status);

    const fixedWrapper = writeEnvClearingWrapper(seat, "^PI_CODING_AGENT_DIR=|^COTAL_PI_");
    seat.assertHealthy(await runCommand(fixedWrapper), 1, 75);
  },
);

test("Pi's resume command without the seat's env causes an error and no request", async (t) => {
  const seat = await createSeat(t, RELEASES.at(-1));
  writeFile(seat.sandbox.projectFile, RETRY_ON);
  const { seatDir, args } = seat.launch;
  seat.launch.env = seat.sandbox.env;
  const { stderr } = await seat.runWithoutGate("--agent-dir", seatDir, args, PROMPT_ARGS);
  seat.assertEnded(stderr, "put pi-retry-control run -- in place of pi", 0);
  seat.assertHealthy(await seat.runWithoutGate("--agent-dir", seatDir, PROMPT_ARGS), 4, 1);
});

testEachRelease(
  "under run, project settings close the gate only if Pi trusts the project",
  async (t, release) => {
    const seat = await createSeat(t, release);
    writeFile(seat.sandbox.projectFile, RETRY_ON);
    const trusted = await seat.startRunCommand([], ["--approve", PROMPT_ARGS]).done;
    seat.assertEnded(trusted.stderr, seat.sandbox.projectFile, 0);
    const supervised = await runProcess(
      [...seat.pi, ...seat.launch.args, "--no-approve", ...PROMPT_ARGS],
      seat.options,
    );
    seat.assertEnded(supervised.stderr, seat.sandbox.projectFile, 0);
    const untrusted = await seat.startRunCommand(
      [],
      ["--no-approve", seat.commandExtension, "-p", "/reload-extensions", "hi"],
    ).done;
    seat.assertHealthy(untrusted, 1, 75);
  },
);
