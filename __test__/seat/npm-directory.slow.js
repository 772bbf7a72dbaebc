// A seat shares the operator's npm directory, where Pi installs the packages in its settings.

import assert from "node:assert/strict";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import test from "node:test";

import { COMMAND } from "../support/command.js";
import { assertOnlyNote, createOperator, getSystemPrompt } from "../support/extensions.js";
import {
  RELEASES,
  UID,
  assertIncludes,
  readJson,
  runProcess,
  writeFile,
} from "../support/index.js";
import { SAMPLED_RELEASES } from "../support/sampled-releases.js";

const VERSIONS = ["1.0.0", "2.0.0"];
const TINY = `export default (pi) => pi.on("before_agent_start", () => ({ systemPrompt: "tiny is loaded" }));`;

/** Creates an operator without PI_OFFLINE, and a loopback registry that serves the package `tiny`. */
async function createOnlineOperator(t, release) {
  const operator = await createOperator(t, release, []);
  const { sandbox } = operator;
  const registry = http.createServer(({ url, headers }, response) => {
    if (url.endsWith(".tgz")) return response.end(fs.readFileSync(sandbox.dir + url));
    const createManifest = (version) => ({
      name: "tiny",
      version,
      dist: { tarball: `http://${headers.host}/${version}.tgz` },
    });
    const versions = Object.fromEntries(
      VERSIONS.map((version) => [version, createManifest(version)]),
    );
    response.end(JSON.stringify({ name: "tiny", versions }));
  });
  await once(registry.listen(0, "127.0.0.1"), "listening");
  t.after(() => registry.close());
  writeFile(`${sandbox.dir}/package/extensions/tiny.js`, TINY);
  for (const version of VERSIONS) {
    writeFile(`${sandbox.dir}/package/package.json`, { name: "tiny", version });
    await runProcess(["tar", "czf", `${version}.tgz`, "package"], { cwd: sandbox.dir });
  }
  delete sandbox.env.PI_OFFLINE;
  Object.assign(sandbox.env, {
    npm_config_registry: `http://127.0.0.1:${registry.address().port}`,
    npm_config_audit: "false",
    npm_config_update_notifier: "false",
  });
  const npm = `${sandbox.operatorDir}/npm`;
  const getInstalledVersion = () => readJson(`${npm}/node_modules/tiny/package.json`).version;
  return { ...operator, npm, getInstalledVersion };
}

for (const release of SAMPLED_RELEASES) {
  test(`${release.version}: launching an older seat does not downgrade the operator's package`, async (t) => {
    const { sandbox, configure, runPlain, runInSeat, captureRequests, getInstalledVersion } =
      await createOnlineOperator(t, release);
    configure({ packages: ["npm:tiny@1.0.0"] });
    const { args, env } = sandbox.prepare();
    const olderSettings = readJson(sandbox.seatFile);
    configure({ packages: ["npm:tiny@2.0.0"] });
    await runPlain("hi");
    assert.equal(getInstalledVersion(), "2.0.0");

    await runInSeat("hi");
    assert.equal(getInstalledVersion(), "2.0.0");

    writeFile(sandbox.seatFile, olderSettings);
    await captureRequests([...COMMAND, "run", "--uid", UID, "--", "-p", "hi"]);
    assert.equal(getInstalledVersion(), "2.0.0");

    // The control: Pi starts in the older seat, with no launch before it.
    writeFile(sandbox.seatFile, olderSettings);
    await captureRequests(["pi", ...args, "-p", "hi"], { env });
    assert.equal(getInstalledVersion(), "1.0.0");
  });
}

for (const release of RELEASES) {
  test(`${release.version}: an install from a seat corrupts package-lock.json only on the pinned release`, async (t) => {
    const { sandbox, configure, runInSeat, getNotes, npm, getInstalledVersion } =
      await createOnlineOperator(t, release);
    const lock = `${npm}/package-lock.json`;
    const listLockKeys = () => Object.keys(readJson(lock).packages);
    configure({ packages: ["npm:tiny@1.0.0"] });
    await runInSeat("hi");

    if (release === RELEASES[0]) {
      assert.match(listLockKeys().at(-1), /^\.\.\/.*\/npm\/node_modules\/tiny$/);
      assertIncludes(
        assertOnlyNote(await getNotes(), "NPM_LOCK", lock).fix,
        "npm install --legacy-peer-deps",
      );
      for (const file of [lock, `${npm}/node_modules/.package-lock.json`]) fs.rmSync(file);
      await runProcess(["npm", "install", "--legacy-peer-deps"], { cwd: npm, env: sandbox.env });
    }
    assert.deepEqual(listLockKeys(), ["", "node_modules/tiny"]);
    assert.equal(getInstalledVersion(), "1.0.0");
    assert.deepEqual(await getNotes(), []);
  });
}

for (const release of SAMPLED_RELEASES) {
  test(`${release.version}: a launch does not reinstall a removed package, and --extension still loads it`, async (t) => {
    const { sandbox, configure, runPlain, runInSeat, captureRequests, npm } =
      await createOnlineOperator(t, release);
    const isInstalled = () => fs.existsSync(`${npm}/node_modules/tiny`);
    const isLoaded = (requests) => getSystemPrompt(requests[0]).includes("tiny is loaded");
    configure({ packages: ["npm:tiny"] });
    assert.equal(isLoaded(await runPlain("hi")), true);
    const { args, env } = sandbox.prepare();
    const olderSettings = readJson(sandbox.seatFile);

    const disabledPackage = {
      source: "npm:tiny",
      extensions: [],
      skills: [],
      prompts: [],
      themes: [],
    };
    configure({ packages: [disabledPackage] });
    assert.deepEqual([await runPlain("hi"), await runInSeat("hi")].map(isLoaded), [false, true]);

    await runProcess(["pi", "remove", "npm:tiny"], { cwd: sandbox.project, env: sandbox.env });
    assert.deepEqual([isLoaded(await runInSeat("hi")), isInstalled()], [false, false]);
    const requests = await captureRequests(["pi", ...args, "--extension", "npm:tiny", "-p", "hi"], {
      env,
    });
    assert.deepEqual([isLoaded(requests), isInstalled()], [true, false]);

    // The control: without a launch, Pi reinstalls the package.
    writeFile(sandbox.seatFile, olderSettings);
    await captureRequests(["pi", ...args, "-p", "hi"], { env });
    assert.equal(isInstalled(), true);
  });
}
