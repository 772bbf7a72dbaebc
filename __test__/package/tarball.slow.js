// The packed package, outside the checkout: installed, bundled and loaded every way that Pi loads it.

import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import test, { after } from "node:test";

import { build } from "esbuild";

import {
  BIN,
  BUN,
  LAUNCHER,
  PNPM,
  assertRunWorks,
  findInstallLine,
  assertGated,
  createConsumer,
  runSuccessfully,
} from "../support/consumer.js";
import {
  PI_CLI,
  ROOT,
  TestSandbox,
  assertIncludes,
  assertSigterm,
  readText,
  writeFile,
} from "../support/index.js";

const packing = new TestSandbox();
after(() => packing.remove());
await runSuccessfully(["npm", "pack", "--pack-destination", packing.dir], {
  cwd: ROOT,
  env: packing.env,
});
const [TARBALL] = fs.globSync(`${packing.dir}/*.tgz`);
const NPM_INSTALL = ["npm", "install", "--offline", "--ignore-scripts", TARBALL];

const MAX_ADDON_SIZE = 2_500_000;

const EXTENSION = `
  import { installRetryGate } from "pi-retry-control/gate";
  export default (pi) => void installRetryGate(pi);`;
const BANNER = `import { createRequire } from "node:module"; const require = createRequire(import.meta.url);`;

async function buildBundle(app, contents, outfile, banner = "") {
  const options = {
    bundle: true,
    format: "esm",
    platform: "node",
    external: ["@earendil-works/*"],
  };
  const { warnings } = await build({
    ...options,
    stdin: { contents, resolveDir: app },
    banner: { js: banner },
    outfile,
  });
  assert.deepEqual(warnings, []);
  return outfile;
}

test("the addon is smaller than MAX_ADDON_SIZE", () => {
  const { size } = fs.statSync(fs.globSync(`${ROOT}*.node`)[0]);
  assert.ok(size < MAX_ADDON_SIZE, `${size} bytes`);
});

test("publint and attw are clean", async () => {
  const options = { cwd: ROOT, env: packing.env };
  assertIncludes(
    await runSuccessfully([`${BIN}/publint`, "run", "--strict", TARBALL], options),
    "All good",
  );
  await runSuccessfully([`${BIN}/attw`, TARBALL], options);
});

test("the README's line installs the command globally", async () => {
  const line = findInstallLine("npm install --global ./");
  const prefix = `${packing.dir}/global`;
  const env = { ...packing.env, npm_config_prefix: prefix, npm_config_offline: "true" };
  await runSuccessfully(["sh", "-c", line], { cwd: packing.dir, env });
  assertIncludes(
    await runSuccessfully([`${prefix}/bin/pi-retry-control`, "list"], { env }),
    "No seats",
  );

  // npm 12 treats each of these as an install script, and asks the user about it.
  const { scripts, os, cpu, libc } = JSON.parse(
    readText(`${prefix}/lib/node_modules/pi-retry-control/package.json`),
  );
  assert.deepEqual([os, cpu, libc], [undefined, undefined, undefined]);
  assert.doesNotMatch(Object.keys(scripts).join(" "), /\b(prepare|(pre|post)?install)\b/);
});

test("the tarball installs no dependency, and its types compile alone", async (t) => {
  const { app, sandbox } = await createConsumer(t, NPM_INSTALL);
  assert.deepEqual(fs.readdirSync(`${app}/node_modules`), [
    ".bin",
    ".package-lock.json",
    "pi-retry-control",
  ]);

  const uses = `import * as root from "pi-retry-control"; import * as gate from "pi-retry-control/gate";
    import * as launch from "pi-retry-control/launch"; import extension from "pi-retry-control/extension";
    // @ts-expect-error: only real types reject this.
    root.seatAgentRoot(gate, launch, extension);`;
  writeFile(`${app}/uses.ts`, uses);
  for (const [module, resolution] of [
    ["nodenext", "nodenext"],
    ["preserve", "bundler"],
  ]) {
    const flags = ["--noEmit", "--strict", "--module", module, "--moduleResolution", resolution];
    await runSuccessfully([`${BIN}/tsc`, ...flags, "uses.ts"], { cwd: app, env: sandbox.env });
  }
});

for (const [name, installCommand] of [
  ["npm", NPM_INSTALL],
  ["pnpm", [PNPM, "add", "--offline", TARBALL]],
  ["Bun", [BUN, "add", TARBALL]],
]) {
  test(`after an install with ${name}, the command and the library start a seat`, async (t) => {
    const project = await createConsumer(t, installCommand);
    await assertRunWorks(project, `${project.app}/node_modules/.bin/pi-retry-control`);
    const launcher = writeFile(`${project.app}/launch.js`, LAUNCHER);
    await assertGated(project, await project.runLauncher(process.execPath, launcher));
  });
}

for (const [name, runtime] of [
  ["tsx", [process.execPath, `${BIN}/tsx`]],
  ["Bun", [BUN]],
]) {
  test(`a launcher under ${name} prepares a seat`, async (t) => {
    const project = await createConsumer(t, NPM_INSTALL);
    await assertGated(
      project,
      await project.runLauncher(...runtime, writeFile(`${project.app}/launch.ts`, LAUNCHER)),
    );
  });
}

