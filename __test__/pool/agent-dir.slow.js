// In a pooled seat, extensions read and write the operator's agent dir exactly as in plain Pi.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import * as fc from "fast-check";

import { COMMAND, createCommandRunner } from "../support/command.js";
import {
  IS_LONG_RUN,
  PROPERTY_OPTIONS,
  RELEASES,
  createSandboxWithProvider,
  readText,
  snapshotTree,
  writeFile,
} from "../support/index.js";
import { SAMPLED_RELEASES } from "../support/sampled-releases.js";
import { startRpcPi } from "./support.js";

/** `/file ["operation", ...arguments]` acts on the agent dir, and reports the result. */
const FILE_EXTENSION = `
  import fs from "node:fs";
  import { getAgentDir } from "@earendil-works/pi-coding-agent";

  const agentDir = getAgentDir();
  const resolve = (name) => agentDir + "/" + name;
  let database;
  function openDatabase(name) {
    database ??= new (process.getBuiltinModule("node:sqlite").DatabaseSync)(resolve(name));
    database.exec("PRAGMA journal_mode=WAL; CREATE TABLE IF NOT EXISTS notes (text)");
    return database;
  }
  const operations = {
    read: (name) => fs.readFileSync(resolve(name), "utf8"),
    write: (name, text) => fs.writeFileSync(resolve(name), text),
    append: (name, text) => fs.appendFileSync(resolve(name), text),
    rename: (from, to) => fs.renameSync(resolve(from), resolve(to)),
    mkdir: (name) => fs.mkdirSync(resolve(name)),
    delete: (name) => fs.rmSync(resolve(name), { recursive: true }),
    save(name, text) {
      operations.write(name + ".tmp", text);
      operations.rename(name + ".tmp", name);
    },
    insert: (name, text) => void openDatabase(name).prepare("INSERT INTO notes VALUES (?)").run(text),
    select: (name) => openDatabase(name).prepare("SELECT text FROM notes").all().map((row) => row.text).join(),
  };
  export default (pi) => pi.registerCommand("file", {
    async handler(json, ctx) {
      const [operation, ...args] = JSON.parse(json);
      try {
        ctx.ui.notify(operations[operation](...args) ?? "ok");
      } catch (error) {
        ctx.ui.notify(error.code);
      }
    },
  });`;

const COMMANDS = { plain: ["pi"], pooled: [...COMMAND, "run", "--"] };

/** Runs `scenario` with plain Pi and with `run`, each for an operator of its own. */
async function runWithBothCommands(t, release, files, scenario) {
  const results = {};
  for (const [commandName, command] of Object.entries(COMMANDS)) {
    const { sandbox } = await createSandboxWithProvider(t);
    createCommandRunner(sandbox, release.cli);
    writeFile(`${sandbox.operatorDir}/extensions/file.js`, FILE_EXTENSION);
    for (const [name, text] of Object.entries(files)) {
      writeFile(`${sandbox.operatorDir}/${name}`, text);
    }
    async function startPi() {
      const pi = startRpcPi(t, sandbox, command);
      await pi.send("get_state");
      async function execute(...operation) {
        pi.sendCommand("prompt", { message: `/file ${JSON.stringify(operation)}` });
        return (await pi.waitForMessage(({ method }) => method === "notify")).message;
      }
      return { execute, kill: pi.kill };
    }
    results[commandName] = await scenario(startPi, sandbox.operatorDir);
  }
  return results;
}

const INITIAL_FILES = {
  "AGENTS.md": "old",
  "todo.json": "0",
  "token.json": "old",
  "usage.log": "0",
  "usage.jsonl": "0",
};

/** Two concurrent runs, then a third. Returns one result for each key of `EXPECTED_RESULTS`. */
async function runExtensionScenario(startPi, operatorDir) {
  const [a, b] = [await startPi(), await startPi()];
  await a.execute("rename", "AGENTS.md", "AGENTS.md.bak");
  await a.execute("save", "token.json", "refreshed");
  for (const [name, pi] of Object.entries({ B: b, A: a })) {
    await pi.execute("save", "todo.json", `${await pi.execute("read", "todo.json")},${name}`);
    await pi.execute("insert", "notes.db", name);
    await pi.execute("append", "usage.log", `,${name}`);
    await pi.execute("append", "usage.jsonl", `,${name}`);
  }
  await Promise.all([a.kill("SIGTERM"), b.kill("SIGTERM")]);
  fs.rmSync(`${operatorDir}/token.json`);

  const next = await startPi();
  await next.execute("write", "AGENTS.md", "new");
  const readFiles = (...names) => names.map((name) => readText(`${operatorDir}/${name}`));
  const results = {
    backup: readFiles("AGENTS.md.bak", "AGENTS.md"),
    save: [await next.execute("read", "todo.json"), ...readFiles("todo.json")],
    database: await next.execute("select", "notes.db"),
    append: readFiles("usage.log", "usage.jsonl"),
    logout: await next.execute("read", "token.json"),
  };
  await next.kill();
  return results;
}

