// `npm run bench` prints every table, and `npm run bench -- <table>...` the named ones.

import os from "node:os";

import { benchBurst } from "./burst.ts";
import { benchCalls, benchLargeCalls } from "./calls.ts";
import { benchCommands } from "./commands.ts";
import { benchJobs, benchWaiting } from "./jobs.ts";
import { benchResume } from "./resume.ts";
import { benchRetries } from "./retries.ts";
import { benchStartup } from "./startup.ts";
import { benchTurns } from "./turns.ts";

const TABLES = new Map([
  ["calls", benchCalls],
  ["large-calls", benchLargeCalls],
  ["start-up", benchStartup],
  ["commands", benchCommands],
  ["burst", benchBurst],
  ["turns", benchTurns],
  ["resume", benchResume],
  ["retries", benchRetries],
  ["jobs", benchJobs],
  ["waiting", benchWaiting],
]);

const tableNames = [...TABLES.keys()];
const selectedNames = process.argv.length > 2 ? process.argv.slice(2) : tableNames;
const unknownName = selectedNames.find((name) => !TABLES.has(name));
if (unknownName !== undefined) {
  console.error(`There is no table "${unknownName}". The tables are: ${tableNames.join(", ")}`);
  process.exit(2);
}

console.log(`Node ${process.version}, ${os.cpus().length} x ${os.cpus()[0]?.model}`);
for (const name of selectedNames) await TABLES.get(name)?.();
