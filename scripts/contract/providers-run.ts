// Runs one Pi process against many providers, and counts the requests that each receives.

import assert from "node:assert/strict";

import { runProcess } from "../../__test__/support/process.ts";
import { Sandbox, writeFile } from "../../__test__/support/sandbox.ts";
import { compileExtension } from "./extension.ts";
import { type Route, type Server, startServer } from "./providers-server.ts";

export interface ProviderRoute extends Route {
  api: string;
  model?: object;
  /** Starts a new session, because Pi caches some failures per session. */
  startsNewSession?: boolean;
  /** Prompts, and commands of providers-probe.ts. Default: one turn. With none, Pi skips it. */
  prompts?: string[];
}

export interface ProviderRunOptions {
  routes: Record<string, ProviderRoute>;
  unmanaged?: boolean;
  settings?: object;
  env?: Record<string, string>;
  flags?: string[];
}

/** Keeps the AWS SDK from looking for credentials anywhere else. */
export const AWS_ENV = {
  AWS_ACCESS_KEY_ID: "test",
  AWS_SECRET_ACCESS_KEY: "test",
  AWS_REGION: "us-east-1",
  AWS_EC2_METADATA_DISABLED: "true",
};

/** Codex reads an account from its key. The others take any text. */
const API_KEY = `a.${btoa('{"https://api.openai.com/auth":{"chatgpt_account_id":"test"}}')}.c`;

/** Configures one provider for each route, each with the model "m". */
export function configureProviders(
  sandbox: Sandbox,
  server: Server,
  { routes, settings }: ProviderRunOptions,
): void {
  const providers = Object.entries(routes).map(([name, { api, model }]) => [
    name,
    {
      baseUrl: server.baseUrl(name, api),
      api,
      apiKey: API_KEY,
      authHeader: api === "google-interactions",
      models: [{ id: "m", ...model }],
    },
  ]);
  writeFile(`${sandbox.operatorDir}/models.json`, { providers: Object.fromEntries(providers) });
  writeFile(sandbox.operatorFile, {
    defaultProvider: Object.keys(routes)[0],
    defaultModel: "m",
    retry: { baseDelayMs: 1 },
    compaction: { keepRecentTokens: 1 },
    // The default in the newest releases.
    cacheWarming: "idle",
    ...settings,
  });
}

export async function countProviderRequests(
  pi: { version: string; cli: string },
  options: ProviderRunOptions,
): Promise<Record<string, number>> {
  using server = await startServer(options.routes);
  using sandbox = new Sandbox();
  configureProviders(sandbox, server, options);
  const baseEnv = { ...sandbox.env, ...AWS_ENV, PROBE_VERSION: pi.version, ...options.env };
  const env = options.unmanaged ? baseEnv : sandbox.prepare(baseEnv).env;
  const prompts = Object.entries(options.routes).flatMap(
    ([name, { startsNewSession, prompts: steps = ["hi"] }]) =>
      steps.length === 0
        ? []
        : [...(startsNewSession ? ["/new-session"] : []), `/use-provider ${name}`, ...steps],
  );
  const flags = ["-e", compileExtension(sandbox, "providers-probe.ts"), ...(options.flags ?? [])];
  const { status, stderr } = await runProcess(
    [process.execPath, pi.cli, ...flags, "-p", ...prompts],
    {
      cwd: sandbox.project,
      env,
    },
  );
  // Pi exits with 1 if its last turn failed.
  assert.ok(status === 0 || status === 1, `exit ${status}. ${stderr}`);
  assert.doesNotMatch(stderr, /^(pi connector:|Extension error)/m);
  return server.counts;
}
