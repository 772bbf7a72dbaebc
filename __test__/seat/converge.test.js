// The files that convergeSeatAgentDir creates at a first launch and preserves at a relaunch.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { convergeSeatAgentDir } from "pi-retry-control";

import {
  NEWER_PI_FILES,
  LINKED_DIRS,
  LINKED_FILES,
  SEAT_ENTRY_NAMES,
  runAsPlainUser,
  hasEntry,
  getFileMode,
  assertCheckPasses,
  readText,
  readJson,
  createSandbox,
  createConvergedSandbox,
  snapshotTree,
  createSymlink,
  writeFile,
} from "../support/index.js";

test("a first launch seeds the settings, links every name and does not modify the operator's file", (t) => {
  const sandbox = createSandbox(t);
  const settings = {
    theme: "dark",
    retry: { enabled: true, maxRetries: 7, provider: { maxRetries: 2 } },
  };
  const before = readText(writeFile(sandbox.operatorFile, settings));
  sandbox.converge();

  assert.deepEqual(readJson(sandbox.seatFile), {
    ...settings,
    retry: { ...settings.retry, enabled: false },
  });
  assert.equal(readText(sandbox.operatorFile), before);
  assert.deepEqual(fs.readdirSync(sandbox.seatDir), SEAT_ENTRY_NAMES);
  for (const name of [...LINKED_FILES, ...LINKED_DIRS, ...NEWER_PI_FILES]) {
    assert.equal(fs.readlinkSync(`${sandbox.seatDir}/${name}`), `${sandbox.operatorDir}/${name}`);
  }
  assert.deepEqual(
    fs.readdirSync(sandbox.operatorDir),
    [...LINKED_DIRS, "settings.json"].toSorted(),
  );
});

for (const umask of [0o000, 0o022, 0o277, 0o777]) {
  test(`modes are 0700 and 0600 under umask ${umask.toString(8)}`, (t) => {
    const sandbox = createSandbox(t);
    runAsPlainUser(sandbox, () => {
      const before = process.umask(umask);
      try {
        sandbox.converge();
      } finally {
        process.umask(before);
      }
    });
    const paths = [
      sandbox.env.XDG_STATE_HOME,
      sandbox.seatRoot,
      sandbox.seatDir,
      `${sandbox.operatorDir}/sessions`,
    ];
    assert.deepEqual(
      [...paths, sandbox.seatFile].map(getFileMode),
      [0o700, 0o700, 0o700, 0o700, 0o600],
    );
  });
}

test("an existing root and seat get mode 0700, and their parent's mode is unchanged", (t) => {
  const sandbox = createConvergedSandbox(t);
  const dirs = [sandbox.env.XDG_STATE_HOME, sandbox.seatRoot, sandbox.seatDir];
  for (const dir of dirs) fs.chmodSync(dir, 0o755);
  sandbox.converge();
  assert.deepEqual(dirs.map(getFileMode), [0o755, 0o700, 0o700]);
});

for (const [before, after] of [
  ["{}", '{"retry": { "enabled": false }}'],
  ['{\r\n\t"a": 1e999\r\n}\r\n', '{\r\n\t"a": 1e999,\r\n\t"retry": { "enabled": false }\r\n}\r\n'],
  [
    '{"retry":null,"n":12345678901234567890}',
    '{"retry":{ "enabled": false },"n":12345678901234567890}',
  ],
  ['{"retry":{"maxRetries":7}}', '{"retry":{"maxRetries":7,"enabled": false}}'],
  ['{"\\u0072etry" : {"enabled" : 1} }', '{"\\u0072etry" : {"enabled" : false} }'],
  [
    '{"retry":1,"retry":{"enabled":false,"enabled":0}}',
    '{"retry":1,"retry":{"enabled":false,"enabled":false}}',
  ],
  ['{"a":"\xff\\ud800","retry":{}}', '{"a":"\xff\\ud800","retry":{"enabled": false}}'],
  ['\xef\xbb\xbf{"retry":{"enabled":false}}', '{"retry":{"enabled":false}}'],
]) {
  test(`${JSON.stringify(before)} becomes ${JSON.stringify(after)}`, (t) => {
    const sandbox = createSandbox(t);
    for (const file of [sandbox.operatorFile, sandbox.seatFile]) {
      writeFile(file, Buffer.from(before, "latin1"));
      sandbox.converge();
      assert.equal(fs.readFileSync(sandbox.seatFile, "latin1"), after);
    }
  });
}

test("a relaunch changes nothing in a passing seat", (t) => {
  const sandbox = createConvergedSandbox(t);
  writeFile(`${sandbox.seatDir}/pi-debug.log`, "kept");
  const listInodes = () =>
    [".", ...fs.readdirSync(sandbox.seatDir)].map((name) => {
      const { ino, ctimeNs } = fs.lstatSync(`${sandbox.seatDir}/${name}`, { bigint: true });
      return [name, ino, ctimeNs];
    });
  const before = [listInodes(), snapshotTree(sandbox.dir)];
  sandbox.converge();
  assert.deepEqual([listInodes(), snapshotTree(sandbox.dir)], before);
});

test("a seat-local edit survives a relaunch, with retry off again", (t) => {
  const sandbox = createConvergedSandbox(t);
  writeFile(sandbox.operatorFile, { theme: "operator" });
  writeFile(sandbox.seatFile, { theme: "seat", retry: { enabled: true, maxRetries: 1 } });
  sandbox.converge();
  assert.deepEqual(readJson(sandbox.seatFile), {
    theme: "seat",
    retry: { enabled: false, maxRetries: 1 },
  });
  assert.deepEqual(fs.readdirSync(sandbox.seatDir), SEAT_ENTRY_NAMES);
  assert.equal(getFileMode(sandbox.seatFile), 0o600);
});

