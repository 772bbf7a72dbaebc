// The steps that end the seat when a gate closes.

import { getErrorCode, formatError } from "../errors.js";
import { getSharedValue } from "../shared-state.js";
import { EX_CONFIG, runAndCatchError, logError, appendErrorCode } from "../stderr.js";
import { type Gate, type GateHooks, getAllGates, getProcessGate, markClosed } from "./gates.js";
import { isRunCommand } from "./variables.js";

/** The maximum time from the closing of a gate to the exit of the process. */
export const SHUTDOWN_TIMEOUT_MS = 5000;

/** Closes `gates`. If the process's gate is among them, it closes all gates. Never throws. */
export function closeGates(gates: Gate[], cause: unknown): void {
  const affectedGates = gates.includes(getProcessGate()!) ? getAllGates() : [...new Set(gates)];
  const openGates = affectedGates.filter((gate) => !gate.closed);
  const [firstGate] = openGates;
  if (!firstGate) return;
  openGates.forEach(markClosed);

  // A default step runs only if no host has a hook for it.
  const usesDefault = (step: keyof GateHooks): boolean => !affectedGates.some((gate) => gate[step]);
  const errors = openGates.map((gate) => stopDriver(gate));
  errors.push(...openGates.map((gate) => persistQuit(gate, gate)));
  if (usesDefault("persistQuit")) {
    errors.push(persistQuit(firstGate, { persistQuit: (id) => writeQuit(firstGate, id) }));
  }

  const isRun = isRunCommand(firstGate.launch);
  const code = isRun ? (getErrorCode(cause) ?? "ERR_PI_GATE_CLOSED") : undefined;
  const reason = appendErrorCode([formatError(cause), ...errors.filter(Boolean)].join("; "), code);
  const deadline = performance.now() + SHUTDOWN_TIMEOUT_MS;
  logError(reason, deadline);

  const error = runAndCatchError("ending the process", () => {
    if (isRun) forceConfigExitStatus();
    // One host's `terminate` replaces SIGTERM, but cannot keep the process alive for another gate.
    if (openGates.some((gate) => !gate.terminate)) scheduleForcedExit(deadline, reason);
    if (usesDefault("terminate")) return raiseSigterm();
    return openGates.find((gate) => gate.terminate)?.terminate?.(reason);
  });
  if (error) logError(error, deadline);
}

/** Runs the hooks of a host that loads after its gate, or the process's, has closed. */
export function runLateCloseHooks(gate: Gate, hooks: GateHooks): void {
  markClosed(gate);
  const errors = [stopDriver(hooks), persistQuit(gate, hooks)];
  for (const error of errors) {
    if (error) logError(error);
  }
}

function stopDriver(hooks: GateHooks): string | undefined {
  return runAndCatchError("stopping the driver", () => hooks.stopDriver?.());
}

function persistQuit({ launch, lastSession }: Gate, hooks: GateHooks): string | undefined {
  if (launch.isChild) return undefined;
  const sessionId = lastSession?.id ?? launch.expectedSession ?? undefined;
  return runAndCatchError("recording the quit", () => hooks.persistQuit?.(sessionId));
}

function writeQuit({ launch }: Gate, sessionId: string | undefined): void {
  if (sessionId) launch.writeQuit(process.env, sessionId);
}

/** SIGTERM lets Pi emit `session_shutdown` and restore the terminal, which `process.exit` skips. */
function raiseSigterm(): void {
  // Later Pi releases skip their shutdown at a second signal, so it is sent only once.
  getSharedValue("sigtermSent", () => process.kill(process.pid, "SIGTERM"));
}

/**
 * Ends a process whose shutdown hangs or ignores the signal. Until then it keeps the event loop
 * alive: a parked turn leaves that empty, and Node would exit 0 with the signal unhandled.
 */
function scheduleForcedExit(deadline: number, reason: string): void {
  setTimeout(() => process.exit(143), Math.max(deadline - performance.now(), 0));
  // Pi's TUI can overwrite or clear the first message.
  if (process.stderr.isTTY) process.once("exit", () => logError(reason));
}

/** Sets the exit status to 78, whatever ends the process. */
function forceConfigExitStatus(): void {
  process.once("exit", () => {
    process.exitCode = EX_CONFIG;
  });
  // Until a session starts, Pi has no SIGTERM handler, so the signal would set the status.
  process.on("SIGTERM", () => {
    if (!getAllGates().some((gate) => gate.lastSession)) process.exit(EX_CONFIG);
  });
}
