// An unlisted Pi release is tested once, before any request reaches the user's provider.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { buildSync } from "esbuild";

import { getAddon, getAddonPath } from "../../dist/addon.js";
import { COMMAND, RELEASES } from "../support/process.ts";
import { writeShellScript, installPiShim } from "../support/command.js";
import { BUN, runSuccessfully } from "../support/consumer.js";
import {
  IS_LONG_RUN,
  ROOT,
  setProcessEnv,
  assertIncludes,
  readText,
  readJson,
  assertThrowsCode,
  runProcess,
  startProcess,
  waitUntil,
  writeFile,
} from "../support/index.js";
import { SAMPLED_RELEASES } from "../support/sampled-releases.js";
import {
  AWAITS_NO_HANDLER,
  IGNORES_RETRY_SETTING,
  REREADS_AGENT_DIR,
  UNLISTED_VERSION,
  createUnlistedPi,
} from "../support/unlisted.js";

const [PIN, NEWEST] = RELEASES;
const TEST_NOTICE = /^pi-retry-control: Pi 99\.0\.0 is not a listed release; testing it/gm;
const CHECK_COUNT = 6;
const POOLED_CHECK = "a pooled seat keeps its settings";

/** Asserts that a seat logged no error, and announced the release test `noticeCount` times. */
function assertSeatRan({ stderr }, noticeCount) {
  assert.doesNotMatch(stderr, /pi connector/);
  assert.equal(stderr.match(TEST_NOTICE)?.length ?? 0, noticeCount, stderr);
}

function runCommand({ sandbox }, ...args) {
  return runProcess([...COMMAND, ...args], { cwd: sandbox.project, env: sandbox.env });
}

/** The script that pnpm installs in place of a link. */
function writePnpmShim({ sandbox, cli }) {
  return writeShellScript(
    `${sandbox.dir}/bin/pi`,
    `export NODE_PATH="${sandbox.dir}/install/node_modules"\nexec node "${cli}" "$@"`,
  );
}

function isAlive(pid) {
  try {
    return !/\) Z /.test(readText(`/proc/${pid}/stat`));
  } catch {
    return false;
  }
}

for (const release of RELEASES) {
  test(`an unchanged copy of ${release.version} is tested once, without the user's variables or extensions`, async (t) => {
    const pi = await createUnlistedPi(t, release);
    const { sandbox, provider } = pi;
    const loads = `${sandbox.dir}/loads`;
    const logLoad = `process.getBuiltinModule("node:fs").appendFileSync("${loads}", "x");`;
    writeFile(`${sandbox.operatorDir}/extensions/own.js`, `export default () => { ${logLoad} };`);
    const env = {
      NODE_OPTIONS: `--require ${writeFile(`${sandbox.dir}/preload.cjs`, logLoad)}`,
      OPENAI_API_KEY: "secret",
      HTTPS_PROXY: new URL(provider.baseUrl).origin,
    };

    const first = await pi.launchSeat({ env, flags: ["--mode", "json"] }).done;
    assertSeatRan(first, 1);
    for (const line of first.stdout.trim().split("\n")) assert.ok(JSON.parse(line).type);
    assert.equal(provider.requests.length, 1);
    assert.equal(readText(loads), "xx", "the preload and the extension run in the seat alone");
    for (const testProcess of pi.listTestProcesses()) {
      for (const name of Object.keys(env)) assert.equal(testProcess.env[name], undefined);
      assert.ok(testProcess.env.HOME.startsWith(sandbox.env.TMPDIR));
    }
    assert.deepEqual(pi.listTempFiles(), []);

    assertSeatRan(await pi.launchSeat().done, 0);
    assert.deepEqual([provider.requests.length, pi.listTestProcesses().length], [2, CHECK_COUNT]);
  });
}

for (const release of SAMPLED_RELEASES) {
  for (const [name, fault, checkName] of [
    ["ignores retry.enabled", IGNORES_RETRY_SETTING, "a seat sends once"],
    ["does not await handlers", AWAITS_NO_HANDLER, "a closed gate sends nothing"],
  ]) {
    test(`a copy of ${release.version} that ${name} exits with 143 and sends no request`, async (t) => {
      const pi = await createUnlistedPi(t, release, fault);
      const { sandbox, provider } = pi;
      // With the signal ignored, only an exit at once keeps such a Pi from the provider.
      const noKillPreload = writeFile(
        `${sandbox.dir}/noKillPreload.cjs`,
        "process.kill = () => true;",
      );
      const state = `${sandbox.dir}/state.json`;
      const { status, stderr } = await pi.launchSeat({
        command: [process.execPath, "--require", noKillPreload, pi.cli],
        env: { COTAL_PI_SESSION_STATE: state, COTAL_PI_EXPECTED_SESSION: "id" },
      }).done;
      assertIncludes(
        stderr,
        `pi connector: Pi ${UNLISTED_VERSION} at "${pi.cli}" fails`,
        `"${checkName}"`,
      );
      assert.deepEqual([status, provider.requests.length, pi.listRecords()], [143, 0, []]);
      assert.equal(readJson(state).status, "quit");

      await pi.launchSeat({ args: [] }).done;
      assert.ok(provider.requests.length > 0, "the copy cannot send at all");
    });
  }
}

