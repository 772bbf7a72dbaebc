// Pi resolves the same resources from a seat's settings as from the operator's.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { convergeSeatAgentDir } from "pi-retry-control";

import {
  SEAT_ENTRY_NAMES,
  runAsPlainUser,
  setProcessEnv,
  hasEntry,
  getFileMode,
  assertCheckPasses,
  readText,
  readJson,
  assertThrowsCode,
  createSandbox,
  createConvergedSandbox,
  snapshotTree,
  createSymlink,
  writeFile,
} from "../support/index.js";
import { SDKS, assertParity } from "../support/resource-parity.js";

const AGENT = "home/.pi/agent";

// Each case: a name, the files (of which only the first must load), and a function from the
// operator's dir to the settings.
for (const [name, files, settings, loaded] of [
  [
    "a package above the agent dir",
    ["home/pkg/extensions/on.ts"],
    () => ({ packages: ["../../pkg"] }),
  ],
  [
    "an entry that leaves and re-enters the agent dir",
    [`${AGENT}/mine/on.md`],
    () => ({ prompts: ["./../agent/mine"] }),
  ],
  [
    "an entry under a seat-local name",
    [`${AGENT}/hooks/on.ts`],
    () => ({ extensions: ["hooks/on.ts"] }),
  ],
  [
    "an entry under the lock's name",
    [`${AGENT}/settings.json.d/on.ts`],
    () => ({ extensions: ["settings.json.d"] }),
  ],
  ["the agent dir itself", [`${AGENT}/on.ts`], () => ({ extensions: ["."] })],
  [
    "legacy skills",
    [`${AGENT}/old/on/SKILL.md`],
    () => ({ skills: { customDirectories: ["old"] } }),
  ],
  [
    "a glob",
    [`${AGENT}/skills/on/SKILL.md`, `${AGENT}/skills/a-draft/SKILL.md`],
    () => ({ skills: ["!*-draft"] }),
  ],
  ...["-", "!"].map((prefix) => [
    `an absolute ${prefix} pattern`,
    [`${AGENT}/extensions/on.ts`, `${AGENT}/extensions/off.ts`],
    (dir) => ({ extensions: [`${prefix}${dir}/extensions/off.ts`] }),
  ]),
  [
    "an unanchored glob with a brace group",
    [`${AGENT}/skills/on/SKILL.md`, `${AGENT}/skills/a/draft/x/SKILL.md`],
    () => ({ skills: ["!**/{old,draft}/**"] }),
  ],
  [
    "a glob behind a literal prefix",
    [`${AGENT}/extensions/on.ts`, `${AGENT}/extensions/off.ts`],
    (dir) => ({ extensions: [`!${dir}/*/{off,old}.[tj]s`] }),
  ],
  [
    "a parent-relative pattern",
    ["home/x/on.ts", "home/x/off.ts"],
    () => ({ extensions: ["~/x", "-../../x/off.ts"] }),
  ],
  [
    "a parent-relative glob that passes the seat",
    ["home/x/on.ts", "state/off.ts"],
    () => ({ extensions: ["~/x", "../../../state/off.ts", "!../../../state/o*"] }),
  ],
  [
    "a parent-relative pattern that cannot reach ~/.agents",
    ["home/.agents/skills/on/SKILL.md"],
    () => ({ skills: ["-../../.agents/skills/on"] }),
  ],
  [
    "a relative pattern on an absolute entry",
    [`${AGENT}/x/on.ts`, `${AGENT}/x/off.ts`],
    (dir) => ({ extensions: [`${dir}/x`, "!x/off.*"] }),
  ],
  [
    "an absolute filter on an npm package",
    [
      `${AGENT}/npm/node_modules/p/extensions/on.ts`,
      `${AGENT}/npm/node_modules/p/extensions/off.ts`,
    ],
    (dir) => {
      writeFile(`${dir}/npm/node_modules/p/package.json`, { version: "1.0.0" });
      return { packages: [{ extensions: [`!${dir}/npm/**/off.ts`], source: "npm:p" }] };
    },
  ],
].map((row) => [...row, row[1][0]])) {
  test(`${name} selects the same files in the seat`, async (t) => {
    const sandbox = createSandbox(t);
    setProcessEnv(t, sandbox.env);
    for (const file of files) writeFile(`${sandbox.dir}/${file}`, "");
    const before = readText(writeFile(sandbox.operatorFile, settings(sandbox.operatorDir)));
    const enabled = await assertParity(sandbox);
    assert.deepEqual(
      enabled.map((line) => line.split(": ")[1]),
      [loaded],
    );
    assert.equal(readText(sandbox.operatorFile), before);
  });
}

