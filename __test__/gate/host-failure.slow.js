// The gate keeps working when the host extension that installs it fails.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import fs from "node:fs";

import {
  RETRY_ON,
  ROOT,
  UNAVAILABLE,
  assertSigterm,
  readJson,
  waitUntil,
  writeFile,
} from "../support/index.js";
import { OK, testEachRelease, createSeat } from "../support/seat.js";

/** Like Cotal's extension, deletes its launch variable, and therefore throws at its second load. */
function installSingleLoadHost(_pi, { install, log, ownHooks }) {
  if (!process.env.COTAL_PI_EXPECTED_SESSION) throw new Error("the launch variables are gone");
  delete process.env.COTAL_PI_EXPECTED_SESSION;
  const hooks = {
    persistQuit: () => log("persistQuit"),
    terminate() {
      log("terminate");
      setTimeout(() => process.exit(9), 200);
    },
  };
  install({ key: "host", stopDriver: () => log("stopDriver"), ...(ownHooks && hooks) });
}

/** Returns the session id and the Pi arguments that load `installSingleLoadHost`. */
function prepareSingleLoadHost(seat, data) {
  const id = (seat.launch.env.COTAL_PI_EXPECTED_SESSION = randomUUID());
  return {
    id,
    args: [
      ...seat.writeExtension(installSingleLoadHost, data),
      ...seat.commandExtension,
      "--session-id",
      id,
    ],
  };
}

for (const [name, getSteps] of Object.entries({
  reload: (seat, id) => [seat.sandbox.projectFile, id, "/enable-retry", "/reload-extensions"],
  "new session": (seat, id) => [seat.sandbox.projectFile, id, "/enable-retry", "/new-session"],
  resume(seat) {
    const { id, file } = seat.createSavedSession(seat.badProject);
    return [seat.badFile, id, `/switch-session ${file}`];
  },
})) {
  testEachRelease(
    `a host that throws at a ${name} still has its gate closed by a project with retry on`,
    async (t, release) => {
      const seat = await createSeat(t, release);
      const { id, args } = prepareSingleLoadHost(seat);
      const [file, quitId, ...prompts] = getSteps(seat, id);
      const { status, stderr } = await seat.runWithoutGate(args, "-p", prompts, "hi");
      assert.equal(status, 143);
      seat.assertEnded(stderr, file, 0, quitId);
      assert.deepEqual(seat.logEntries, ["stopDriver"]);
    },
  );
}

testEachRelease(
  "a turn after a reload that installed no gate terminates the seat",
  async (t, release) => {
    const seat = await createSeat(t, release, OK, UNAVAILABLE);
    const { id, args } = prepareSingleLoadHost(seat);
    const { stderr } = await seat.runWithoutGate(
      args,
      "-p",
      "a",
      "/new-session",
      "b",
      "/wait 30000",
    );
    seat.assertEnded(stderr, "no extension installed the gate", 2, id);
  },
);

testEachRelease(
  "a project that enables retry after a reload that installed no gate terminates the seat",
  async (t, release) => {
    const seat = await createSeat(t, release);
    const { id, args } = prepareSingleLoadHost(seat);
    const { stderr } = await seat.runWithoutGate(
      args,
      "-p",
      "/reload-extensions",
      "/enable-retry",
      "/wait 30000",
      "/reload-extensions",
      "hi",
    );
    seat.assertEnded(stderr, seat.sandbox.projectFile, 0, id);
  },
);

testEachRelease(
  "a slow extension load leaves the gate open, with and without the ready extension",
  async (t, release) => {
    const seat = await createSeat(t, release, OK);
    const slowExtension = seat.writeExtension(async (_pi, { install, sleep }) => {
      await sleep(250);
      install({ key: "host" });
    });
    const prompts = ["-p", "a", "/reload-extensions", "b", "/new-session", "c", "/wait 300"];
    seat.assertHealthy(await seat.runWithoutGate(slowExtension, seat.commandExtension, prompts), 3);
    seat.assertHealthy(await seat.run(prepareSingleLoadHost(seat).args, prompts), 6, 0);
  },
);

