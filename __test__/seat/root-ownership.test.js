// Launches by root in another user's HOME, and without /proc. These tests require root.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import test from "node:test";

import { prepareSeat, resetSessionState } from "pi-retry-control/launch";

import {
  NOBODY_UID,
  UID,
  runAsNobody,
  getFileMode,
  createSandbox,
  createConvergedSandbox,
} from "../support/index.js";
import { callInSubprocess } from "../support/subprocess-call.js";

const skip = process.geteuid() !== 0 && "needs root";

test(
  "files that root creates in a user's directories are owned by that user, who can then launch",
  { skip },
  (t) => {
    const sandbox = createSandbox(t);
    fs.rmSync(`${sandbox.home}/.pi`, { recursive: true });
    fs.chmodSync(sandbox.dir, 0o755);
    for (const dir of [sandbox.home, sandbox.project]) fs.chownSync(dir, NOBODY_UID, NOBODY_UID);
    const seat = {
      name: "seat",
      lifecycleUid: UID,
      env: { HOME: sandbox.home },
      workspaceRoot: sandbox.project,
    };
    const launchSeat = () => [prepareSeat(seat), resetSessionState(seat)];
    launchSeat();

    const entries = [sandbox.home, sandbox.project]
      .flatMap((dir) => fs.readdirSync(dir, { recursive: true }).map((name) => `${dir}/${name}`))
      .map((file) => fs.lstatSync(file))
      .filter((stat) => !stat.isSymbolicLink());
    assert.ok(entries.length > 20);
    assert.deepEqual(new Set(entries.flatMap(({ uid, gid }) => [uid, gid])), new Set([NOBODY_UID]));
    runAsNobody(launchSeat);
  },
);

const WITHOUT_PROC = [
  "unshare",
  "--mount",
  "sh",
  "-c",
  'mount -t tmpfs none /proc && exec "$@"',
  "sh",
];
const canHideProc = spawnSync(WITHOUT_PROC[0], [...WITHOUT_PROC.slice(1), "true"]).status === 0;

test(
  "a root of mode 0755 is made private without /proc",
  { skip: !canHideProc && "needs a mount namespace" },
  async (t) => {
    const sandbox = createConvergedSandbox(t);
    fs.chmodSync(sandbox.seatRoot, 0o755);
    // Without /proc/self/exe, the loader cannot expand $ORIGIN in a dynamically linked Node's RPATH.
    sandbox.env.LD_LIBRARY_PATH = path.resolve(process.execPath, "../../lib");
    const { error } = await callInSubprocess(sandbox, "converge", WITHOUT_PROC);
    assert.deepEqual([error, getFileMode(sandbox.seatRoot)], [undefined, 0o700]);
  },
);
