// A concurrent process for concurrency.test.js. `node race-worker.js <role> <JSON>` runs the role
// until it receives an IPC message.

import fs from "node:fs";
import path from "node:path";
import { setImmediate as yieldToEvents } from "node:timers/promises";

import { convergeSeatAgentDir } from "pi-retry-control";

/** Saves through Pi's SettingsManager in a loop, and reports every lost write. */
async function runSaver({ project, agentDir, turnsRetryOn }) {
  const { SettingsManager } = await import("@earendil-works/pi-coding-agent");
  const settings = SettingsManager.create(project, agentDir);
  const [saved, lost] = [{}, []];
  const saves = await repeatUntilStopped(async (round) => {
    // Alternating keys, so that a save cannot repair the loss of the one before.
    const [key, setterName] =
      round % 2 ? ["theme", "setTheme"] : ["defaultModel", "setDefaultModel"];
    settings[setterName]((saved[key] = `save ${round}`));
    if (turnsRetryOn) settings.setRetryEnabled(true);
    await settings.flush();
    const stored = JSON.parse(fs.readFileSync(`${agentDir}/settings.json`, "utf8"));
    lost.push(...Object.keys(saved).filter((name) => stored[name] !== saved[name]));
  });
  return { saves, lost, errors: settings.drainErrors().map(({ error }) => error.message) };
}

/** Replaces each path with a symlink, and then with a real entry that needs repair. */
async function runSwapper({ swaps, scratch }) {
  const swapsMade = await repeatUntilStopped((round) => {
    const { at, outside, file } = swaps[round % swaps.length];
    const [link, real] = [`${scratch}/link`, `${scratch}/real`];
    const swapEntry = (entry, suffix) => {
      if (fs.lstatSync(at, { throwIfNoEntry: false }))
        fs.renameSync(at, `${scratch}/${suffix}-${round}`);
      fs.renameSync(entry, at);
    };
    try {
      fs.rmSync(scratch, { recursive: true, force: true });
      fs.mkdirSync(path.dirname(path.join(real, file)), { recursive: true });
      fs.writeFileSync(path.join(real, file), '{"retry":null}');
      fs.symlinkSync(outside, link);
      swapEntry(link, "old");
      swapEntry(real, "link");
    } catch {
      // The test process changed the path concurrently, which is expected.
    }
  });
  return { swapsMade };
}

/** Converges each seat directory that it receives through IPC. */
function runLauncher({ operatorDir }) {
  process.on("message", (seatDir) => {
    try {
      convergeSeatAgentDir(seatDir, operatorDir);
      process.send("ok");
    } catch (error) {
      process.send(error.message);
    }
  });
  return "ready";
}

async function repeatUntilStopped(step) {
  const control = { stopped: false };
  process.once("message", () => (control.stopped = true));
  process.send("ready");
  let round = 0;
  while (!control.stopped) {
    await step(round++);
    await yieldToEvents();
  }
  return round;
}

const [role, options] = process.argv.slice(2);
process.send(
  await { saver: runSaver, swapper: runSwapper, launcher: runLauncher }[role](JSON.parse(options)),
);