const EXPECTED_RESULTS = {
  backup: ["a renamed AGENTS.md keeps its text when the next run writes a new one", ["old", "new"]],
  save: ["two concurrent saves by rename both take effect", ["0,B,A", "0,B,A"]],
  database: ["a WAL-mode database that two runs create has the rows of both", "B,A"],
  append: ["appends to usage.log and usage.jsonl reach the operator's files", ["0,B,A", "0,B,A"]],
  logout: ["a refreshed token that the operator deletes is gone in the next run", "ENOENT"],
};

for (const release of RELEASES) {
  test(`${release.version}: extensions' writes under run match plain Pi`, async (t) => {
    const results = await runWithBothCommands(t, release, INITIAL_FILES, runExtensionScenario);
    for (const [key, [title, expected]] of Object.entries(EXPECTED_RESULTS)) {
      await t.test(title, () => {
        assert.deepEqual(results.plain[key], expected);
        assert.deepEqual(results.pooled[key], expected);
      });
    }
  });
}

const RUN_COUNT = 2;
const TOP_LEVEL_NAMES = [...Object.keys(INITIAL_FILES), "CLAUDE.md", "memory", "state", "a.lock"];
const nameArbitrary = fc.constantFrom(...TOP_LEVEL_NAMES, "memory/a", "state/a");
const textArbitrary = fc.nat().map(String);
const stepArbitrary = fc.record({
  runIndex: fc.nat(RUN_COUNT - 1),
  operation: fc.oneof(
    fc.tuple(fc.constantFrom("write", "append", "save"), nameArbitrary, textArbitrary),
    fc.tuple(fc.constant("rename"), nameArbitrary, nameArbitrary),
    fc.tuple(fc.constantFrom("mkdir", "delete", "read"), nameArbitrary),
  ),
});

/** After each batch of steps, one run is killed with SIGKILL. Its next step starts a new one. */
const batchArbitrary = fc.record({
  steps: fc.array(stepArbitrary, { minLength: 60, maxLength: 100 }),
  killedRunIndex: fc.nat(RUN_COUNT - 1),
});

async function runBatches(batches, startPi, operatorDir) {
  const runs = [];
  const results = [];
  for (const { steps, killedRunIndex } of batches) {
    for (const { runIndex, operation } of steps) {
      runs[runIndex] ??= await startPi();
      results.push(await runs[runIndex].execute(...operation));
    }
    await runs[killedRunIndex]?.kill();
    runs[killedRunIndex] = undefined;
  }
  await Promise.all(runs.map((pi) => pi?.kill()));
  const isGenerated = (name) => TOP_LEVEL_NAMES.some((prefix) => name.startsWith(prefix));
  const names = fs.readdirSync(operatorDir).filter(isGenerated);
  return { results, tree: names.map((name) => [name, snapshotTree(`${operatorDir}/${name}`)]) };
}

for (const release of SAMPLED_RELEASES) {
  test(`${release.version}: random operations of concurrent runs, with kills, match plain Pi`, (t) => {
    const batchesArbitrary = fc.array(batchArbitrary, { minLength: 3, maxLength: 3 });
    const property = fc.asyncProperty(batchesArbitrary, async (batches) => {
      const runScenario = (...args) => runBatches(batches, ...args);
      const { plain, pooled } = await runWithBothCommands(t, release, INITIAL_FILES, runScenario);
      assert.ok(plain.results.includes("ok"));
      assert.deepEqual(pooled, plain);
    });
    // Shrinking would start Pi thousands of times.
    const seed = PROPERTY_OPTIONS.seed + RELEASES.indexOf(release);
    return fc.assert(property, { seed, numRuns: IS_LONG_RUN ? 25 : 1, endOnFailure: true });
  });
}
