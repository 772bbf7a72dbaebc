// Each `console` block of these pages is run in order, in one shell, and must print what it shows.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { createErrorReply, createUsageLimit, readRecipe } from "../retry/support.js";
import { createCommandRunner, installCommand } from "../support/command.js";
import {
  RELEASES,
  ROOT,
  UID,
  UNAVAILABLE,
  createSandboxWithProvider,
  createSymlink,
  readJson,
  readText,
  runProcess,
  writeFile,
} from "../support/index.js";

const HI = { text: "Hi!" };

const createRateLimit = (seconds) =>
  createErrorReply(429, { "retry-after": seconds }, "Too Many Requests");

function writeHost({ project }) {
  createSymlink(ROOT, `${project}/node_modules/pi-retry-control`);
  writeFile(`${project}/host.js`, readRecipe("docs/hosts.md", "registerHost"));
}

async function createSeatWithSubagents(sandbox, runCommand) {
  writeFile(sandbox.operatorFile, { packages: ["npm:pi-subagents"] });
  fs.mkdirSync(`${sandbox.operatorDir}/agent-memory`);
  await runCommand(["run", "--name", "review", "--uid", UID, "--pi", "/bin/true"]);
}

/** `replies` has one element for each request that the page's commands send. */
const PAGES = {
  "seats.md": { replies: [HI, createRateLimit(30)] },
  "commands.md": { replies: [HI, HI] },
  "extensions.md": { replies: [], setUp: createSeatWithSubagents },
  "install.md": { replies: [] },
  "hosts.md": { replies: [UNAVAILABLE, UNAVAILABLE, HI], setUp: writeHost },
  "providers.md": { replies: [createUsageLimit({ "retry-after": "7200" })] },
  "releases.md": { replies: [] },
  "../README.md": { replies: [createRateLimit(2), { text: "Fixed the bug." }] },
};

/** Gives the sandbox the layout and the model that the manual shows. */
function setUpOperator(sandbox) {
  delete sandbox.env.XDG_STATE_HOME;
  sandbox.project = `${sandbox.home}/project`;
  fs.mkdirSync(sandbox.project);
  const modelsFile = `${sandbox.operatorDir}/models.json`;
  const example = { ...readJson(modelsFile).providers.lab, models: [{ id: "large" }] };
  writeFile(modelsFile, { providers: { example } });
  const settings = { defaultProvider: "example", defaultModel: "large" };
  writeFile(sandbox.operatorFile, `${JSON.stringify(settings, null, 2)}\n`);
}

/** Returns a script that prints each command before it runs it, and preserves `$?` in between. */
function createScript(transcript) {
  const commands = transcript.match(/(?<=^\$ ).*/gm);
  const echoAndRun = (command) =>
    `cat <<'END'\n$ ${command}\nEND\n(exit $status); ${command}; status=$?`;
  return ["exec 2>&1; status=0", ...commands.map(echoAndRun)].join("\n");
}

/** A column's width depends on the paths in it, so the padding is normalized too. */
function normalizeOutput(text) {
  return text
    .replace(/\b[\da-f]{32}\b/g, "HASH")
    .replace(/\b[\da-f]{8}-[\da-f-]{27}\b/g, "UUID")
    .replace(/\d{4}-\d\d-\d\dT[\d:.]+Z/g, "TIME")
    .replace(/\b\d+\.\d+\.\d+\b/g, "VERSION")
    .replace(/ in 2(\.\d)?s$| in 3s$/gm, " in DELAY")
    .replace(/(?<=\S) {2,}/g, "  ");
}

for (const [page, { replies, setUp }] of Object.entries(PAGES)) {
  test(`the transcripts of ${page} are real output`, async (t) => {
    const { sandbox, provider } = await createSandboxWithProvider(t, ...replies);
    setUpOperator(sandbox);
    const runCommand = createCommandRunner(sandbox, RELEASES.at(-1).cli);
    installCommand(sandbox);
    await setUp?.(sandbox, runCommand);

    const blocks = readText(`${ROOT}docs/${page}`).match(/(?<=^```console\n)[^]*?(?=^```$)/gm);
    const expected = blocks.join("");
    const { stdout } = await runProcess(["bash", "-c", createScript(expected)], {
      cwd: sandbox.project,
      env: sandbox.env,
    });
    const actual = stdout
      .replaceAll(sandbox.home, "/home/me")
      .replaceAll(`${sandbox.dir}/bin`, "/usr/local/bin");
    assert.equal(normalizeOutput(actual), normalizeOutput(expected));
    assert.equal(provider.requests.length, replies.length);
  });
}
