// The recipes for scripts in the manual, as printed. batch.slow.js has the batch.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import {
  RELEASES,
  UNAVAILABLE,
  assertIncludes,
  createSymlink,
  readText,
  runProcess,
  waitUntil,
  writeFile,
} from "../support/index.js";
import { createBashCall, testNewestRelease } from "../support/job.js";
import { OK, testEachRelease } from "../support/seat.js";
import {
  NO_REPLY,
  createErrorReply,
  createFixture,
  getJobLines,
  readRecipe,
} from "../retry/support.js";

const PAGE = "docs/scripts.md";
const NEWEST = RELEASES.at(-1);

testNewestRelease("the first command recovers, and a rerun sends nothing", async (t, release) => {
  const { seat, runShell, getSentPrompts } = await createFixture(t, release, UNAVAILABLE, OK);
  seat.assertHealthy(await runShell(readRecipe(PAGE, "--job fix-12")), 3);
  assert.deepEqual(getSentPrompts(), [
    ["Fix the bug"],
    ["Fix the bug"],
    ["Fix the bug", "Now commit"],
  ]);
  const rerun = await runShell(readRecipe(PAGE, "--job fix-12"));
  seat.assertHealthy(rerun, 3);
  assert.match(rerun.stdout, /^ok\n$/m);
});

testNewestRelease("the pi shim puts its callers in a seat", async (t, release) => {
  const { seat, sandbox, runShell } = await createFixture(t, release, UNAVAILABLE);
  const shim = writeFile(`${sandbox.dir}/shim/pi`, readRecipe(PAGE, "exec pi-retry-control"));
  fs.chmodSync(shim, 0o755);
  const path = `PATH="${sandbox.dir}/shim:$PATH"`;
  seat.assertHealthy(await runShell(`${path} pi -p hi`), 1, 75);
  seat.assertHealthy(await runShell("pi -p hi"), 5, 1);

  seat.replies = [UNAVAILABLE, OK];
  seat.assertHealthy(await runShell(`${path} pi-retry-control run --retries 1 -- -p hi`), 7);
});

testNewestRelease("timeout ends an attempt and leaves the job resumable", async (t, release) => {
  const { seat, startShell, runShell } = await createFixture(t, release, NO_REPLY, OK);
  const recipe = readRecipe(PAGE, "timeout 30m");
  const { child, done } = startShell(`exec ${recipe}`);
  await waitUntil(() => seat.turns.length === 1);
  // `timeout` takes SIGALRM as the expiry of its timer.
  child.kill("SIGALRM");
  seat.assertHealthy(await done, 1, 124);
  seat.assertHealthy(await runShell(recipe), 2);
  assert.deepEqual(seat.turns[1], seat.turns[0]);
});

testEachRelease("httpIdleTimeoutMs makes a stalled stream a retry", async (t, release) => {
  const stallResponse = (response) => {
    response.writeHead(200, { "content-type": "text/event-stream" }).flushHeaders();
  };
  const { seat, runShell } = await createFixture(t, release, stallResponse, OK);
  const [settingName] = Object.keys(JSON.parse(readRecipe(PAGE, "httpIdleTimeoutMs")));
  seat.configure({ [settingName]: 3000 });
  const result = await runShell("pi-retry-control run --retries 1 -- -p hi");
  seat.assertHealthy(result, 2);
  assert.deepEqual([result.stdout, getJobLines(result.stderr).length], ["ok\n", 1]);
});

