// Finds and loads the native addon on first use. Importing this file has no side effect, and it can
// be bundled: it imports no name that a `require` banner also declares.

import nodeModule from "node:module";
import path from "node:path";

import type * as Bindings from "../index.js";
import { ConnectorError, getErrorMessage } from "./errors.js";
import { getSharedValue } from "./shared-state.js";

/** The addon's path, for code that cannot resolve the package, such as a copied bundle. */
export const ADDON_VARIABLE = "COTAL_PI_RETRY_CONTROL_ADDON";

const PACKAGE = "pi-retry-control";
const INTERFACE = 6;
const MUSL_LOADERS: Record<string, string> = { x64: "ld-musl-x86_64", arm64: "ld-musl-aarch64" };

interface LoadedAddon {
  file: string;
  bindings: typeof Bindings;
}

export function getAddon(): typeof Bindings {
  return getLoadedAddon().bindings;
}

export function getAddonPath(): string {
  return getLoadedAddon().file;
}

/** Resolves `name` in the installed package, from this file or from the bundle that contains it. */
function resolvePackageFile(name: string): string {
  try {
    const manifest = nodeModule.createRequire(import.meta.url).resolve(`${PACKAGE}/package.json`);
    return path.join(path.dirname(manifest), name);
  } catch {
    throw new ConnectorError(
      "ERR_PI_ADDON_MISSING",
      `cannot find the ${PACKAGE} package, which contains ${name}, from ${import.meta.url}`,
      `install it there, copy the addon beside that file, or set ${ADDON_VARIABLE} as prepareSeat does`,
    );
  }
}

function getLoadedAddon(): LoadedAddon {
  return getSharedValue("addon", loadAddon);
}

function loadAddon(): LoadedAddon {
  const name = getAddonFileName();
  const file = process.env[ADDON_VARIABLE] || findAdjacentAddon(name) || resolvePackageFile(name);
  if (!path.isAbsolute(file) || !process.getBuiltinModule("node:fs").existsSync(file)) {
    throw new ConnectorError(
      "ERR_PI_ADDON_MISSING",
      `the native addon "${file}" is missing`,
      `reinstall ${PACKAGE} or run npm run build in it; ${ADDON_VARIABLE}, if set, must be its absolute path`,
    );
  }
  const module = { exports: {} as typeof Bindings };
  try {
    process.dlopen(module, file);
  } catch (error) {
    throw new ConnectorError(
      "ERR_PI_ADDON_LOAD",
      `cannot load the native addon "${file}": ${getErrorMessage(error)}`,
      `reinstall ${PACKAGE}, or if the C library here is too old, build it on this machine with npm run build`,
    );
  }
  if (module.exports.INTERFACE !== INTERFACE) {
    throw new ConnectorError(
      "ERR_PI_ADDON_LOAD",
      `the native addon "${file}" is from another release of ${PACKAGE}`,
      "use the same release in the launcher and in the extension",
    );
  }
  return { file, bindings: module.exports };
}

/** Returns the path of `name` beside this file, for a bundle that ships without the package. */
function findAdjacentAddon(name: string): string | undefined {
  const file = process.getBuiltinModule("node:url").fileURLToPath(new URL(name, import.meta.url));
  return process.getBuiltinModule("node:fs").existsSync(file) ? file : undefined;
}

function getAddonFileName(): string {
  const { platform, arch } = process;
  const muslLoader = MUSL_LOADERS[arch];
  if (platform !== "linux" || muslLoader === undefined) {
    throw new ConnectorError(
      "ERR_PI_PLATFORM",
      `${PACKAGE} has no binary for ${platform} on ${arch}`,
      "run managed seats on Linux, on x64 or arm64",
    );
  }
  const fs = process.getBuiltinModule("node:fs");
  // A glibc system can have musl installed too, so this checks which one is mapped.
  const isMusl =
    fs.existsSync(`/lib/${muslLoader}.so.1`) &&
    /\/ld-musl-|-musl\/libc\.so/.test(fs.readFileSync("/proc/self/maps", "utf8"));
  return `${PACKAGE}.linux-${arch}-${isMusl ? "musl" : "gnu"}.node`;
}
