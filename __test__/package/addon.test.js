import assert from "node:assert/strict";
import test from "node:test";

import { getAddon } from "../../dist/addon.js";
import { escapeControlCharacters } from "../../dist/errors.js";
import { ROOT, runProcess } from "../support/index.js";

const UNSAFE_TEXT = "é\u001b[2J\u009b\u202e\n";

test("with the addon loaded, control characters become \\u escapes", () => {
  getAddon();
  assert.equal(escapeControlCharacters(UNSAFE_TEXT), String.raw`é\u001b[2J\u009b\u202e\u000a`);
});

test("the error for a missing addon percent-encodes its path", async () => {
  const source = `import { seatAgentRoot } from "pi-retry-control";
    try { seatAgentRoot({}); } catch (error) { console.log(error.message); }`;
  const { stdout } = await runProcess([process.execPath, "--input-type=module", "--eval", source], {
    cwd: ROOT,
    env: { COTAL_PI_RETRY_CONTROL_ADDON: `/${UNSAFE_TEXT}` },
  });
  assert.match(stdout, /^pi connector: the native addon "\/%C3%A9%1B\[2J%C2%9B%E2%80%AE%0A" is/);
});