test("concurrent first starts share one test", async (t) => {
  const pi = await createUnlistedPi(t, NEWEST);
  const seats = Array.from({ length: IS_LONG_RUN ? 16 : 4 }, () => pi.launchSeat().done);
  for (const { stderr } of await Promise.all(seats)) assert.doesNotMatch(stderr, /pi connector/);
  assert.deepEqual(
    [pi.provider.requests.length, pi.listTestProcesses().length],
    [seats.length, CHECK_COUNT],
  );
});

test("a killed test leaves no file or process, and it or a corrupt record causes another test", async (t) => {
  const pi = await createUnlistedPi(t, NEWEST);
  writeFile(pi.hangFile, "");
  const { child, done } = pi.launchSeat();
  await waitUntil(() => pi.listTestProcesses().length === CHECK_COUNT);
  child.kill("SIGKILL");
  await done;
  await waitUntil(
    () =>
      !pi.listTestProcesses().some(({ pid }) => isAlive(pid)) && pi.listTempFiles().length === 0,
  );
  assert.deepEqual(pi.listRecords(), []);

  fs.rmSync(pi.hangFile);
  assertSeatRan(await pi.launchSeat().done, 1);
  writeFile(pi.listRecords()[0], "\0damaged");
  assertSeatRan(await pi.launchSeat().done, 1);
  assertSeatRan(await pi.launchSeat().done, 0);
  assert.equal(pi.provider.requests.length, 3);
});

test("a Pi that hangs gives ERR_PI_VERIFY_TIMEOUT and no record", async (t) => {
  const pi = await createUnlistedPi(t, NEWEST);
  writeFile(pi.hangFile, "");
  setProcessEnv(t, pi.sandbox.env);
  const processInfo = { execPath: process.execPath, entryFile: pi.cli, title: "pi", cwd: "/" };
  const installation = getAddon().PiInstallation.find(pi.cli);
  assertThrowsCode(
    () => installation.runTest(JSON.stringify(processInfo), process.env, getAddonPath(), 1000),
    "ERR_PI_VERIFY_TIMEOUT",
    "timed out after 1 s",
  );
  await waitUntil(() => !pi.listTestProcesses().some(({ pid }) => isAlive(pid)));
  assert.deepEqual([pi.listRecords(), pi.listTempFiles()], [[], []]);
});

test("a pass that cannot be recorded starts the seat, but fails verify", async (t) => {
  const pi = await createUnlistedPi(t, NEWEST);
  writeFile(`${pi.sandbox.env.XDG_STATE_HOME}/pi-retry-control`, "not a directory");
  const seat = await pi.launchSeat().done;
  assertSeatRan(seat, 1);
  assertIncludes(seat.stderr, "will be tested again");
  assert.equal(pi.provider.requests.length, 1);

  const { status, stderr } = await runCommand(pi, "verify", "--pi", pi.cli);
  assertIncludes(stderr, "could not be recorded");
  assert.equal(status, 1);
});

test("run tests the Pi behind a pnpm shim, and exits with 78 if it fails", async (t) => {
  const passingPi = await createUnlistedPi(t, NEWEST);
  assertSeatRan(
    await runCommand(passingPi, "run", "--pi", writePnpmShim(passingPi), "--", "-p", "hi"),
    1,
  );
  assert.deepEqual(
    [passingPi.provider.requests.length, passingPi.listTestProcesses().length],
    [1, CHECK_COUNT],
  );

  const failingPi = await createUnlistedPi(t, NEWEST, AWAITS_NO_HANDLER);
  const { status, stderr } = await runCommand(
    failingPi,
    "run",
    "--pi",
    failingPi.cli,
    "--",
    "-p",
    "hi",
  );
  assertIncludes(stderr, "ERR_PI_VERIFY", '"a closed gate sends nothing"');
  assert.deepEqual([status, failingPi.provider.requests.length], [78, 0]);
});

