// Lists and installs Pi's releases through npm.

import { PI_VERSION } from "pi-retry-control";

import { runProcess } from "../../__test__/support/process.ts";

const PACKAGE = "@earendil-works/pi-coding-agent";

/** Copied before the checks change this process's HOME. */
const npmEnv = { ...process.env };

async function runNpm(...args: string[]): Promise<string> {
  const { status, stdout, stderr } = await runProcess(["npm", ...args], {
    env: npmEnv,
    timeout: 600_000,
  });
  if (status !== 0) throw new Error(`npm ${args[0]} failed:\n${stderr}`);
  return stdout;
}

async function viewField<T>(spec: string, field: string): Promise<T> {
  return JSON.parse(await runNpm("view", spec, field, "--json"));
}

/** Every published release from the pin on. */
export async function listPublishedVersions(): Promise<string[]> {
  const versions: string[] = await viewField(PACKAGE, "versions");
  return versions.slice(versions.indexOf(PI_VERSION));
}

/**
 * Pi's own libraries, each at the oldest version that the release allows. Its shrinkwrap says the
 * same, but not every client honours that, and some releases do not start on later libraries.
 */
async function listLibrarySpecs(version: string): Promise<string[]> {
  const dependencies: Record<string, string> = await viewField(
    `${PACKAGE}@${version}`,
    "dependencies",
  );
  const libraries = Object.entries(dependencies).filter(([name]) =>
    name.startsWith("@earendil-works/"),
  );
  const resolveOldestSpec = async ([name, range]: [string, string]): Promise<string> => {
    const versions = [await viewField<string | string[]>(`${name}@${range}`, "version")].flat();
    return `${name}@${versions.toSorted(new Intl.Collator("en", { numeric: true }).compare)[0]}`;
  };
  return Promise.all(libraries.map(resolveOldestSpec));
}

/** Installs a release under `prefix`, and returns its package's directory. */
export async function installRelease(version: string, prefix: string): Promise<string> {
  const packages = [`${PACKAGE}@${version}`, ...(await listLibrarySpecs(version))];
  await runNpm("install", "--ignore-scripts", "--prefix", prefix, ...packages);
  return `${prefix}/node_modules/${PACKAGE}`;
}
