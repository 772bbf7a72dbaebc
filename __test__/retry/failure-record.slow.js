// `onFailure`, COTAL_PI_FAILURES and the exit status of `run` classify a failure as plain Pi does.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync, statSync } from "node:fs";
import test from "node:test";

import { sendReply, startProvider } from "../support/provider.ts";
import { BEDROCK, startServer } from "../../scripts/contract/providers-server.ts";
import {
  AWS_ENV,
  configureProviders,
  countProviderRequests,
} from "../../scripts/contract/providers-run.ts";
import { COMMAND } from "../support/command.js";
import {
  RELEASES,
  ROOT,
  UNAVAILABLE,
  assertIncludes,
  readText,
  runProcess,
  createSymlink,
  waitUntil,
  writeFile,
} from "../support/index.js";
import { OK, testEachRelease, createSeat, startEmbeddedPi } from "../support/seat.js";
import { createErrorReply, readFailures } from "./support.js";

testEachRelease("an extension's own 429 is not reported as the provider's", async (t, release) => {
  const other = await startProvider(createErrorReply(429, { "retry-after": "47" }));
  t.after(() => other.close());
  const sendOwnRequest = (pi) =>
    pi.on(
      "before_provider_request",
      async () => void (await fetch(other.baseUrl, { method: "POST" })),
    );
  const turns = [(response) => response.destroy()];
  const embeddedPi = await startEmbeddedPi(t, release, { turns, extensions: [sendOwnRequest] });
  const { failures, session } = await embeddedPi.prompt("hi");
  assert.equal(other.requests.length, 1);
  const { provider, id } = session.model;
  const expected = { sessionId: session.sessionId, transient: true, attempt: 1 };
  const [{ time, error }] = failures;
  assert.deepEqual(failures, [{ ...expected, time, error, model: `${provider}/${id}` }]);
});

testEachRelease(
  "a Bedrock error is transient if the SDK or plain Pi retries it",
  async (t, release) => {
    const errors = [
      [429, "ThrottlingException", "Too many tokens, please wait before trying again."],
      [429, "ModelNotReadyException", "Model is not ready"],
      [500, "InternalServerException", "no"],
      [503, "ServiceUnavailableException", "no"],
      [400, "ValidationException", "no"],
      [403, "AccessDeniedException", "no"],
      [424, "ModelErrorException", "no"],
    ];
    const routes = Object.fromEntries(
      errors.map(([status, type, message]) => [
        type,
        { api: BEDROCK, answer: createErrorReply(status, { "x-amzn-errortype": type }, message) },
      ]),
    );
    const { sandbox } = await createSeat(t, release);
    const file = `${sandbox.dir}/failures`;
    const settings = { retry: { maxRetries: 1, baseDelayMs: 1 }, compaction: { enabled: false } };
    const [plain] = await Promise.all([
      countProviderRequests(release, {
        routes,
        settings,
        unmanaged: true,
        env: { AWS_MAX_ATTEMPTS: "2" },
      }),
      countProviderRequests(release, { routes, settings, env: { COTAL_PI_FAILURES: file } }),
    ]);
    assert.deepEqual(
      readFailures(file).map(({ transient }) => transient),
      errors.map(([, type]) => plain[type] > 1),
    );

    const server = await startServer(routes);
    t.after(() => server.close());
    configureProviders(sandbox, server, { routes });
    const command = [...COMMAND, "run", "--pi", release.cli, "--", "-p", "hi"];
    const { status } = await runProcess(command, {
      cwd: sandbox.project,
      env: { ...sandbox.env, ...AWS_ENV },
    });
    assert.deepEqual([status, server.counts], [75, { ThrottlingException: 1 }]);
  },
);

testEachRelease(
  "a watchdog's timeout is a failure, transient if Pi retries it",
  async (t, release) => {
    const markStalled = () => writeFile(`${seat.sandbox.project}/stalled`, "");
    const seat = await createSeat(t, release, markStalled, OK);
    const watchdog = seat.writeExtension((pi, { fs, sleep }) => {
      pi.on("session_start", async (_event, ctx) => {
        void (async () => {
          while (!fs.existsSync("stalled")) await sleep(10);
          fs.rmSync("stalled");
          ctx.abort();
        })();
      });
      pi.on("message_end", ({ message }) => {
        const timeout = { ...message, stopReason: "error", errorMessage: "Request timed out" };
        return message.stopReason === "aborted" ? { message: timeout } : undefined;
      });
    });
    const args = [...watchdog, "--mode", "json", "hi"];
    await runProcess([...seat.pi, ...args], { cwd: seat.sandbox.project, env: seat.sandbox.env });
    const isRetried = seat.turns.length > 1;
    seat.replies = [markStalled];
    assert.equal((await seat.startRunCommand([], args).done).status, isRetried ? 75 : 1);
  },
);

testEachRelease(
  "in RPC mode, a 503 and a 401 are appended to the file, which keeps its mode",
  async (t, release) => {
    const seat = await createSeat(t, release, UNAVAILABLE, { status: 401 });
    const file = writeFile(`${seat.sandbox.dir}/failures`, "");
    chmodSync(file, 0o664);
    const [program, ...args] = [...COMMAND, "run", "--pi", release.cli, "--", "--mode", "rpc"];
    const env = { ...seat.sandbox.env, COTAL_PI_FAILURES: file };
    const child = spawn(program, args, {
      cwd: seat.sandbox.project,
      env,
      stdio: ["pipe", "ignore", "inherit"],
    });
    t.after(() => child.stdin.end());
    for (const count of [1, 2]) {
      child.stdin.write('{"type":"prompt","message":"hi"}\n');
      await waitUntil(() => readFailures(file).length === count);
    }
    child.stdin.end();
    await once(child, "close");
    assert.deepEqual(
      readFailures(file).map(({ transient, status }) => [transient, status]),
      [
        [true, 503],
        [false, 401],
      ],
    );
    assert.equal(statSync(file).mode & 0o777, 0o664);
  },
);

test("a child Pi appends no failure, and a symlink is not followed", async (t) => {
  const release = RELEASES.at(-1);
  const child = `'${process.execPath}' '${release.cli}' -e '${ROOT}dist/extension.js' -p sub </dev/null`;
  const callChildPi = (response) =>
    sendReply(response, { tool: "bash", input: { command: child } });
  const seat = await createSeat(t, release, callChildPi, { status: 401 }, UNAVAILABLE);
  const file = (seat.launch.env.COTAL_PI_FAILURES = `${seat.sandbox.dir}/failures`);
  seat.assertHealthy(await seat.run("-p", "hi"), 3, 1);
  assert.deepEqual(
    readFailures(file).map(({ status }) => status),
    [503],
  );
  assert.equal(statSync(file).mode & 0o777, 0o600);

  const target = writeFile(`${seat.sandbox.dir}/other`, "kept");
  createSymlink(target, file);
  assertIncludes((await seat.run("-p", "hi")).stderr, "recording a failure failed", file);
  assert.equal(readText(target), "kept");
});
