// `npm start`: the real Pi against a provider that answers 503, with its requests counted.

import { PI_VERSION } from "pi-retry-control";

import { COMMAND, PI_CLI, runProcess } from "../__test__/support/process.ts";
import { UNAVAILABLE, sendReply, startProvider } from "../__test__/support/provider.ts";
import { RETRY_ON, Sandbox, writeFile } from "../__test__/support/sandbox.ts";

let remainingFailureCount = Infinity;
using provider = await startProvider((response) =>
  sendReply(response, remainingFailureCount-- > 0 ? UNAVAILABLE : { text: "hello" }),
);
using sandbox = new Sandbox();
const PLAIN_COMMAND = [process.execPath, PI_CLI];
const SEAT_COMMAND = [...COMMAND, "run", "--pi", PI_CLI, "--"];
const JOB_COMMAND = SEAT_COMMAND.toSpliced(-1, 0, "--job", "demo");

/** Prints one run, and fails the demo unless it sent `expected` requests. */
async function runAndPrint(label: string, pi: string[], expected: number): Promise<void> {
  provider.requests.length = 0;
  const options = { cwd: sandbox.project, env: sandbox.env };
  const { status, stderr } = await runProcess([...pi, "--approve", "-p", "hi"], options);
  const count = provider.requests.length;
  const requests = `${count} request${count === 1 ? "" : "s"}`;
  console.log(`${label.padEnd(40)}${requests.padEnd(13)}exit ${status}`);
  for (const line of stderr.match(/^pi connector:.*/gm) ?? []) console.log(`\n${line}`);
  if (count !== expected) process.exitCode = 1;
}

sandbox.useProvider(provider);
console.log(`Pi ${PI_VERSION}, one prompt, and a provider that answers 503:\n`);
await runAndPrint("plain Pi", PLAIN_COMMAND, 4);
await runAndPrint("in a seat", SEAT_COMMAND, 1);
writeFile(sandbox.projectFile, RETRY_ON);
await runAndPrint("in a seat whose project turns retry on", SEAT_COMMAND, 0);

console.log("\nWith --job, and a provider that answers 503 once:\n");
writeFile(sandbox.projectFile, {});
remainingFailureCount = 1;
await runAndPrint("the first attempt", JOB_COMMAND, 1);
const [failedRequest] = provider.requests;
await runAndPrint("the same command line again", JOB_COMMAND, 1);
const isSame = provider.requests[0] === failedRequest;
console.log(`\nThe two requests are ${isSame ? "the same, byte for byte" : "not the same"}.`);
if (!isSame) process.exitCode = 1;
