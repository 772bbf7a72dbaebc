// The gate's cost in a running Pi: CPU time over many turns, and the latency of a resume.

import assert from "node:assert/strict";

import { RELEASES, runProcess } from "../__test__/support/process.ts";
import { UNAVAILABLE, sendReply, startProvider } from "../__test__/support/provider.ts";
import { Sandbox, writeFile } from "../__test__/support/sandbox.ts";
import { computeMedian, formatDuration, measurePair, printHeading, printRow } from "./measure.ts";

const TURN_COUNT = 1000;
const ROUND_COUNT = 3;

interface Launch {
  env: Record<string, string | undefined>;
  args: readonly string[];
}

/** Prints the CPU milliseconds between the commands /start-meter and /stop-meter. */
const CPU_METER = `export default (pi) => {
  const addCommand = (name, handler) => pi.registerCommand(name, { handler });
  addCommand("reload-extensions", (_text, ctx) => ctx.reload());
  addCommand("new-session", (_text, ctx) => ctx.newSession());
  addCommand("start-meter", () => void (globalThis.startUsage = process.cpuUsage()));
  addCommand("stop-meter", () => {
    const { user, system } = process.cpuUsage(globalThis.startUsage);
    console.error((user + system) / 1000);
  });
};`;

/** A reload follows every 10 turns. Every 10th reload starts a new session. */
const TURN_PROMPTS = Array.from({ length: TURN_COUNT / 10 }, (_, index) => [
  ...Array<string>(10).fill("hi"),
  index % 10 === 9 ? "/new-session" : "/reload-extensions",
]).flat();

/** Prints the time to each repeated request: from the failure in plain Pi, else from `resume()`. */
const RESUME_METER = `
  import { installRetryGate } from ${JSON.stringify(import.meta.resolve("pi-retry-control/gate"))};
  export default (pi) => {
    const gate = installRetryGate(pi, { key: "bench", piVersions: "verified" });
    let start;
    pi.on("agent_end", () => void (start = performance.now()));
    pi.on("input", () => void (start = undefined));
    pi.on("before_provider_request", () => void (start && console.error(performance.now() - start)));
    pi.registerCommand("resume-turn", { async handler() {
      await gate.idle();
      start = performance.now();
      await gate.resume();
      await gate.idle();
    } });
  };`;

const RESUME_PROMPTS = Array.from({ length: 41 }, () => ["hi", "/resume-turn"]).flat();

/** Runs Pi with `args`, and returns the median of the numbers that it prints on stderr. */
async function runMeter(
  sandbox: Sandbox,
  cli: string,
  launch: Launch,
  args: string[],
): Promise<number> {
  const command = [process.execPath, cli, ...launch.args, ...args];
  const options = { cwd: sandbox.project, env: launch.env, timeout: 600_000 };
  const { status, stderr } = await runProcess(command, options);
  assert.ok(status === 0 && /^[\d.\n]+$/.test(stderr), stderr);
  return computeMedian(stderr.trim().split("\n").map(Number));
}

async function benchTurnCpu(version: string, cli: string): Promise<void> {
  using sandbox = new Sandbox();
  using provider = await startProvider((response) => {
    provider.requests.length = 0;
    sendReply(response, { text: "ok" });
  });
  sandbox.useProvider(provider);
  const meter = writeFile(`${sandbox.dir}/meter.mjs`, CPU_METER);
  const args = ["-e", meter, "-p", "/start-meter", ...TURN_PROMPTS, "/stop-meter"];

  const samples: { plain: number; seat: number }[] = [];
  while (samples.length < ROUND_COUNT) {
    // Both run concurrently, because CPU time drifts between runs by more than the gate adds.
    const [plain, seat] = await Promise.all([
      runMeter(sandbox, cli, { env: sandbox.env, args: [] }, args),
      runMeter(sandbox, cli, sandbox.prepare(), args),
    ]);
    samples.push({ plain: plain / TURN_COUNT, seat: seat / TURN_COUNT });
  }
  const times = [
    computeMedian(samples.map(({ plain }) => plain)),
    computeMedian(samples.map(({ seat }) => seat)),
    computeMedian(samples.map(({ plain, seat }) => seat - plain)),
  ];
  printRow(`Pi ${version}: CPU per turn, with a reload every 10`, ...times.map(formatDuration));
}

async function benchResumeLatency(version: string, cli: string): Promise<void> {
  using sandbox = new Sandbox();
  using provider = await startProvider((response) =>
    sendReply(response, provider.requests.length % 2 === 1 ? UNAVAILABLE : { text: "ok" }),
  );
  sandbox.useProvider(provider, { retry: { baseDelayMs: 0 } });
  const args = ["-e", writeFile(`${sandbox.dir}/meter.mjs`, RESUME_METER), "-p", ...RESUME_PROMPTS];
  const { first, second, difference } = await measurePair(
    () => runMeter(sandbox, cli, { env: sandbox.env, args: [] }, args),
    () => runMeter(sandbox, cli, sandbox.prepare(), args),
    ROUND_COUNT,
    0,
  );
  printRow(
    `Pi ${version}: time to the repeated request`,
    ...[first, second, difference].map(formatDuration),
  );
}

export async function benchTurns(): Promise<void> {
  printHeading("In a running Pi", "plain Pi", "in a seat", "added");
  for (const { version, cli } of RELEASES) {
    await benchTurnCpu(version, cli);
    await benchResumeLatency(version, cli);
  }
}
