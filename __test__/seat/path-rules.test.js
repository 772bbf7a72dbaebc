// The Rust path functions agree with Node and Pi.

import assert from "node:assert/strict";
import path from "node:path";
import test from "node:test";
import { fileURLToPath } from "node:url";

import { SessionManager } from "@earendil-works/pi-coding-agent";
import * as fc from "fast-check";
import { operatorAgentDir, seatAgentRoot, seatDefaultSessionDir } from "pi-retry-control";

import {
  IS_LONG_RUN,
  PROPERTY_OPTIONS,
  setProcessEnv,
  createConvergedSandbox,
} from "../support/index.js";

const options = { ...PROPERTY_OPTIONS, numRuns: IS_LONG_RUN ? 200_000 : 5000 };
const generateText = (...parts) =>
  fc.array(fc.constantFrom(...parts), { maxLength: 9 }).map((p) => p.join(""));
const anyPath = generateText("/", "/", "/", ".", "..", "a", "b c", "é", "😀", ":", "\\", "-", "\n");

test("seatDefaultSessionDir equals the session dir of Pi's SessionManager", async (t) => {
  const sandbox = createConvergedSandbox(t);
  setProcessEnv(t, sandbox.managedEnv, sandbox.project);
  const property = fc.property(anyPath, (cwd) => {
    assert.equal(
      seatDefaultSessionDir(sandbox.seatDir, cwd),
      SessionManager.create(cwd).getSessionDir(),
    );
  });
  await fc.assert(property, {
    ...PROPERTY_OPTIONS,
    numRuns: 300,
    examples: [[sandbox.project], ["/"]],
  });
});

test("paths resolve and join as in node:path", async () => {
  const property = fc.property(anyPath, (input) => {
    assert.equal(seatDefaultSessionDir(input, "/x"), path.resolve(input, "sessions", "--x--"));
    assert.equal(
      seatAgentRoot({ XDG_STATE_HOME: `/${input}` }),
      path.join("/", input, "cotal/pi-agent"),
    );
  });
  await fc.assert(property, options);
});

test("XDG_STATE_HOME counts as blank exactly when String.prototype.trim empties it", () => {
  for (let unit = 1; unit <= 0xfeff; unit++) {
    if (unit === 0x3100) unit = 0xfe00;
    const value = String.fromCharCode(unit);
    const resolveRoot = () => seatAgentRoot({ XDG_STATE_HOME: value, HOME: "/h" });
    if (value.trim() === "") assert.equal(resolveRoot(), "/h/.local/state/cotal/pi-agent");
    else if (value !== "/") assert.throws(resolveRoot, { code: "ERR_PI_PATH_RELATIVE" });
  }
});

test("a file: URL resolves as fileURLToPath does, and is rejected where that throws", async () => {
  const host = fc.constantFrom(
    "",
    "",
    "",
    "localhost",
    "LOCALH%4fST",
    "other",
    "localhost:1",
    "C:",
    "c|",
  );
  const rest = generateText(
    "/",
    "/",
    "/",
    "\\",
    "a",
    "é",
    " ",
    "\t",
    ".",
    "..",
    "%2e",
    "%2E%2e",
    "%20",
    "%2F",
    "%5c",
    "%c3%a9",
    "%ff",
    "%zz",
    "%",
    "?",
    "#",
    "D|",
    "^",
  );
  const counts = { converted: 0, rejected: 0 };
  const property = fc.property(host, rest, (name, tail) => {
    const url = `file://${name}${tail}`;
    let expected;
    try {
      expected = fileURLToPath(url);
    } catch {
      counts.rejected++;
      assert.throws(() => operatorAgentDir({ PI_CODING_AGENT_DIR: url }), /PI_CODING_AGENT_DIR/);
      return;
    }
    counts.converted++;
    assert.equal(
      path.resolve(operatorAgentDir({ PI_CODING_AGENT_DIR: url })),
      path.resolve(expected),
    );
  });
  await fc.assert(property, options);
  assert.ok(Math.min(counts.converted, counts.rejected) > 500, JSON.stringify(counts));
});
