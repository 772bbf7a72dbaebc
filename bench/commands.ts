// The wall time of `verify`, `run`, `list` and `doctor`, against a start-up of Node.

import fs from "node:fs";

import { convergeSeatAgentDir } from "pi-retry-control";

import { PI_CLI, RELEASES } from "../__test__/support/process.ts";
import { startProvider } from "../__test__/support/provider.ts";
import { UID, writeFile } from "../__test__/support/sandbox.ts";
import { startRuns } from "./burst.ts";
import { benchCommand, createUserSandbox, printCommandHeading } from "./process.ts";
import { LARGE_SETTINGS } from "./settings.ts";

const RUN_ARGS = ["run", "--pi", "/bin/true"];

export async function benchCommands(): Promise<void> {
  using sandbox = createUserSandbox();
  using provider = await startProvider({ text: "ok" });
  sandbox.useProvider(provider);

  printCommandHeading("Command");
  for (const { version, cli } of RELEASES) {
    await benchCommand(sandbox, `verify, Pi ${version}`, ["verify", "--pi", cli], 1);
  }

  for (const runCount of [0, 16, 160]) {
    await using runs = await startRuns(sandbox, runCount);
    await benchCommand(sandbox, `run, with ${runs.pids.length} seats in use`, RUN_ARGS, 31);
  }
  await benchCommand(sandbox, "run, with 160 free seats", RUN_ARGS, 31);
  fs.rmSync(sandbox.seatRoot, { recursive: true });

  for (let index = 0; index < 1000; index++) {
    convergeSeatAgentDir(`${sandbox.seatRoot}/many${index}-${UID}`, sandbox.operatorDir);
  }
  await benchCommand(sandbox, "list, with 1,000 seats", ["list"]);
  await benchCommand(sandbox, "doctor, for one of 1,000 seats", [
    "doctor",
    "many500",
    "--pi",
    PI_CLI,
  ]);

  writeFile(sandbox.operatorFile, LARGE_SETTINGS["pinned packages"] ?? {});
  for (let index = 0; index < 1000; index++) writeFile(`${sandbox.operatorDir}/entry-${index}`, "");
  await benchCommand(sandbox, "run, with 500 KB of settings and 1,000 entries", RUN_ARGS);
  await benchCommand(sandbox, "doctor, with 500 KB of settings and 1,000 entries", [
    "doctor",
    "--pi",
    PI_CLI,
  ]);
}
