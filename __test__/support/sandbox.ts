// A temporary user environment: HOME, a state dir, an agent dir and a project in one temp directory.

import fs from "node:fs";
import os from "node:os";
import path from "node:path";

import { type PreparedSeat, prepareSeat } from "pi-retry-control/launch";

import { createIsolatedEnv } from "../../dist/pi/process.js";
import type { Provider } from "./provider.ts";

export const UID = "0123456789abcdefghijklmnop";
export const RETRY_ON = { retry: { enabled: true } };

/** Shared by all sandboxes, because compiling Pi is a large part of its startup time. */
const COMPILE_CACHE = path.resolve(import.meta.dirname, "../../node_modules/.cache/compiled");

/** Writes a file and its parents. An object is written as JSON. */
export function writeFile(file: string, content: string | Uint8Array | object): string {
  const isRaw = typeof content === "string" || content instanceof Uint8Array;
  fs.mkdirSync(path.dirname(file), { recursive: true });
  fs.writeFileSync(file, isRaw ? content : JSON.stringify(content, null, 2));
  return file;
}

export class Sandbox {
  readonly dir: string;
  readonly home: string;
  readonly operatorDir: string;
  readonly operatorFile: string;
  readonly project: string;
  readonly projectFile: string;
  readonly seatRoot: string;
  readonly seatDir: string;
  readonly seatFile: string;
  readonly env: Record<string, string>;

  constructor(parent: string = os.tmpdir(), prefix: string = "pi-test-") {
    this.dir = fs.realpathSync(fs.mkdtempSync(path.join(parent, prefix)));
    this.home = `${this.dir}/home`;
    this.operatorDir = `${this.home}/.pi/agent`;
    this.operatorFile = `${this.operatorDir}/settings.json`;
    this.project = `${this.dir}/project`;
    this.projectFile = `${this.project}/.pi/settings.json`;
    this.seatRoot = `${this.dir}/state/cotal/pi-agent`;
    this.seatDir = `${this.seatRoot}/seat-${UID}`;
    this.seatFile = `${this.seatDir}/settings.json`;
    this.env = {
      PATH: `${path.dirname(process.execPath)}:/usr/bin:/bin`,
      ...createIsolatedEnv(this.home),
      XDG_STATE_HOME: `${this.dir}/state`,
      TMPDIR: `${this.dir}/tmp`,
      NODE_COMPILE_CACHE: COMPILE_CACHE,
    };
    for (const dir of [this.operatorDir, this.project, `${this.dir}/tmp`]) {
      fs.mkdirSync(dir, { recursive: true });
    }
  }

  /** Makes `provider` the operator's default model, with a short retry delay. */
  useProvider(provider: Provider, settings: object = {}, model: object = {}): void {
    const lab = { baseUrl: provider.baseUrl, api: "openai-completions", apiKey: "test" };
    writeFile(`${this.operatorDir}/models.json`, {
      providers: { lab: { ...lab, models: [{ id: "m", ...model }] } },
    });
    const defaults = { defaultProvider: "lab", defaultModel: "m", retry: { baseDelayMs: 5 } };
    writeFile(this.operatorFile, { ...defaults, ...settings });
  }

  /** Prepares the seat at `seatDir`. */
  prepare(env: Record<string, string | undefined> = {}): PreparedSeat {
    return prepareSeat({ name: "seat", lifecycleUid: UID, env: { ...this.env, ...env } });
  }

  remove(): void {
    fs.rmSync(this.dir, { recursive: true, force: true, maxRetries: 3 });
  }

  [Symbol.dispose](): void {
    this.remove();
  }
}
