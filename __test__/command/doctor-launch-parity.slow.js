// For generated faults, doctor writes nothing, and passes exactly when the launch does.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import fs from "node:fs";
import { basename } from "node:path";
import test from "node:test";

import * as fc from "fast-check";

import { getAddonPath } from "../../dist/addon.js";
import { COMMAND, PRINT_LAUNCH, acquireAndReleaseSeat } from "../support/command.js";
import {
  IS_LONG_RUN,
  PROPERTY_OPTIONS,
  RETRY_ON,
  TestSandbox,
  UID,
  createSandbox,
  runAsPlainUser,
  setProcessEnv,
  readJson,
  snapshotTree,
  createSymlink,
  writeFile,
} from "../support/index.js";

const createReplacer = (create) => (path) => {
  fs.rmSync(path, { recursive: true, force: true });
  create(path);
};
const createChmod = (mode) => (path) => fs.chmodSync(path, mode);
const MUTATIONS = {
  removed: createReplacer(() => {}),
  dangling: (path) => createSymlink("/nowhere/at/all", path),
  looping: (path) => createSymlink(path, path),
  moved: (path) => [fs.renameSync(path, `${path}-moved`), createSymlink(`${path}-moved`, path)],
  file: createReplacer((path) => writeFile(path, "text")),
  directory: createReplacer((path) => [writeFile(`${path}/inner`, ""), fs.utimesSync(path, 0, 0)]),
  "read-only": createChmod(0o555),
  open: createChmod(0o755),
  closed: createChmod(0),
  sticky: createChmod(0o1777),
};
const CONTENTS = [
  "",
  "\n",
  "{",
  "\ufeff{}",
  RETRY_ON,
  { apiKeys: {} },
  { sessionDir: "s" },
  { skills: ["a/../../b"] },
  { skills: ["!**/.pi/**"] },
];

const getPaths = (sandbox, seat) => ({
  home: sandbox.home,
  ".pi": `${sandbox.home}/.pi`,
  operator: sandbox.operatorDir,
  ...Object.fromEntries(
    ["settings.json", "sessions", "prompts", "commands", "oauth.json"].map((name) => [
      `operator/${name}`,
      `${sandbox.operatorDir}/${name}`,
    ]),
  ),
  state: sandbox.env.XDG_STATE_HOME,
  root: sandbox.seatRoot,
  seat,
  ...Object.fromEntries(
    [
      "settings.json",
      "settings.json.lock",
      "skills",
      "auth.json",
      "mcp.json",
      ".pi-retry-control-run",
    ].map((name) => [`seat/${name}`, `${seat}/${name}`]),
  ),
});
const LOCATIONS = Object.keys(getPaths({ env: {} }));

const fault = fc.oneof(
  {
    weight: 3,
    arbitrary: fc.tuple(fc.constantFrom(...LOCATIONS), fc.constantFrom(...Object.keys(MUTATIONS))),
  },
  fc.tuple(
    fc.constantFrom("operator/settings.json", "seat/settings.json"),
    fc.nat(CONTENTS.length - 1),
  ),
);
/** Only `rmdir` can show whether an unreadable lock directory is empty. */
const isDetectable = ([location, mutation]) =>
  !(location.endsWith(".lock") && mutation === "closed");
const scenario = fc.record({
  kind: fc.constantFrom("first run", "pooled", "pinned", "supervised"),
  faults: fc.array(fault.filter(isDetectable), { minLength: 1, maxLength: 3 }),
});

/** `run` leaves it to Pi to create the session dir, as it does here unless the settings move it. */
function launchWithRun(sandbox, tools, uid) {
  const { seatDir } = acquireAndReleaseSeat(sandbox, {
    name: "pi",
    uid,
    executable: tools.executable,
    pi: tools.printLaunch,
  });
  if (
    !readJson(`${seatDir}/settings.json`).sessionDir &&
    !fs.statSync(`${seatDir}/sessions`, { throwIfNoEntry: false })?.isDirectory()
  )
    throw new Error("no sessions");
  return seatDir;
}

const LAUNCHES = {
  "first run": (sandbox, tools) => launchWithRun(sandbox, tools),
  pooled: (sandbox, tools) => launchWithRun(sandbox, tools),
  pinned: (sandbox, tools) => launchWithRun(sandbox, tools, UID),
  supervised: (sandbox) => sandbox.prepare().seatDir,
};

