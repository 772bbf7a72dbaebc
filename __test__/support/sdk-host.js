// An SDK host that sets the Pi CLI's marker variable, and uses in-memory settings with retry on.

import {
  DefaultResourceLoader,
  SettingsManager,
  createAgentSession,
  getAgentDir,
} from "@earendil-works/pi-coding-agent";
import retryGate from "pi-retry-control/extension";

process.env.PI_CODING_AGENT = "true";
const settingsManager = SettingsManager.inMemory({ retry: { enabled: true, baseDelayMs: 1 } });
const options = { cwd: process.cwd(), agentDir: getAgentDir(), settingsManager };
const resourceLoader = new DefaultResourceLoader({ ...options, extensionFactories: [retryGate] });
await resourceLoader.reload();
const { session } = await createAgentSession({ ...options, resourceLoader });
await session.prompt("hi");
