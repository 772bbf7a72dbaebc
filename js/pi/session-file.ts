// Reads byte ranges of a session's file, for entries that Pi's copy in memory lacks.

import fs from "node:fs";

import type { SessionHeader } from "../../index.js";
import { getAddon } from "../addon.js";
import type { Entry } from "./api.js";

/** Returns 0 for a new session: it has no file until its first prompt or, on the pin, response. */
export function getFileSize(file: string): number {
  return fs.statSync(file, { throwIfNoEntry: false })?.size ?? 0;
}

export function readSessionHeader(file: string): SessionHeader | null {
  return getAddon().readSessionHeader(file);
}

/** Returns the entries on the complete lines between the byte offsets `start` and `end`. */
export function readSessionEntries(file: string, start: number, end: number): Entry[] {
  if (end <= start) return [];
  const bytes = Buffer.alloc(end - start);
  const descriptor = fs.openSync(file, "r");
  try {
    fs.readSync(descriptor, bytes, { position: start });
  } finally {
    fs.closeSync(descriptor);
  }
  return String(bytes).split("\n").flatMap(parseLine);
}

function parseLine(line: string): Entry | [] {
  try {
    return JSON.parse(line) ?? [];
  } catch {
    // Pi skips such a line too.
    return [];
  }
}
