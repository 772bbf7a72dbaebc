// `run` works through a wrapper script, or `doctor` reports what the wrapper changes.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import test from "node:test";

import {
  COMMAND,
  createCommandRunner,
  installCommand,
  writeShellScript,
  installPiWrapper,
} from "../support/command.js";
import { BUN, NODE_22 } from "../support/consumer.js";
import {
  UNAVAILABLE,
  assertIncludes,
  createSandbox,
  runProcess,
  createSandboxWithProvider,
  writeFile,
} from "../support/index.js";
import { SAMPLED_RELEASES } from "../support/sampled-releases.js";

const ECHO = `export default () => new Promise((resolve) => process.once("message", (message) => process.send(message, () => resolve(process.exit()))));`;

for (const { version, cli } of SAMPLED_RELEASES) {
  for (const isWrapped of [false, true]) {
    test(`on Pi ${version}, an IPC channel reaches ${isWrapped ? "a wrapped " : ""}Pi`, async (t) => {
      const { sandbox } = await createSandboxWithProvider(t, UNAVAILABLE);
      createCommandRunner(sandbox, cli);
      if (isWrapped) installPiWrapper(sandbox);
      const args = ["run", "--", "-e", writeFile(`${sandbox.dir}/echo.mjs`, ECHO), "-p", "hi"];
      const child = spawn(COMMAND[0], args, {
        cwd: sandbox.project,
        env: sandbox.env,
        serialization: "advanced",
        stdio: ["ignore", "ignore", "ignore", "ipc"],
      });
      const replies = [];
      const message = new Set(["sent before Pi started"]);
      child.on("message", (reply) => replies.push(reply)).send(message);
      await once(child, "close");
      assert.deepEqual(replies, [message]);
    });
  }

  test(`on Pi ${version}, a wrapper that starts Pi on Bun passes doctor and sends one request`, async (t) => {
    const { sandbox, provider } = await createSandboxWithProvider(t, UNAVAILABLE);
    const runCommand = createCommandRunner(sandbox, cli);
    // Bun reports the Node version that it emulates, which must not count.
    const source = 'Object.defineProperty(process.versions, "node", { value: "22.0.0" });';
    const preload = writeFile(`${sandbox.dir}/node-22.js`, source);
    writeShellScript(
      installPiWrapper(sandbox),
      `exec "${BUN}" --preload "${preload}" "$REAL_PI" "$@"`,
    );
    const { piVersion, problems } = JSON.parse((await runCommand(["doctor", "--json"])).stdout);
    assert.deepEqual([piVersion, problems], [version, []]);
    const { status, stderr } = await runCommand(["run", "--", "-p", "hi"]);
    assert.deepEqual([status, provider.requests.length], [75, 1], stderr);
  });

  const skip = NODE_22 === undefined && "no Node 22 on the PATH";
  test(
    `on Pi ${version}, doctor reports Node 22 on the PATH and in a wrapper`,
    { skip },
    async (t) => {
      const sandbox = createSandbox(t);
      const runCommand = createCommandRunner(sandbox, cli);
      const wrapper = writeShellScript(`${sandbox.dir}/wrapper`, `exec "${NODE_22}" "${cli}" "$@"`);
      for (const [pi, env] of [
        [cli, { PATH: `${path.dirname(NODE_22)}:${sandbox.env.PATH}` }],
        [wrapper, {}],
      ]) {
        const { status, stdout } = await runCommand(["doctor", "--json", "--pi", pi], env);
        const [{ code, file, problem }, ...otherProblems] = JSON.parse(stdout).problems;
        assert.deepEqual([status, code, file, otherProblems], [1, "ERR_PI_NODE_VERSION", pi, []]);
        assert.match(problem, /Node 22\.\d+\.\d+.*Node 26/);
      }
    },
  );

  test(`on Pi ${version}, doctor reports a wrapper that sets the agent dir, and the command in its fix works`, async (t) => {
    const { sandbox, provider } = await createSandboxWithProvider(t, UNAVAILABLE);
    const runCommand = createCommandRunner(sandbox, cli);
    const pi = writeShellScript(
      installPiWrapper(sandbox),
      `PI_CODING_AGENT_DIR="$HOME/it's mine" exec node "$REAL_PI" "$@"`,
    );
    fs.renameSync(sandbox.operatorDir, `${sandbox.home}/it's mine`);
    const { status, stdout } = await runCommand(["doctor", "--json"]);
    const [{ code, file, problem, fix }, ...otherProblems] = JSON.parse(stdout).problems;
    assert.deepEqual([status, code, file, otherProblems], [1, "ERR_PI_AGENT_DIR", pi, []]);
    assertIncludes(problem, "PI_CODING_AGENT_DIR, so");

    installCommand(sandbox);
    const line = `${fix.split("without it: ")[1]} -p hi`;
    const result = await runProcess(["sh", "-c", line], {
      cwd: sandbox.project,
      env: sandbox.env,
    });
    assert.deepEqual([result.status, provider.requests.length], [75, 1], result.stderr);
  });
}
