// The gate, and the commands with which one Pi process switches between providers.

import type { ExtensionAPI, ExtensionCommandContext } from "@earendil-works/pi-coding-agent";
import { installRetryGate } from "pi-retry-control/gate";

export default function installProbe(pi: ExtensionAPI): void {
  installRetryGate(pi, { piVersions: [process.env.PROBE_VERSION ?? ""] });

  const registerCommand = (
    name: string,
    handler: (ctx: ExtensionCommandContext, argument: string) => Promise<unknown>,
  ): void =>
    pi.registerCommand(name, {
      handler: async (argument, ctx) => void (await handler(ctx, argument)),
    });
  const waitForEvent = (event: string, timeoutMs: number): Promise<void> =>
    new Promise((resolve) => {
      const timer = setTimeout(resolve, timeoutMs);
      pi.on(event as never, (() => resolve(clearTimeout(timer))) as never);
    });

  registerCommand("use-provider", (ctx, provider) =>
    pi.setModel(ctx.modelRegistry.find(provider, "m")!),
  );
  registerCommand("new-session", (ctx) => ctx.newSession());
  registerCommand("reload-extensions", (ctx) => ctx.reload());
  registerCommand(
    "summarize",
    (ctx) => new Promise((done) => ctx.compact({ onComplete: done, onError: done })),
  );
  // Waits for the cache warmer's next decision, and for any request that follows from it.
  registerCommand("wait-for-warming", async () => {
    await waitForEvent("cache_warming_decision", 5000);
    await waitForEvent("after_provider_response", 1000);
  });
}