test("a compiled Pi tests itself, with no Node on the PATH", async (t) => {
  const pi = await createUnlistedPi(t, PIN);
  const { sandbox, dir } = pi;
  const out = `${sandbox.dir}/compiled`;
  const build = [BUN, "build", "--compile", `${dir}/dist/bun/cli.js`, "--outfile", `${out}/pi`];
  await runSuccessfully(build, { cwd: sandbox.dir, env: sandbox.env });
  fs.cpSync(`${dir}/package.json`, `${out}/package.json`);
  fs.cpSync(`${dir}/dist/modes/interactive/theme`, `${out}/theme`, { recursive: true });
  fs.rmSync(dir, { recursive: true });

  for (const noticeCount of [1, 0]) {
    assertSeatRan(
      await pi.launchSeat({ command: [`${out}/pi`], env: { PATH: out } }).done,
      noticeCount,
    );
  }
  assert.deepEqual([pi.provider.requests.length, pi.listTestProcesses().length], [2, CHECK_COUNT]);

  const starts = `${sandbox.dir}/wrapper-starts`;
  const wrapper = writeShellScript(
    `${sandbox.dir}/wrapper`,
    `printf x >>${starts}; exec ${out}/pi "$@"`,
  );
  const { status, stdout } = await runCommand(pi, "doctor", "--json", "--pi", wrapper);
  assert.deepEqual(
    [status, JSON.parse(stdout).piVersion, readText(starts)],
    [0, UNLISTED_VERSION, "x"],
  );
});

test("a bundled host rejects an unlisted release unless piVersions is verified", async (t) => {
  const pi = await createUnlistedPi(t, NEWEST);
  const launchWithOptions = (options) => {
    const contents = `import { installRetryGate } from "pi-retry-control/gate";
      export default (pi) => void installRetryGate(pi, ${options});`;
    const outfile = `${pi.sandbox.dir}/host.js`;
    const buildOptions = { bundle: true, format: "esm", platform: "node", outfile };
    buildSync({ ...buildOptions, stdin: { contents, resolveDir: ROOT } });
    return pi.launchSeat({ args: ["-e", outfile] }).done;
  };
  assertIncludes((await launchWithOptions("{}")).stderr, `the Pi version is ${UNLISTED_VERSION}`);
  assert.deepEqual([pi.provider.requests.length, pi.listTestProcesses().length], [0, 0]);
  assertSeatRan(await launchWithOptions('{ piVersions: "verified" }'), 1);
  assert.deepEqual([pi.provider.requests.length, pi.listTestProcesses().length], [1, CHECK_COUNT]);
});

test("an update of package.json does not change the version of a running Pi", async (t) => {
  const pi = await createUnlistedPi(t, NEWEST);
  const manifest = `${pi.dir}/package.json`;
  const updated = readJson(manifest);
  writeFile(manifest, { ...updated, version: NEWEST.version });
  const host = writeFile(
    `${pi.sandbox.dir}/host.js`,
    `import fs from "node:fs";
    import { installRetryGate } from "${ROOT}dist/gate/index.js";
    export default (pi) => {
      fs.writeFileSync("${manifest}", ${JSON.stringify(JSON.stringify(updated))});
      installRetryGate(pi, { piVersions: ["${NEWEST.version}"] });
    };`,
  );
  assertSeatRan(await pi.launchSeat({ flags: ["-e", host] }).done, 0);
  assert.deepEqual(
    [readJson(manifest).version, pi.provider.requests.length],
    [UNLISTED_VERSION, 1],
  );
});

test("a host that embeds Pi is not started by the release test", async (t) => {
  const pi = await createUnlistedPi(t, NEWEST);
  const runs = `${pi.sandbox.dir}/runs`;
  const host = writeFile(
    `${pi.sandbox.dir}/host.mjs`,
    `import fs from "node:fs";
    import * as sdk from "${pi.dir}/dist/index.js";
    fs.appendFileSync("${runs}", "x");
    process.env.PI_CODING_AGENT = "true";
    const options = { cwd: process.cwd(), agentDir: sdk.getAgentDir() };
    const additionalExtensionPaths = [process.argv[3]];
    const resourceLoader = new sdk.DefaultResourceLoader({ ...options, additionalExtensionPaths });
    await resourceLoader.reload();
    const { session } = await sdk.createAgentSession({ ...options, resourceLoader });
    await session.prompt("hi");`,
  );
  assertSeatRan(await pi.launchSeat({ command: [process.execPath, host] }).done, 1);
  assert.deepEqual(
    [readText(runs), pi.provider.requests.length, pi.listTestProcesses().length],
    ["x", 1, CHECK_COUNT],
  );
});

