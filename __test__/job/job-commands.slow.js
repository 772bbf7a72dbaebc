// `run --job`, `jobs`, `show`, `resume` and `abandon`, with the real Pi.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { writeShellScript } from "../support/command.js";
import { RELEASES, UNAVAILABLE, assertIncludes, waitUntil } from "../support/index.js";
import { JOB_ARGS, createBashCall, createJob, parseEvents } from "../support/job.js";
import { getPrompts } from "../support/resumes.js";
import { OK, testEachRelease } from "../support/seat.js";
import { NO_REPLY, createErrorReply, createFixture } from "../retry/support.js";

const NEWEST = RELEASES.at(-1);

test("a finished job announces and prints its answer without starting Pi", async (t) => {
  const { seat, sandbox, runShell } = await createFixture(t, NEWEST, OK);
  const runJob = (args, input = "diff") =>
    runShell(`echo ${input} | pi-retry-control run --job a --retries 1 -- ${args}`);
  const first = await runJob("-p hi");
  assert.deepEqual(first, { status: 0, stdout: "ok\n", stderr: "" });

  fs.rmSync(`${sandbox.dir}/bin/pi`);
  writeShellScript(`${sandbox.dir}/bin/pi`, "exit 99");
  for (const rerun of [await runJob("-p hi"), await runShell("pi-retry-control resume a")]) {
    assert.deepEqual([rerun.status, rerun.stdout], [0, first.stdout]);
    assert.match(
      rerun.stderr,
      /^pi-retry-control: job a: finished at 2[\dT:-]+Z; this is its saved answer\n$/,
    );
  }
  const events = (await runJob("--mode json hi")).stdout.trim().split("\n").map(JSON.parse);
  assert.deepEqual(
    events.map(({ type }) => type),
    ["session", "message_end", "agent_end"],
  );
  assert.equal(events[1].message.content[0].text, "ok");

  assert.equal((await runJob("-p other")).status, 2);
  assert.equal((await runJob("-p hi", "other")).status, 2);
  assert.equal((await runJob("-p hi >/dev/full")).status, 1);
  assert.equal(seat.turns.length, 1);
});

