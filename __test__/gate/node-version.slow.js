// Pi supports older Node releases than a seat does. `.ci/run` puts a Node 22 last on the PATH.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import test from "node:test";

import { build } from "esbuild";

import { BUN } from "../support/consumer.js";
import { RELEASES, ROOT, assertIncludes, assertSigterm, runProcess } from "../support/index.js";
import { createSeat } from "../support/seat.js";

const readNodeVersion = (program) =>
  spawnSync(program, ["-p", "process.versions.node"], { encoding: "utf8" }).stdout?.trim();

const OLD_NODE = process.env.PATH.split(":")
  .map((directory) => `${directory}/node`)
  .find((node) => readNodeVersion(node)?.startsWith("22."));

const HOST_SOURCE = `
  import * as root from "pi-retry-control";
  import * as launch from "pi-retry-control/launch";
  import { installRetryGate } from "pi-retry-control/gate";
  export { launch };
  export default async (pi) => {
    const gate = installRetryGate(pi, { key: "host", piVersions: "verified" });
    if (gate.managed) return;
    await gate.idle();
    const { ok } = root.checkManagedRetryOff(process.env, { cwd: "." }, "any");
    console.error("host:", ok, await gate.resume({ delayMs: 1 }), gate.getLastTurn());
  };`;

/** Bundles the host as Cotal does, without lowering any syntax. */
async function bundleHost(outfile) {
  const stdin = { contents: HOST_SOURCE, resolveDir: ROOT };
  await build({ stdin, outfile, bundle: true, format: "esm", platform: "node" });
  return outfile;
}

function testOnOldNode(name, runTest) {
  const skip = OLD_NODE === undefined && "no Node 22 on the PATH";
  for (const release of RELEASES) {
    test(`${release.version} on Node 22: ${name}`, { skip }, (t) => runTest(t, release));
  }
}

testOnOldNode("a supervised seat sends nothing, and names both versions", async (t, release) => {
  const seat = await createSeat(t, release);
  seat.pi = [OLD_NODE, release.cli];
  const { status, stderr } = await seat.run("-p", "hi");
  assertSigterm(status);
  seat.assertEnded(stderr, `Node ${readNodeVersion(OLD_NODE)}`, 0);
  assertIncludes(stderr, "Node 26");

  seat.pi = [process.execPath, release.cli];
  seat.assertHealthy(await seat.run("-p", "hi"), 1, 1);
});

testOnOldNode("run exits with 78 and ERR_PI_NODE_VERSION", async (t, release) => {
  const seat = await createSeat(t, release);
  const binDirectory = `${seat.sandbox.dir}/old-node`;
  fs.mkdirSync(binDirectory);
  fs.symlinkSync(OLD_NODE, `${binDirectory}/node`);
  const env = { PATH: `${binDirectory}:${seat.sandbox.env.PATH}` };
  const { status, stderr } = await seat.startRunCommand([], ["-p", "hi"], { env }).done;
  assert.equal(status, 78, stderr);
  seat.assertEnded(stderr, "(ERR_PI_NODE_VERSION)", 0);
});

testOnOldNode("the operator's Pi loads a host's bundle and still retries", async (t, release) => {
  const { sandbox, provider } = await createSeat(t, release);
  const bundle = await bundleHost(`${sandbox.operatorDir}/extensions/host.js`);
  const options = { cwd: sandbox.project, env: sandbox.env };
  const { stderr } = await runProcess([OLD_NODE, release.cli, "-p", "hi"], options);
  assertIncludes(stderr, "host: true false undefined");
  assert.equal(provider.requests.length, 4);

  // Pi's loader may transpile the bundle, which would hide syntax that Node 22 cannot parse.
  const imported = await runProcess([OLD_NODE, "--input-type=module", "-e", `import "${bundle}"`]);
  assert.equal(imported.status, 0, imported.stderr);
});

for (const release of RELEASES) {
  test(`${release.version} on Bun: an old process.versions.node is ignored`, async (t) => {
    const seat = await createSeat(t, release);
    const reportOldNode = seat.writeExtension(() => {
      Object.defineProperty(process.versions, "node", { value: "22.0.0" });
    });
    const runSeat = () => seat.runWithoutGate(reportOldNode, seat.launch.args, "-p", "hi");

    // The same reported version ends a seat on Node.
    seat.assertEnded((await runSeat()).stderr, "Node 22.0.0", 0);
    seat.pi = [BUN, release.cli];
    seat.assertHealthy(await runSeat(), 1, 1);
  });
}
