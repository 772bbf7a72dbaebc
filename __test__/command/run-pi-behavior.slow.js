// Pi's flags, signals and children work under `run` as they do without it.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import {
  COMMAND,
  createCommandRunner,
  installPiShim,
  installPiWrapper,
} from "../support/command.js";
import {
  RELEASES,
  UID,
  UNAVAILABLE,
  readJson,
  runProcess,
  startProcess,
  waitUntil,
  createSandboxWithProvider,
  writeFile,
} from "../support/index.js";

for (const { version, cli } of RELEASES) {
  test(`on Pi ${version}, each session dir flag, variable and setting applies`, async (t) => {
    const { sandbox, provider } = await createSandboxWithProvider(t, { text: "ok" });
    const runCommand = createCommandRunner(sandbox, cli);
    const listSessionRoots = () =>
      fs.globSync("**/*.jsonl", { cwd: sandbox.dir }).map((file) => file.split("/")[0]);
    const cases = [
      [["--no-session"]],
      [["--session-dir", `${sandbox.dir}/flag`]],
      [["--session", `${sandbox.dir}/path/s.jsonl`]],
      [[], { PI_CODING_AGENT_SESSION_DIR: `${sandbox.dir}/variable` }],
    ];
    fs.mkdirSync(`${sandbox.dir}/path`);
    const runPrompt = async (runFlags, flags, env) => {
      const { status, stdout, stderr } = await runCommand(
        ["run", ...runFlags, "--", ...flags, "-p", "hi"],
        env,
      );
      assert.deepEqual([status, stdout], [0, "ok\n"], stderr);
    };
    for (const [flags, env] of cases) await runPrompt([], flags, env);
    sandbox.useProvider(provider, { sessionDir: `${sandbox.dir}/setting` });
    await runPrompt(["--uid", UID], []);
    assert.deepEqual(listSessionRoots().toSorted(), ["flag", "path", "setting", "variable"]);
    assert.deepEqual(fs.readdirSync(`${sandbox.operatorDir}/sessions`), []);
  });

  test(`on Pi ${version}, --agent-dir reopens a seat, and any other dir is the operator's`, async (t) => {
    const { sandbox, provider } = await createSandboxWithProvider(t, UNAVAILABLE);
    const runCommand = createCommandRunner(sandbox, cli);
    sandbox.prepare();
    fs.renameSync(sandbox.operatorFile, `${sandbox.dir}/settings.json`);
    fs.copyFileSync(`${sandbox.operatorDir}/models.json`, `${sandbox.dir}/models.json`);
    const runPrompt = (dir, ...flags) =>
      runCommand(["run", "--", "--agent-dir", dir, ...flags, "-p", "hi"]);
    assert.equal((await runPrompt(sandbox.seatDir, "--no-session")).status, 75);
    assert.deepEqual(fs.readdirSync(sandbox.seatRoot), [`seat-${UID}`]);

    writeFile(`${sandbox.project}/other/settings.json`, readJson(`${sandbox.dir}/settings.json`));
    fs.copyFileSync(`${sandbox.dir}/models.json`, `${sandbox.project}/other/models.json`);
    assert.equal((await runPrompt("other")).status, 75);
    assert.equal(
      (await runCommand(["run", "--", "-p", "hi"], { PI_CODING_AGENT_DIR: "other" })).status,
      75,
    );
    const [pooledSeat, ...rest] = fs.readdirSync(sandbox.seatRoot);
    assert.equal(
      fs.readlinkSync(`${sandbox.seatRoot}/${pooledSeat}/npm`),
      `${sandbox.project}/other/npm`,
    );
    assert.deepEqual([rest, provider.requests.length], [[`seat-${UID}`], 3]);
  });
}

for (const [description, exec, isWrapped] of [
  ["replaces itself with run", "exec", false],
  ["calls run, in front of a wrapper", "", true],
]) {
  test(`a pi on the PATH that ${description} runs the next one, for Pi's children too`, async (t) => {
    const child = { tool: "bash", input: { command: "pi --version" } };
    const { sandbox, provider } = await createSandboxWithProvider(t, child, UNAVAILABLE);
    const runCommand = createCommandRunner(sandbox);
    if (isWrapped) installPiWrapper(sandbox);
    installPiShim(sandbox, exec);
    const { status, stderr } = await runProcess(["pi", "-p", "hi"], {
      cwd: sandbox.project,
      env: sandbox.env,
    });
    assert.deepEqual([status, provider.requests.length], [75, 2], stderr);
    assert.equal(JSON.parse(provider.requests[1]).messages.at(-1).content, "0.79.10\n");

    assert.equal((await runCommand(["run", "--uid", UID, "--", "-p", "hi"])).status, 75);
    // The outer run's, the child's, and this one.
    assert.equal(fs.readdirSync(sandbox.seatRoot).length, 3);
    const { pi, piVersion } = JSON.parse((await runCommand(["doctor", "--json"])).stdout);
    assert.deepEqual([pi, piVersion], [`${sandbox.dir}/bin/pi`, "0.79.10"]);
  });
}

test("Pi gets the argv that a direct start gives it, also with NODE_PRESERVE_SYMLINKS", async (t) => {
  const { sandbox } = await createSandboxWithProvider(t, { text: "ok" });
  const runCommand = createCommandRunner(sandbox);
  const source = "export default () => console.error(JSON.stringify(process.argv.slice(1)));";
  const args = ["-e", writeFile(`${sandbox.dir}/print-argv.mjs`, source), "-p", "hi"];
  const expectedArgv = [`${sandbox.dir}/bin/pi`, ...sandbox.prepare().args, ...args];
  for (const env of [{}, { NODE_PRESERVE_SYMLINKS: "1" }]) {
    const { status, stdout, stderr } = await runCommand(["run", "--uid", UID, "--", ...args], env);
    assert.deepEqual([status, stdout], [0, "ok\n"], stderr);
    assert.deepEqual(JSON.parse(stderr), expectedArgv);
  }
});

for (const signal of ["SIGTERM", "SIGINT", "SIGHUP"]) {
  test(`${signal} ends a run as it ends Pi`, async (t) => {
    const { sandbox, provider } = await createSandboxWithProvider(t, {
      tool: "bash",
      input: { command: "sleep 1" },
    });
    createCommandRunner(sandbox);
    const statuses = [];
    for (const launcher of [["pi"], [...COMMAND, "run", "--"]]) {
      provider.requests.length = 0;
      const { child, done } = startProcess([...launcher, "-p", "hi"], {
        cwd: sandbox.project,
        env: sandbox.env,
      });
      await waitUntil(() => provider.requests.length > 0);
      child.kill(signal);
      statuses.push((await done).status);
    }
    assert.equal(statuses[1], statuses[0]);
    assert.notEqual(statuses[1], "SIGKILL");
  });
}
