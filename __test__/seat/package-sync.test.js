// A seat shares npm/ and git/ with the operator, and never makes Pi revert the operator's changes.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { getAddon } from "../../dist/addon.js";
import {
  setProcessEnv,
  readJson,
  createSandbox,
  snapshotTree,
  writeFile,
} from "../support/index.js";
import { SDKS } from "../support/resource-parity.js";

const installPackage = (sandbox, name, version) =>
  writeFile(`${sandbox.operatorDir}/npm/node_modules/${name}/package.json`, { name, version });

function createPackageManager(sdk, { project: cwd }, agentDir) {
  const settingsManager = sdk.SettingsManager.create(cwd, agentDir);
  return new sdk.DefaultPackageManager({ cwd, agentDir, settingsManager });
}

/** The sources that Pi would install as it starts in the seat. */
async function listMissingPackages(sdk, sandbox) {
  const sources = [];
  await createPackageManager(sdk, sandbox, sandbox.seatDir).resolve(
    async (source) => sources.push(source) && "skip",
  );
  return sources;
}

const SEEDED = ["npm:a@1.0.0", { source: "npm:@s/b@^1", skills: [] }, "npm:own@1.0.0"];

for (const [description, operator, expected] of [
  [
    "pins another version",
    { packages: ["npm:@s/b@^2", "npm:a@2.0.0", "npm:a@3"] },
    ["a@2.0.0", "@s/b@^2"],
  ],
  ["drops the versions", { packages: [{ source: "npm:a" }, "npm:@s/b"] }, ["a", "@s/b"]],
  [
    "keeps the old list under another key",
    { off: SEEDED, packages: ["npm:a", "npm:@s/b"] },
    ["a", "@s/b"],
  ],
  [
    "repeats the key after the old list",
    `${JSON.stringify({ packages: SEEDED }, null, 2).slice(0, -1)},"packages":["npm:a","npm:@s/b"]}`,
    ["a", "@s/b"],
  ],
  [
    "breaks the file after the old list",
    JSON.stringify({ theme: "seat", packages: SEEDED }, null, 2).slice(0, -1),
    ["a@2.0.0", "@s/b@2.1.0"],
  ],
  ["has a malformed file", "{", ["a@2.0.0", "@s/b@2.1.0"]],
]) {
  test(`when the operator upgrades and ${description}, a relaunch updates only the package versions`, async (t) => {
    const sandbox = createSandbox(t);
    setProcessEnv(t, { ...sandbox.env, PI_OFFLINE: undefined });
    for (const name of ["a", "@s/b", "own"]) installPackage(sandbox, name, "1.0.0");
    writeFile(sandbox.operatorFile, { theme: "seat", packages: SEEDED });
    sandbox.converge();

    installPackage(sandbox, "a", "2.0.0");
    installPackage(sandbox, "@s/b", "2.1.0");
    writeFile(sandbox.operatorFile, operator);
    const before = snapshotTree(sandbox.operatorDir);
    for (const sdk of Object.values(SDKS))
      assert.equal((await listMissingPackages(sdk, sandbox)).length, 2);
    sandbox.converge();
    for (const sdk of Object.values(SDKS))
      assert.deepEqual(await listMissingPackages(sdk, sandbox), []);

    const [a, b] = expected.map((spec) => `npm:${spec}`);
    assert.deepEqual(readJson(sandbox.seatFile), {
      theme: "seat",
      packages: [a, { source: b, skills: [] }, "npm:own@1.0.0"],
      retry: { enabled: false },
    });
    assert.deepEqual(snapshotTree(sandbox.operatorDir), before);
  });
}

test("a malformed operator file changes nothing in a seat whose versions are installed or absent", (t) => {
  const sandbox = createSandbox(t);
  installPackage(sandbox, "a", "1.0.0");
  writeFile(sandbox.operatorFile, { packages: SEEDED });
  sandbox.converge();
  const before = snapshotTree(sandbox.seatDir);
  writeFile(sandbox.operatorFile, "{");
  sandbox.converge();
  assert.deepEqual(snapshotTree(sandbox.seatDir), before);
});

const GIT = [
  "git:github.com/o/a",
  "git:git@example.org:o/b.git@v1",
  "https://user@example.org:8443/o/c.git",
  "ssh://git@example.org/o/d@v1",
  "git:github:o/e@v1",
  "git:o/f",
  "git:localhost/o/h",
];

