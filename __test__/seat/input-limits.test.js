// Input above a limit is rejected without being read. Input below it uses bounded memory.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import test from "node:test";

import {
  SEAT_ENTRY_NAMES,
  assertCheckFails,
  assertIncludes,
  hasEntry,
  assertCheckPasses,
  assertThrowsCode,
  createSandbox,
  createConvergedSandbox,
  createSymlink,
  writeFile,
} from "../support/index.js";
import { callInSubprocess } from "../support/subprocess-call.js";

const LIMIT = 8 << 20;
/** Node 26 maps about 560 MiB of data at startup, so the 1 GiB file does not fit under this limit. */
const MEMORY_CAP = ["prlimit", `--data=${1 << 30}`];

for (const [name, fragment, createFile] of [
  ["a 1 GiB file", "8 MiB", (file) => fs.truncateSync(writeFile(file, "{}"), 1 << 30)],
  ["a link to /dev/zero", "refusing to read", (file) => createSymlink("/dev/zero", file)],
  ["a FIFO", "not a regular file", (file) => execFileSync("mkfifo", [file])],
]) {
  for (const [fileKey, call] of [
    ["operatorFile", "converge"],
    ["seatFile", "converge"],
    ["seatFile", "check"],
    ["projectFile", "check"],
  ]) {
    test(`${name} as the ${fileKey} is rejected by ${call}`, async (t) => {
      const sandbox = fileKey === "operatorFile" ? createSandbox(t) : createConvergedSandbox(t);
      fs.rmSync(writeFile(sandbox[fileKey], ""));
      createFile(sandbox[fileKey]);
      const { value, error, growth } = await callInSubprocess(sandbox, call, MEMORY_CAP);
      assertIncludes(error?.message ?? value.reason, "pi connector: ", sandbox[fileKey], fragment);
      assert.ok(growth < LIMIT / 2, `memory grew by ${growth}`);
      assert.ok(hasEntry(sandbox[fileKey]));
    });
  }
}

test("8 MiB is accepted and one byte more is rejected", (t) => {
  const sandbox = createConvergedSandbox(t);
  const retryOff = '{"retry":{"enabled":false}}';
  for (const file of [sandbox.seatFile, sandbox.projectFile]) {
    writeFile(file, retryOff.padEnd(LIMIT + 1));
    assertCheckFails(sandbox.check(), file, "8 MiB");
    writeFile(file, retryOff.padEnd(LIMIT));
    assertCheckPasses(sandbox.check());
  }
});

test("settings that exceed the limit after rewriting are rejected and not written", (t) => {
  const sandbox = createSandbox(t);
  for (const settings of [
    "{}".padEnd(LIMIT),
    JSON.stringify({ packages: Array(1e6).fill("..") }),
  ]) {
    writeFile(sandbox.operatorFile, settings);
    assertThrowsCode(() => sandbox.converge(), "ERR_PI_LIMIT", sandbox.operatorFile);
    assert.equal(hasEntry(sandbox.seatFile), false);
  }
});

test("4,096 links from entries are accepted and 4,097 are rejected", (t) => {
  const sandbox = createSandbox(t);
  const createEntries = (count) => Array.from({ length: count }, (_, index) => `dir-${index}/x.ts`);
  writeFile(sandbox.operatorFile, { extensions: createEntries(4097) });
  assertThrowsCode(() => sandbox.converge(), "ERR_PI_LIMIT", sandbox.operatorFile, "4096");
  assert.equal(hasEntry(sandbox.seatDir), false);
  writeFile(sandbox.operatorFile, {
    extensions: createEntries(4096),
    skills: [...createEntries(4096), "skills/x"],
  });
  sandbox.converge();
  assert.equal(fs.readdirSync(sandbox.seatDir).length, SEAT_ENTRY_NAMES.length + 4096);
});

const GROUP = `{${Array.from({ length: 40 }, (_, index) => `a${index}`)}}`;
for (const [name, patterns, code] of [
  ["ten brace groups", [`**/${"{*,*,*,*,*,*,*,*}".repeat(10)}!`]],
  ["100 of three brace groups", Array(100).fill(`!**/${GROUP.repeat(3)}/x.ts`)],
  ["a group of stars", [`!**/{${"*e*e*e*e*e*x,".repeat(4000)}x}/x.ts`]],
  ["7 MB", [`!${"../".repeat(6)}${"**/*/".repeat(1_400_000)}`], "ERR_PI_LIMIT"],
]) {
  test(`a pattern of ${name} takes under 2 s of CPU and 16 MiB`, async (t) => {
    const sandbox = createSandbox(t);
    writeFile(sandbox.operatorFile, { themes: patterns });
    const { error, growth } = await callInSubprocess(sandbox, "converge", [
      ...MEMORY_CAP,
      "--cpu=2",
    ]);
    assert.equal(error?.code, code, error?.message);
    assert.ok(growth < 2 * LIMIT, `memory grew by ${growth}`);
  });
}

const SIZE = 4 << 20;
for (const [shape, text] of Object.entries({
  "one string": `{"a":"${"x".repeat(SIZE)}"}`,
  "many members": `{${'"":0,'.repeat(SIZE / 5)}"a":0}`,
  "deep nesting": `{"a":${"[".repeat(SIZE / 2)}${"]".repeat(SIZE / 2)}}`,
  "many entries": `{"skills":["../x",${'"a",'.repeat(SIZE / 4)}"!b"]}`,
  "many path segments": `{"skills":["${"a/".repeat(SIZE / 2)}."]}`,
  "a long URL": `{"skills":["file:///${"a/".repeat(SIZE / 8)}"],"a":"${"x".repeat(SIZE)}"}`,
  "many filters": `{"packages":[{"source":"p","skills":[${'"/x/**",'.repeat(SIZE / 600)}"a"]}],"a":"${"x".repeat(SIZE)}"}`,
})) {
  test(`a file of ${shape} grows memory by less than four times its size per call`, async (t) => {
    const sandbox = createSandbox(t);
    writeFile(sandbox.operatorFile, text);
    writeFile(sandbox.projectFile, text);
    for (const call of ["converge", "converge", "check"]) {
      const { value, error, growth } = await callInSubprocess(sandbox, call);
      assert.deepEqual([error, value?.reason], [undefined, undefined]);
      t.diagnostic(`${call}: ${(growth / text.length).toFixed(1)}x`);
      assert.ok(growth < 4 * text.length, `${call} grew by ${growth}`);
    }
  });
}
