// Checks how many requests each provider API of a release sends for one failing call.

import assert from "node:assert/strict";
import fs from "node:fs";

import { CHAT_APIS, type Case, TOOL_APIS, createCases } from "./providers-cases.ts";
import { createErrorResponder, startServer } from "./providers-server.ts";
import { countProviderRequests } from "./providers-run.ts";
import type { ContractCheck, Release } from "./release.ts";

const compareVersions = new Intl.Collator("en", { numeric: true }).compare;

/** The compiled pi-ai that the release uses. */
function getLibraryDir({ dir }: Release): string {
  const nested = `${dir}/node_modules/@earendil-works/pi-ai`;
  return `${fs.existsSync(nested) ? nested : `${dir}/../pi-ai`}/dist`;
}

/** The members of pi-ai's type `Known<kind>Api`, where `kind` is a pattern. */
function listApis(pi: Release, kind: string): string[] {
  const types = fs.readFileSync(`${getLibraryDir(pi)}/types.d.ts`, "utf8");
  const unions = types.match(new RegExp(`type Known${kind}Api =[^;]*`, "g")) ?? [];
  return unions.flatMap((union) => union.match(/(?<=")[\w-]+(?=")/g) ?? []);
}

function isExpectedCount(
  { seatCount, preventsResend, since }: Case,
  pi: Release,
  sent = 0,
  plain = 0,
): boolean {
  const minCount = since && compareVersions(pi.version, since) < 0 ? 1 : seatCount;
  return sent >= minCount && sent <= seatCount && plain >= (preventsResend ? sent + 1 : sent);
}

/** Makes the call that a codemode script makes, with the options that it leaves at their defaults. */
async function callAsTool(pi: Release, api: string, baseUrl: string): Promise<void> {
  const cost = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
  const model = {
    id: "m",
    provider: "lab",
    api,
    baseUrl,
    cost,
    input: ["text"],
    output: ["image"],
  };
  const options = { apiKey: "test" };
  // Before 0.80, an API has no module of its own.
  const apiModule = `${getLibraryDir(pi)}/api/${api}.js`;
  const { classify, generateImages } = await import(
    fs.existsSync(apiModule) ? apiModule : `${getLibraryDir(pi)}/index.js`
  );
  const question = { type: "bool", instructions: "?", criteria: { true: "y", false: "n" } };
  await (classify
    ? classify(model, { state: {}, questions: { question } }, options)
    : generateImages(model, { input: [{ type: "text", text: "hi" }] }, options));
}

export const PROVIDER_CHECKS: Record<string, ContractCheck> = {
  "provider APIs": (pi) => {
    const apis = listApis(pi, "\\w*");
    assert.ok(listApis(pi, "").length > 0, "pi-ai no longer lists its APIs in KnownApi");
    const unknown = apis.filter((api) => !CHAT_APIS.includes(api) && !(api in TOOL_APIS));
    assert.ok(unknown.length === 0, `no count for ${unknown.join(", ")} in providers-cases.ts`);
    return `all ${apis.length} are known`;
  },

  "resends: turns and summaries": async (pi) => {
    // An unknown API is skipped, because it might ignore `baseUrl` and contact a real host.
    const apis = listApis(pi, "").filter((api) => CHAT_APIS.includes(api));
    const routes = createCases(apis, fs.existsSync(`${pi.dir}/dist/core/cache-warmer.js`));
    const [sent, plain] = await Promise.all([
      countProviderRequests(pi, { routes }),
      countProviderRequests(pi, { routes, unmanaged: true }),
    ]);
    const mismatches = Object.entries(routes)
      .filter(([name, route]) => !isExpectedCount(route, pi, sent[name], plain[name]))
      .map(
        ([name, { seatCount }]) =>
          `${name}: ${sent[name]} for ${seatCount}, plain Pi ${plain[name]}`,
      );
    assert.ok(mismatches.length === 0, mismatches.join("; "));
    const resending = Object.entries(sent).filter(
      ([name, count]) => count > 1 && !/history|421/.test(name),
    );
    return `1 on ${apis.length} APIs, but for 421 and ${resending.map((row) => row.join(" ")).join(", ")}`;
  },

  "resends: classifiers and images": async (pi) => {
    const apis = listApis(pi, "\\w+").filter((api) => api in TOOL_APIS);
    const routes = Object.fromEntries(
      apis.map((api) => [api, { answer: createErrorResponder(503) }]),
    );
    using server = await startServer(routes);
    await Promise.all(apis.map((api) => callAsTool(pi, api, server.baseUrl(api, api))));
    assert.deepEqual(server.counts, Object.fromEntries(apis.map((api) => [api, TOOL_APIS[api]])));
    return apis.map((api) => `${api} ${server.counts[api]}`).join(", ");
  },
};