for (const [when, prompts] of Object.entries({
  "at a reload": ["/enable-retry", "/reload-extensions", "hi"],
  "after the host has thrown": ["/reload-extensions", "/enable-retry", "hi"],
  "before a turn": ["/enable-retry", "hi"],
})) {
  testEachRelease(`with the ready extension, each hook runs once ${when}`, async (t, release) => {
    const seat = await createSeat(t, release);
    const other = seat.writeExtension((_pi, { install, log }) => {
      install({ key: "other", stopDriver: () => log("other") });
    });
    const { args } = prepareSingleLoadHost(seat, { ownHooks: true });
    const { status, stderr } = await seat.run(args, other, "-p", prompts);
    seat.assertEnded(stderr, seat.sandbox.projectFile, 0);
    assert.deepEqual(seat.logEntries, ["stopDriver", "other", "persistQuit", "terminate"]);
    assert.deepEqual([status, seat.state], [9, undefined], "no default step ran as well");
    assert.equal(stderr.match(/pi connector/g).length, 1);
  });
}

testEachRelease(
  "a terminate hook that rejects still results in exit status 143",
  async (t, release) => {
    const seat = await createSeat(t, release);
    const host = seat.writeExtension((_pi, { install }) => {
      install({ key: "host", terminate: () => Promise.reject(new Error("broken")) });
    });
    const { status, stderr } = await seat.run(
      host,
      seat.commandExtension,
      "-p",
      "/enable-retry",
      "hi",
    );
    assert.deepEqual([status, seat.provider.requests.length, seat.state.status], [143, 0, "quit"]);
    assert.match(stderr, /ending the process failed: broken/);
  },
);

testEachRelease(
  "a host that installs its gate and then throws terminates the seat",
  async (t, release) => {
    const seat = await createSeat(t, release, OK);
    const host = seat.writeExtension((_pi, { install }) => {
      install({ key: "host" });
      if (globalThis.wasLoaded) throw new Error("broken");
      globalThis.wasLoaded = true;
    });
    const { stderr } = await seat.runWithoutGate(
      host,
      seat.commandExtension,
      "-p",
      "a",
      "/reload-extensions",
      "b",
      "/wait 30000",
    );
    seat.assertEnded(stderr, "no extension installed the gate at /reload", 2);
  },
);

testEachRelease(
  "a host that loads after the gate has closed has its close hooks called",
  async (t, release) => {
    const seat = await createSeat(t, release);
    writeFile(seat.sandbox.projectFile, RETRY_ON);
    // With a listener installed, SIGTERM cannot terminate Pi before the host has loaded.
    const signalListener = seat.writeExtension(() => void process.once("SIGTERM", () => {}));
    const { id, args } = prepareSingleLoadHost(seat, { ownHooks: true });
    const { stderr } = await seat.runWithoutGate(
      signalListener,
      seat.launch.args,
      args,
      "-p",
      "hi",
    );
    seat.assertEnded(stderr, seat.sandbox.projectFile, 0, id);
    assert.deepEqual(seat.logEntries, ["stopDriver", "persistQuit"]);
  },
);

testEachRelease("closing a keyed gate leaves the others open", async (t, release) => {
  const seat = await createSeat(t, release);
  const gates = seat.writeExtension((pi, { install, log }) => {
    const [a, b] = ["a", "b"].map((key) => install({ key, terminate: () => log(key) }));
    const unkeyed = install();
    pi.on("session_start", () => {
      a.close("its own reason");
      log([a.closed, b.closed, unkeyed.closed]);
    });
  });
  seat.assertEnded((await seat.run(gates, "-p", "hi")).stderr, "its own reason", 0);
  assert.deepEqual(seat.logEntries, ["a", [true, false, false]]);
});

