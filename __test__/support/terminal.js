// Runs a command under a pseudo-terminal, through util-linux's `script`.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { constants } from "node:os";
import { stripVTControlCharacters } from "node:util";

import { waitUntil } from "./index.js";
import { CRASH_SIGNALS, createExitError } from "./process.ts";

const TIMEOUT_MS = 90_000;
const CRASH_STATUSES = CRASH_SIGNALS.map((signal) => 128 + constants.signals[signal]);

export function startTerminal(t, command, { cwd, env }) {
  // `script` takes one shell command line, so each argument is passed in a variable.
  const variables = Object.fromEntries(command.map((arg, index) => [`ARG_${index}`, arg]));
  const expansions = Object.keys(variables).map((name) => `"$${name}"`);
  const commandLine = `stty cols 400 rows 50; exec ${expansions.join(" ")}`;
  const child = spawn("script", ["-qefc", commandLine, "/dev/null"], {
    cwd,
    env: { TERM: "xterm-256color", ...env, ...variables, SHELL: "/bin/sh" },
  });
  let isTimedOut = false;
  const timer = setTimeout(() => (isTimedOut = child.kill("SIGKILL")), TIMEOUT_MS).unref();
  t.after(() => child.kill("SIGKILL"));

  let exitStatus;
  // The terminal merges stderr into stdout.
  const createError = (name) =>
    createExitError(name, { status: exitStatus, stderr: terminal.text.slice(-4000) });

  const terminal = {
    raw: "",
    get text() {
      return stripVTControlCharacters(this.raw);
    },
    sendKeys: (keys) => child.stdin.write(keys),
    /** Waits for `text` in the output after `offset`. Throws if the process exits first. */
    async waitForText(text, offset = terminal.raw.length) {
      await waitUntil(() => {
        if (stripVTControlCharacters(terminal.raw.slice(offset)).includes(text)) return true;
        if (exitStatus !== undefined) throw createError(`${command[0]} (before "${text}")`);
        return false;
      }, `"${text}"`);
    },
    async submit(text, expected) {
      terminal.sendKeys(text);
      await terminal.waitForText(text);
      terminal.sendKeys("\r");
      await terminal.waitForText(expected);
    },
    /** The exit code, or 128 plus the signal number. Rejects on a crash or a timeout. */
    status: once(child, "close").then(([code, signal]) => {
      clearTimeout(timer);
      exitStatus = code ?? signal;
      if (isTimedOut) throw createError(`${command[0]} (timeout after ${TIMEOUT_MS} ms)`);
      if (CRASH_STATUSES.includes(code)) throw createError(command[0]);
      return code;
    }),
  };
  child.stdout.setEncoding("utf8").on("data", (text) => (terminal.raw += text));
  return terminal;
}
