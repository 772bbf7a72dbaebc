// A rejected launch names the cause, quotes no value from the file, and modifies nothing.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { convergeSeatAgentDir } from "pi-retry-control";

import {
  setProcessEnv,
  hasEntry,
  readText,
  readJson,
  assertThrowsCode,
  createSandbox,
  createConvergedSandbox,
  snapshotTree,
  createSymlink,
  writeFile,
} from "../support/index.js";

const BAD_SETTINGS = [
  [
    { apiKeys: { a: "secret" } },
    "LEGACY_CREDENTIALS",
    "run pi once to migrate them into auth.json",
  ],
  [{ sessionDir: "secret" }, "SESSION_DIR", "sessionDir"],
  [{ sessionDir: "/secret" }, "SESSION_DIR", "sessionDir"],
  [{ extensions: ["ok.ts", "secret/../../e.ts"] }, "ENTRY", "extensions[1]"],
  [{ skills: ["-secret/../../e"] }, "ENTRY", "escapes"],
  [{ packages: [{ source: "file://secret%" }] }, "ENTRY", "malformed file: URL"],
  [{ extensions: ["file://bad%"] }, "ENTRY", "malformed file: URL"],
  ['["secret"]', "SETTINGS_SYNTAX", "is not a JSON object"],
  ["null", "SETTINGS_SYNTAX", "is not a JSON object"],
  ['{"key": secret}', "SETTINGS_SYNTAX", "line 1, column 9: expected value"],
  ['{\n  "é": 1 // secret\n}', "SETTINGS_SYNTAX", "line 2, column 10: a comment"],
  [
    '{\n  "a": [1, ],\n  "b": "secret"\n}',
    "SETTINGS_SYNTAX",
    "line 2, column 12: a trailing comma",
  ],
  ['{\r\n  "a": "secret",\r\n}', "SETTINGS_SYNTAX", "line 3, column 1: a trailing comma"],
  ["{'a': 'secret'}", "SETTINGS_SYNTAX", "line 1, column 2: a single quote"],
  ['{"a": "secret', "SETTINGS_SYNTAX", "the text ends too soon"],
];

for (const [settings, code, cause] of BAD_SETTINGS) {
  test(`an operator file of ${JSON.stringify(settings)} is rejected until it is fixed`, (t) => {
    const sandbox = createSandbox(t);
    writeFile(sandbox.operatorFile, settings);
    const before = snapshotTree(sandbox.dir);
    const message = assertThrowsCode(
      () => sandbox.converge(),
      `ERR_PI_${code}`,
      sandbox.operatorFile,
      cause,
    );
    assert.doesNotMatch(message, /secret/);
    assert.deepEqual(snapshotTree(sandbox.dir), before);

    writeFile(sandbox.operatorFile, { theme: "fixed" });
    sandbox.converge();
    assert.equal(readJson(sandbox.seatFile).theme, "fixed");
  });

  test(`a seat file of ${JSON.stringify(settings)} is rejected and preserved`, (t) => {
    const sandbox = createConvergedSandbox(t);
    writeFile(sandbox.seatFile, settings);
    const before = snapshotTree(sandbox.dir);
    const message = assertThrowsCode(
      () => sandbox.converge(),
      `ERR_PI_${code}`,
      sandbox.seatFile,
      cause,
    );
    assert.doesNotMatch(message, /secret/);
    assert.deepEqual(snapshotTree(sandbox.dir), before);
  });
}

test("a blank seat file is malformed, not empty", (t) => {
  const sandbox = createConvergedSandbox(t);
  writeFile(sandbox.seatFile, "\n");
  assertThrowsCode(() => sandbox.converge(), "ERR_PI_SETTINGS_SYNTAX", sandbox.seatFile);
  assert.equal(readText(sandbox.seatFile), "\n");
});

test("oauth.json is rejected at a first launch", (t) => {
  const sandbox = createSandbox(t);
  const file = writeFile(`${sandbox.operatorDir}/oauth.json`, {});
  assertThrowsCode(
    () => sandbox.converge(),
    "ERR_PI_LEGACY_CREDENTIALS",
    file,
    "run pi once to migrate them into auth.json",
  );
  assert.equal(hasEntry(sandbox.seatFile), false);
});

