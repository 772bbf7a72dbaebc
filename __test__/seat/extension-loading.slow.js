// The real Pi CLI loads the operator's packages and extensions in a seat.

import assert from "node:assert/strict";
import test from "node:test";

import { readJson, runPi, createSandboxWithProvider, writeFile } from "../support/index.js";

const createLoggingExtension = (expression, imports = "") =>
  `${imports}\nexport default () => console.error(${expression});`;

async function listLoadedExtensions(sandbox, { env, args }) {
  const { status, stderr } = await runPi([...args, "-p", "hi"], { cwd: sandbox.project, env });
  assert.equal(status, 0, stderr);
  return stderr.trim().split("\n").toSorted();
}

test("a local package loads, installed before the launch or inside the seat", async (t) => {
  const { sandbox } = await createSandboxWithProvider(t, { text: "ok" });
  const installPackage = async (name, env) => {
    writeFile(
      `${sandbox.home}/${name}/extensions/main.js`,
      createLoggingExtension(JSON.stringify(name)),
    );
    assert.equal(
      (await runPi(["install", `${sandbox.home}/${name}`], { cwd: sandbox.project, env })).status,
      0,
    );
  };
  await installPackage("before", sandbox.env);
  await installPackage("inside", sandbox.prepare().env);
  assert.deepEqual(readJson(sandbox.operatorFile).packages, ["../../before"]);
  assert.match(readJson(sandbox.seatFile).packages[1], /^\.\.\//);
  assert.deepEqual(await listLoadedExtensions(sandbox, sandbox.prepare()), ["before", "inside"]);
});

test("extensions find their imports and policy files, and a disabled one stays off", async (t) => {
  const { sandbox, provider } = await createSandboxWithProvider(t, { text: "ok" });
  const policy = `import fs from "node:fs"; import { getAgentDir } from "@earendil-works/pi-coding-agent";`;
  for (const [file, content] of Object.entries({
    "core/x.ts": `export default "relative";`,
    "extensions/relative.ts": createLoggingExtension("x", `import x from "../core/x.ts";`),
    "node_modules/shared/index.js": `module.exports = "shared dependency";`,
    "extensions/shared.ts": createLoggingExtension("x", `import x from "shared";`),
    "extensions/own/node_modules/dep/index.js": `module.exports = "own dependency";`,
    "extensions/own/index.ts": createLoggingExtension("x", `import x from "dep";`),
    "sandbox.json": "policy on",
    "extensions/policy.ts": createLoggingExtension(
      `fs.readFileSync(getAgentDir() + "/sandbox.json", "utf8")`,
      policy,
    ),
    "extensions/off.ts": createLoggingExtension(`"disabled"`),
  })) {
    writeFile(`${sandbox.operatorDir}/${file}`, content);
  }
  sandbox.useProvider(provider, { extensions: [`-${sandbox.operatorDir}/extensions/off.ts`] });
  const expected = ["own dependency", "policy on", "relative", "shared dependency"];
  assert.deepEqual(await listLoadedExtensions(sandbox, { env: sandbox.env, args: [] }), expected);
  assert.deepEqual(await listLoadedExtensions(sandbox, sandbox.prepare()), expected);
});
