// The CPU time of many simultaneous pooled launches, which must be linear in their count.

import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";

import { COMMAND, createExitError, startProcess } from "../__test__/support/process.ts";
import { Sandbox, writeFile } from "../__test__/support/sandbox.ts";
import { computeMedian, formatDuration, printHeading, printRow } from "./measure.ts";
import { readCpuTime, writeExecutable } from "./process.ts";

const ENTRY_COUNT = 300;
const ROUND_COUNT = 3;

/** Live pooled runs. Each keeps its seat locked until this object is disposed. */
interface LiveRuns extends AsyncDisposable {
  pids: number[];
}

/** Starts `count` runs at once, with a Pi that stops itself, and waits until each has started. */
export async function startRuns(sandbox: Sandbox, count: number): Promise<LiveRuns> {
  const pi = writeExecutable(`${sandbox.dir}/stopped-pi`, "#!/bin/sh\necho\nkill -STOP $$\n");
  const options = { cwd: sandbox.project, env: sandbox.env };
  const runs = Array.from({ length: count }, () =>
    startProcess([...COMMAND, "run", "--pi", pi], options),
  );
  const stopRuns = async (): Promise<void> => {
    for (const { child } of runs) child.kill("SIGKILL");
    await Promise.all(runs.map(({ done }) => done));
  };
  try {
    await Promise.all(
      runs.map(({ child, done }) => {
        const exited = done.then((result) => Promise.reject(createExitError("run", result)));
        return Promise.race([once(child.stdout!, "data"), exited]);
      }),
    );
  } catch (error) {
    await stopRuns();
    throw error;
  }
  return { pids: runs.map(({ child }) => child.pid!), [Symbol.asyncDispose]: stopRuns };
}

/** Returns the total CPU milliseconds of `count` launches, including a start of /bin/sh for each. */
async function measureBurst(sandbox: Sandbox, count: number): Promise<number> {
  await using runs = await startRuns(sandbox, count);
  // The kernel updates a process's CPU time when it blocks.
  await sleep(50);
  return runs.pids.reduce((sum, pid) => sum + readCpuTime(pid), 0);
}

export async function benchBurst(): Promise<void> {
  printHeading(`Burst of launches, ${ENTRY_COUNT} entries`, "CPU", "per run");
  for (const runCount of [8, 80]) {
    const times = { new: [] as number[], existing: [] as number[] };
    for (let round = 0; round < ROUND_COUNT; round++) {
      using sandbox = new Sandbox();
      for (let index = 0; index < ENTRY_COUNT; index++)
        writeFile(`${sandbox.operatorDir}/entry-${index}`, "");
      times.new.push(await measureBurst(sandbox, runCount));
      times.existing.push(await measureBurst(sandbox, runCount));
    }
    for (const [seatState, samples] of Object.entries(times)) {
      const time = computeMedian(samples);
      printRow(
        `${runCount} ${seatState} seats`,
        formatDuration(time),
        formatDuration(time / runCount),
      );
    }
  }
}
