// For generated operator directories and settings, Pi enables the same real paths in the seat.

import assert from "node:assert/strict";
import path from "node:path";
import test from "node:test";
import { pathToFileURL } from "node:url";

import * as fc from "fast-check";

import {
  IS_LONG_RUN,
  PROPERTY_OPTIONS,
  TestSandbox,
  setProcessEnv,
  writeFile,
} from "../support/index.js";
import { SDKS, assertParity, listEnabledResources } from "../support/resource-parity.js";

// Directories that can contain resources, relative to the agent dir. "T" stands for the resource type.
const DIRS = [
  "T",
  "mine",
  "mine/T",
  "a b",
  "hooks",
  "../beside",
  "../../pkg/T",
  "../../.agents/T",
  "../../../far",
  "../../../state/near",
];
const PACKAGES = ["mine", "hooks", "../../pkg", "../beside", "extensions", "."];
const FILES = {
  extensions: ["a.ts", "b-draft.ts", "sub/index.ts"],
  skills: ["a/SKILL.md", "b-draft/SKILL.md", "c.md"],
  prompts: ["a.md", "b-draft.md", "sub/c.md"],
  themes: ["a.json", "b-draft.json"],
};

const PATH_FORMATS = {
  plain: (sandbox, file) => path.relative(sandbox.operatorDir, file) || ".",
  dotted: (sandbox, file) => `./${path.relative(sandbox.operatorDir, file)}`,
  viaParent: (sandbox, file) => `../agent/${path.relative(sandbox.operatorDir, file)}`,
  home: (sandbox, file) => `~/${path.relative(sandbox.home, file)}`,
  absolute: (_sandbox, file) => file,
  url: (_sandbox, file) => pathToFileURL(file).href,
  wildcard: (sandbox, file) => file.replace(sandbox.dir, `${path.dirname(sandbox.dir)}/*`),
  tail: (sandbox, file) => file.replace(sandbox.home, "**"),
};

const pickConstant = (...values) => fc.constantFrom(...values);
const generateLocation = (dirs, formats, suffixes) =>
  fc.record({
    dir: pickConstant(...dirs),
    format: pickConstant(...formats),
    tail: pickConstant(...suffixes),
  });
const LITERAL_FORMATS = Object.keys(PATH_FORMATS).slice(0, -2);
const padding = pickConstant("", "", "", " ");

// Glob segments that can match an ancestor directory of the files, some of them indirectly.
const SEGMENTS = [
  ..."** ** ** * .. . ~ .pi agent home state cotal pi-agent mine a.* {.pi,x} [.]pi".split(" "),
  ..."{.pi/agent,x} @(home|x) h[[:alpha:]]me {a..z}gent {,x} {**,x} ?(x) *-agent {mine,hooks}".split(
    " ",
  ),
  "",
];

function generatePattern(type) {
  const suffixes = ["", "*", "**", "a*", "**/*-draft*", "{a,c}*", "a", ...FILES[type]];
  const body = fc.oneof(
    { weight: 5, arbitrary: generateLocation(DIRS, Object.keys(PATH_FORMATS), suffixes) },
    pickConstant(
      "*-draft*",
      "a.*",
      "a",
      "**/sub/*",
      "*",
      `${type}/*`,
      "**/{sub,b-draft}/**",
      "*/a.*",
    ),
    fc
      .array(pickConstant(...SEGMENTS, type), { minLength: 2, maxLength: 5 })
      .map((all) => all.join("/")),
  );
  // With no prefix or wildcard it would be a path, and for one such as /.. Pi reads the whole disk.
  const isInSandbox = (pattern) => pattern.prefix || pattern.body.dir || /[*?]/.test(pattern.body);
  return fc
    .record({ prefix: pickConstant("!", "!", "-", "-", "+", ""), body, type: pickConstant(type) })
    .filter(isInSandbox);
}

const generateEntry = (type) =>
  fc.oneof(
    fc.record({
      prefix: padding,
      body: generateLocation(DIRS, LITERAL_FORMATS, ["", "", ...FILES[type]]),
      end: padding,
      type: pickConstant(type),
    }),
    generatePattern(type),
  );
