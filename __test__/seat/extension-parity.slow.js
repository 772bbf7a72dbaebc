// With a restrictive policy, four popular extensions cause the same requests in a seat as in plain Pi.

import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import test from "node:test";

import { createCachedOperator } from "../support/cached-operator.js";
import {
  MCP,
  PERMISSIONS,
  SUBAGENTS,
  WEB,
  createToolCall,
  getToolResults,
  getToolNames,
} from "../support/extensions.js";
import { ROOT, writeFile } from "../support/index.js";
import { SAMPLED_RELEASES } from "../support/sampled-releases.js";

const MCP_SERVER = {
  command: process.execPath,
  args: [path.join(ROOT, "__test__/support/packages/extensions/mcp-server.ts")],
};

const TOOL_CALLS = [
  createToolCall("bash", { command: "echo shell ran" }),
  createToolCall("mcp", { connect: "lab" }),
  createToolCall("mcp", { tool: "lab_inspect" }),
  createToolCall("mcp", { tool: "lab_erase" }),
  createToolCall("subagent", { action: "list" }),
];

/** Returns, for each extension, whether it allowed its tool call. */
function getAllowedCalls(requests) {
  const results = getToolResults(requests.at(-1));
  assert.equal(results.length, TOOL_CALLS.length);
  const [shellResult, , readResult, eraseResult, agentList] = results;
  assert.match(readResult, /inspect ran/);
  return {
    [WEB]: getToolNames(requests[0]).includes("web_search"),
    [PERMISSIONS]: shellResult.trim() === "shell ran",
    [MCP]: eraseResult.includes("erase ran"),
    [SUBAGENTS]: /^- worker\b/m.test(agentList),
  };
}

const EXTENSIONS = [WEB, SUBAGENTS, MCP, PERMISSIONS];
const mapExtensions = (value) => Object.fromEntries(EXTENSIONS.map((name) => [name, value]));

for (const release of SAMPLED_RELEASES) {
  test(`${release.version}: four extensions apply their policies in supervised and pooled seats`, async (t) => {
    const { sandbox, configure, runPlain, runInSeat, runInPool } = await createCachedOperator(
      t,
      release,
      EXTENSIONS,
      {
        TOOL_CALLS,
      },
    );
    const writeMcpConfig = (lab) =>
      writeFile(`${sandbox.operatorDir}/mcp.json`, { mcpServers: { lab } });
    const writePermissions = (permission) =>
      writeFile(`${sandbox.operatorDir}/extensions/pi-permission-system/config.json`, {
        permission,
      });
    // pi-mcp-adapter describes its tool from this cache, so every run starts without it.
    const runToolCalls = async (runPi) => {
      const requests = await runPi("TOOL_CALLS");
      fs.rmSync(`${sandbox.operatorDir}/mcp-cache.json`, { force: true });
      return requests;
    };

    writeMcpConfig(MCP_SERVER);
    writePermissions({ "*": "allow" });
    assert.deepEqual(getAllowedCalls(await runToolCalls(runPlain)), mapExtensions(true));

    writeFile(`${sandbox.home}/.pi/web-search.json`, { webSearch: { enabled: false } });
    writePermissions({ "*": "allow", bash: { "*": "allow", "echo *": "deny" } });
    writeMcpConfig({ ...MCP_SERVER, excludeTools: ["erase"] });
    configure({ subagents: { agentOverrides: { worker: { disabled: true } } } });
    const expected = await runToolCalls(runPlain);
    assert.deepEqual(getAllowedCalls(expected), mapExtensions(false));
    assert.deepEqual(await runToolCalls(runInSeat), expected);
    assert.deepEqual(await runToolCalls(runInPool), expected);
  });
}
