import type * as Sdk from "@earendil-works/pi-coding-agent";

import type { Sandbox } from "../../__test__/support/sandbox.ts";

/** A Pi to run. */
export interface TestTarget {
  version: string;
  command: string[];
}

/** An installed Pi. */
export interface Release extends TestTarget {
  dir: string;
  cli: string;
  sdk: typeof Sdk;
}

/** Throws if the release violates the contract. Otherwise returns a summary of the observation. */
export type ContractCheck = (pi: Release, sandbox: Sandbox) => string | Promise<string>;