const generatePerType = (generateList) =>
  fc.record(Object.fromEntries(Object.keys(FILES).map((type) => [type, generateList(type)])), {
    requiredKeys: [],
  });

const fixtureArbitrary = fc.record({
  prefix: pickConstant("plain-", "plain-", "a é-", "[x] (y)-"),
  dirs: fc.subarray(DIRS, { minLength: 5 }),
  lists: generatePerType((type) => fc.array(generateEntry(type), { maxLength: 6 })),
  packages: fc.array(
    fc.record({
      source: fc.record({
        prefix: padding,
        body: generateLocation(PACKAGES, LITERAL_FORMATS, [""]),
      }),
      filters: fc.option(
        generatePerType((type) => fc.array(generatePattern(type), { maxLength: 2 })),
      ),
    }),
    { maxLength: 2 },
  ),
  legacySkills: fc.boolean(),
});

function populateSandbox(sandbox, { dirs, lists, packages, legacySkills }) {
  const resolvePath = (dir, type, tail) =>
    path.join(sandbox.operatorDir, dir.replace("T", type), tail);
  for (const [type, files] of Object.entries(FILES)) {
    for (const dir of dirs) for (const file of files) writeFile(resolvePath(dir, type, file), "");
  }
  const formatEntry = ({ prefix, body, type = "", end = "" }) =>
    prefix +
    (body.dir ? PATH_FORMATS[body.format](sandbox, resolvePath(body.dir, type, body.tail)) : body) +
    end;
  const formatEntries = (byType) =>
    Object.fromEntries(
      Object.entries(byType).map(([type, entries]) => [type, entries.map(formatEntry)]),
    );

  const settings = formatEntries(lists);
  if (legacySkills) settings.skills = { customDirectories: settings.skills };
  settings.packages = packages.map(({ source, filters }) =>
    filters ? { ...formatEntries(filters), source: formatEntry(source) } : formatEntry(source),
  );
  return settings;
}

/** Converges repeatedly, removes each entry that ERR_PI_ENTRY names, and returns their count. */
function removeRejectedEntries(sandbox, settings) {
  for (let removedCount = 0; ; removedCount++) {
    writeFile(sandbox.operatorFile, settings);
    try {
      sandbox.converge();
      return removedCount;
    } catch (error) {
      assert.equal(error.code, "ERR_PI_ENTRY");
      const [, key, index] = /: (\w+)\[(\d+)\] in/.exec(error.message);
      const [rejectedEntry] = (settings[key].customDirectories ?? settings[key]).splice(index, 1);
      assert.match(
        JSON.stringify(rejectedEntry).replaceAll("~", sandbox.home),
        /[*?[{(]|\.\.|\/\/|\/\./,
        "a plain path was rejected",
      );
    }
  }
}

for (const [version, sdk] of Object.entries(SDKS)) {
  test(`on Pi ${version} the seat enables the same real paths, or converge rejects the entry by index`, async (t) => {
    setProcessEnv(t, { PI_OFFLINE: "1" });
    const counts = { disabling: 0, rejected: 0 };
    const property = fc.asyncProperty(fixtureArbitrary, async (generated) => {
      using sandbox = new TestSandbox("/dev/shm", generated.prefix);
      process.env.HOME = sandbox.home;
      const settings = populateSandbox(sandbox, generated);
      sandbox.converge.call({ ...sandbox, seatDir: `${sandbox.seatDir}-before` });
      const byDefault = await listEnabledResources(sandbox, sandbox.operatorDir, sdk);
      if (removeRejectedEntries(sandbox, settings) > 0) counts.rejected++;
      const enabled = await assertParity(sandbox, sdk);
      if (byDefault.some((file) => !enabled.includes(file))) counts.disabling++;
    });
    const numRuns = IS_LONG_RUN ? 2000 : 80;
    await fc.assert(property, { ...PROPERTY_OPTIONS, numRuns });
    assert.ok(Math.min(counts.disabling, counts.rejected) > numRuns / 20, JSON.stringify(counts));
  });
}
