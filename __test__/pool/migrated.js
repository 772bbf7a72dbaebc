// The expected state of the operator's agent dir after each fixture has been migrated.

import assert from "node:assert/strict";
import fs from "node:fs";
import { DatabaseSync } from "node:sqlite";

import { readJson, readText } from "../support/index.js";
import { getPooledSeatDir } from "./support.js";

const PRIMARY_SEAT_FILES = {
  "AGENTS.md.conflict-operator": "old rules",
  "cache.conflict-seat1/entry": "primary",
  "policy.json.conflict-seat1": "primary",
  "token.json.conflict-operator": "old",
  // 0.4.0 shows the seat's log, which hid the operator's.
  "usage.log": "operator",
  "usage.log.conflict-seat1": "primary",
};
const SECONDARY_SEAT_FILES = {
  "events.jsonl": "second",
  "index.conflict-seat3/b": "third",
  "race.json.conflict-seat1": "second",
  "usage.log.conflict-seat2": "second",
};

/** What a migration keeps in addition to the files that 0.4.0 shows to the next run. */
const ADDITIONAL_FILES = {
  "0.2.0": PRIMARY_SEAT_FILES,
  "0.3.0": { ...PRIMARY_SEAT_FILES, ...SECONDARY_SEAT_FILES, "todo.json.conflict-seat1": "0" },
  "0.4.0": { ...PRIMARY_SEAT_FILES, ...SECONDARY_SEAT_FILES },
};

/** Maps the relative path of each file in the operator's agent dir to its text. */
export function readOperatorFiles({ operatorDir }) {
  const names = fs.readdirSync(operatorDir, { recursive: true });
  const files = names.filter((name) => fs.statSync(`${operatorDir}/${name}`).isFile());
  return Object.fromEntries(files.map((name) => [name, readText(`${operatorDir}/${name}`)]));
}

function readRow(file) {
  using database = new DatabaseSync(file);
  return database.prepare("SELECT text FROM notes").get().text;
}

/** Opens the databases, which checkpoints them, so call it last. */
export function assertMigrated(sandbox, version) {
  const { visibleFiles, visibleRows, entries } = readJson(
    `${import.meta.dirname}/fixtures/${version}.json`,
  );
  const conflictRows = version === "0.2.0" ? {} : { "race.db.conflict-seat1": "second" };
  for (const [name, row] of Object.entries({ ...visibleRows, ...conflictRows })) {
    assert.equal(readRow(`${sandbox.operatorDir}/${name}`), row, name);
    fs.rmSync(`${sandbox.operatorDir}/${name}`);
  }
  assert.deepEqual(readOperatorFiles(sandbox), { ...visibleFiles, ...ADDITIONAL_FILES[version] });

  // Of the seats' regular files, only settings, run locks and earlier conflict copies remain.
  for (const [name, type, content] of entries) {
    const [, seatNumber, relativePath] = /^SEAT(\d)\/(.*)/.exec(name) ?? [];
    if (!seatNumber || type === "symlink" || type === "hard link") continue;
    const file = `${getPooledSeatDir(sandbox, Number(seatNumber))}/${relativePath}`;
    if (relativePath.includes(".aside/")) {
      assert.equal(readText(file), content);
    } else if (!/\/|^settings\.json$|-(run|pool)$|\.aside$/.test(relativePath)) {
      assert.notEqual(fs.lstatSync(file, { throwIfNoEntry: false })?.isSymbolicLink(), false, name);
    }
  }
}

/** Puts the sandbox's seats on tmpfs. Skips the test if that is not another filesystem. */
export function moveSeatsToOtherFilesystem(t, sandbox) {
  const deviceId = fs.statSync("/dev/shm", { throwIfNoEntry: false })?.dev;
  if (deviceId === undefined || deviceId === fs.statSync(sandbox.dir).dev) {
    t.skip("/dev/shm is not a second filesystem");
    return false;
  }
  const stateHome = fs.mkdtempSync("/dev/shm/pi-state-");
  t.after(() => fs.rmSync(stateHome, { recursive: true }));
  sandbox.env.XDG_STATE_HOME = stateHome;
  sandbox.seatRoot = `${stateHome}/cotal/pi-agent`;
  return true;
}