for (const [version, sdk] of Object.entries(SDKS)) {
  for (const [when, syncPackages] of [
    ["a launch", (sandbox) => sandbox.converge()],
    ["a reload", (sandbox) => new (getAddon().LaunchState)(sandbox.managedEnv).syncPackages()],
  ]) {
    test(`${version}: ${when} reinstalls no package that the operator has removed`, async (t) => {
      const sandbox = createSandbox(t);
      setProcessEnv(t, { ...sandbox.env, PI_OFFLINE: undefined });
      const manager = createPackageManager(sdk, sandbox, sandbox.operatorDir);
      const dirs = GIT.map((source) =>
        manager.getGitInstallPath(manager.parseSource(source), "user"),
      );
      for (const dir of dirs) fs.mkdirSync(dir, { recursive: true });
      installPackage(sandbox, "own", "1.0.0");
      const [kept, removed] = [
        ["npm:own", "./local", "npm:pending"],
        ["npm:b", { source: "npm:c@1" }],
      ];
      writeFile(sandbox.operatorFile, {
        packages: [...removed, ...kept, ...GIT, "git:example.org/o/moved@v1"],
      });
      sandbox.converge();

      writeFile(sandbox.operatorFile, {
        packages: ["npm:pending", "https://example.org/o/moved@v2"],
      });
      syncPackages(sandbox);
      assert.deepEqual(readJson(sandbox.seatFile).packages, [
        ...kept,
        ...GIT,
        "git:example.org/o/moved@v1",
      ]);
      for (const dir of dirs) fs.rmSync(dir, { recursive: true });
      syncPackages(sandbox);
      assert.deepEqual(await listMissingPackages(sdk, sandbox), [
        "npm:pending",
        "git:example.org/o/moved@v1",
      ]);
    });
  }
}

const HOSTS = [
  "github.com",
  "www.github.com",
  "GitHub.com",
  "gist.github.com",
  "gitlab.com",
  "bitbucket.org",
  "git.sr.ht",
  "example.org",
  "localhost",
];
const PREFIXES = [
  ...HOSTS.flatMap((host) => [
    `https://${host}/`,
    `git:ssh://git@${host}:22/`,
    `git:${host}/`,
    `git:git@${host}:`,
  ]),
  "git:",
  "git: ",
  "git:github:",
  "git:gitlab:",
  "git:bitbucket:",
  "git:gist:",
];
const SUFFIXES = [
  "",
  ".git",
  "/",
  "@v1",
  ".git#v1",
  "@feature/x",
  "/tree/dev",
  "/sub",
  "?x=1",
  "%41",
  "/../q",
];
const GIT_SOURCES = PREFIXES.flatMap((start) => SUFFIXES.map((end) => `${start}u/r${end}`));

for (const [version, sdk] of Object.entries(SDKS)) {
  test(`${version}: an installed or listed git package is kept for every source format`, (t) => {
    const sandbox = createSandbox(t, "/dev/shm");
    const manager = createPackageManager(sdk, sandbox, sandbox.operatorDir);
    const byDir = Map.groupBy(
      GIT_SOURCES.filter((source) => manager.parseSource(source).type === "git"),
      (source) => manager.getGitInstallPath(manager.parseSource(source), "user"),
    );
    const convergePackages = (seatPackages, listed) => {
      writeFile(sandbox.seatFile, { packages: seatPackages });
      writeFile(sandbox.operatorFile, { packages: listed });
      sandbox.converge();
      return readJson(sandbox.seatFile).packages;
    };
    let removedCount = 0;
    for (const [dir, sources] of byDir) {
      for (const listed of sources)
        assert.deepEqual(convergePackages(sources, [listed]), sources, listed);
      fs.mkdirSync(dir, { recursive: true });
      assert.deepEqual(convergePackages(sources, []), sources);
      fs.rmSync(`${sandbox.operatorDir}/git`, { recursive: true });
      removedCount += sources.length - convergePackages(sources, []).length;
    }
    assert.ok(removedCount > 50, `only ${removedCount} sources were removed`);
  });
}

test("an operator file that a first launch would reject removes no package", (t) => {
  const sandbox = createSandbox(t);
  writeFile(sandbox.operatorFile, { packages: ["npm:a", GIT[0]] });
  sandbox.converge();
  const before = snapshotTree(sandbox.seatDir);
  for (const text of ["{", "", { apiKeys: {} }, { sessionDir: "s" }, { skills: ["a/../../b"] }]) {
    writeFile(sandbox.operatorFile, text);
    sandbox.converge();
    assert.deepEqual(snapshotTree(sandbox.seatDir), before);
  }
  writeFile(sandbox.operatorFile, {});
  sandbox.converge();
  assert.deepEqual(readJson(sandbox.seatFile).packages, []);
});
