import assert from "node:assert/strict";
import test from "node:test";

import { ROOT, runProcess } from "../support/index.js";

for (const [module, resolution] of [
  ["nodenext", "nodenext"],
  ["preserve", "bundler"],
]) {
  test(`the types are exact, and fit Pi's, under ${resolution} resolution`, async () => {
    const flags = ["-p", "__test__/types", "--module", module, "--moduleResolution", resolution];
    const { status, stdout } = await runProcess(["node_modules/.bin/tsc", ...flags], { cwd: ROOT });
    assert.equal(status, 0, stdout);
  });
}