for (const pattern of [
  "!**/{.pi,.omp}/agent/extensions/x.js",
  "!**/[.]pi/agent/extensions/x.js",
  "!**/{.pi/agent,other}/extensions/x.js",
  "!**/@(home|Users)/.pi/agent/extensions/x.js",
  "!**/.p[[:alpha:]]/agent/extensions/x.js",
  "!**/.p{a..z}/agent/extensions/x.js",
  "!**/pi-agent/**",
  "!/*/**/x.js",
  "!../../*/agent/extensions/x.js",
  "!{/,}**/.pi/**",
]) {
  test(`${pattern} might match an agent dir's path, and is rejected with its index`, (t) => {
    const sandbox = createSandbox(t);
    for (const [settings, entry] of [
      [{ extensions: ["a.ts", pattern] }, "extensions[1]"],
      ...(pattern.startsWith("!..")
        ? []
        : [[{ packages: [{ source: "p", skills: [pattern] }] }, "packages[0]"]]),
    ]) {
      writeFile(sandbox.operatorFile, settings);
      assertThrowsCode(
        () => sandbox.converge(),
        "ERR_PI_ENTRY",
        entry,
        sandbox.operatorFile,
        "write it relative to the agent dir",
      );
      assert.equal(hasEntry(sandbox.seatDir), false);
    }
  });
}

test("a ~ glob that includes files includes them in the seat, on the releases that expand it", async (t) => {
  const sandbox = createSandbox(t);
  setProcessEnv(t, sandbox.env);
  for (const name of ["a", "b"]) writeFile(`${sandbox.operatorDir}/mine/${name}.ts`, "");
  writeFile(sandbox.operatorFile, { extensions: ["mine", "~/.pi/agent/mine/a.?s"] });
  const counts = [];
  for (const sdk of Object.values(SDKS)) counts.push((await assertParity(sandbox, sdk)).length);
  assert.deepEqual(counts, [0, 1]);
});

test("a filter that matches the operator's path but not the seat's is rejected", (t) => {
  const sandbox = createSandbox(t);
  writeFile(sandbox.operatorFile, {
    packages: [{ source: "npm:p", skills: ["!**/node_modules/**"] }],
  });
  assertThrowsCode(() => sandbox.converge(), "ERR_PI_ENTRY", "packages[0]");
  convergeSeatAgentDir(`${sandbox.home}/.local/state/root/seat`, sandbox.operatorDir);
});

test("a package above the agent dir is rejected only if its filter covers files inside it", async (t) => {
  const sandbox = createSandbox(t);
  setProcessEnv(t, sandbox.env);
  for (const file of ["agent/extensions/x.ts", "beside/y.ts"])
    writeFile(`${sandbox.home}/.pi/${file}`, "");
  writeFile(sandbox.operatorFile, { packages: [{ source: "..", extensions: ["!x.ts"] }] });
  writeFile(`${sandbox.home}/.pi/package.json`, { pi: { extensions: ["./agent/extensions"] } });
  assertThrowsCode(() => sandbox.converge(), "ERR_PI_ENTRY", "packages[0]", "package.json");
  writeFile(`${sandbox.home}/.pi/package.json`, { pi: { extensions: ["./beside"] } });
  assert.equal((await assertParity(sandbox)).length, 2);
});

test("entries that need no rewrite are copied byte for byte", (t) => {
  const sandbox = createSandbox(t);
  const list = `[ "./a.ts"," ~/b","/c" , "file:///d","!*.md","-a/\\u0062.ts" ]`;
  const text = `{"extensions":${list},"packages":["npm:x"],"retry":{"enabled":false}}`;
  writeFile(sandbox.operatorFile, text);
  sandbox.converge();
  assert.equal(readText(sandbox.seatFile), text);
});

test("every other name is linked, at each launch, except the seat-local ones", (t) => {
  const sandbox = createConvergedSandbox(t);
  const shared = [".env", "agents", "node_modules", "sandbox.json", "with space é"];
  const local =
    "settings.json.bak auth.json.lock pi-debug.log mcp.log.1 .git hooks commands old.jsonl oauth.json";
  for (const name of [...shared, ...local.split(" ")])
    writeFile(`${sandbox.operatorDir}/${name}`, name);
  sandbox.converge();
  assert.deepEqual(fs.readdirSync(sandbox.seatDir), [...SEAT_ENTRY_NAMES, ...shared].toSorted());
  for (const name of shared) assert.equal(readText(`${sandbox.seatDir}/${name}`), name);
});

test("a name that is not UTF-8 is linked too", (t) => {
  const sandbox = createSandbox(t);
  const joinLatin1Name = (dir) =>
    Buffer.concat([Buffer.from(dir), Buffer.from("/caf\xe9", "latin1")]);
  fs.writeFileSync(joinLatin1Name(sandbox.operatorDir), "latin");
  sandbox.converge();
  assert.equal(readText(joinLatin1Name(sandbox.seatDir)), "latin");
});

