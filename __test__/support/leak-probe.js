// Calls the addon repeatedly, on this thread or from workers, and prints descriptor counts and RSS.

import { once } from "node:events";
import fs from "node:fs";
import { Worker, isMainThread, workerData } from "node:worker_threads";

import * as api from "pi-retry-control";

const { env } = process;
const seatDir = env.COTAL_PI_AGENT_DIR;

function callRepeatedly(count) {
  for (let callCount = 0; callCount < count; callCount += 7) {
    api.convergeSeatAgentDir(seatDir, api.operatorAgentDir({ HOME: env.HOME }));
    api.seatDefaultSessionDir(api.seatAgentRoot(env), "/project");
    const results = ["print", "rpc"].map((mode) =>
      api.checkManagedRetryOff(env, { cwd: "/", mode }, api.PI_VERSION),
    );
    if (!results[0].ok || results[1].ok) throw new Error(JSON.stringify(results));
    try {
      api.convergeSeatAgentDir(`${seatDir}/auth.json`, env.HOME);
    } catch (error) {
      if (error.code !== "ERR_PI_UNSAFE_PATH") throw error;
    }
  }
}

async function callFromWorkers(count) {
  for (let callCount = 0; callCount < count; callCount += 8 * 500) {
    const workers = Array.from(
      { length: 8 },
      () => new Worker(import.meta.filename, { workerData: 500 }),
    );
    await Promise.all(workers.map((worker) => once(worker, "exit")));
  }
}

if (isMainThread) {
  const [threadMode, total] = process.argv.slice(2);
  const samples = [];
  for (let part = 0; part < 4; part++) {
    await (threadMode === "workers" ? callFromWorkers : callRepeatedly)(total / 4);
    globalThis.gc();
    samples.push({
      descriptors: fs.readdirSync("/proc/self/fd").length,
      bytes: process.memoryUsage.rss(),
    });
  }
  console.log(JSON.stringify(samples));
} else {
  callRepeatedly(workerData);
}
