// The design that this package implements, written idiomatically on node:fs.
//
// It throws nothing on the success path, makes no call that it can skip, parses each file once, and
// makes the same links and syncs as the addon. It has no descriptors, lock, limits or path rewriting.

import { randomUUID } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { fileURLToPath } from "node:url";

import type { RetryCheck, RetryCheckSite } from "pi-retry-control";

type Env = Readonly<Record<string, string | undefined>>;
type Json = Record<string, unknown>;

const FILES = [
  ...["auth", "models", "trust", "keybindings"].map((name) => `${name}.json`),
  ..."SYSTEM.md APPEND_SYSTEM.md AGENTS.md AGENTS.MD CLAUDE.md CLAUDE.MD".split(" "),
];
const DIRS = "sessions extensions skills prompts themes tools bin npm git tmp".split(" ");
const NEWER_FILES = ["mcp.json", "mcp-auth.json", "models-store.json"];
const LOCAL = /^(settings\.json.*|.*\.(lock|tmp|log|jsonl)|\.git|hooks|commands|oauth\.json)$/;
const LISTS = ["packages", "extensions", "skills", "prompts", "themes"];

const lstat = (file: string): fs.Stats | undefined => fs.lstatSync(file, { throwIfNoEntry: false });
const readJson = (file: string): unknown => JSON.parse(fs.readFileSync(file, "utf8"));
const isPlainObject = (value: unknown): value is Json =>
  typeof value === "object" && value !== null && !Array.isArray(value);
const isRetryOff = ({ retry }: Json): boolean => isPlainObject(retry) && retry.enabled === false;

function throwError(problem: string): never {
  throw new Error(`pi connector: ${problem}`);
}

function seatDefaultSessionDir(agentDir: string, cwd: string): string {
  const flat = path
    .resolve(cwd)
    .slice(1)
    .replace(/[/\\:]/g, "-");
  return path.join(path.resolve(agentDir), "sessions", `--${flat}--`);
}

export function convergeSeatAgentDir(seatDir: string, operatorDir: string): void {
  makePrivate(path.dirname(seatDir));
  const isNew = makePrivate(seatDir);
  const present = fs.readdirSync(operatorDir);
  const file = `${seatDir}/settings.json`;
  const stat = isNew ? undefined : lstat(file);
  if (stat?.isFile() === false) throwError(`${file} is not a regular file`);
  if (!stat && present.includes("oauth.json")) throwError("run pi once");

  const source = stat ? file : `${operatorDir}/settings.json`;
  const settings = stat || present.includes("settings.json") ? readSettings(source) : {};
  const names = new Set([...FILES, ...DIRS, ...NEWER_FILES]);
  addEntryNames(settings, names);
  if (!stat || !isRetryOff(settings))
    writeSettings(file, settings, stat ? fs.renameSync : fs.linkSync);

  for (const name of DIRS) if (!present.includes(name)) fs.mkdirSync(`${operatorDir}/${name}`);
  for (const name of present) if (!LOCAL.test(name)) names.add(name);
  const webSearch = `${path.dirname(operatorDir)}/web-search.json`;
  if (!names.has("web-search.json") && fs.existsSync(webSearch))
    ensureSymlink(webSearch, `${seatDir}/web-search.json`, isNew);
  for (const name of names) ensureSymlink(`${operatorDir}/${name}`, `${seatDir}/${name}`, isNew);
}

/** Returns whether it made the directory. */
function makePrivate(dir: string): boolean {
  const stat = lstat(dir);
  if (!stat) fs.mkdirSync(dir, { recursive: true, mode: 0o700 });
  else if (!stat.isDirectory()) throwError(`${dir} is not a directory`);
  else if ((stat.mode & 0o777) !== 0o700) fs.chmodSync(dir, 0o700);
  return !stat;
}

function readSettings(file: string): Json {
  const settings = readJson(file);
  if (!isPlainObject(settings) || "apiKeys" in settings || "sessionDir" in settings)
    throwError(`${file} is invalid`);
  return settings;
}

function writeSettings(
  file: string,
  settings: Json,
  install: (from: string, to: string) => void,
): void {
  settings.retry = { ...(isPlainObject(settings.retry) ? settings.retry : {}), enabled: false };
  const temp = `${file}.${randomUUID()}`;
  const fd = fs.openSync(temp, "wx", 0o600);
  fs.writeSync(fd, JSON.stringify(settings));
  fs.fsyncSync(fd);
  fs.closeSync(fd);
  install(temp, file);
  if (install === fs.linkSync) fs.unlinkSync(temp);
}

function addEntryNames(settings: Json, names: Set<string>): void {
  for (const key of LISTS) {
    const items = settings[key];
    for (const item of Array.isArray(items) ? items : []) {
      const source = isPlainObject(item) ? item.source : item;
      if (typeof source !== "string") continue;
      let entry = /^[!+-]/.test(source) ? source.slice(1) : source;
      if (/^(npm:|git:|github:|https?:|ssh:|~|\/)/.test(entry)) continue;
      if (entry.startsWith("file://") && fileURLToPath(entry)) continue;
      if (entry.includes("./")) entry = path.normalize(entry);
      const slash = entry.indexOf("/");
      const first = slash < 0 ? entry : entry.slice(0, slash);
      if (first !== ".." && !/[*?[{]/.test(first)) names.add(first);
    }
  }
}

function ensureSymlink(target: string, entry: string, isLikelyAbsent: boolean): void {
  try {
    if (isLikelyAbsent) return fs.symlinkSync(target, entry);
    if (fs.readlinkSync(entry) === target) return;
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (code === "EEXIST" || code === "ENOENT")
      return ensureSymlink(target, entry, code === "ENOENT");
    throw error;
  }
  const temp = `${entry}.${randomUUID()}`;
  fs.symlinkSync(target, temp);
  fs.renameSync(temp, entry);
}

export function checkManagedRetryOff(
  env: Env,
  site: RetryCheckSite,
  hostVersion: string,
): RetryCheck {
  const seatDir = env.COTAL_PI_AGENT_DIR;
  if (seatDir === undefined) return { ok: true };
  try {
    if (hostVersion !== "0.79.10" || env.PI_CODING_AGENT !== "true") throwError("wrong host");
    if (env.PI_CODING_AGENT_DIR !== seatDir) throwError("wrong agent dir");
    if (env.PI_CODING_AGENT_SESSION_DIR !== undefined) throwError("a session dir is set");
    const file = path.join(seatDir, "settings.json");
    const seat = lstat(file)?.isFile() && readJson(file);
    if (!isPlainObject(seat) || !isRetryOff(seat) || "sessionDir" in seat)
      throwError(`${file} is invalid`);
    const { retry = {}, sessionDir } = readProjectSettings(site.cwd);
    if (!isPlainObject(retry) || ("enabled" in retry && retry.enabled !== false))
      throwError("retry is on");
    if (sessionDir !== undefined || site.mode === "rpc") throwError("wrong session");
    const { session } = site;
    if (session && session.dir !== seatDefaultSessionDir(seatDir, session.cwd))
      throwError("wrong session dir");
    return { ok: true };
  } catch (error) {
    return { ok: false, reason: (error as Error).message };
  }
}

function readProjectSettings(cwd: string): Json {
  const file = path.join(cwd, ".pi", "settings.json");
  try {
    const settings = fs.existsSync(file) && readJson(file);
    return isPlainObject(settings) ? settings : {};
  } catch {
    return {};
  }
}
