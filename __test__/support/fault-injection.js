// Injects a fault at each system call of one operation, through strace.

import { IS_LONG_RUN, PROPERTY_OPTIONS, TestSandbox, waitUntil } from "./index.js";
import { traceCall } from "./subprocess-call.js";

export const KILL_FAULTS = ["signal=KILL"];
export const ERROR_FAULTS = ["ENOSPC", "EIO", "EACCES", "EROFS", "EMFILE", "EINTR"].map(
  (errno) => `error=${errno}`,
);

/** Runs `call` once per system call and fault. Without LONG_RUN, runs a seeded sample of them. */
export async function injectFaultAtEachSyscall(t, call, faults, setUp, verifyResult) {
  const traceInNewSandbox = async (inject, inspectResult) => {
    using sandbox = new TestSandbox();
    try {
      await setUp(sandbox);
      return inspectResult(sandbox, await traceCall(sandbox, call, inject));
    } catch (error) {
      throw new Error(`with ${inject}`, { cause: error });
    }
  };
  const listSyscalls = () => traceInNewSandbox(undefined, (_sandbox, outcome) => outcome.calls);

  let calls = await listSyscalls();
  const injections = calls.flatMap((_, index) => faults.map((fault) => ({ index, fault })));
  // A prime stride samples every fault type.
  const stride = IS_LONG_RUN || injections.length < 30 ? 1 : injections.length < 200 ? 5 : 23;
  const sample = injections.filter(
    (_, position) => (position + PROPERTY_OPTIONS.seed) % stride === 0,
  );
  for (const { index, fault } of sample) {
    await waitUntil(async () => {
      const { name, when } = calls[index];
      const wasInjected = await traceInNewSandbox(
        `${name}:${fault}:when=${when}`,
        (sandbox, outcome) => {
          const isOnTarget = /\(INJECTED\)$|= \?$/.test(outcome.calls[index]?.line);
          if (isOnTarget) verifyResult(sandbox, outcome);
          return isOnTarget;
        },
      );
      // The number of system calls in Node's startup varies, which shifts the `when=` index.
      if (!wasInjected) calls = await listSyscalls();
      return wasInjected;
    }, `${fault} to be injected at call ${index}`);
  }
  t.diagnostic(`${sample.length} faults over ${calls.length} calls`);
}
