// An MCP server on standard input and output, with two tools that each answer with their name.

import readline from "node:readline";

const RESULTS: Record<string, (params: Record<string, unknown>) => object> = {
  initialize: ({ protocolVersion }) => ({
    protocolVersion,
    capabilities: { tools: {} },
    serverInfo: { name: "lab", version: "1.0.0" },
  }),
  "tools/list": () => ({
    tools: ["inspect", "erase"].map((name) => ({ name, inputSchema: { type: "object" } })),
  }),
  "tools/call": ({ name }) => ({ content: [{ type: "text", text: `${name} ran` }] }),
};

for await (const line of readline.createInterface(process.stdin)) {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) continue;
  const result = RESULTS[method]?.(params);
  const outcome = result ? { result } : { error: { code: -32_601, message: "Method not found" } };
  console.log(JSON.stringify({ jsonrpc: "2.0", id, ...outcome }));
}