for (const [name, banner] of [
  ["with", BANNER],
  ["without", ""],
]) {
  test(`the root, /gate and /launch work from a bundle ${name} a require banner`, async (t) => {
    const project = await createConsumer(t, NPM_INSTALL);
    const { app } = project;
    const launcher = await buildBundle(app, LAUNCHER, `${app}/out/index.js`, banner);
    const { env } = await project.runLauncher(process.execPath, launcher);
    delete env.COTAL_PI_RETRY_CONTROL_ADDON;
    await assertGated(project, {
      env,
      args: ["-e", await buildBundle(app, EXTENSION, `${app}/out/standalone.js`, banner)],
    });
  });
}

test("a bundled gate in extensions/ is inert in plain Pi, and needs the addon in a seat", async (t) => {
  const project = await createConsumer(t, NPM_INSTALL);
  const { app, sandbox, countRequests } = project;
  await buildBundle(app, EXTENSION, `${sandbox.operatorDir}/extensions/cotal.js`);
  const unmanaged = await countRequests({ env: sandbox.env, args: [] });
  assert.equal(unmanaged.requests, 4);
  assert.doesNotMatch(unmanaged.stderr, /pi connector/);

  const { env } = await project.runLauncher(
    process.execPath,
    writeFile(`${app}/launch.js`, LAUNCHER),
  );
  await assertGated(project, { env, args: [] });

  for (const [addonPath, ...fragments] of [
    [undefined, "cannot find the pi-retry-control package", "prepareSeat"],
    ["/missing.node", '"/missing.node" is missing', "reinstall"],
    [
      writeFile(`${sandbox.dir}/text.node`, "not a binary"),
      "cannot load the native addon",
      "reinstall",
    ],
  ]) {
    const { requests, status, stderr } = await countRequests({
      env: { ...env, COTAL_PI_RETRY_CONTROL_ADDON: addonPath },
      args: [],
    });
    assert.equal(requests, 0);
    assertSigterm(status);
    assertIncludes(stderr, ...fragments);
  }
});

test("Pi under Bun, and Pi compiled by Bun, load the gate", async (t) => {
  const project = await createConsumer(t, NPM_INSTALL);
  const { app, sandbox } = project;
  const launch = await project.runLauncher(
    process.execPath,
    writeFile(`${app}/launch.js`, LAUNCHER),
  );
  await assertGated(project, launch, [BUN, PI_CLI]);

  const [dist, out] = [path.dirname(PI_CLI), `${sandbox.dir}/compiled`];
  await runSuccessfully(
    [BUN, "build", "--compile", `${dist}/bun/cli.js`, "--outfile", `${out}/pi`],
    {
      cwd: sandbox.dir,
      env: sandbox.env,
    },
  );
  fs.cpSync(`${dist}/../package.json`, `${out}/package.json`);
  fs.cpSync(`${dist}/modes/interactive/theme`, `${out}/theme`, { recursive: true });
  await assertGated(project, launch, [`${out}/pi`]);
  await buildBundle(app, EXTENSION, `${sandbox.operatorDir}/extensions/cotal.js`);
  await assertGated(project, { ...launch, args: [] }, [`${out}/pi`]);
});

for (const [name, injectFault, code, cause] of [
  [
    "another OS",
    () => 'Object.defineProperty(process, "platform", { value: "darwin" });',
    "PLATFORM",
    "darwin",
  ],
  [
    "another architecture",
    () => 'Object.defineProperty(process, "arch", { value: "s390x" });',
    "PLATFORM",
    "s390x",
  ],
  ["a missing addon", (addonPath) => fs.rmSync(addonPath), "ADDON_MISSING", "is missing"],
  [
    "a glibc that is too old",
    (addonPath) => {
      fs.writeFileSync(
        addonPath,
        fs.readFileSync(addonPath, "latin1").replace(/GLIBC_2\.(?=\d\d)/, "GLIBC_9."),
        "latin1",
      );
    },
    "ADDON_LOAD",
    "GLIBC_9.",
  ],
  [
    "an addon from another release",
    (addonPath) => {
      fs.writeFileSync(
        addonPath,
        fs.readFileSync(addonPath, "latin1").replaceAll("INTERFACE", "ELSEWHERE"),
        "latin1",
      );
    },
    "ADDON_LOAD",
    "another release",
  ],
]) {
  test(`with ${name}, import and unmanaged use succeed, and the first addon call throws ERR_PI_${code}`, async (t) => {
    const { app, packageDir, runLauncher } = await createConsumer(t, NPM_INSTALL);
    const script = `${injectFault(fs.globSync(`${packageDir}/*.node`)[0]) ?? ""}
      const root = await import("pi-retry-control");
      await import("pi-retry-control/launch");
      (await import("pi-retry-control/extension")).default(undefined);
      const check = (env) => root.checkManagedRetryOff(env, { cwd: "/" }, root.PI_VERSION);
      try {
        root.seatAgentRoot({ HOME: "/h" });
      } catch ({ code, message }) {
        console.log(JSON.stringify([check({}), check({ COTAL_PI_AGENT_DIR: "" }), code, message]));
      }`;
    const [unmanaged, managed, thrown, reason] = await runLauncher(
      process.execPath,
      writeFile(`${app}/use.js`, script),
    );
    assert.deepEqual(
      [unmanaged, managed, thrown],
      [{ ok: true }, { ok: false, reason }, `ERR_PI_${code}`],
    );
    assertIncludes(reason, "pi connector: ", cause);
  });
}
