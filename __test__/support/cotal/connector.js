// A launcher in the shape of Cotal's. It is bundled, and prints Pi's `env` and `args`.

import { randomUUID } from "node:crypto";
import { fileURLToPath } from "node:url";

import { prepareSeat, resetSessionState } from "pi-retry-control/launch";

const { HOME, PATH, XDG_STATE_HOME, TMPDIR, PI_OFFLINE, PI_TELEMETRY } = process.env;
const identity = { name: "worker", lifecycleUid: randomUUID().replaceAll("-", "") };
const allowed = { HOME, PATH, XDG_STATE_HOME, TMPDIR, PI_OFFLINE, PI_TELEMETRY };
const { env, args } = prepareSeat({ ...identity, env: allowed });

env.COTAL_PI_SESSION_STATE = resetSessionState({ ...identity, workspaceRoot: process.cwd() });
env.COTAL_PI_EXPECTED_SESSION = randomUUID();
const extension = fileURLToPath(new URL("standalone.js", import.meta.url));
args.push("--extension", extension, "--session-id", env.COTAL_PI_EXPECTED_SESSION);
console.log(JSON.stringify({ env, args }));
