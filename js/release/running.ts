import type { PiInstallation } from "../../index.js";
import { getAddon } from "../addon.js";
import { getSharedValue } from "../shared-state.js";
import { listCandidatePaths } from "./process-info.js";

/** Returns the Pi that loads this extension. It is read once, since an update changes the files. */
export function getRunningPi(): PiInstallation | undefined {
  return getSharedValue("runningPi", findRunningPi);
}

function findRunningPi(): PiInstallation | undefined {
  for (const file of listCandidatePaths()) {
    const installation = getAddon().PiInstallation.find(file);
    if (installation) return installation;
  }
  return undefined;
}
