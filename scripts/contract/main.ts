// `npm run contract -- <release>...`: checks every behaviour of Pi that this package relies on, and
// prints a table for each release.
//
// A release is a version, the path of an installed Pi's package, `newest` for the newest accepted
// one, or `all` for every published one from the pin on.

import fs from "node:fs";
import os from "node:os";
import path from "node:path";

import { ACCEPTED_PI_VERSIONS } from "pi-retry-control/gate";

import { COMMAND, RELEASES, createExitError, runProcess } from "../../__test__/support/process.ts";
import { Sandbox } from "../../__test__/support/sandbox.ts";
import { FILE_CHECKS } from "./files.ts";
import { PROVIDER_CHECKS } from "./providers.ts";
import { installRelease, listPublishedVersions } from "./registry.ts";
import type { ContractCheck, Release } from "./release.ts";
import { REQUEST_CHECKS } from "./requests.ts";
import { TRANSIENT_CHECKS } from "./transient.ts";

interface CheckResult {
  name: string;
  ok: boolean;
  detail: string;
}

/** These checks do not depend on this process's env, so they run concurrently. Longest first. */
const CONCURRENT_CHECKS = { ...PROVIDER_CHECKS, ...TRANSIENT_CHECKS, ...REQUEST_CHECKS };

/** More than the core count, because many checks wait for one of Pi's timers. */
const CONCURRENCY = os.availableParallelism() + 2;

async function expandReleaseSpec(spec: string): Promise<string[]> {
  if (spec === "newest") return ACCEPTED_PI_VERSIONS.slice(-1);
  return spec === "all" ? listPublishedVersions() : [spec];
}

async function loadRelease(packageDir: string): Promise<Release> {
  const dir = fs.realpathSync(packageDir);
  const { version, bin } = JSON.parse(fs.readFileSync(`${dir}/package.json`, "utf8"));
  const cli = `${dir}/${bin.pi}`;
  // If the CLI is a bundle, the SDK in the same directory is the code that the CLI runs.
  const sdk = await import(`${path.dirname(cli)}/index.js`);
  return { version, dir, cli, command: [process.execPath, cli], sdk };
}

async function runCheck(
  release: Release,
  name: string,
  check: ContractCheck,
): Promise<CheckResult> {
  using sandbox = new Sandbox();
  try {
    return { name, ok: true, detail: await check(release, sandbox) };
  } catch (error) {
    return { name, ok: false, detail: (error as Error).message.slice(0, 1000) };
  }
}

/** Runs the checks of the `verify` command. */
async function runVerifyChecks(release: Release): Promise<CheckResult[]> {
  using sandbox = new Sandbox();
  const command = [...COMMAND, "verify", "--json", "--pi", release.cli];
  const result = await runProcess(command, { cwd: sandbox.project, env: sandbox.env });
  if (result.stdout === "") throw createExitError("verify", result);
  return JSON.parse(result.stdout).facts;
}

/** Runs serially, because Pi's SDK runs in this process and reads its paths from `process.env`. */
async function runFileChecks(release: Release): Promise<CheckResult[]> {
  const results: CheckResult[] = [];
  for (const [name, check] of Object.entries(FILE_CHECKS)) {
    const result = await runCheck(release, name, (pi, sandbox) => {
      const env = { HOME: sandbox.home, PI_OFFLINE: "1", PI_CODING_AGENT_DIR: sandbox.seatDir };
      Object.assign(process.env, env);
      return check(pi, sandbox);
    });
    results.push(result);
  }
  return results;
}

async function runConcurrentChecks(release: Release): Promise<CheckResult[]> {
  const results: CheckResult[] = [];
  // The workers share one iterator, so each check runs once.
  const queue = Object.entries(CONCURRENT_CHECKS).entries();
  const drainQueue = async (): Promise<void> => {
    for (const [index, [name, check]] of queue) {
      results[index] = await runCheck(release, name, check);
    }
  };
  await Promise.all(Array.from({ length: CONCURRENCY }, drainQueue));
  return results;
}

function printResult({ name, ok, detail }: CheckResult): void {
  console.log(`  ${name.padEnd(34)}${ok ? "ok  " : "FAIL"}  ${detail}`);
}

/** Returns the package directory for `spec`. Installs under `prefix` if it is not installed. */
async function resolvePackageDir(spec: string, prefix: string): Promise<string> {
  if (spec.includes("/")) return spec;
  return RELEASES.find(({ version }) => version === spec)?.dir ?? installRelease(spec, prefix);
}

/** Prints the table for one release, and returns true if every check passed. */
async function checkRelease(spec: string): Promise<boolean> {
  console.log(`Pi ${spec}`);
  using prefix = fs.mkdtempDisposableSync(`${os.tmpdir()}/pi-contract-`);
  try {
    const release = await loadRelease(await resolvePackageDir(spec, prefix.path));
    const results = [
      ...(await Promise.all([runVerifyChecks(release), runFileChecks(release)])).flat(),
      ...(await runConcurrentChecks(release)),
    ];
    results.forEach(printResult);
    const hasPassed = results.every(({ ok }) => ok);
    const listed = ACCEPTED_PI_VERSIONS.includes(release.version) ? "listed" : "not listed";
    console.log(`Pi ${release.version} ${hasPassed ? "passes" : "fails"}, and is ${listed}\n`);
    return hasPassed;
  } catch (error) {
    printResult({ name: "installs and imports", ok: false, detail: (error as Error).message });
    return false;
  }
}

const args = process.argv.slice(2);
if (args.length === 0 || !args.every((arg) => /^(all|newest|\d[\w.-]*)$|\//.test(arg))) {
  console.error("usage: npm run contract -- <version | path | newest | all>...");
  process.exit(2);
}
for (const spec of (await Promise.all(args.map(expandReleaseSpec))).flat()) {
  if (!(await checkRelease(spec))) process.exitCode = 1;
}
