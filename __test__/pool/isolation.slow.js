// Each live run has its own settings file and settings lock.

import assert from "node:assert/strict";
import fs from "node:fs";

import { COMMAND, createCommandRunner, listInUseFlags } from "../support/command.js";
import {
  createSandboxWithProvider,
  readJson,
  readText,
  waitUntil,
  writeFile,
} from "../support/index.js";
import { OK, testEachRelease } from "../support/seat.js";
import { completeStubRun, getPooledSeatDir, startRpcPi } from "./support.js";

const RUN = [...COMMAND, "run", "--"];

testEachRelease(
  "a run that enables retry ends, and another keeps its settings",
  async (t, { cli }) => {
    const { sandbox, provider } = await createSandboxWithProvider(t, OK);
    const models = readJson(`${sandbox.operatorDir}/models.json`);
    models.providers.lab.models.push({ id: "other" });
    writeFile(`${sandbox.operatorDir}/models.json`, models);
    const operatorSettings = readText(sandbox.operatorFile);
    createCommandRunner(sandbox, cli);
    const first = startRpcPi(t, sandbox, RUN);
    await first.send("set_model", { provider: "lab", modelId: "other" });
    await first.send("set_auto_compaction", { enabled: false });
    const file = `${getPooledSeatDir(sandbox)}/settings.json`;
    await waitUntil(() => readText(file).includes("compaction"));
    const saved = readText(file);

    const second = startRpcPi(t, sandbox, RUN);
    await second.send("set_auto_retry", { enabled: true });
    second.sendCommand("prompt", { message: "hi" });
    assert.deepEqual(
      [await second.status, provider.requests.length, readText(file)],
      [78, 0, saved],
    );

    await first.send("new_session");
    const { model, autoCompactionEnabled } = await first.send("get_state");
    // Later releases do not save the model as the default.
    assert.deepEqual([model.id, autoCompactionEnabled], [JSON.parse(saved).defaultModel, false]);
    await first.send("prompt", { message: "hi" });
    await first.waitForMessage(({ type }) => type === "agent_end");
    assert.equal(provider.requests.length, 1);
    assert.equal(readText(sandbox.operatorFile), operatorSettings);
  },
);

testEachRelease("a run that is killed during a save blocks no other run", async (t, { cli }) => {
  const { sandbox } = await createSandboxWithProvider(t, OK);
  const command = createCommandRunner(sandbox, cli);
  const killed = startRpcPi(t, sandbox, RUN);
  await killed.send("get_state");
  const live = startRpcPi(t, sandbox, RUN);
  await live.send("get_state");
  await killed.kill();
  const file = writeFile(`${getPooledSeatDir(sandbox)}/settings.json`, "");
  fs.mkdirSync(`${file}.lock`);

  await live.send("new_session");
  const startTime = Date.now();
  completeStubRun(sandbox);
  // Pi's lock would become stale only after 10 s.
  assert.ok(Date.now() - startTime < 5000);
  assert.equal(readJson(file).defaultModel, "m");
  assert.deepEqual(await listInUseFlags(command), [false, true]);
  await live.send("prompt", { message: "hi" });
  await live.waitForMessage(({ type }) => type === "agent_end");
});
