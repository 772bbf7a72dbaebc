// Compiles a probe to JavaScript. Pi would load Babel to compile a .ts extension at every start,
// because its cache is in the sandbox's TMPDIR.

import fs from "node:fs";

import { transformSync } from "esbuild";

import { type Sandbox, writeFile } from "../../__test__/support/sandbox.ts";

const GATE_SPECIFIER = "pi-retry-control/gate";

/** Writes `fileName`, from this directory, into `sandbox` as an ES module, and returns its path. */
export function compileExtension(sandbox: Sandbox, fileName: string): string {
  const source = fs.readFileSync(`${import.meta.dirname}/${fileName}`, "utf8");
  const { code } = transformSync(source, { loader: "ts" });
  const linked = code.replace(GATE_SPECIFIER, () => import.meta.resolve(GATE_SPECIFIER));
  return writeFile(`${sandbox.dir}/probe.mjs`, linked);
}
