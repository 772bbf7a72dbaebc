// An operator who has real extensions installed, and a model that follows a script.

import assert from "node:assert/strict";
import path from "node:path";

import { PI_VERSION } from "pi-retry-control";

import { sendReply } from "./provider.ts";
import { COMMAND } from "./command.js";
import { ROOT, runProcess, createSymlink, createSandboxWithProvider } from "./index.js";

export const WEB = "pi-web-access";
export const SUBAGENTS = "pi-subagents";
export const MCP = "pi-mcp-adapter";
export const PERMISSIONS = "@gotgenes/pi-permission-system";

function getInstallPath(name, release) {
  // The newest pi-subagents does not load on the pinned Pi.
  const alias = name === SUBAGENTS && release.version === PI_VERSION ? `${name}-for-pin` : name;
  return path.join(ROOT, "__test__/support/packages/extensions/node_modules", alias);
}

export const getMessageText = ({ content }) =>
  typeof content === "string" ? content : (content ?? []).map((part) => part.text).join("");

/** Returns the script that the last matching prompt names, and the messages after that prompt. */
function findScriptPosition(scripts, { messages }) {
  const findScriptName = (message) =>
    message.role === "user" &&
    Object.keys(scripts).find((name) => getMessageText(message).includes(name));
  const index = messages.findLastIndex(findScriptName);
  return {
    name: index >= 0 && findScriptName(messages[index]),
    laterMessages: messages.slice(index + 1),
  };
}

/**
 * Installs `names` for an operator whose `pi` is `release`. `scripts` maps a word in a prompt to
 * the model's replies, which a function may compute from the request. Then the model says "done".
 */
export async function createOperator(t, release, names, scripts = {}) {
  const { sandbox, provider } = await createSandboxWithProvider(t, async (response, body) => {
    const request = JSON.parse(body);
    const { name, laterMessages } = findScriptPosition(scripts, request);
    const reply = scripts[name]?.[laterMessages.filter(({ role }) => role === "assistant").length];
    sendReply(
      response,
      (typeof reply === "function" ? await reply(request) : reply) ?? { text: "done" },
    );
  });
  for (const name of names) {
    createSymlink(getInstallPath(name, release), `${sandbox.operatorDir}/npm/node_modules/${name}`);
  }
  createSymlink(release.cli, `${sandbox.dir}/bin/pi`);
  sandbox.env.PATH = `${sandbox.dir}/bin:${sandbox.env.PATH}`;
  const configure = (settings) =>
    sandbox.useProvider(provider, { packages: names.map((name) => `npm:${name}`), ...settings });
  configure({});

  /** Runs `command` to completion, and returns the requests that the provider received. */
  async function captureRequests(command, { cwd = sandbox.project, env = sandbox.env } = {}) {
    const startIndex = provider.requests.length;
    const { status, stderr } = await runProcess(command, { cwd, env });
    assert.equal(status, 0, stderr);
    const requests = provider.requests.slice(startIndex).map((body) => JSON.parse(body));
    assert.notEqual(requests.length, 0, stderr);
    return requests;
  }

  /** Replaces each seat's path in `requests` with the operator's agent dir. */
  function replaceSeatDir(requests) {
    const seatPath = new RegExp(`${RegExp.escape(sandbox.seatRoot)}/[\\w-]+`, "g");
    return JSON.parse(JSON.stringify(requests).replaceAll(seatPath, sandbox.operatorDir));
  }

  async function runDoctor(args, cwd = sandbox.project) {
    const command = [...COMMAND, "doctor", "--json", ...args];
    return JSON.parse((await runProcess(command, { cwd, env: sandbox.env })).stdout).notes;
  }

  return {
    sandbox,
    provider,
    configure,
    captureRequests,
    runPlain: (prompt, cwd) => captureRequests(["pi", "-p", prompt], { cwd }),
    /** Runs Pi in a supervised seat. */
    async runInSeat(prompt, cwd) {
      const { args, env } = sandbox.prepare();
      return replaceSeatDir(await captureRequests(["pi", ...args, "-p", prompt], { cwd, env }));
    },
    async runInPool(prompt, cwd) {
      const command = [...COMMAND, "run", "--", "-p", prompt];
      return replaceSeatDir(await captureRequests(command, { cwd }));
    },
    /** Returns the notes of `doctor` for the supervised seat. */
    getNotes(cwd) {
      return runDoctor([sandbox.prepare().seatDir], cwd);
    },
    getPoolNotes: (cwd) => runDoctor([], cwd),
  };
}

export const createToolCall = (tool, input) => ({ tool, input });
export const getToolNames = (request) => request.tools.map((tool) => tool.function.name);
export const getSystemPrompt = (request) => getMessageText(request.messages[0]);
export const getToolResults = (request) =>
  request.messages.filter(({ role }) => role === "tool").map(getMessageText);

/** Asserts that `doctor` has this note and no other, and returns it. */
export function assertOnlyNote(notes, code, file) {
  assert.deepEqual(
    notes.map((note) => [note.code, note.file]),
    [[code, file]],
  );
  return notes[0];
}
