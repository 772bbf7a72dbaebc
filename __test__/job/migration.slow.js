// Jobs that earlier releases left unfinished. Each fixture has the files that the release in its name
// stored after two failed attempts with "a diff" on standard input, without Pi's tool descriptions.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import test from "node:test";

import { seatDefaultSessionDir } from "pi-retry-control";

import {
  RELEASES,
  UNAVAILABLE,
  assertIncludes,
  createSymlink,
  readJson,
  writeFile,
} from "../support/index.js";
import { createCommandRunner } from "../support/command.js";
import { RESUME_ARGS, createJob } from "../support/job.js";
import { getPrompts } from "../support/resumes.js";
import { OK } from "../support/seat.js";

const FIXTURE_DIR = `${import.meta.dirname}/fixtures`;

async function restoreJob(t, fixtureName, ...replies) {
  const fixture = readJson(`${FIXTURE_DIR}/${fixtureName}`);
  const release = RELEASES.find(({ version }) => version === fixture.piVersion) ?? RELEASES.at(-1);
  const job = await createJob(t, release, ...replies);
  const { dir, operatorDir, project } = job.sandbox;
  const projectKey = path.basename(seatDefaultSessionDir(operatorDir, project));
  const id = fixtureName.endsWith("path.json") ? "job.jsonl" : "job";
  const expandText = (text) =>
    text
      .replaceAll("$PROJECT_KEY", projectKey)
      .replaceAll("$SANDBOX", dir)
      .replaceAll("$HASH", hashJobName(id, project));
  const files = Object.entries(fixture.files).map(([name, lines]) =>
    writeFile(`${dir}/${expandText(name)}`, expandText(lines.join("\n"))),
  );
  const { indexLink, runArgs = RESUME_ARGS } = fixture;
  if (indexLink) {
    createSymlink(expandText(indexLink.target), `${dir}/state/cotal/pi-jobs/${indexLink.name}`);
  }
  createCommandRunner(job.sandbox, release.cli);
  return {
    ...job,
    ...fixture,
    id,
    legacyRecords: files.filter((file) => file.endsWith(".prompts.json")),
    runWith: (args, options) => job.seat.startRunCommand(runArgs, args, options).done,
    listJobs: async () => JSON.parse((await job.runSubcommand(["jobs", "--json"])).stdout),
  };
}

/** The hash in the file names of 0.5.0, which depends on the sandbox's path. */
function hashJobName(...texts) {
  const hash = createHash("sha256");
  for (const text of texts) hash.update(BigUint64Array.of(BigInt(text.length))).update(text);
  return hash.digest("hex").slice(0, 32);
}

for (const fixtureName of fs.readdirSync(FIXTURE_DIR)) {
  test(`${fixtureName}: the job continues with the request that failed`, async (t) => {
    const job = await restoreJob(t, fixtureName, UNAVAILABLE, OK);
    job.assertStopped(
      await job.runWith([...job.args.slice(0, -2), "push"]),
      2,
      "ERR_PI_OTHER_PROMPTS",
      0,
    );
    job.seat.assertHealthy(await job.runWith(job.args, { input: "a diff" }), 1, 75);
    assert.deepEqual(job.legacyRecords.filter(fs.existsSync), []);
    assert.equal((await job.runWith(job.args)).status, 0);

    const [first, second] = job.seat.turns.map(({ messages }) => messages.slice(1));
    assert.deepEqual([first, second], [job.failedMessages, job.failedMessages]);
    assert.deepEqual(getPrompts(job.seat.turns.at(-1)), ["a difffix", "commit", "report"]);
  });
}

for (const fixtureName of fs.globSync("0.5.0-*", { cwd: FIXTURE_DIR })) {
  test(`${fixtureName}: the job is listed, and resume has its flags`, async (t) => {
    const job = await restoreJob(t, fixtureName, OK);
    assert.partialDeepStrictEqual(await job.listJobs(), [{ id: job.id, state: "failed" }]);
    const { status, stderr } = await job.runSubcommand(["resume", job.id], { cwd: "/" });
    assert.equal(status, 0, stderr);
    const [{ messages, tools }] = job.seat.turns;
    assert.deepEqual([messages.slice(1), tools.length], [job.failedMessages, 1]);
    assert.deepEqual([job.getSentPrompts().at(-1), await job.listJobs()], ["report", []]);
  });
}

test("resume of a job of 0.5.0 exits 2 if its session is under another agent dir", async (t) => {
  const job = await restoreJob(t, "0.5.0-pi-1.12.0-job.json", OK);
  const env = { ...job.sandbox.env, PI_CODING_AGENT_DIR: job.sandbox.home };
  const rejected = await job.runSubcommand(["resume", "job"], { env });
  job.assertStopped(rejected, 2, "ERR_PI_JOB_CONFIGURATION", 0);
});

test("a job of 0.4.0 is listed, and only a rerun has its flags", async (t) => {
  const job = await restoreJob(t, "0.4.0-pi-0.79.10-id.json", OK);
  assert.partialDeepStrictEqual(await job.listJobs(), [
    { id: "job", cwd: job.sandbox.project, promptCount: 3 },
  ]);
  const rejected = await job.runSubcommand(["resume", "job"]);
  job.assertStopped(rejected, 2, "ERR_PI_JOB_CONFIGURATION", 0);
  assertIncludes(rejected.stderr, "rerun the original command");
  job.seat.assertHealthy(await job.runWith(job.args), 3);
  assert.deepEqual(
    [job.getSentPrompts(), await job.listJobs()],
    [["a difffix", "commit", "report"], []],
  );
});

test("a job of 0.4.0 rejects different standard input, and can be abandoned", async (t) => {
  const job = await restoreJob(t, "0.4.0-pi-0.79.10-id.json", OK);
  job.assertStopped(await job.runWith(job.args, { input: "other" }), 2, "ERR_PI_OTHER_PROMPTS", 0);
  assert.equal((await job.runSubcommand(["abandon", "job"])).status, 0);
  job.seat.assertHealthy(await job.runWith(job.args, { input: "other" }), 3);
});
