// Checks on how a release parses its arguments and uses its agent dir and settings files.

import assert from "node:assert/strict";
import fs from "node:fs";

import { PI_VERSION, checkManagedRetryOff, seatDefaultSessionDir } from "pi-retry-control";

import { getAddon } from "../../dist/addon.js";
import { COMMAND, runProcess } from "../../__test__/support/process.ts";
import { resolveEnabledPaths } from "../../__test__/support/resources.ts";
import { type Sandbox, writeFile } from "../../__test__/support/sandbox.ts";
import type { ContractCheck, Release } from "./release.ts";

const RETRY_ON_JSON = '"retry":{"enabled":true}';

/** Names in Pi's source that need no link in a new seat: Pi only reads them, or they stay local. */
const UNLINKED_NAMES = new Set(["settings.json", "oauth.json", "mcp.log", "crashes.json"]);

function isRetryEnabled(pi: Release, sandbox: Sandbox): boolean {
  const settings = pi.sdk.SettingsManager.create(sandbox.project, sandbox.seatDir, {
    projectTrusted: true,
  });
  return Boolean(settings.getRetrySettings().enabled);
}

/** Asserts that the check fails each project file with which Pi retries, and counts those. */
function countRetryingProjects(pi: Release, sandbox: Sandbox, projects: string[]): number {
  const env = { ...sandbox.prepare().env, PI_CODING_AGENT: "true" };
  return projects.filter((text) => {
    writeFile(sandbox.projectFile, Buffer.from(text, "latin1"));
    const { ok } = checkManagedRetryOff(env, { cwd: sandbox.project }, PI_VERSION);
    assert.ok(
      !(ok && isRetryEnabled(pi, sandbox)),
      `the check passes ${text.slice(0, 60)}, but Pi retries`,
    );
    return isRetryEnabled(pi, sandbox);
  }).length;
}

/** The names that Pi's source joins to its agent dir. */
function findAgentDirNames(pi: Release): string[] {
  // The bundle repeats the rest, and the experimental server and client are not sessions.
  const files = fs.globSync("**/*.js", {
    cwd: `${pi.dir}/dist`,
    exclude: ["bundle", "experimental"],
  });
  const joined = /join\((?:getAgentDir\(\)|[\w.]*[aA]gentDir), "([^"]+)"/g;
  const found = files.flatMap((file) => [
    ...fs.readFileSync(`${pi.dir}/dist/${file}`, "utf8").matchAll(joined),
  ]);
  return [...new Set(found.map(([, name = ""]) => name))];
}

