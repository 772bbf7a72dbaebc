import type { PiInstallation } from "../../index.js";
import { getAddon } from "../addon.js";
import { getSharedValue } from "../shared-state.js";
import { listCandidatePaths } from "./process-info.js";

/** Returns the Pi that loads this extension. It is read once, since an update changes the files. */
export function getRunningPi(): PiInstallation | undefined {
  return getSharedValue("runningPi", findRunningPi);
}

/** Returns true from Pi 0.87.0 on, which has `agent_before_settle`. */
export function hasSettleBoundary(): boolean {
  const [major = 0, minor = 0] = getRunningPi()?.version.split(".").map(Number) ?? [];
  return major > 0 || minor >= 87;
}

function findRunningPi(): PiInstallation | undefined {
  for (const file of listCandidatePaths()) {
    const installation = getAddon().PiInstallation.find(file);
    if (installation) return installation;
  }
  return undefined;
}
