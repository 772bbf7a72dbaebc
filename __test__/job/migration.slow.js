// Jobs that earlier releases left unfinished. Each fixture has the files that the release in its name
// stored after two failed attempts with "a diff" on standard input, without Pi's tool descriptions.

import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import test from "node:test";

import { seatDefaultSessionDir } from "pi-retry-control";

import { RELEASES, UNAVAILABLE, readJson, writeFile } from "../support/index.js";
import { RESUME_ARGS, createJob } from "../support/job.js";
import { COMMAND } from "../support/process.ts";
import { getPrompts } from "../support/resumes.js";
import { OK } from "../support/seat.js";

const FIXTURE_DIR = `${import.meta.dirname}/fixtures`;

async function restoreJob(t, fixtureName, ...replies) {
  const fixture = readJson(`${FIXTURE_DIR}/${fixtureName}`);
  const release = RELEASES.find(({ version }) => version === fixture.piVersion) ?? RELEASES.at(-1);
  const job = await createJob(t, release, ...replies);
  const { dir, operatorDir, project } = job.sandbox;
  const projectKey = path.basename(seatDefaultSessionDir(operatorDir, project));
  const files = Object.entries(fixture.files).map(([name, lines]) =>
    writeFile(
      `${dir}/${name.replace("$PROJECT_KEY", projectKey)}`,
      lines.join("\n").replaceAll("$SANDBOX", dir),
    ),
  );
  const legacyRecord = files.find((file) => file.endsWith(".prompts.json"));
  const runWith = (args, options) => job.seat.startRunCommand(RESUME_ARGS, args, options).done;
  return { ...job, ...fixture, legacyRecord, runWith };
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
    assert.equal(fs.existsSync(job.legacyRecord), false);
    assert.equal((await job.runWith(job.args)).status, 0);

    const [first, second] = job.seat.turns.map(({ messages }) => messages.slice(1));
    assert.deepEqual([first, second], [job.failedMessages, job.failedMessages]);
    assert.deepEqual(getPrompts(job.seat.turns.at(-1)), ["a difffix", "commit", "report"]);
  });
}

test("a job of 0.4.0 is listed and resumed by its id", async (t) => {
  const job = await restoreJob(t, "0.4.0-pi-0.79.10-id.json", OK);
  const listJobs = async () =>
    JSON.parse((await job.runInProject([...COMMAND, "jobs", "--json"])).stdout);
  assert.partialDeepStrictEqual(await listJobs(), [
    { id: "job", cwd: job.sandbox.project, promptCount: 3 },
  ]);

  fs.mkdirSync(`${job.sandbox.dir}/bin`);
  fs.symlinkSync(job.seat.release.cli, `${job.sandbox.dir}/bin/pi`);
  const env = { ...job.sandbox.env, PATH: `${job.sandbox.dir}/bin:${job.sandbox.env.PATH}` };
  job.seat.assertHealthy(await job.runInProject([...COMMAND, "resume", "job"], { env }), 3);
  assert.deepEqual(
    [job.getSentPrompts(), await listJobs()],
    [["a difffix", "commit", "report"], []],
  );
});

test("a job of 0.4.0 rejects different standard input, and can be abandoned", async (t) => {
  const job = await restoreJob(t, "0.4.0-pi-0.79.10-id.json", OK);
  job.assertStopped(await job.runWith(job.args, { input: "other" }), 2, "ERR_PI_OTHER_PROMPTS", 0);
  assert.equal((await job.runInProject([...COMMAND, "abandon", "job"])).status, 0);
  job.seat.assertHealthy(await job.runWith(job.args, { input: "other" }), 3);
});
