// The programs in examples/, on a terminal.

import assert from "node:assert/strict";
import fs from "node:fs";

import {
  RETRY_ON,
  ROOT,
  UNAVAILABLE,
  assertIncludes,
  readJson,
  waitUntil,
  writeFile,
} from "../support/index.js";
import { testEachRelease } from "../support/seat.js";
import { startTerminal } from "../support/terminal.js";
import { createFixture } from "./support.js";

function startSupervisor(t, { sandbox, options }, extraEnv) {
  const command = [process.execPath, `${ROOT}examples/supervisor.ts`, "seat", "hi"];
  const terminal = startTerminal(t, command, { ...options, env: { ...sandbox.env, ...extraEnv } });
  const readStatus = () =>
    readJson(fs.globSync(`${sandbox.project}/.cotal/pi-sessions/*`)[0]).status;
  return { terminal, readStatus };
}

testEachRelease(
  "the example host recovers from an outage, and passes on only its listed variables",
  async (t, release) => {
    const printEnv = { tool: "bash", input: { command: "env" } };
    const replies = [
      UNAVAILABLE,
      UNAVAILABLE,
      printEnv,
      { text: "back again" },
      { status: 401 },
      { text: "next answer" },
    ];
    const fixture = await createFixture(t, release, ...replies);
    const { seat } = fixture;
    const { terminal, readStatus } = startSupervisor(t, fixture, { WITHHELD: "secret" });
    await terminal.waitForText("back again");
    assert.deepEqual(seat.turns.slice(1, 3), [seat.turns[0], seat.turns[0]]);
    assertIncludes(seat.provider.requests[3], "COTAL_PI_AGENT_DIR=");
    assert.doesNotMatch(seat.provider.requests[3], /WITHHELD/);

    await terminal.submit("fails permanently", "401");
    await terminal.submit("and then this", "next answer");
    assert.deepEqual(
      fixture
        .getSentPrompts()
        .slice(4)
        .map((prompts) => prompts.at(-1)),
      ["fails permanently", "and then this"],
    );
    terminal.sendKeys("\u0004");
    await waitUntil(() => terminal.text.includes("The seat can be restarted."));
    assert.equal(readStatus(), "running");
  },
);

testEachRelease("the example supervisor retires a seat whose gate closes", async (t, release) => {
  const fixture = await createFixture(t, release);
  writeFile(`${fixture.sandbox.operatorDir}/trust.json`, { [fixture.sandbox.project]: true });
  writeFile(fixture.sandbox.projectFile, RETRY_ON);
  const { terminal, readStatus } = startSupervisor(t, fixture);
  await terminal.status;
  assertIncludes(terminal.text, "The seat quit: retire it.");
  assert.equal(readStatus(), "quit");
  fixture.seat.assertEnded(terminal.text, fixture.sandbox.projectFile, 0);
});
