// The core crate embeds the same JSON file.

import listedVersions from "./listed.json" with { type: "json" };

/** The Pi releases that pass `npm run contract`, oldest first. */
export const ACCEPTED_PI_VERSIONS: readonly string[] = listedVersions;
