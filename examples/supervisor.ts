// A minimal supervisor: `node supervisor.ts <name> <prompt>` runs one seat on this terminal.

import { spawnSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import fs from "node:fs";
import { fileURLToPath } from "node:url";

import { prepareSeat, resetSessionState } from "pi-retry-control/launch";

interface Launch {
  args: string[];
  env: Record<string, string>;
  statePath: string;
}

const EXTENSION = fileURLToPath(new URL("extension.ts", import.meta.url));

/** The variables that a seat inherits. Add those that your provider needs, such as its API key. */
const ALLOWED_VARIABLES = "HOME PATH LANG TERM TMPDIR XDG_STATE_HOME PI_OFFLINE PI_TELEMETRY".split(
  " ",
);

function buildLaunch(name: string, lifecycleUid: string, prompt: string): Launch {
  if (!/^[^-@]/.test(prompt)) throw new Error("Pi would read that prompt as a flag or a file");
  const allowed = Object.fromEntries(
    ALLOWED_VARIABLES.map((variable) => [variable, process.env[variable]]),
  );
  const { env, args } = prepareSeat({ name, lifecycleUid, env: allowed });

  // Last, so that a failed launch leaves the previous state file intact.
  const statePath = resetSessionState({ workspaceRoot: process.cwd(), name, lifecycleUid });
  const sessionId = randomUUID();
  return {
    // The seat's `args` go first. Their gate stays even if this extension fails to load.
    args: [...args, "--extension", EXTENSION, "--session-id", sessionId, prompt],
    env: { ...env, COTAL_PI_SESSION_STATE: statePath, COTAL_PI_EXPECTED_SESSION: sessionId },
    statePath,
  };
}

const [name = "example", prompt = "hi"] = process.argv.slice(2);
const { args, env, statePath } = buildLaunch(name, randomUUID().replaceAll("-", ""), prompt);
const { error } = spawnSync("pi", args, { env, stdio: "inherit" });
if (error) throw error;

const state = fs.existsSync(statePath) ? JSON.parse(fs.readFileSync(statePath, "utf8")) : {};
console.log(state.status === "quit" ? "The seat quit: retire it." : "The seat can be restarted.");
