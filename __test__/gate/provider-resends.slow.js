// Provider-level resends in cases that the contract's per-API request counts do not cover.

import assert from "node:assert/strict";
import test from "node:test";

import { sendReply } from "../support/provider.ts";
import {
  CHAT_APIS,
  CODEX_SUMMARY,
  HISTORY,
  NEGOTIATIONS,
  TOOL_APIS,
  WARMING,
  createStreamResponder,
} from "../../scripts/contract/providers-cases.ts";
import {
  BEDROCK,
  createErrorResponder,
  startServer,
} from "../../scripts/contract/providers-server.ts";
import {
  AWS_ENV,
  configureProviders,
  countProviderRequests,
} from "../../scripts/contract/providers-run.ts";
import {
  RELEASES,
  ROOT,
  SUPPORT,
  assertIncludes,
  readText,
  runProcess,
  createSandbox,
  writeFile,
} from "../support/index.js";

const NEWEST = RELEASES.at(-1);
const bedrock = { api: BEDROCK, answer: createErrorResponder(503) };

/** Returns a route that alternates between a call of `tool` and a final answer. */
function createToolCallRoute(tool, input) {
  let requestCount = 0;
  return {
    api: "openai-completions",
    answer: (response) =>
      sendReply(response, requestCount++ % 2 ? { text: "ok" } : { tool, input }),
  };
}

for (const pi of RELEASES) {
  for (const maxAttempts of [undefined, "2"]) {
    const attempts = Number(maxAttempts ?? 1);
    test(`${pi.version}: with AWS_MAX_ATTEMPTS ${maxAttempts ?? "unset"}, Bedrock gets ${attempts} and tools see no change`, async (t) => {
      const routes = {
        turn: bedrock,
        overlapping: bedrock,
        compaction: bedrock,
        tree: bedrock,
        history: HISTORY,
        tool: createToolCallRoute("bash", { command: 'echo "[$AWS_MAX_ATTEMPTS]"' }),
      };
      const [sandbox, server] = [createSandbox(t), await startServer(routes)];
      t.after(() => server.close());
      configureProviders(sandbox, server, { routes });
      const { status, stdout, stderr } = await runProcess(
        [process.execPath, `${SUPPORT}/bedrock-host.js`, pi.dir, pi.version],
        {
          cwd: sandbox.project,
          env: sandbox.prepare({ ...AWS_ENV, AWS_MAX_ATTEMPTS: maxAttempts }).env,
        },
      );
      assert.equal(status, 0, stderr);

      const { turn, overlapping, compaction, tree } = server.counts;
      assert.deepEqual([turn, overlapping / 2, compaction, tree], Array(4).fill(attempts));
      const observed = Object.entries(JSON.parse(stdout));
      assert.equal(observed.length, 9);
      for (const [observer, value] of observed)
        assert.equal(value, `[${maxAttempts ?? ""}]`, observer);
    });
  }

  test(`${pi.version}: transport "sse" keeps Codex's turns off the WebSocket, but not its summaries`, async () => {
    const turn = NEGOTIATIONS["codex-socket-drops"];
    const routes = { history: HISTORY, summary: CODEX_SUMMARY, turn };
    const counts = await countProviderRequests(pi, { routes, settings: { transport: "sse" } });
    assert.deepEqual(counts, { history: 2, summary: 2, turn: 1 });
  });

  test(`${pi.version}: the operator's retry.provider.maxRetries still applies`, async () => {
    const routes = {
      turn: { api: "openai-completions", answer: createErrorResponder(503) },
      bedrock,
    };
    const counts = await countProviderRequests(pi, {
      routes,
      settings: { retry: { provider: { maxRetries: 2 } } },
    });
    assert.deepEqual(counts, { turn: 3, bedrock: 1 });
  });
}

for (const [when, extension, prompts] of [
  [
    "after a reload, although another extension requests it",
    'export default (pi) => pi.on("cache_warming_decision", () => ({ action: "warm" }));',
    ["hi", "/reload-extensions", "/wait-for-warming"],
  ],
  [
    "during a slow reload",
    "export default () => globalThis.loaded++ ? new Promise((done) => setTimeout(done, 4000)) : (globalThis.loaded = 1);",
    ["hi", "/reload-extensions"],
  ],
]) {
  test(`a failed turn is not warmed ${when}`, async (t) => {
    const model = { ...WARMING.model, promptCache: { short: 12 } };
    const routes = { history: HISTORY, failed: { ...WARMING, model, prompts } };
    const options = {
      routes,
      flags: ["-e", writeFile(`${createSandbox(t).dir}/other.js`, extension)],
    };
    const [seat, plain] = await Promise.all([
      countProviderRequests(NEWEST, options),
      countProviderRequests(NEWEST, { ...options, unmanaged: true }),
    ]);
    assert.equal(seat.failed, 1);
    assert.ok(plain.failed > 1);
  });
}

test("a turn that succeeds is warmed, also after one that failed", async () => {
  const routes = {
    history: HISTORY,
    failed: WARMING,
    succeeded: { ...WARMING, answer: createStreamResponder("stop") },
  };
  const { failed, succeeded } = await countProviderRequests(NEWEST, { routes });
  assert.equal(failed, 1);
  assert.ok(succeeded > 1);
});

test("a model's compat settings turn off the resends for strict tools and threads", async () => {
  const routes = {};
  for (const [name, route] of Object.entries(NEGOTIATIONS)) {
    const [flag] = Object.keys(route.model?.compat ?? {});
    if (flag) routes[name] = { ...route, model: { compat: { [flag]: false } } };
  }
  assert.deepEqual(Object.values(await countProviderRequests(NEWEST, { routes })), [1, 1, 1]);
});

test("a classifier that a codemode script calls gets three requests", async () => {
  const code = `await models.classify(await models.getModelOfType("classifier", "classifier", "m"), {
    state: {},
    questions: { q: { type: "bool", instructions: "?", criteria: { true: "y", false: "n" } } },
  })`;
  const api = "typesafe-system-one";
  const model = { type: "classifier", api, contextWindow: 1000 };
  const routes = {
    turn: createToolCallRoute("codemode", { code }),
    classifier: { api, model, answer: createErrorResponder(503), prompts: [] },
  };
  const counts = await countProviderRequests(NEWEST, {
    routes,
    settings: { defaultTools: ["+codemode"] },
  });
  assert.deepEqual(counts, { turn: 2, classifier: 3 });
});

test("docs/providers.md lists every API that the contract counts", () => {
  const apis = [...CHAT_APIS, ...Object.keys(TOOL_APIS)];
  assertIncludes(readText(`${ROOT}docs/providers.md`), ...apis.map((api) => `\`${api}\``));
});