test("jobs, list and doctor report a job that failed, runs or was killed", async (t) => {
  const failure = createErrorReply(429, { "retry-after": "47" }, "rate limit \u001b[2J");
  const fixture = await createFixture(t, NEWEST, OK, failure, NO_REPLY, OK);
  const { seat, sandbox, startShell, runShell, listJobs } = fixture;
  const readOutput = async (args) => (await runShell(`pi-retry-control ${args}`)).stdout;

  seat.assertHealthy(await runShell("pi-retry-control run --job a -- -p one two"), 2, 75);
  const [{ updatedAt, failure: reported, retryAt, ...job }] = await listJobs();
  const expected = { id: "a", cwd: sandbox.project, promptIndex: 1, promptCount: 2 };
  const [sessionFile] = fs.globSync(`${sandbox.operatorDir}/sessions/*/*_a.jsonl`);
  assert.deepEqual(job, {
    ...expected,
    state: "failed",
    sessionFile,
    attemptCount: 1,
    exitStatus: 75,
  });
  assert.deepEqual([reported.status, reported.model, reported.transient], [429, "lab/m", true]);
  assert.equal(Date.parse(retryAt) - Date.parse(reported.time), 47_000);
  assert.ok(Date.parse(updatedAt) >= Date.parse(reported.time));
  assert.match(await readOutput("jobs"), /^a +failed +2\/2 .*rate limit \\+u001b\[2J/m);
  for (const command of ["list", "doctor"]) {
    assertIncludes(await readOutput(command), "1 job is unfinished", "pi-retry-control jobs");
  }

  const { child, done } = startShell("exec pi-retry-control resume a");
  await waitUntil(() => seat.turns.length === 3);
  assert.equal((await listJobs())[0].state, "running");
  child.kill("SIGKILL");
  await done;
  const [{ state, failure: staleFailure }] = await listJobs();
  assert.deepEqual([state, staleFailure], ["interrupted", null]);

  seat.assertHealthy(await runShell("pi-retry-control resume a"), 4);
  assert.equal(await readOutput("jobs"), "No unfinished jobs\n");
  assert.match(await readOutput("jobs --all"), /^a +done +2\/2 /m);
  for (const command of ["list", "doctor"]) {
    assert.doesNotMatch(await readOutput(command), /unfinished/);
  }
});

test("resume uses the recorded directory, options and input of the selected job", async (t) => {
  const fixture = await createFixture(t, NEWEST, UNAVAILABLE, UNAVAILABLE, OK);
  const { seat, sandbox, runShell, listJobs } = fixture;
  const otherProject = `${sandbox.dir}/other`;
  fs.mkdirSync(otherProject);
  fs.rmSync(`${sandbox.dir}/bin/pi`);
  const run = `pi-retry-control run --job a --name nightly --pi ${NEWEST.cli} -- --tools read -p hi`;
  seat.assertHealthy(await runShell(`echo first | ${run}`), 1, 75);
  seat.assertHealthy(await runShell(`echo second | ${run}`, { cwd: otherProject }), 2, 75);

  const resume = "echo ignored | pi-retry-control resume a";
  const ambiguous = await runShell(resume, { cwd: sandbox.home });
  assert.equal(ambiguous.status, 2);
  assertIncludes(ambiguous.stderr, "ERR_PI_JOB_AMBIGUOUS");

  const abandoned = await runShell("pi-retry-control abandon a");
  assert.deepEqual(
    [abandoned.status, abandoned.stdout],
    [0, `Abandoned the job a in ${sandbox.project}\n`],
  );
  const repeated = await runShell("pi-retry-control abandon a");
  assert.deepEqual([repeated.status, (await listJobs()).length], [2, 1]);
  assertIncludes(repeated.stderr, "--cwd");
  seat.assertHealthy(await runShell(resume, { cwd: sandbox.home }), 3);
  assert.deepEqual(seat.turns[2], seat.turns[1]);
  assert.deepEqual(
    (await listJobs()).map(({ cwd, state }) => [cwd, state]),
    [[otherProject, "done"]],
  );
  assert.equal(fs.globSync(`${sandbox.operatorDir}/sessions/*/*_a.jsonl`).length, 2);
  const seats = JSON.parse((await runShell("pi-retry-control list --json")).stdout);
  assert.deepEqual(
    seats.map(({ name }) => name),
    ["nightly"],
  );
});

test("resume resolves a relative --pi and @file in the recorded directory", async (t) => {
  const { seat, sandbox, runShell } = await createFixture(t, NEWEST, UNAVAILABLE, OK);
  fs.renameSync(`${sandbox.dir}/bin/pi`, `${sandbox.project}/local-pi`);
  fs.writeFileSync(`${sandbox.project}/task.md`, "the task");
  const run = "pi-retry-control run --job a --pi ./local-pi -- -p @task.md Fix Commit";
  seat.assertHealthy(await runShell(run), 1, 75);
  seat.assertHealthy(await runShell("pi-retry-control resume a", { cwd: sandbox.home }), 3);
  assertIncludes(seat.provider.requests[1], "the task");
  assert.deepEqual(seat.turns[1], seat.turns[0]);
  seat.assertHealthy(await runShell(run), 3);
});

test("any text is an id, no two ids share a session, and a printed command can be pasted", async (t) => {
  const { seat, sandbox, options, runShell, listJobs } = await createFixture(
    t,
    NEWEST,
    UNAVAILABLE,
  );
  const runJob = (id) =>
    seat.startRunCommand(["--job", id, "--retries", "0"], ["-p", id.length + " characters"]).done;
  const ids = ['it\'s "é" $(touch x)/..', "-a b", "a.jsonl", "漢".repeat(66)];
  const commands = [];
  for (const id of ids) commands.push(/to continue, run: (.*)/.exec((await runJob(id)).stderr)[1]);

  // The session id that was derived for one job is itself a valid id.
  const [{ sessionFile }] = await listJobs();
  const derivedId = /Z_(.*)\.jsonl$/.exec(sessionFile)[1];
  seat.replies = [OK];
  assert.equal((await runJob(derivedId)).status, 0);
  assert.equal(getPrompts(seat.turns.at(-1)).length, 1);

  for (const [index, command] of commands.entries()) {
    const { status, stderr } = await runShell(command, { cwd: sandbox.home });
    assert.equal(status, 0, stderr);
    assertIncludes(stderr, `job ${ids[index]}: continuing`);
    assert.deepEqual(seat.turns.at(-1), seat.turns[index]);
  }
  const jobs = await listJobs();
  assert.deepEqual(new Set(jobs.map(({ id }) => id)), new Set([...ids, derivedId]));
  assert.equal(new Set(jobs.map((job) => job.sessionFile)).size, 5);
  assert.equal(fs.existsSync(`${options.cwd}/x`), false);

  for (const id of ["", "a\nb", "a\u202eb", "x".repeat(201)]) {
    const { status, stderr } = await runJob(id);
    assert.equal(status, 2);
    assertIncludes(stderr, "is not a valid job id");
  }
});

testEachRelease(
  "show has the answer, and the usage of all attempts and of no other turn",
  async (t, release) => {
    const answer = { text: "line 1\n\u001b[2J\u202e", promptTokens: 1000 };
    const replies = [OK, createBashCall("true"), { text: "first" }, UNAVAILABLE, answer, OK];
    const job = await createJob(t, release, ...replies);
    job.seat.configure({}, { cost: { input: 1000, output: 2000, cacheRead: 0, cacheWrite: 0 } });
    const runByHand = () =>
      job.runInProject([...job.seat.pi, "--session-id", "job", "-p", "by hand"]);
    const args = ["--mode", "json", "one", "two"];
    await runByHand();
    assert.equal((await job.runAttempt(args)).status, 75);
    const failed = { state: "failed", exitStatus: 75, answer: "first", usage: { totalTokens: 22 } };
    assert.partialDeepStrictEqual(await job.show(), failed);

    assert.equal((await job.runAttempt(args)).status, 0);
    await runByHand();
    const {
      usage: { cost, ...tokens },
      models,
      answer: text,
      ...fields
    } = await job.show();
    assert.deepEqual(
      [fields],
      JSON.parse((await job.runSubcommand(["jobs", "--all", "--json"])).stdout),
    );
    assert.deepEqual(
      [text, models, tokens, cost.toFixed(6)],
      [
        answer.text,
        ["lab/m"],
        { input: 1020, output: 3, cacheRead: 0, cacheWrite: 0, totalTokens: 1023 },
        "1.026000",
      ],
    );
    for (const flags of [[], ["--json"]]) {
      const { stdout } = await job.runSubcommand(["show", "job", ...flags]);
      assertIncludes(stdout, String.raw`\u001b[2J\u202e`);
    }

    // `resume` uses the job's own mode.
    const events = parseEvents((await job.runSubcommand(["resume", "job"])).stdout);
    const message = {
      content: [{ text: answer.text }],
      usage: { input: 0, totalTokens: 0, cost: { total: 0 } },
    };
    assert.partialDeepStrictEqual(events, [
      { type: "session" },
      { message },
      { messages: [message] },
    ]);
  },
);

test("--cwd selects a job whose directory is gone, and abandon takes several ids", async (t) => {
  const job = await createJob(t, NEWEST, UNAVAILABLE, OK);
  const { dir, project } = job.sandbox;
  const cwd = `${dir}/gone`;
  fs.mkdirSync(cwd);
  await job.runAttempt(["fix"]);
  await job.runInProject(job.getRunCommand(JOB_ARGS, ["fix"]), { cwd });
  await job.runInProject(job.getRunCommand(["--job", "other"], ["fix"]), { cwd });
  fs.rmdirSync(cwd);

  assertIncludes(
    (await job.runSubcommand(["show", "job"])).stdout,
    `resume job --cwd ${project}\n`,
  );
  const shown = await job.runSubcommand(["show", "job", "--json", "--cwd", "../gone"]);
  assert.partialDeepStrictEqual(JSON.parse(shown.stdout), { cwd, state: "done" });
  assert.equal((await job.runSubcommand(["resume", "job", "--cwd", cwd])).stdout, "ok\n");
  const { status, stdout } = await job.runSubcommand([
    "abandon",
    "job",
    "unknown",
    "other",
    "--cwd",
    cwd,
  ]);
  assert.deepEqual([status, stdout.match(/^Abandoned/gm).length], [2, 2]);
  const remaining = JSON.parse((await job.runSubcommand(["jobs", "--all", "--json"])).stdout);
  assert.deepEqual(
    remaining.map((it) => it.cwd),
    [project],
  );
});
