// Errors that originate in TypeScript, in the same format as those from Rust.

import type * as Bindings from "../index.js";
import { findSharedValue } from "./shared-state.js";

const PREFIX = "pi connector: ";

/** An error with a stable `code`, whose message states the `problem` and then its `fix`. */
export class ConnectorError extends Error {
  readonly code: string;

  constructor(code: string, problem: string, fix: string) {
    super(`${PREFIX}${escapeControlCharacters(problem)}; ${fix}`);
    this.code = code;
  }
}

/** Formats any thrown value as one line that starts with `PREFIX`. */
export function formatError(error: unknown): string {
  return PREFIX + getErrorMessage(error);
}

/** Formats any thrown value as one line without `PREFIX`, for use inside another message. */
export function getErrorMessage(error: unknown): string {
  try {
    const text = String(error instanceof Error ? error.message : error);
    return escapeControlCharacters(text.startsWith(PREFIX) ? text.slice(PREFIX.length) : text);
  } catch {
    return "an error that has no text";
  }
}

export function getErrorCode(error: unknown): string | undefined {
  const { code } = Object(error);
  return typeof code === "string" ? escapeControlCharacters(code) : undefined;
}

/** Replaces control characters and bidirectional overrides in `text` with escape sequences. */
export function escapeControlCharacters(text: string): string {
  const addon = findSharedValue<{ bindings: typeof Bindings }>("addon");
  if (addon) return addon.bindings.escapeText(text);
  // The error may be that the addon does not load, so all but printable ASCII is percent-encoded.
  return text.toWellFormed().replace(/[^ -~]+/g, encodeURIComponent);
}
