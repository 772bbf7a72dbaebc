// `node bedrock-host.js <Pi's dir> <version>`: two gated SDK sessions in one process, on Bedrock.
// Prints the AWS_MAX_ATTEMPTS that each child and each tool observed.

import { installRetryGate } from "pi-retry-control/gate";

const [dir, version] = process.argv.slice(2);
const sdk = await import(`${dir}/dist/index.js`);
process.env.PI_CODING_AGENT = "true";
const observed = {};
const PRINT = 'echo "[$AWS_MAX_ATTEMPTS]"';

async function createHost() {
  const host = { beforeRequest() {}, beforeSummary() {} };
  const extension = (pi) => {
    installRetryGate(pi, { piVersions: [version] });
    host.pi = pi;
    pi.on("session_start", (_event, ctx) => void (host.models = ctx.modelRegistry));
    pi.on("before_provider_request", async () => void (await host.beforeRequest()));
    pi.on("session_before_compact", async () => void (await host.beforeSummary()));
    pi.on("tool_result", ({ content }) => {
      host.tool = { child: content[0].text.trim(), own: `[${process.env.AWS_MAX_ATTEMPTS ?? ""}]` };
    });
  };
  const resourceLoader = new sdk.DefaultResourceLoader({
    cwd: process.cwd(),
    agentDir: sdk.getAgentDir(),
    extensionFactories: [extension],
  });
  await resourceLoader.reload();
  const { session } = await sdk.createAgentSession({ resourceLoader });
  await session.bindExtensions({});

  const selectProvider = (provider) => session.setModel(host.models.find(provider, "m"));
  return Object.assign(host, {
    session,
    selectProvider,
    async runTurn(provider) {
      await selectProvider(provider);
      await session.prompt(PRINT);
    },
    async recordChildEnv(when) {
      observed[`! ${when}`] = (await session.executeBash(PRINT)).output.trim();
      observed[`exec ${when}`] = (await host.pi.exec("sh", ["-c", PRINT])).stdout.trim();
    },
  });
}

const [firstHost, secondHost] = [await createHost(), await createHost()];

// All of this happens after the gate has limited the first session's request, and before it is sent.
firstHost.beforeRequest = async () => {
  firstHost.beforeRequest = () => {};
  await firstHost.recordChildEnv("during a request");
  await secondHost.runTurn("overlapping");
  await secondHost.runTurn("tool");
  observed["another session's bash tool"] = secondHost.tool.child;
};
await firstHost.runTurn("turn");

await secondHost.runTurn("history");
await secondHost.session.prompt("again");
await secondHost.selectProvider("compaction");
secondHost.beforeSummary = async () => {
  await secondHost.recordChildEnv("during a summary");
  await firstHost.runTurn("overlapping");
  // As when a driver's turn runs a tool meanwhile. 0.79.10 has no later event to restore the limit.
  if (version !== "0.79.10") {
    await secondHost.session.extensionRunner.emit({ type: "tool_execution_start" });
  }
};
await secondHost.session.compact().catch(() => {});
await secondHost.selectProvider("tree");
const firstEntry = secondHost.session.sessionManager
  .getBranch()
  .find(({ type }) => type === "message");
await secondHost.session.navigateTree(firstEntry.id, { summarize: true }).catch(() => {});
await secondHost.recordChildEnv("after a failed summary");
await secondHost.runTurn("tool");
observed["the bash tool after a failed summary"] = secondHost.tool.child;
observed["a tool in Pi's process after a failed summary"] = secondHost.tool.own;

console.log(JSON.stringify(observed));
