// The script that the wrapper probe preloads into every Node or Bun process of a wrapper. It
// reports on stderr, because a wrapper may consume stdout. `release/wrapper.rs` parses the report.

import fs from "node:fs";

import { getNodeVersion, getProcessInfo, listCandidatePaths } from "./process-info.js";

const SEAT_VARIABLE = /^(PI_CODING_AGENT_DIR$|COTAL_PI_)/;

process.once("exit", () => {
  // Only Pi's CLI sets this variable.
  if (process.env.PI_CODING_AGENT !== "true") return;
  const seatVariables = Object.entries(process.env).filter(([name]) => SEAT_VARIABLE.test(name));
  const report = {
    processJson: getProcessInfo(),
    candidatePaths: [...listCandidatePaths()],
    nodeVersion: getNodeVersion(),
    seatVariables: Object.fromEntries(seatVariables),
  };
  fs.writeSync(2, `pi-retry-control-process:${JSON.stringify(report)}\n`);
});

/** If the wrapper drops the preload, Pi loads this file as an extension and exits here. */
export default function exitPi(): void {
  process.exit(0);
}