test("verify records a pass through a shim, which removes doctor's note", async (t) => {
  const pi = await createUnlistedPi(t, NEWEST);
  const runDoctor = async () => (await runCommand(pi, "doctor", "--pi", pi.cli)).stdout;
  assert.match(await runDoctor(), /verify/);
  assert.deepEqual([pi.listRecords(), pi.listTestProcesses()], [[], []]);

  const { status, stdout, stderr } = await runCommand(pi, "verify", "--pi", writePnpmShim(pi));
  assert.deepEqual([status, stderr], [0, ""]);
  assertIncludes(stdout, `Pi ${UNLISTED_VERSION} at `);
  assert.equal(stdout.match(/ ok +\d requests?$/gm).length, CHECK_COUNT);

  assert.doesNotMatch(await runDoctor(), /verify/);
  assertSeatRan(await pi.launchSeat().done, 0);
  assert.equal(pi.provider.requests.length, 1);
});

test("verify tests the Pi behind a shim that calls run", async (t) => {
  const pi = await createUnlistedPi(t, NEWEST);
  const { sandbox } = pi;
  const shim = writePnpmShim(pi);
  sandbox.env.PATH = `${sandbox.dir}/bin:${sandbox.env.PATH}`;
  installPiShim(sandbox);

  const { status, stdout, stderr } = await runCommand(pi, "verify", "--json");
  assert.deepEqual([status, stderr, JSON.parse(stdout).pi], [0, "", shim]);
  assert.deepEqual([pi.listRecords().length, pi.listTestProcesses().length], [1, CHECK_COUNT]);
});

test("verify names the failed checks, and rejects a program that is not Pi", async (t) => {
  const pi = await createUnlistedPi(t, NEWEST, IGNORES_RETRY_SETTING);
  const { status, stdout } = await runCommand(pi, "verify", "--json", "--pi", pi.cli);
  const { ok, piVersion, facts } = JSON.parse(stdout);
  assert.deepEqual([status, ok, piVersion, pi.listRecords()], [1, false, UNLISTED_VERSION, []]);
  assert.deepEqual(
    facts.filter((check) => !check.ok).map(({ name }) => name),
    ["a seat sends once", "a resume waits inside the turn", POOLED_CHECK],
  );

  const other = await runCommand(pi, "verify", "--pi", "/bin/true");
  assertIncludes(other.stderr, '"/bin/true" did not start a Pi');
  assert.equal(other.status, 1);
});

for (const release of RELEASES) {
  test(`a signal during the test of a copy of ${release.version} ends the seat and leaves no file or process`, async (t) => {
    const pi = await createUnlistedPi(t, release);
    const { sandbox } = pi;
    writeFile(pi.hangFile, "");
    // Ctrl-C reaches the whole group, and a supervisor's SIGTERM one process.
    for (const [signal, sign] of Object.entries({ SIGINT: -1, SIGTERM: 1 })) {
      const before = pi.listTestProcesses().length;
      const argv = ["setsid", ...COMMAND, "run", "--pi", pi.cli, "--", "-p", "hi"];
      const { child, done } = startProcess(argv, {
        cwd: sandbox.project,
        env: sandbox.env,
        timeout: 30_000,
      });
      await waitUntil(() => pi.listTestProcesses().length === before + CHECK_COUNT);
      process.kill(sign * child.pid, signal);
      const { status, stderr } = await done;
      assert.deepEqual([status, /pi connector/.test(stderr)], [signal, false], stderr);
      await waitUntil(
        () =>
          !pi.listTestProcesses().some(({ pid }) => isAlive(pid)) &&
          pi.listTempFiles().length === 0,
      );
    }
  });
}

test("a release that reads PI_CODING_AGENT_DIR again fails only the pooled check", async (t) => {
  const pi = await createUnlistedPi(t, PIN, REREADS_AGENT_DIR);
  const { status, stderr } = await runCommand(pi, "run", "--pi", pi.cli, "--", "-p", "hi");
  assertIncludes(stderr, `fails the test of "${POOLED_CHECK}"`, "(ERR_PI_VERIFY)");
  assertIncludes(stderr, "expected 1 after reload, got 0");
  assert.deepEqual([status, pi.provider.requests.length, pi.listRecords()], [78, 0, []]);
});
