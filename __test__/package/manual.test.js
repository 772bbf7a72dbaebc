// The parts of the manual that repeat the code.

import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import test from "node:test";

import { ACCEPTED_PI_VERSIONS } from "pi-retry-control/gate";

import { ROOT, assertIncludes, readText } from "../support/index.js";

const readFiles = (...globs) =>
  fs
    .globSync(globs, { cwd: ROOT })
    .map((file) => readText(ROOT + file))
    .join("\n");

test("the error codes are the documented ones", () => {
  const findErrorCodes = (text) => new Set(text.match(/ERR_PI_[A-Z_]+/g));
  assert.deepEqual(
    findErrorCodes(readFiles("docs/errors.md")),
    findErrorCodes(readFiles("{src,crates}/**/*.rs", "js/**/*.ts")),
  );
});

test("the page for hosts quotes the examples", () => {
  const quotes = [...readFiles("docs/hosts.md").matchAll(/From `(.+)`:\n\n```ts\n([^]+?)```/gm)];
  assert.equal(quotes.length, 2);
  for (const [, file, code] of quotes) assertIncludes(readFiles(file).replace(/^ {2}/gm, ""), code);
});

test("the accepted releases are the documented ones", () => {
  const [listed] = readFiles("docs/releases.md").match(/(?<=## Listed\n\n).*/);
  assert.equal(listed, ACCEPTED_PI_VERSIONS.join(", "));
});

test("every link in the manual points to a packed file and an existing heading", () => {
  const { files } = JSON.parse(readFiles("package.json"));
  for (const page of fs.globSync(["README.md", "docs/**/*.md"], { cwd: ROOT })) {
    for (const [, target, anchor] of readFiles(page).matchAll(
      /\]\((?!https:)([^)#]*)#?([^)]*)\)/g,
    )) {
      const file = target ? path.join(path.dirname(page), target) : page;
      const isPacked = [...files, "README.md", "LICENSE"].includes(file.split("/")[0]);
      assert.ok(isPacked && fs.existsSync(ROOT + file), `${page}: ${target}`);
      if (anchor)
        assert.match(readFiles(file), new RegExp(`^#+ ${anchor.replaceAll("-", " ")}$`, "im"));
    }
  }
});
