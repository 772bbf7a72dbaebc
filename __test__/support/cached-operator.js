import fs from "node:fs";

import { createOperator } from "./extensions.js";
import { ROOT } from "./index.js";

/** jiti validates each entry against its source, so concurrent tests can share the directory. */
const JITI_CACHE = `${ROOT}node_modules/.cache/jiti-shared`;

/** Calls `createOperator`. Its Pi reuses the extensions that earlier tests have transpiled. */
export async function createCachedOperator(...args) {
  const operator = await createOperator(...args);
  fs.mkdirSync(JITI_CACHE, { recursive: true });
  fs.symlinkSync(JITI_CACHE, `${operator.sandbox.env.TMPDIR}/jiti`);
  return operator;
}
