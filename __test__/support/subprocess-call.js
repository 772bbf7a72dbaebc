// Runs one addon call, or one launch by the executable, in a subprocess under strace or prlimit.

import { PI_VERSION } from "pi-retry-control";

import { getAddonPath } from "../../dist/addon.js";
import { SUPPORT, hasEntry, readText } from "./index.js";
import { COMMAND, createExitError, runProcess } from "./process.ts";

const CALLS = {
  converge: (sandbox) => ["convergeSeatAgentDir", [sandbox.seatDir, sandbox.operatorDir]],
  check: (sandbox) => [
    "checkManagedRetryOff",
    [sandbox.managedEnv, { cwd: sandbox.project }, PI_VERSION],
  ],
};

/**
 * Resolves to `{ value | error, growth }`, where `growth` is the increase of peak RSS in bytes.
 * Rejects if the process dies, unless `expectedSignal` killed it: then it resolves to `{}`.
 */
export async function callInSubprocess(sandbox, call, wrapper = [], expectedSignal) {
  const [name, args] = CALLS[call](sandbox);
  const command = [
    process.execPath,
    `${SUPPORT}/call-addon.cjs`,
    getAddonPath(),
    name,
    JSON.stringify(args),
  ];
  const result = await runProcess([...wrapper, ...command], { env: sandbox.env });
  if (result.status === expectedSignal) return {};
  if (result.status !== 0) throw createExitError(`the process that calls ${name}`, result);
  return JSON.parse(result.stdout);
}

/**
 * Runs `run` with /bin/true as Pi. Resolves to `{ stderr }`, with `error` if the launch failed, or
 * to `{}` if `expectedSignal` killed it.
 */
async function launchInSubprocess(sandbox, wrapper, expectedSignal) {
  const command = [...wrapper, ...COMMAND, "run", "--pi", "/bin/true"];
  const { status, stderr } = await runProcess(command, { cwd: sandbox.project, env: sandbox.env });
  if (status === expectedSignal) return {};
  if (status === 0) return { stderr };
  const [, message, code] = /^(pi connector: .*) \((ERR_PI_\w+)\)$/m.exec(stderr) ?? [];
  if (!code) throw createExitError("run", { status, stderr });
  return { stderr, error: { code, message } };
}

/** Parses a strace log. `when` counts the calls of one name, as strace's `when=` option does. */
function parseTrace(text) {
  const counts = {};
  return Array.from(text.matchAll(/^(\w+)\(.*$/gm), ([line, name]) => {
    counts[name] = (counts[name] ?? 0) + 1;
    return { name, when: counts[name], line };
  }).filter(({ name }) => name !== "mmap");
}

/** Returns the calls from index `start` up to the next one that contains `endText`, if any. */
function sliceCalls(calls, start, endText) {
  if (start === -1) return [];
  const rest = calls.slice(start);
  const end = rest.findIndex(({ line }, index) => index > 0 && line.includes(endText));
  return end === -1 ? rest : rest.slice(0, end);
}

/**
 * Runs `call` ("converge", "check" or "run") under strace, with the optional fault `inject`. The
 * result also has `calls`: the filesystem calls of the operation, without those of process startup.
 */
export async function traceCall(sandbox, call, inject) {
  const log = `${sandbox.env.TMPDIR}/strace.log`;
  const strace = ["strace", "-o", log, "-e", "trace=%file,%desc"];
  if (inject) strace.push("-e", `inject=${inject}`);
  const expectedSignal = inject?.includes("signal=KILL") ? "SIGKILL" : undefined;
  const isLaunch = call === "run";
  const subprocess = isLaunch
    ? launchInSubprocess(sandbox, strace, expectedSignal)
    : callInSubprocess(sandbox, call, strace, expectedSignal);
  await Promise.allSettled([subprocess]);

  const trace = parseTrace(hasEntry(log) ? readText(log) : "");
  const findCall = (text) => trace.findIndex(({ line }) => line.includes(text));
  const calls = isLaunch
    ? sliceCalls(trace, findCall(sandbox.dir), 'execve("/bin/true"')
    : sliceCalls(trace, findCall('"/marker"'), '"/marker"').slice(1);
  // A fault outside the operation can crash the runtime, which says nothing about the operation.
  const isInjected = ({ line }) => line.endsWith("(INJECTED)");
  if (trace.some(isInjected) && !calls.some(isInjected)) return { calls };
  return { ...(await subprocess), calls };
}
