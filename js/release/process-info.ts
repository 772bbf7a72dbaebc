// Describes this process, so that Rust can find its Pi and start that Pi again. Importing `VERSION`
// from Pi would give the version of whichever copy resolves from this file, not the running one.

import nodeModule from "node:module";
import url from "node:url";

const PI_PACKAGE = "@earendil-works/pi-coding-agent";
const MAX_STACK_DEPTH = 32;

/**
 * Returns the JSON of `ProcessInfo` in `release/target.rs`. It is text, because the wrapper probe
 * sends it from another process.
 */
export function getProcessInfo(): string {
  return JSON.stringify({
    execPath: process.execPath,
    entryFile: process.argv[1],
    title: process.title,
    cwd: process.cwd(),
    homeDir: process.env.HOME,
    libraryPath: process.env.LD_LIBRARY_PATH,
    packageDir: process.env.PI_PACKAGE_DIR,
  });
}

/** Returns `undefined` on Bun, whose `process.versions.node` is only the version that it emulates. */
export function getNodeVersion(): string | undefined {
  return process.versions.bun ? undefined : process.versions.node;
}

/** Yields the paths that may be inside the package of the running Pi, most reliable first. */
export function* listCandidatePaths(): Generator<string> {
  const entryFile = process.argv[1];
  // The CLI on Node or Bun, then a compiled Pi.
  if (entryFile) yield entryFile;
  yield process.execPath;
  // In a host that embeds Pi, Pi's extension loader is on the call stack, unless that is truncated.
  yield* listCallerPaths();
  // A compiled Pi whose package.json was moved, then the Pi that the host depends on.
  if (process.env.PI_PACKAGE_DIR) yield process.env.PI_PACKAGE_DIR;
  const { resolve } = nodeModule.createRequire(entryFile ?? `${process.cwd()}/`);
  for (const modulesDir of resolve.paths(PI_PACKAGE) ?? []) yield `${modulesDir}/${PI_PACKAGE}`;
}

function listCallerPaths(): string[] {
  const originalLimit = Error.stackTraceLimit;
  Error.stackTraceLimit = MAX_STACK_DEPTH;
  const stack = String(new Error().stack);
  Error.stackTraceLimit = originalLimit;
  const frames = stack.matchAll(/[( ]((?:file:\/\/)?\/.*?):\d+:\d+\)?$/gm);
  const locations = Array.from(frames, (frame) => frame[1]!);
  return locations.map((file) => (file.startsWith("/") ? file : url.fileURLToPath(file)));
}
