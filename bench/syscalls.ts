// Records system calls, and replays them from native code. A call through `node:ffi` costs as much
// as a system call, so a whole list is replayed in one.

import { execFileSync } from "node:child_process";
import ffi from "node:ffi";
import path from "node:path";

/** libc's own wrappers would make other calls, such as `newfstatat` for `fstat`. */
const SYSCALL_NUMBERS = {
  close: { x64: 3n, arm64: 57n },
  faccessat2: { x64: 439n, arm64: 439n },
  fchmod: { x64: 91n, arm64: 52n },
  fstat: { x64: 5n, arm64: 80n },
  fsync: { x64: 74n, arm64: 82n },
  getdents64: { x64: 217n, arm64: 61n },
  geteuid: { x64: 107n, arm64: 175n },
  getrandom: { x64: 318n, arm64: 278n },
  linkat: { x64: 265n, arm64: 37n },
  mkdirat: { x64: 258n, arm64: 34n },
  newfstatat: { x64: 262n, arm64: 79n },
  openat: { x64: 257n, arm64: 56n },
  read: { x64: 0n, arm64: 63n },
  readlinkat: { x64: 267n, arm64: 78n },
  symlinkat: { x64: 266n, arm64: 36n },
  unlinkat: { x64: 263n, arm64: 35n },
  write: { x64: 1n, arm64: 64n },
};

/** The length of `Syscall` in `replay.rs`. */
const CALL_LENGTH = 6;

/** Makes a system call, and returns its result or -1. A `Buffer` is passed as its address. */
export type Syscall = (name: keyof typeof SYSCALL_NUMBERS, ...args: (bigint | Buffer)[]) => bigint;

/** A benchmark replaces `process.env` with a seat's, in which rustc cannot be found. */
const INITIAL_ENV = { ...process.env };

let replaySyscalls: ((calls: BigInt64Array, count: number) => bigint) | undefined;

function compileReplayer(): NonNullable<typeof replaySyscalls> {
  const outputDirectory = path.resolve(import.meta.dirname, "../target/bench");
  const flags = ["-O", "--edition=2024", "--crate-type=cdylib", "--out-dir", outputDirectory];
  execFileSync("rustc", [...flags, `${import.meta.dirname}/replay.rs`], { env: INITIAL_ENV });
  return ffi.dlopen(`${outputDirectory}/libreplay.so`, {
    replay_syscalls: { arguments: ["pointer", "u32"], return: "i64" },
  }).functions.replay_syscalls;
}

/** The buffers that a recording points to must never be collected. */
const retainedBuffers = new Set<Buffer>();

function encodeArgument(argument: bigint | Buffer): bigint {
  if (typeof argument === "bigint") return argument;
  retainedBuffers.add(argument);
  return ffi.getRawPointer(argument);
}

/**
 * Runs `makeCalls`, and returns a function that repeats its system calls. The recording contains
 * descriptor numbers, so no other descriptor may be opened or closed before a replay.
 */
export function recordSyscalls(makeCalls: (syscall: Syscall) => void): () => void {
  const replay = (replaySyscalls ??= compileReplayer());
  const words: bigint[] = [];
  makeCalls((name, ...args) => {
    const number = SYSCALL_NUMBERS[name][process.arch === "arm64" ? "arm64" : "x64"];
    const call = new BigInt64Array(CALL_LENGTH);
    call.set([number, ...args.map(encodeArgument)]);
    words.push(...call);
    return replay(call, 1);
  });
  const calls = BigInt64Array.from(words);
  return () => void replay(calls, calls.length / CALL_LENGTH);
}