test("after the operator dir moves, converge updates its own symlinks and preserves other entries", (t) => {
  const sandbox = createConvergedSandbox(t);
  writeFile(sandbox.seatFile, { extensions: ["listed/x.ts"] });
  fs.rmSync(`${sandbox.seatDir}/mcp.json`);
  for (const name of ["file", "mcp.json", "listed/x.ts"])
    writeFile(`${sandbox.seatDir}/${name}`, "own");
  createSymlink("/own/link", `${sandbox.seatDir}/link`);
  for (const name of ["file", "mcp.json", "listed", "link", "policy"])
    writeFile(`${sandbox.operatorDir}/${name}`, "");
  sandbox.converge();
  fs.renameSync(sandbox.operatorDir, `${sandbox.dir}/moved`);
  convergeSeatAgentDir(sandbox.seatDir, `${sandbox.dir}/moved`);

  for (const name of ["file", "mcp.json", "listed/x.ts"])
    assert.equal(readText(`${sandbox.seatDir}/${name}`), "own");
  assert.equal(fs.readlinkSync(`${sandbox.seatDir}/link`), "/own/link");
  assert.equal(fs.readlinkSync(`${sandbox.seatDir}/policy`), `${sandbox.dir}/moved/policy`);
});

test("commands/ fails a first launch, and a relaunch does not block its migration", (t) => {
  const sandbox = createSandbox(t);
  const [commands, prompts] = [`${sandbox.operatorDir}/commands`, `${sandbox.operatorDir}/prompts`];
  fs.mkdirSync(commands);
  assertThrowsCode(() => sandbox.converge(), "ERR_PI_LEGACY_COMMANDS", commands, "run pi once");
  fs.renameSync(commands, prompts);
  sandbox.converge();
  fs.renameSync(prompts, commands);
  sandbox.converge();
  assert.equal(hasEntry(prompts), false);
});

const DARK = { theme: "dark" };
for (const [name, setUp, expected = {}] of [
  ["an empty settings file", (sandbox) => writeFile(sandbox.operatorFile, "")],
  ["a blank settings file", (sandbox) => writeFile(sandbox.operatorFile, "\ufeff\r\n")],
  [
    "a byte order mark",
    (sandbox) => writeFile(sandbox.operatorFile, `\ufeff${JSON.stringify(DARK)}`),
    DARK,
  ],
  [
    "a dangling link at a linked dir",
    (sandbox) => createSymlink("/nowhere", `${sandbox.operatorDir}/skills`),
  ],
  ["a file at a linked dir", (sandbox) => writeFile(`${sandbox.operatorDir}/tmp`, "")],
  ["no agent dir", (sandbox) => fs.rmSync(`${sandbox.home}/.pi`, { recursive: true })],
  [
    "a link to a read-only settings file",
    (sandbox) => {
      fs.chmodSync(writeFile(`${sandbox.dir}/store/settings.json`, DARK), 0o444);
      createSymlink("../../../store/settings.json", sandbox.operatorFile);
    },
    DARK,
  ],
  ...["home", "operatorDir"].map((dir) => [
    `a symlinked ${dir}`,
    (sandbox) => {
      writeFile(sandbox.operatorFile, DARK);
      fs.renameSync(sandbox[dir], `${sandbox.dir}/real`);
      createSymlink(`${sandbox.dir}/real`, sandbox[dir]);
    },
    DARK,
  ]),
]) {
  test(`an operator with ${name} can launch`, (t) => {
    const sandbox = createSandbox(t, undefined, "a b é-");
    setUp(sandbox);
    runAsPlainUser(sandbox, () => [sandbox.converge(), sandbox.converge()]);
    assert.deepEqual(readJson(sandbox.seatFile), { ...expected, retry: { enabled: false } });
    assert.equal(getFileMode(sandbox.seatFile), 0o600);
    assertCheckPasses(sandbox.check());
  });
}

test("a read-only agent dir launches, and an unreadable settings file throws ERR_PI_IO", (t) => {
  const sandbox = createSandbox(t);
  fs.chmodSync(writeFile(sandbox.operatorFile, DARK), 0);
  fs.chmodSync(sandbox.operatorDir, 0o555);
  runAsPlainUser(sandbox, () =>
    assertThrowsCode(
      () => sandbox.converge(),
      "ERR_PI_IO",
      sandbox.operatorFile,
      "give this user access",
    ),
  );
  fs.chmodSync(sandbox.operatorFile, 0o444);
  const before = snapshotTree(sandbox.operatorDir);
  runAsPlainUser(sandbox, () => sandbox.converge());
  assert.deepEqual(snapshotTree(sandbox.operatorDir), before);
  assertCheckPasses(sandbox.check());
  fs.chmodSync(sandbox.operatorDir, 0o755);
});