test("the morning-after commands resume only transient failures, and total the cost", async (t) => {
  const replies = [OK, UNAVAILABLE, { status: 401 }, OK];
  const { seat, sandbox, runShell, listJobs } = await createFixture(t, NEWEST, ...replies);
  seat.configure({}, { cost: { input: 100_000, output: 0, cacheRead: 0, cacheWrite: 0 } });
  const ids = ["done", "-it's transient", "night-2027-01-08 fix the login.md"];
  for (const id of ids) await seat.startRunCommand(["--job", id], ["-p", "hi"]).done;
  const script = `set -e\n${readRecipe(PAGE, "select(.exitStatus")}`;
  const result = await runShell(script, { cwd: sandbox.home });
  seat.assertHealthy(result, 4);
  assert.match(result.stdout, /^night-.* +failed .*401.*\n-it's transient +failed .*503/m);
  assert.match(result.stdout, /^To continue +pi-retry-control resume 'night-.*'\nok\n2\n$/m);
  const states = Object.fromEntries((await listJobs()).map(({ id, state }) => [id, state]));
  assert.deepEqual(
    ids.map((id) => states[id]),
    ["done", "done", "failed"],
  );

  // With no transient failure left, nothing is resumed.
  seat.assertHealthy(await runShell(script), 4);
});

// The test does systemd's part: it runs `ExecStart` in `WorkingDirectory`.
test("each start of the systemd service is a new job", async (t) => {
  const fixture = await createFixture(t, NEWEST, { status: 401 }, OK);
  const { seat, sandbox, runShell, getSentPrompts } = fixture;
  createSymlink(sandbox.project, `${sandbox.home}/project`);
  const unit = readRecipe(PAGE, "[Service]").replaceAll("%h", sandbox.home);
  const getValue = (key) => new RegExp(`^${key}=(.*)`, "m").exec(unit)[1];
  const startService = () => runShell(getValue("ExecStart"), { cwd: getValue("WorkingDirectory") });

  seat.assertHealthy(await startService(), 1, 1);
  seat.assertHealthy(await startService(), 2);
  assert.deepEqual(getSentPrompts()[1], ["Review the latest commits"]);
  assert.equal(fs.globSync(`${sandbox.operatorDir}/sessions/*/*.jsonl`).length, 2);
});

test("the CI step continues on a runner that has only the workspace", async (t) => {
  const replies = [{ status: 401 }, { status: 401 }, OK];
  const { seat, sandbox, runShell } = await createFixture(t, NEWEST, ...replies);
  writeFile(`${sandbox.home}/.gitconfig`, "[user]\nname = test\nemail = test@example.com\n");
  const commitFile = (name, text) =>
    `echo "${text}" >${name}; git add ${name}; git commit -m ${name}`;
  await runShell(`
    git init -b main; ${commitFile("base", "a line")}
    git update-ref refs/remotes/origin/main HEAD
    git switch -c change; ${commitFile("file", "a changed line")}`);
  const step = `set -e\n${readRecipe(PAGE, "--session-dir")}`;
  const runOnFreshRunner = (script) => {
    fs.rmSync(sandbox.env.XDG_STATE_HOME, { recursive: true, force: true });
    return runShell(script);
  };
  seat.assertHealthy(await runOnFreshRunner(step), 1, 1);
  await runShell(`
    git switch main; ${commitFile("later", "a later line")}
    git update-ref refs/remotes/origin/main HEAD; git switch change`);
  seat.assertHealthy(await runOnFreshRunner(step), 2, 1);
  assertIncludes(seat.provider.requests[1], "+a changed line");
  assert.deepEqual(seat.turns[1], seat.turns[0]);

  // Both commands that a rejection names find the job.
  const changedStep = step.replace("--merge-base ", "");
  for (const subcommand of ["resume", "abandon"]) {
    const { status, stderr } = await runOnFreshRunner(changedStep);
    assert.equal(status, 2);
    const [, command] = new RegExp(`\`(pi-retry-control ${subcommand} .*?)\``).exec(stderr);
    seat.assertHealthy(await runShell(command), 3);
  }
  seat.assertHealthy(await runShell(changedStep), 4);
  assert.equal(seat.turns[3].messages.length, seat.turns[0].messages.length);
});

test("the Node program throws with the status, and a rerun repeats nothing", async (t) => {
  const rateLimit = createErrorReply(429, { "retry-after": "3600" }, "rate limit");
  const replies = [createBashCall("echo once >>ran"), { status: 401 }, UNAVAILABLE, OK, rateLimit];
  const { seat, sandbox, options } = await createFixture(t, NEWEST, ...replies);
  const file = writeFile(`${sandbox.project}/main.mjs`, readRecipe(PAGE, "spawn("));
  const runProgram = (cwd = options.cwd) =>
    runProcess([process.execPath, file], { ...options, cwd });
  assertIncludes((await runProgram()).stderr, "the job failed with status 1");
  for (let count = 0; count < 2; count++) {
    const recovered = await runProgram();
    seat.assertHealthy(recovered, 4);
    assert.deepEqual([recovered.stdout, readText(`${sandbox.project}/ran`)], ["ok\n", "once\n"]);
  }
  // The second run keeps the recorded retry time.
  for (let count = 0; count < 2; count++) {
    const failed = await runProgram(sandbox.home);
    seat.assertHealthy(failed, 5, 1);
    assertIncludes(failed.stderr, "the job failed with status 75", "to continue, run: ");
  }
});