for (const edit of ["{", { apiKeys: {} }, { sessionDir: "s" }, { extensions: ["x/../../e.ts"] }]) {
  test(`a later operator file of ${JSON.stringify(edit)} changes nothing at a relaunch`, (t) => {
    const sandbox = createConvergedSandbox(t);
    const before = snapshotTree(sandbox.seatDir);
    writeFile(sandbox.operatorFile, edit);
    writeFile(`${sandbox.operatorDir}/oauth.json`, {});
    sandbox.converge();
    assert.deepEqual(snapshotTree(sandbox.seatDir), before);
  });
}

for (const [settings, links] of [
  [{ extensions: ["mine/x.ts"] }, ["mine"]],
  [{ packages: [{ source: " ./p/q " }, "npm:x", "git:h/r", "https://h/r"] }, ["p"]],
  [{ themes: ["..foo/t.json", "a/../b/t.json"], prompts: ["-off/p.md"] }, ["..foo", "b", "off"]],
  [{ skills: { customDirectories: ["old"] } }, ["old"]],
  [
    { extensions: ["file:///outside/e.ts", "/abs/e.ts", "~/e.ts", "../e.ts", "./../e.ts", "."] },
    [],
  ],
  [{ extensions: ["-builtin:mcp", "+builtin:codemode"] }, []],
  [{ skills: ["!*-draft", "dir/*.md", "!{a,b}"] }, []],
  [{ extensions: ["settings.json.lock/x.ts", "hooks/x.ts", "a\0b", "n".repeat(256)] }, []],
  [{ extensions: "not a list", skills: [1, null, [], {}], packages: null }, []],
]) {
  test(`the seat's ${JSON.stringify(settings).slice(0, 90)} links ${links.join() || "nothing"}`, (t) => {
    const sandbox = createConvergedSandbox(t);
    writeFile(sandbox.seatFile, settings);
    sandbox.converge();
    assert.deepEqual(fs.readdirSync(sandbox.seatDir), [...SEAT_ENTRY_NAMES, ...links].toSorted());
    for (const name of links) {
      assert.equal(fs.readlinkSync(`${sandbox.seatDir}/${name}`), `${sandbox.operatorDir}/${name}`);
    }
  });
}

test("a link with a wrong target is replaced", (t) => {
  const sandbox = createConvergedSandbox(t);
  writeFile(sandbox.seatFile, { extensions: ["mine/x.ts"] });
  for (const name of ["auth.json", "mine"]) createSymlink("/wrong", `${sandbox.seatDir}/${name}`);
  sandbox.converge();
  for (const name of ["auth.json", "mine"]) {
    assert.equal(fs.readlinkSync(`${sandbox.seatDir}/${name}`), `${sandbox.operatorDir}/${name}`);
  }
  assert.deepEqual(fs.readdirSync(sandbox.seatDir), [...SEAT_ENTRY_NAMES, "mine"].toSorted());
});

test("converging a second seat does not modify the first", (t) => {
  const sandbox = createConvergedSandbox(t);
  const before = snapshotTree(sandbox.seatDir);
  writeFile(sandbox.operatorFile, { theme: "new" });
  convergeSeatAgentDir(`${sandbox.seatRoot}/second/`, `${sandbox.operatorDir}/`);
  assert.deepEqual(snapshotTree(sandbox.seatDir), before);
  assert.equal(readJson(`${sandbox.seatRoot}/second/settings.json`).theme, "new");
  assert.equal(fs.readlinkSync(`${sandbox.seatRoot}/second/tmp`), `${sandbox.operatorDir}/tmp`);
});

test("removing a seat preserves the operator's files", (t) => {
  const sandbox = createConvergedSandbox(t);
  writeFile(`${sandbox.seatDir}/sessions/kept.jsonl`, "kept");
  const before = snapshotTree(sandbox.operatorDir);
  fs.rmSync(sandbox.seatDir, { recursive: true });
  assert.deepEqual(snapshotTree(sandbox.operatorDir), before);
  assert.ok(hasEntry(`${sandbox.operatorDir}/sessions/kept.jsonl`));
});

test("a seat as 0.1.0 stored it opens unchanged, with a pattern that a first launch rejects", (t) => {
  const sandbox = createSandbox(t);
  const extensions = [
    "!**/.pi/*/extensions/off.ts",
    `!${sandbox.seatDir}/extensions/off.ts`,
    "mine/x.ts",
  ];
  writeFile(sandbox.seatFile, { extensions, packages: ["npm:a@1.0.0"], retry: { enabled: false } });
  writeFile(`${sandbox.seatDir}/own/state`, "kept");
  for (const name of [
    ...LINKED_FILES,
    ...LINKED_DIRS,
    ...NEWER_PI_FILES,
    "mine",
    "web-search-cache",
  ])
    createSymlink(`${sandbox.operatorDir}/${name}`, `${sandbox.seatDir}/${name}`);
  fs.chmodSync(sandbox.seatDir, 0o700);
  const before = snapshotTree(sandbox.seatDir);
  sandbox.converge();
  assert.deepEqual(snapshotTree(sandbox.seatDir), before);
  assertCheckPasses(sandbox.check());
});

test("an empty seat file is seeded again", (t) => {
  const sandbox = createConvergedSandbox(t);
  writeFile(sandbox.operatorFile, { theme: "dark" });
  writeFile(sandbox.seatFile, "");
  sandbox.converge();
  assert.deepEqual(readJson(sandbox.seatFile), { theme: "dark", retry: { enabled: false } });
});
