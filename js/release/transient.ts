// Asks the running Pi whether it would retry a failed response. Its rule changes with most releases.

import fs from "node:fs";
import os from "node:os";
import url from "node:url";

import type { PiInstallation } from "../../index.js";
import { getErrorMessage } from "../errors.js";
import type { Message } from "../pi/api.js";
import { createIsolatedEnv, runPi } from "../pi/process.js";
import { logError } from "../stderr.js";
import { getProcessInfo } from "./process-info.js";
import { getRunningPi } from "./running.js";

const SUBPROCESS_TIMEOUT_MS = 30_000;

/** Classifies `response.json` with the modules that Pi provides to extensions, and exits. */
const CLASSIFIER_EXTENSION = `
  import fs from "node:fs";
  import * as ai from "@earendil-works/pi-ai";
  import { AgentSession } from "@earendil-works/pi-coding-agent";
  export default () => {
    const response = JSON.parse(fs.readFileSync("response.json", "utf8"));
    const result = ai.isRetryableAssistantError
      ? !ai.isContextOverflow(response) && ai.isRetryableAssistantError(response)
      : Object.create(AgentSession.prototype, { model: {} })._isRetryableError(response);
    fs.writeFileSync("result.json", JSON.stringify(result));
    process.exit();
  };`;

/** Resolves to `undefined`, and logs an error, if Pi cannot classify `response`. */
export async function isTransient(response: Message): Promise<boolean | undefined> {
  try {
    const pi = getRunningPi()!;
    return await classifyInProcess(pi, response).catch(() => classifyInSubprocess(pi, response));
  } catch (error) {
    logError(`cannot ask Pi whether a failure is transient: ${getErrorMessage(error)}`);
    return undefined;
  }
}

/** Imports Pi by path, because its package name could resolve to another copy. */
async function classifyInProcess(pi: PiInstallation, response: Message): Promise<boolean> {
  const isBundled = fs.realpathSync(pi.file).startsWith(`${pi.dir}/dist/bundle/`);
  const { href } = url.pathToFileURL(`${pi.dir}/${isBundled ? "dist/bundle" : "dist"}/index.js`);
  const { AgentSession } = await import(href);
  const session = Object.create(AgentSession.prototype, { model: {} });
  return session["_isRetryableError"](response);
}

/** For a compiled Pi, which has no module to import, and for a release that has moved the method. */
async function classifyInSubprocess(pi: PiInstallation, response: Message): Promise<boolean> {
  const { command, env } = pi.getCommand(getProcessInfo());
  const dir = fs.mkdtempSync(`${os.tmpdir()}/pi-retry-control-`);
  try {
    const { role, stopReason, errorMessage } = response;
    fs.writeFileSync(`${dir}/response.json`, JSON.stringify({ role, stopReason, errorMessage }));
    fs.writeFileSync(`${dir}/classifier.ts`, CLASSIFIER_EXTENSION);
    await runPi([...command, "--extension", `${dir}/classifier.ts`, "--print"], {
      cwd: dir,
      env: { ...env, ...createIsolatedEnv(dir) },
      timeout: SUBPROCESS_TIMEOUT_MS,
    });
    return JSON.parse(fs.readFileSync(`${dir}/result.json`, "utf8"));
  } finally {
    fs.rmSync(dir, { recursive: true, force: true });
  }
}
