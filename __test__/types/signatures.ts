// Compiles only while the published types are exactly these.

import type {
  ExtensionAPI,
  ExtensionContext,
  ExtensionFactory,
} from "@earendil-works/pi-coding-agent";
import type * as Root from "pi-retry-control";
import extension from "pi-retry-control/extension";
import { installRetryGate } from "pi-retry-control/gate";

import type * as Bindings from "../../index.js";

type IsEqual<A, B> =
  (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
type Env = Readonly<Record<string, string | undefined>>;
type Check = { ok: true } | { ok: false; reason: string };
type Site = { cwd: string; mode?: string; session?: { dir: string; cwd: string } };

interface Functions {
  operatorAgentDir: (env: Env) => string;
  seatAgentRoot: (env: Env) => string;
  convergeSeatAgentDir: (seatDir: string, operatorDir: string) => void;
  checkManagedRetryOff: (env: Env, site: Site, hostVersion: string) => Check;
  seatDefaultSessionDir: (agentDir: string, cwd: string) => string;
}
type HasSignatures<Module extends Functions> = {
  [Name in keyof Functions]: IsEqual<Module[Name], Functions[Name]>;
}[keyof Functions];

type Assertions = [
  HasSignatures<typeof Root>,
  HasSignatures<typeof Bindings>,
  IsEqual<Root.RetryCheck, Check>,
  IsEqual<Root.RetryCheckSite, Site>,
  IsEqual<typeof Root.COTAL_PI_AGENT_DIR, "COTAL_PI_AGENT_DIR">,
  IsEqual<typeof Root.PI_VERSION, "0.79.10">,
];
export const areAllTrue: IsEqual<Assertions[number], true> = true;

export const factory: ExtensionFactory = extension;
export const checkWithPiTypes = (pi: ExtensionAPI, ctx: ExtensionContext): boolean =>
  installRetryGate(pi).check(ctx);