export const FILE_CHECKS: Record<string, ContractCheck> = {
  "prompts among the arguments": (pi) => {
    const source = fs.readFileSync(`${pi.dir}/dist/cli/args.js`, "utf8");
    const flags = Array.from(source.matchAll(/arg === "(-[\w-]+)"/g), (match) => match[1]!);
    assert.ok(flags.includes("--session-id"), "Pi's flags are no longer found in its source");
    const lines = [...flags, "--unknown", "--known=1"].flatMap((flag) =>
      ["text", "", "@file", "--other", "--- front matter"].map((next) => [flag, next, "last"]),
    );
    if (flags.includes("--")) lines.push(["--", "-p", "--model", "@file"]);
    for (const args of lines) {
      const { messages, fileArgs, diagnostics } = pi.sdk.parseArgs(args);
      // Pi does not start after an error.
      if (diagnostics.some(({ type }) => type === "error")) continue;
      const [prompts, files] = getAddon().parsePiArguments(args);
      assert.deepEqual([prompts, files], [messages, fileArgs], args.join(" "));
    }
    return `the same as Pi's own parser finds, beside each of its ${flags.length} flags`;
  },

  "wrapper probe": async (pi, sandbox) => {
    const wrapper = writeFile(`${sandbox.dir}/pi`, `#!/bin/sh\nexec "$NODE" "$CLI" "$@"\n`);
    fs.chmodSync(wrapper, 0o755);
    const command = writeFile(
      `${sandbox.project}/.pi/commands/old.md`,
      "Pi renames this directory",
    );
    const env = { ...sandbox.env, NODE: process.execPath, CLI: pi.cli };
    const doctor = [...COMMAND, "doctor", "--json", "--pi", wrapper];
    const { stdout, stderr } = await runProcess(doctor, { cwd: sandbox.project, env });
    assert.equal(JSON.parse(stdout).piVersion, pi.version, stderr);
    assert.deepEqual([fs.existsSync(command), fs.readdirSync(sandbox.operatorDir)], [true, []]);
    return "finds the release before Pi has migrated anything";
  },

  "settings merge": (pi, sandbox) => {
    const values = [
      '{"maxRetries":5}',
      '{"enabled":false}',
      '{"provider":{}}',
      '{"__proto__":{"enabled":true}}',
    ];
    const retryOff = [
      ...values.map((value) => `{"retry":${value}}`),
      "{}",
      `{"__proto__":{${RETRY_ON_JSON}}}`,
    ];
    assert.equal(countRetryingProjects(pi, sandbox, retryOff), 0);
    const retryOn = ['{"enabled":true}', '{"enabled":null}', "null", "true", "[]"];
    const count = countRetryingProjects(
      pi,
      sandbox,
      retryOn.map((value) => `{"retry":${value}}`),
    );
    assert.ok(count > 0, "no project file turns retry on");
    return `${retryOff.length} project files keep retry off; the check fails the ${count} that turn it on`;
  },

  "JSON reading": (pi, sandbox) => {
    const deep = "[".repeat(1000) + "]".repeat(1000);
    const members = ['"a":"\\ud800"', '"a":1e999', `"a":${deep}`, '"\xff":1', '"retry":{}'];
    const unusual = [
      ...members.map((member) => `{${member},${RETRY_ON_JSON}}`),
      '{"\\u0072etry":null}',
    ];
    assert.equal(countRetryingProjects(pi, sandbox, unusual), unusual.length);
    const nonStandard = [
      `{${RETRY_ON_JSON},}`,
      `// c\n{${RETRY_ON_JSON}}`,
      `{/* c */${RETRY_ON_JSON}}`,
      "{retry:{enabled:true}}",
      `{${RETRY_ON_JSON}}x`,
    ];
    assert.equal(countRetryingProjects(pi, sandbox, nonStandard), 0);
    const bomHandling = countRetryingProjects(pi, sandbox, [`\xef\xbb\xbf{${RETRY_ON_JSON}}`])
      ? "skips"
      : "rejects";
    return `as JSON.parse; ${bomHandling} a byte order mark`;
  },

  "settings lock": (pi, sandbox) => {
    sandbox.prepare();
    const lock = `${sandbox.seatFile}.lock`;
    const isBlockedAt = (seconds: number): boolean => {
      fs.mkdirSync(lock, { recursive: true });
      fs.utimesSync(lock, new Date(), new Date(Date.now() - seconds * 1000));
      return isRetryEnabled(pi, sandbox);
    };
    assert.deepEqual(
      [isBlockedAt(8), isBlockedAt(10.1), fs.existsSync(lock)],
      [true, false, false],
    );
    return "a directory beside the file, stale after 10 s";
  },

  "session dir": (pi, sandbox) => {
    sandbox.prepare();
    for (const cwd of [sandbox.project, "/", "/a b/c:d\\e/é/", "/a/../b"]) {
      assert.equal(
        pi.sdk.SessionManager.create(cwd).getSessionDir(),
        seatDefaultSessionDir(sandbox.seatDir, cwd),
      );
    }
    return "as seatDefaultSessionDir";
  },

  "agent-dir names": (pi, sandbox) => {
    sandbox.prepare();
    const [names, linked] = [findAgentDirNames(pi), fs.readdirSync(sandbox.seatDir)];
    assert.ok(names.includes("auth.json"), "the search of Pi's source finds nothing");
    const unknown = names.filter((name) => !linked.includes(name) && !UNLINKED_NAMES.has(name));
    assert.ok(unknown.length === 0, `a seat does not link ${unknown.join(", ")}`);
    return `${names.length} in the source, each linked or seat-local`;
  },

  credentials: async (pi, sandbox) => {
    sandbox.prepare();
    const { FileAuthStorageBackend } = await import(`${pi.dir}/dist/core/auth-storage.js`);
    const saveCredentials = (name: string): void =>
      new FileAuthStorageBackend(`${sandbox.seatDir}/${name}`).withLock(() => ({
        next: '{"a":1}',
      }));
    for (const name of ["auth.json", "mcp-auth.json", "models-store.json"]) {
      saveCredentials(name);
      assert.equal(fs.readFileSync(`${sandbox.operatorDir}/${name}`, "utf8"), '{"a":1}');
    }
    fs.mkdirSync(`${sandbox.operatorDir}/auth.json.lock`);
    try {
      saveCredentials("auth.json");
      return "reach the operator's dir, under the seat's own lock";
    } catch {
      return "reach the operator's dir, under the operator's lock";
    }
  },

  "entries and patterns": async (pi, sandbox) => {
    const dir = sandbox.operatorDir;
    for (const name of "abcde") writeFile(`${dir}/extensions/${name}.ts`, "");
    for (const name of "fg") writeFile(`${sandbox.home}/x/${name}.ts`, "");
    writeFile(`${sandbox.home}/pkg/extensions/h.ts`, "");
    const absolute = [`-${dir}/extensions/a.ts`, `!${dir}/*/b.ts`];
    const expanded = ["-~/.pi/agent/extensions/c.ts", `!file://${dir}/extensions/d.*`];
    const extensions = [...absolute, ...expanded, "../../x", "-../../x/f.ts"];
    writeFile(sandbox.operatorFile, { extensions, packages: ["../../pkg"] });
    sandbox.prepare();
    const expected = await resolveEnabledPaths(pi.sdk, sandbox, dir);
    assert.deepEqual(await resolveEnabledPaths(pi.sdk, sandbox, sandbox.seatDir), expected);
    return `the same ${expected.length} of 8 extensions as for the operator`;
  },
};
