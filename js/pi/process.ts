// Runs a child Pi, with an empty stdin. It is killed when this process exits.

import { execFile } from "node:child_process";

import type { Env } from "../../index.js";

export function runPi(
  [program = "", ...args]: string[],
  options: { env: Env; cwd?: string; timeout: number },
): Promise<{ status: unknown; stdout: string; stderr: string }> {
  return new Promise((resolve) => {
    const kill = (): boolean => child.kill("SIGKILL");
    const child = execFile(
      program,
      args,
      { ...options, killSignal: "SIGKILL" },
      (error, stdout, stderr) => {
        process.off("exit", kill);
        resolve({ status: error?.code ?? error?.signal ?? 0, stdout, stderr });
      },
    );
    child.stdin?.end();
    process.prependListener("exit", kill);
  });
}

/** Returns an env that keeps Pi offline, and confines its files to `home`. */
export function createIsolatedEnv(home: string): Record<string, string> {
  return {
    HOME: home,
    TMPDIR: home,
    PI_OFFLINE: "1",
    PI_TELEMETRY: "0",
    PI_SKIP_VERSION_CHECK: "1",
  };
}
