// Each real run has one seat locked, until its Pi exits.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { sendReply } from "../support/provider.ts";
import {
  COMMAND,
  createCommandRunner,
  writeShellScript,
  listInUseFlags,
  installPiWrapper,
} from "../support/command.js";
import {
  RELEASES,
  readText,
  startProcess,
  waitUntil,
  createSandboxWithProvider,
  writeFile,
} from "../support/index.js";
import { SAMPLED_RELEASES } from "../support/sampled-releases.js";
import { OK } from "../support/seat.js";

const NOTES_EXTENSION = `import fs from "node:fs";
  import { getAgentDir } from "@earendil-works/pi-coding-agent";
  export default () => {
    const dir = getAgentDir() + "/notes";
    fs.mkdirSync(dir, { recursive: true });
    fs.writeFileSync(dir + "/" + process.pid, "");
  };`;

for (const { version, cli } of SAMPLED_RELEASES) {
  const runCount = 16;
  test(`${version}: ${runCount} concurrent runs succeed, and write to one directory`, async (t) => {
    const pendingResponses = [];
    const { sandbox } = await createSandboxWithProvider(t, OK, (response) => {
      if (pendingResponses.push(response) === runCount)
        for (const pending of pendingResponses) sendReply(pending, OK);
    });
    const command = createCommandRunner(sandbox, cli);
    writeFile(`${sandbox.operatorDir}/extensions/notes.js`, NOTES_EXTENSION);
    const runPrompt = () => command(["run", "--", "-p", "hi"]);
    const runs = [
      await runPrompt(),
      ...(await Promise.all(Array.from({ length: runCount }, runPrompt))),
    ];
    for (const result of runs) assert.deepEqual(result, { status: 0, stdout: "ok\n", stderr: "" });
    assert.equal(fs.readdirSync(sandbox.seatRoot).length, runCount);
    assert.equal(fs.readdirSync(`${sandbox.operatorDir}/notes`).length, runCount + 1);
  });
}

for (const [description, setUp] of Object.entries({
  "started directly": () => {},
  "behind a wrapper": installPiWrapper,
  "behind a wrapper that stays its parent": (sandbox) =>
    writeShellScript(installPiWrapper(sandbox), 'node "$REAL_PI" "$@"'),
})) {
  test(`a Pi ${description} locks its seat until it exits, and a tool's daemon does not`, async (t) => {
    const pendingResponses = [];
    const daemon = `setsid sleep 60 </dev/null >/dev/null 2>&1 & echo $! >pid`;
    const nestedRun = `"$RUN_COMMAND" run --pi /bin/true`;
    const tool = { tool: "bash", input: { command: `${daemon}; ${nestedRun}` } };
    const { sandbox } = await createSandboxWithProvider(t, tool, (response) =>
      pendingResponses.push(response),
    );
    const command = createCommandRunner(sandbox, RELEASES.at(-1).cli);
    [sandbox.env.RUN_COMMAND] = COMMAND;
    setUp(sandbox);
    const { done } = startProcess([...COMMAND, "run", "--", "-p", "hi"], {
      cwd: sandbox.project,
      env: sandbox.env,
    });
    await waitUntil(() => pendingResponses.length > 0);
    const pid = Number(readText(`${sandbox.project}/pid`));
    t.after(() => process.kill(pid));
    assert.deepEqual(await listInUseFlags(command), [true, false]);
    sendReply(pendingResponses[0], OK);
    assert.deepEqual([(await done).status, await listInUseFlags(command)], [0, [false, false]]);
  });
}
