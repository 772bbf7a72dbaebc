// The Rust JSON parser agrees with Pi. The oracles are Pi's SettingsManager and JSON.parse.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { SettingsManager } from "@earendil-works/pi-coding-agent";
import * as fc from "fast-check";

import {
  IS_LONG_RUN,
  PROPERTY_OPTIONS,
  assertCheckFails,
  assertCheckPasses,
  createConvergedSandbox,
  writeFile,
} from "../support/index.js";

const encodeLatin1 = (text) => Buffer.from(text, "latin1");
const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

function isPiRetryEnabled(sandbox) {
  return SettingsManager.create(sandbox.project, sandbox.seatDir, {
    projectTrusted: true,
  }).getRetryEnabled();
}

function parseObject(buffer) {
  try {
    const value = JSON.parse(buffer.toString().replace(/^\ufeff/, ""));
    return isObject(value) ? value : undefined;
  } catch {
    return undefined;
  }
}

const ON = '"retry":{"enabled":true}';
for (const [name, text] of Object.entries({
  "a lone surrogate value": `{"a":"\\ud800",${ON}}`,
  "a lone surrogate key": `{"\\ud800":1,${ON}}`,
  "an infinite number": `{"a":1e999,${ON}}`,
  "10,000 nested arrays": `{"a":${"[".repeat(1e4)}${"]".repeat(1e4)},${ON}}`,
  "invalid UTF-8": `{"\xff":"\xc3\x28\xed\xa0\x80",${ON}}`,
  "serde's private key": `{"$serde_json::private::RawValue":"{}",${ON}}`,
  "an escaped key": '{"\\u0072etry":{"en\\u0061bled":true}}',
  "a duplicate key": `{"retry":{"enabled":false},${ON}}`,
})) {
  test(`a project file with retry on and ${name} enables retry in Pi and fails the check`, (t) => {
    const sandbox = createConvergedSandbox(t);
    writeFile(sandbox.projectFile, encodeLatin1(text));
    assert.equal(isPiRetryEnabled(sandbox), true);
    assertCheckFails(sandbox.check(), sandbox.projectFile);
  });
}

const space = fc.constantFrom("", "", " ", "\n", "\r\n\t");
const padWithWhitespace = (inner) => fc.tuple(space, inner, space).map((parts) => parts.join(""));
const key = fc.constantFrom(
  ...[
    "retry",
    "retry",
    "enabled",
    "enabled",
    "\\u0072etry",
    "__proto__",
    "a",
    "",
    "\\ud800",
    "\xff",
    "Retry",
  ].map((name) => `"${name}"`),
);
const scalar = fc.constantFrom(
  "true",
  "false",
  "false",
  "null",
  "0",
  "-0.5e+3",
  "1e999",
  '""',
  '"false"',
  '"\\udc00\\n\\"}"',
  '"\xe2\x82"',
);
const { object } = fc.letrec((tie) => ({
  value: padWithWhitespace(
    fc.oneof({ maxDepth: 3 }, scalar, tie("object"), tie("object"), tie("array")),
  ),
  array: fc.array(tie("value"), { maxLength: 2 }).map((items) => `[${items.join()}]`),
  object: fc
    .array(fc.tuple(padWithWhitespace(key), tie("value")), { maxLength: 3 })
    .map((members) => `{${members.map((member) => member.join(":")).join()}}`),
}));
const junk = fc.constantFrom(
  "",
  ...',:"\\{}[]0.e-+/\0\x0b\x0c\x1f\x7f\xa0\xff\n'.split(""),
  "\xef\xbb\xbf",
  "\\u12",
  "01",
  "//",
  "tru",
);
const mutation = fc.record({ at: fc.nat(), cut: fc.nat(2), junk });
const document = fc
  .tuple(
    fc.constantFrom("", "", "", "\xef\xbb\xbf"),
    padWithWhitespace(object),
    fc.array(mutation, { maxLength: 2 }),
  )
  .map(([byteOrderMark, text, mutations]) => {
    for (const { at, cut, junk: inserted } of mutations) {
      const index = at % (text.length + 1);
      text = text.slice(0, index) + inserted + text.slice(index + cut);
    }
    return encodeLatin1(byteOrderMark + text);
  });

test("for any project bytes, the check fails if Pi has retry on, and otherwise only if retry is not an object with enabled unset or false", async (t) => {
  const sandbox = createConvergedSandbox(t, "/dev/shm");
  const counts = { on: 0, off: 0, unparseable: 0 };
  const property = fc.property(document, (content) => {
    writeFile(sandbox.projectFile, content);
    const { ok } = sandbox.check();
    const [retries, parsed] = [Boolean(isPiRetryEnabled(sandbox)), parseObject(content)];
    counts[retries ? "on" : parsed ? "off" : "unparseable"]++;
    if (retries) assert.equal(ok, false);
    const { retry = {} } = parsed ?? {};
    assert.equal(ok, isObject(retry) && [undefined, false].includes(retry.enabled));
  });
  await fc.assert(property, { ...PROPERTY_OPTIONS, numRuns: IS_LONG_RUN ? 100_000 : 3000 });
  assert.ok(Math.min(...Object.values(counts)) > 100, JSON.stringify(counts));
});

test("for any seat bytes, converge keeps every value but retry.enabled, or throws and leaves the file unchanged", async (t) => {
  const sandbox = createConvergedSandbox(t, "/dev/shm");
  const property = fc.property(document, (content) => {
    fc.pre(content.length > 0);
    writeFile(sandbox.seatFile, content);
    const parsed = parseObject(content);
    if (!parsed) {
      assert.throws(() => sandbox.converge(), { code: "ERR_PI_SETTINGS_SYNTAX" });
      assert.deepEqual(fs.readFileSync(sandbox.seatFile), content);
      return;
    }
    sandbox.converge();
    const retry = { ...(isObject(parsed.retry) ? parsed.retry : {}), enabled: false };
    assert.deepEqual(JSON.parse(fs.readFileSync(sandbox.seatFile, "utf8")), { ...parsed, retry });
    assert.equal(isPiRetryEnabled(sandbox), false);
    assertCheckPasses(sandbox.check());
  });
  await fc.assert(property, { ...PROPERTY_OPTIONS, numRuns: IS_LONG_RUN ? 30_000 : 1000 });
});

test("every one-byte edit of a list of strings is valid exactly if JSON.parse accepts it", (t) => {
  const sandbox = createConvergedSandbox(t, "/dev/shm");
  const list = '["a", "longer than one word" ,"" ]';
  for (let index = 0; index <= list.length; index++) {
    for (const inserted of ["", ...',"\\[]{} \n\f\x1f\x7f\xff1']) {
      for (const removedCount of [0, 1]) {
        const edited = list.slice(0, index) + inserted + list.slice(index + removedCount);
        const content = encodeLatin1(`{"skills": ${edited}, "retry": {"enabled": true}}`);
        writeFile(sandbox.projectFile, content);
        // The check ignores a project file only if it is malformed.
        assert.equal(sandbox.check().ok, !parseObject(content), edited);
      }
    }
  }
});