/** Copies the programs to a directory that a plain user can read, unlike a checkout under /root. */
function installTools(t) {
  const { dir } = createSandbox(t);
  fs.chmodSync(dir, 0o755);
  const copyFile = (source) => {
    fs.copyFileSync(source, `${dir}/${basename(source)}`);
    return `${dir}/${basename(source)}`;
  };
  copyFile(getAddonPath());
  copyFile(process.execPath);
  // `doctor` reads this package, and does not start it.
  writeFile(`${dir}/pi/package.json`, {
    name: "@earendil-works/pi-coding-agent",
    version: "0.79.10",
  });
  const pi = writeFile(`${dir}/pi/cli.js`, "#!/usr/bin/env node\n");
  fs.chmodSync(pi, 0o755);
  return { dir, pi, executable: copyFile(COMMAND[0]), printLaunch: copyFile(PRINT_LAUNCH) };
}

function runDoctor(sandbox, tools, args) {
  const { stdout, stderr } = spawnSync(
    tools.executable,
    ["doctor", "--json", "--pi", tools.pi, ...args],
    {
      env: { ...sandbox.env, PATH: tools.dir },
      encoding: "utf8",
    },
  );
  assert.equal(stderr, "");
  return JSON.parse(stdout);
}

function catchError(call) {
  try {
    call();
    return { ok: true };
  } catch ({ code, message }) {
    return { ok: false, code, message };
  }
}

test("doctor passes exactly when the launch does", async (t) => {
  setProcessEnv(t, {}, "/");
  const tools = installTools(t);
  const resultCounts = { true: 0, false: 0 };
  const property = fc.property(scenario, ({ kind, faults }) => {
    const sandbox = new TestSandbox("/dev/shm");
    try {
      const seat = kind === "first run" ? `${sandbox.dir}/unused` : LAUNCHES[kind](sandbox, tools);
      const seatSelector = ["pinned", "supervised"].includes(kind) ? [UID] : [];
      runAsPlainUser(sandbox, () => {
        for (const [location, mutation] of faults) {
          // The run lock would mark a supervised seat as pinned.
          if (kind === "supervised" && location.endsWith("-run")) continue;
          const path = getPaths(sandbox, seat)[location];
          catchError(() =>
            typeof mutation === "number"
              ? writeFile(path, CONTENTS[mutation])
              : MUTATIONS[mutation](path),
          );
        }
        const snapshotSandbox = () =>
          catchError(() => snapshotTree(sandbox.dir)).ok && snapshotTree(sandbox.dir);
        const before = snapshotSandbox();
        const { problems, seatDirs } = runDoctor(sandbox, tools, seatSelector);
        assert.deepEqual(snapshotSandbox(), before);
        // A fault has removed the seat.
        if (problems[0]?.code === "ERR_PI_NO_SEAT") return;

        // Without its run lock, the seat is inspected as a supervised one.
        if (kind === "pinned" && problems[0]?.code === "ERR_PI_SESSION_DIR") {
          return assert.equal(fs.existsSync(`${seat}/.pi-retry-control-run`), false);
        }

        const launch = catchError(() => LAUNCHES[kind](sandbox, tools));
        assert.equal(problems.length === 0, launch.ok, launch.message ?? problems[0]?.problem);
        if (launch.code?.startsWith("ERR_PI_")) {
          // With a second fault, doctor may not find the seat, and reports that one.
          if (faults.length === 1)
            assert.ok(
              problems.some(({ code }) => code === launch.code),
              launch.message,
            );
          if (kind === "first run" && seatDirs.length === 0)
            assert.deepEqual(snapshotSandbox(), before);
        }
        resultCounts[launch.ok]++;
      });
    } finally {
      execFileSync("/bin/chmod", ["-R", "u+rwx", sandbox.dir]);
      sandbox.remove();
    }
  });
  const numRuns = IS_LONG_RUN ? 20_000 : 600;
  const faults = [
    ["root", "removed"],
    ["seat/.pi-retry-control-run", "directory"],
  ];
  const examples = [[{ kind: "pinned", faults }]];
  await fc.assert(property, { ...PROPERTY_OPTIONS, numRuns, examples });
  assert.ok(
    Math.min(resultCounts.true, resultCounts.false) > numRuns / 5,
    JSON.stringify(resultCounts),
  );
});