testEachRelease("two gates in one load check each event once", async (t, release) => {
  const seat = await createSeat(t, release, OK);
  const counter = seat.writeExtension((pi, { install, log }) => {
    let checkCount = 0;
    install({ key: "host" });
    pi.on("session_start", (_event, { sessionManager }) => {
      const file = sessionManager.getSessionFile();
      sessionManager.getSessionFile = () => {
        const caller = new Error().stack.split("\n")[2];
        if (/\.pi-retry-control-|\/gate\//.test(caller)) checkCount++;
        return file;
      };
    });
    pi.on("agent_end", () => log(checkCount));
  });
  seat.assertHealthy(await seat.run(counter, "-p", "hi"), 1);
  assert.deepEqual(seat.logEntries, [2], "agent_start and context");
});

testEachRelease(
  "a failure at first load records the session id whose variable the host has deleted",
  async (t, release) => {
    const seat = await createSeat(t, release);
    writeFile(seat.sandbox.projectFile, RETRY_ON);
    const { id, args } = prepareSingleLoadHost(seat);
    const { status, stderr } = await seat.runWithoutGate(args, "-p", "hi");
    assertSigterm(status);
    seat.assertEnded(stderr, seat.sandbox.projectFile, 0, id);
  },
);

testEachRelease(
  "the gate works after a host deletes every COTAL_ variable but COTAL_PI_AGENT_DIR",
  async (t, release) => {
    const seat = await createSeat(t, release, OK);
    const envClearingHost = seat.writeExtension((_pi, { install }) => {
      for (const name of Object.keys(process.env)) {
        if (/^COTAL_(?!PI_AGENT_DIR)/.test(name)) delete process.env[name];
      }
      install({ key: "host" });
    });
    const id = randomUUID();
    const prompts = [
      "-p",
      "a",
      "/reload-extensions",
      "b",
      "/enable-retry",
      "/reload-extensions",
      "c",
    ];
    const { stderr } = await seat.run(
      envClearingHost,
      seat.commandExtension,
      "--session-id",
      id,
      prompts,
    );
    seat.assertEnded(stderr, seat.sandbox.projectFile, 2, id);
  },
);

testEachRelease("the gate works after its package is deleted", async (t, release) => {
  const seat = await createSeat(t, release, OK);
  const copy = `${seat.sandbox.dir}/package`;
  const binary = seat.launch.env.COTAL_PI_RETRY_CONTROL_ADDON;
  fs.cpSync(`${ROOT}dist`, `${copy}/dist`, { recursive: true });
  fs.cpSync(binary, (seat.launch.env.COTAL_PI_RETRY_CONTROL_ADDON = `${copy}/addon.node`));
  writeFile(`${copy}/package.json`, { type: "module" });
  const removeExtension = seat.writeExtension(
    (pi, context) =>
      pi.on("agent_end", () => context.fs.rmSync(context.copy, { recursive: true, force: true })),
    { copy },
  );
  const host = ["--extension", `${copy}/dist/extension.js`];
  const prompts = [
    "-p",
    "a",
    "/reload-extensions",
    "b",
    "/enable-retry",
    "/reload-extensions",
    "c",
  ];
  const { status, stderr } = await seat.run(host, removeExtension, seat.commandExtension, prompts);
  assert.equal(status, 143);
  seat.assertEnded(stderr, seat.sandbox.projectFile, 2);
});

testEachRelease(
  "a reload after the operator upgrades a package uses the new version",
  async (t, release) => {
    const seat = await createSeat(t, release, OK);
    const { sandbox, provider } = seat;
    const packageDir = `${sandbox.operatorDir}/npm/node_modules/a`;
    const setPackageVersion = (version) => {
      sandbox.useProvider(provider, { packages: [`npm:a@${version}`] });
      writeFile(`${packageDir}/package.json`, {
        name: "a",
        version,
        pi: { extensions: ["a.mjs"] },
      });
    };
    seat.writeExtension((_pi, { log }) => log("loaded"), {}, `${packageDir}/a.mjs`);
    setPackageVersion("1.0.0");
    const waitExtension = seat.writeExtension((pi, context) => {
      const handler = async () => {
        context.log("waiting");
        while (!context.fs.existsSync("moved")) await context.sleep(10);
      };
      pi.registerCommand("update", { handler });
    });
    const done = seat.run(
      waitExtension,
      seat.commandExtension,
      "-p",
      "/update",
      "/reload-extensions",
      "hi",
    );
    await waitUntil(() => seat.logEntries.includes("waiting"));
    setPackageVersion("2.0.0");
    writeFile(`${sandbox.project}/moved`, "");
    seat.assertHealthy(await done, 1);
    assert.deepEqual(readJson(sandbox.seatFile).packages, ["npm:a@2.0.0"]);
    assert.deepEqual(seat.logEntries, ["loaded", "waiting", "loaded"]);
  },
);
