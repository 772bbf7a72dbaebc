// The transcripts in the manual's pages on scripts and errors, against the real output.

import assert from "node:assert/strict";
import test from "node:test";

import { createFixture } from "../retry/support.js";
import { RELEASES, ROOT, UNAVAILABLE, readText } from "../support/index.js";

const COST = { input: 3, output: 15, cacheRead: 0, cacheWrite: 0 };

/** Returns the transcripts in `page` that contain `fragment`, as one. */
function readTranscript(page, fragment) {
  const blocks = readText(ROOT + page).match(/(?<=^```console\n)[^]+?(?=^```)/gm);
  const transcript = blocks.filter((block) => block.includes(fragment)).join("");
  assert.notEqual(transcript, "");
  return transcript;
}

/** Replaces times and delays, and the padding that depends on the length of a path. */
function normalizeOutput(text) {
  return text
    .replaceAll(/\d{4}-[\d-]+T[\d:-]+Z/g, "TIME")
    .replaceAll(/ in [\d.]+s$/gm, " in DELAY")
    .replaceAll(/DIRECTORY +/g, "DIRECTORY ");
}

async function assertTranscript({ sandbox, runShell }, transcript) {
  const runCommand = (line) =>
    `status=$?; printf '%s\\n' '${line}'; (exit $status); ${line.slice(2)}`;
  const script = transcript
    .match(/^\$ .*/gm)
    .map(runCommand)
    .join("\n");
  const { stdout } = await runShell(`exec 2>&1\n${script}`);
  const output = stdout
    .replaceAll(sandbox.project, "/home/me/project")
    .replaceAll(sandbox.project.replaceAll("/", "-"), "-home-me-project")
    .replaceAll(sandbox.home, "/home/me");
  assert.equal(normalizeOutput(output), normalizeOutput(transcript));
}

test("one job through a failure, jobs, resume, show, a rerun and abandon", async (t) => {
  const fixed = { text: "Fixed the bug.", promptTokens: 1200 };
  const committed = { text: "Committed the fix.", promptTokens: 1400 };
  const fixture = await createFixture(t, RELEASES[0], fixed, UNAVAILABLE, committed);
  fixture.seat.configure({}, { cost: COST });
  await assertTranscript(fixture, readTranscript("docs/scripts.md", "fix-12"));
  assert.deepEqual([fixture.seat.turns.length, fixture.seat.turns[2]], [3, fixture.seat.turns[1]]);
  await assertTranscript(fixture, readTranscript("docs/errors.md", "nightly"));
});

test("a command of an earlier attempt", async (t) => {
  const fixture = await createFixture(t, RELEASES.at(-1), UNAVAILABLE, {
    text: "No problems found.",
  });
  fixture.seat.writeExtension(
    (pi) => pi.registerCommand("readonly", { handler: async () => pi.setActiveTools(["read"]) }),
    {},
    `${fixture.sandbox.operatorDir}/extensions/readonly.js`,
  );
  const transcript = readTranscript("docs/scripts.md", "--job audit");
  assert.equal((await fixture.runShell(/^\$ (.*)/.exec(transcript)[1])).status, 75);
  await assertTranscript(fixture, transcript);
  assert.equal(fixture.seat.turns[1].tools.length, 1);
});

test("a retry", async (t) => {
  const fixture = await createFixture(t, RELEASES.at(-1), UNAVAILABLE, { text: "Fixed the bug." });
  await assertTranscript(fixture, readTranscript("docs/scripts.md", "fix-13"));
});
