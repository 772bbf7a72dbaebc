import fs from "node:fs";
import path from "node:path";
import url from "node:url";

import { ConnectorError } from "./errors.js";
import { closeGates } from "./gate/close.js";
import { getOrCreateGate } from "./gate/gates.js";
import { type GateHost, installRetryGate } from "./gate/index.js";
import { createFailedLaunch, isRunCommand } from "./gate/variables.js";
import { installRetries } from "./retries/index.js";
import { installScriptHooks } from "./script/index.js";

/** The gate as a Pi extension: `pi --extension <this file>`. */
export default function retryGate(pi: GateHost): void {
  // In a pooled seat this restores the caller's environment, so it must come first.
  const gate = getOrCreateGate("");
  if (!gate) closeIfInSeat(url.fileURLToPath(import.meta.url));
  installRetryGate(pi, { piVersions: "verified" });
  if (!gate || !isRunCommand(gate.launch)) return;
  installRetries(pi, gate);
  installScriptHooks(pi, gate, gate.launch);
}

/** A seat's gate file belongs to a managed Pi, so without the seat's variables it closes. */
function closeIfInSeat(file: string): void {
  if (!path.basename(file).startsWith(".pi-retry-control-gate-")) return;
  const seatDir = path.dirname(file);
  const isUnderRun = fs.existsSync(`${seatDir}/.pi-retry-control-run`);
  const error = new ConnectorError(
    "ERR_PI_ENV_UNSET",
    `COTAL_PI_AGENT_DIR is not set for the seat "${seatDir}", most likely because pi is a wrapper that clears the env`,
    "have it pass on PI_CODING_AGENT_DIR and every COTAL_PI_* variable, or if you typed this command, put pi-retry-control run -- in place of pi",
  );
  closeGates([getOrCreateGate("", createFailedLaunch(seatDir, isUnderRun, error))!], error);
}
