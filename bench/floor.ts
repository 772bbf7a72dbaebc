// The floor of each call: the addon's system calls in the same order, with no other work.
// `__test__/seat/benchmark-floor.test.js` compares the two under strace.

import fs from "node:fs";
import path from "node:path";

import type { Sandbox } from "../__test__/support/sandbox.ts";
import { type Syscall, recordSyscalls } from "./syscalls.ts";

const AT_FDCWD = -100n;
const AT_SYMLINK_NOFOLLOW = 0x100n;
const AT_EACCESS = 0x200n;
const O_PATH = 0o10_000_000n;
const O_RDONLY = BigInt(fs.constants.O_RDONLY);
const CREATE_FLAGS = BigInt(fs.constants.O_RDWR | fs.constants.O_CREAT | fs.constants.O_EXCL);
const WRITE_AND_SEARCH = BigInt(fs.constants.W_OK | fs.constants.X_OK);
const IS_ROOT = process.geteuid?.() === 0;

const OUTPUT_SIZE = 1n << 20n;
const outputBuffer = Buffer.alloc(Number(OUTPUT_SIZE));

const encodePath = (text: string): Buffer => Buffer.from(`${text}\0`);
const SETTINGS = encodePath("settings.json");
const CURRENT_DIR = encodePath(".");

function readFile(syscall: Syscall, parent: bigint, name: Buffer): void {
  const fd = syscall("openat", parent, name, O_RDONLY);
  if (fd < 0n) return;
  syscall("fstat", fd, outputBuffer);
  syscall("read", fd, outputBuffer, OUTPUT_SIZE);
  syscall("close", fd);
}

function listDir(syscall: Syscall, dir: Buffer): void {
  const fd = syscall("openat", AT_FDCWD, dir, O_RDONLY);
  syscall("fstat", fd, outputBuffer);
  while (syscall("getdents64", fd, outputBuffer, 8192n) > 0n);
  syscall("close", fd);
}

function openDir(syscall: Syscall, parent: bigint, name: Buffer): bigint {
  const fd = syscall("openat", parent, name, O_PATH);
  if (fd >= 0n) syscall("fstat", fd, outputBuffer);
  return fd;
}

/** Under root, the addon reads the owner of the directory in which it has created an entry. */
function readOwner(syscall: Syscall, dir: bigint): void {
  syscall("geteuid");
  if (IS_ROOT) syscall("fstat", dir, outputBuffer);
}

function createSettings(syscall: Syscall, seat: bigint, text: Buffer): void {
  const tempName = encodePath("settings.json.tmp");
  syscall("getrandom", outputBuffer, 8n);
  const fd = syscall("openat", seat, tempName, CREATE_FLAGS, 0o600n);
  readOwner(syscall, seat);
  syscall("fchmod", fd, 0o600n);
  syscall("write", fd, text, BigInt(text.length));
  syscall("fsync", fd);
  syscall("close", fd);
  syscall("linkat", seat, tempName, seat, SETTINGS);
  syscall("unlinkat", seat, tempName);
}

function listLinkNames(seatDir: string): string[] {
  const entries = fs.readdirSync(seatDir, { withFileTypes: true });
  return entries.filter((entry) => entry.isSymbolicLink()).map(({ name }) => name);
}

function statWebSearchConfig(syscall: Syscall, { home }: Sandbox): void {
  syscall("newfstatat", AT_FDCWD, encodePath(`${home}/.pi/web-search.json`), outputBuffer);
}

export function recordCheck(sandbox: Sandbox): () => void {
  return recordSyscalls((syscall) => {
    readFile(syscall, AT_FDCWD, encodePath(sandbox.seatFile));
    readFile(syscall, AT_FDCWD, encodePath(sandbox.projectFile));
  });
}

/** `seatDir` is a seat that the addon has made. */
export function recordRelaunch(sandbox: Sandbox, seatDir: string): () => void {
  const hasPackages = "packages" in JSON.parse(fs.readFileSync(sandbox.operatorFile, "utf8"));
  const linkNames = ["web-search.json", ...listLinkNames(seatDir)];
  return recordSyscalls((syscall) => {
    listDir(syscall, encodePath(sandbox.operatorDir));
    const root = openDir(syscall, AT_FDCWD, encodePath(sandbox.seatRoot));
    const seat = openDir(syscall, root, encodePath(path.basename(seatDir)));
    syscall("faccessat2", seat, CURRENT_DIR, WRITE_AND_SEARCH, AT_EACCESS);
    const lockName = encodePath("settings.json.lock");
    syscall("newfstatat", seat, lockName, outputBuffer, AT_SYMLINK_NOFOLLOW);
    readFile(syscall, seat, SETTINGS);
    if (hasPackages) readFile(syscall, AT_FDCWD, encodePath(sandbox.operatorFile));
    statWebSearchConfig(syscall, sandbox);
    for (const name of linkNames)
      syscall("readlinkat", seat, encodePath(name), outputBuffer, 4096n);
    syscall("close", root);
    syscall("close", seat);
  });
}

/** The result makes a copy of `templateDir`, a seat that the addon has made, at a new name. */
export function recordFirstLaunch(sandbox: Sandbox, templateDir: string): (name: string) => void {
  const settingsText = fs.readFileSync(`${templateDir}/settings.json`);
  const linkNames = listLinkNames(templateDir);
  const encodeOperatorPath = (name: string): Buffer => encodePath(`${sandbox.operatorDir}/${name}`);
  const seatName = Buffer.alloc(256);
  seatName.write("recorded");
  const replay = recordSyscalls((syscall) => {
    listDir(syscall, encodePath(sandbox.operatorDir));
    const root = openDir(syscall, AT_FDCWD, encodePath(sandbox.seatRoot));
    openDir(syscall, root, seatName);
    syscall("faccessat2", root, CURRENT_DIR, WRITE_AND_SEARCH, AT_EACCESS);
    readFile(syscall, AT_FDCWD, encodePath(sandbox.operatorFile));
    syscall("newfstatat", AT_FDCWD, encodeOperatorPath("oauth.json"), outputBuffer);
    syscall("newfstatat", AT_FDCWD, encodeOperatorPath("commands"), outputBuffer);
    statWebSearchConfig(syscall, sandbox);
    syscall("mkdirat", root, seatName, 0o700n);
    const seat = openDir(syscall, root, seatName);
    readOwner(syscall, root);
    syscall("close", root);
    createSettings(syscall, seat, settingsText);
    for (const name of linkNames)
      syscall("symlinkat", encodeOperatorPath(name), seat, encodePath(name));
    syscall("close", seat);
  });
  return (name) => {
    seatName.write(`${name}\0`);
    replay();
  };
}