for (const [pathKey, kind] of [
  ["seatRoot", "dir"],
  ["seatDir", "dir"],
  ["seatFile", "file"],
]) {
  test(`a symlink as the ${pathKey} is rejected, and its target is untouched`, (t) => {
    const sandbox = createSandbox(t);
    const file = writeFile(`${sandbox.dir}/outside/settings.json`, { retry: null });
    createSymlink(kind === "dir" ? `${sandbox.dir}/outside` : file, sandbox[pathKey]);
    const before = snapshotTree(`${sandbox.dir}/outside`);
    assertThrowsCode(
      () => sandbox.converge(),
      "ERR_PI_UNSAFE_PATH",
      `"${sandbox[pathKey]}": it is a symlink`,
    );
    assert.deepEqual(snapshotTree(`${sandbox.dir}/outside`), before);
  });

  test(`the wrong kind of entry as the ${pathKey} is rejected`, (t) => {
    const sandbox = createSandbox(t);
    writeFile(kind === "dir" ? sandbox[pathKey] : `${sandbox[pathKey]}/inner`, "kept");
    const expectedError = kind === "dir" ? "not a directory" : "not a regular file";
    assertThrowsCode(
      () => sandbox.converge(),
      "ERR_PI_UNSAFE_PATH",
      `"${sandbox[pathKey]}": it is ${expectedError}`,
    );
  });
}

for (const realEntry of ["sessions/kept", "auth.json"]) {
  test(`a real ${realEntry} at a linked name is rejected and preserved`, (t) => {
    const sandbox = createSandbox(t);
    writeFile(`${sandbox.seatDir}/${realEntry}`, "kept");
    assertThrowsCode(
      () => sandbox.converge(),
      "ERR_PI_LINK_BLOCKED",
      `${sandbox.seatDir}/${realEntry.split("/")[0]}`,
    );
    assert.equal(readText(`${sandbox.seatDir}/${realEntry}`), "kept");
  });
}

test("paths that would create dangling or self-referring symlinks are rejected", (t) => {
  const sandbox = createSandbox(t);
  writeFile(sandbox.operatorFile, { retry: { enabled: true } });
  const alias = createSymlink(sandbox.operatorDir, `${sandbox.dir}/alias`);
  const dangling = createSymlink(sandbox.seatDir, `${sandbox.dir}/dangling`);
  setProcessEnv(t, sandbox.env, sandbox.project);
  const before = snapshotTree(sandbox.dir);
  for (const [seatDir, operatorDir, code, fragment] of [
    ["seat/dir", sandbox.operatorDir, "PATH_RELATIVE", "seatDir"],
    [sandbox.seatDir, "agent", "PATH_RELATIVE", "operatorDir"],
    [sandbox.seatDir, "", "PATH_RELATIVE", "operatorDir"],
    [sandbox.operatorDir, `${sandbox.operatorDir}/.`, "OPERATOR_IS_SEAT", sandbox.operatorDir],
    [sandbox.operatorDir, alias, "OPERATOR_IS_SEAT", alias],
    [sandbox.seatDir, `${sandbox.seatDir}/extensions`, "OPERATOR_IS_SEAT", sandbox.seatDir],
    [sandbox.seatDir, dangling, "UNSAFE_PATH", dangling],
  ]) {
    assertThrowsCode(() => convergeSeatAgentDir(seatDir, operatorDir), `ERR_PI_${code}`, fragment);
  }
  assert.deepEqual(snapshotTree(sandbox.dir), before);
});

test("a seat root with mode 1777 is rejected and unchanged", (t) => {
  const sandbox = createSandbox(t);
  fs.mkdirSync(sandbox.seatRoot, { recursive: true });
  fs.chmodSync(sandbox.seatRoot, 0o1777);
  const before = snapshotTree(sandbox.seatRoot);
  assertThrowsCode(
    () => sandbox.converge(),
    "ERR_PI_UNSAFE_PATH",
    sandbox.seatRoot,
    "shared with other users",
  );
  assert.deepEqual(snapshotTree(sandbox.seatRoot), before);
});

test("control characters in a path are escaped in the error message", (t) => {
  const sandbox = createSandbox(t, undefined, "a\u001b[2J\n\u202e");
  writeFile(sandbox.operatorFile, "{");
  assertThrowsCode(() => sandbox.converge(), "ERR_PI_SETTINGS_SYNTAX", "a\\u001b[2J\\u000a\\u202e");
});
