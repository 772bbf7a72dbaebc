// The CPU time of a prompt that fails three times: `run --retries` against plain Pi's own retry.

import assert from "node:assert/strict";

import { COMMAND, RELEASES, runProcess } from "../__test__/support/process.ts";
import { UNAVAILABLE, sendReply, startProvider } from "../__test__/support/provider.ts";
import { Sandbox, writeFile } from "../__test__/support/sandbox.ts";
import { formatDuration, measurePair, printHeading, printRow } from "./measure.ts";
import { CPU_METER } from "./resume.ts";

const RETRY_COUNT = 3;
const ROUND_COUNT = 21;
const DELAY_MS = 20;

export async function benchRetries(): Promise<void> {
  using sandbox = new Sandbox();
  using provider = await startProvider((response) =>
    sendReply(response, provider.requests.length > RETRY_COUNT ? { text: "ok" } : UNAVAILABLE),
  );
  sandbox.useProvider(provider, { retry: { maxRetries: RETRY_COUNT, baseDelayMs: DELAY_MS } });
  const meter = writeFile(`${sandbox.dir}/meter.mjs`, CPU_METER);

  // `run` execs Pi, so the process's CPU time includes the launch.
  const measureCpuTime = async (command: string[]): Promise<number> => {
    provider.requests.length = 0;
    const options = { cwd: sandbox.project, env: sandbox.env };
    const { status, stderr } = await runProcess([...command, "-e", meter, "-p", "hi"], options);
    assert.deepEqual([status, provider.requests.length], [0, RETRY_COUNT + 1], stderr);
    return Number(/^CPU (.+)/m.exec(stderr)![1]);
  };

  printHeading(`CPU with ${RETRY_COUNT} retries`, "plain Pi", "--retries", "ratio");
  for (const { version, cli } of RELEASES) {
    const options = [`--pi=${cli}`, `--retries=${RETRY_COUNT}`, `--max-wait=${DELAY_MS}ms`];
    const { first, second, ratio } = await measurePair(
      () => measureCpuTime([process.execPath, cli]),
      () => measureCpuTime([...COMMAND, "run", ...options, "--"]),
      ROUND_COUNT,
      1,
    );
    printRow(
      `Pi ${version}`,
      formatDuration(first),
      formatDuration(second),
      `${ratio.toFixed(2)}x`,
    );
  }
}
