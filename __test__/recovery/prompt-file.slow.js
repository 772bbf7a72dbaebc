// Tests that text from before extensions redact it never reaches a session file.

import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";

import {
  SUPPORT,
  UNAVAILABLE,
  assertIncludes,
  getFileMode,
  readText,
  writeFile,
} from "../support/index.js";
import { registerBriefHook } from "../support/resumes.js";
import {
  OK,
  createEmbeddedPi,
  createSeat,
  startEmbeddedPi,
  testEachRelease,
} from "../support/seat.js";

const SECRET = "sk-12345";

const redactInput = (pi) =>
  pi.on("input", ({ text }) => ({ action: "transform", text: text.replace(/sk-\d+/, "[key]") }));

/** Returns the files under `dir` that contain `SECRET`. */
function findSecretFiles(dir) {
  return fs
    .readdirSync(dir, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => path.join(entry.parentPath, entry.name))
    .filter((file) => readText(file).includes(SECRET));
}

const getSessionsDir = ({ seat }) => `${seat.sandbox.operatorDir}/sessions`;

testEachRelease("a redacted prompt is in a 0600 file until it is answered", async (t, release) => {
  const extensions = [redactInput, registerBriefHook];
  const embeddedPi = await startEmbeddedPi(t, release, { turns: [UNAVAILABLE], extensions });
  await embeddedPi.prompt(`use ${SECRET}`);
  const restartedPi = await embeddedPi.restart({ turns: [UNAVAILABLE], extensions });
  await restartedPi.resume();
  const files = findSecretFiles(getSessionsDir(embeddedPi));
  assert.deepEqual(
    files.map((file) => [path.basename(file), getFileMode(file)]),
    [[`.${restartedPi.session.sessionId}.raw-prompt.json`, 0o600]],
  );

  await restartedPi.resume();
  assert.deepEqual(findSecretFiles(getSessionsDir(embeddedPi)), []);
  const { requests } = embeddedPi.seat.provider;
  assertIncludes(requests[0], "You are on use [key]");
  assert.deepEqual(requests, Array(3).fill(requests[0]));
});

testEachRelease("the prompt file is removed when its turn is abandoned", async (t, release) => {
  const embeddedPi = await startEmbeddedPi(t, release, {
    extensions: [redactInput, registerBriefHook],
  });
  const actions = {
    "a new turn that fails": () => embeddedPi.deliverMessage("other"),
    "another branch": ({ session }) =>
      session.navigateTree(session.getUserMessagesForForking()[0].entryId),
    "a new session": ({ runtime }) => runtime.newSession(),
  };
  embeddedPi.seat.replies = [UNAVAILABLE];
  for (const [name, abandonTurn] of Object.entries(actions)) {
    await embeddedPi.prompt(`use ${SECRET}`);
    assert.equal(findSecretFiles(getSessionsDir(embeddedPi)).length, 1, name);
    await abandonTurn(embeddedPi);
    assert.deepEqual(findSecretFiles(getSessionsDir(embeddedPi)), [], name);
  }
});

testEachRelease("no prompt file is written if extensions add nothing", async (t, release) => {
  const embeddedPi = await startEmbeddedPi(t, release, {
    turns: [UNAVAILABLE],
    extensions: [redactInput],
  });
  const { failures } = await embeddedPi.prompt(`use ${SECRET}`);
  assert.deepEqual([failures.length, findSecretFiles(getSessionsDir(embeddedPi))], [1, []]);
});

testEachRelease("no prompt file is written without a host", async (t, release) => {
  const seat = await createSeat(t, release, UNAVAILABLE);
  const extensionArgs = [redactInput, registerBriefHook].flatMap((it) => seat.writeExtension(it));
  seat.assertHealthy(await seat.run(extensionArgs, "-p", `use ${SECRET}`), 1, 1);
  assert.deepEqual(findSecretFiles(getSessionsDir({ seat })), []);
});

testEachRelease("a resume marker has an injected message as redacted", async (t, release) => {
  const injectSecret = (pi) => {
    pi.on("before_agent_start", ({ systemPrompt }) => ({
      systemPrompt: `${systemPrompt}\nMore.`,
      message: { customType: "env", content: `KEY=${SECRET}` },
    }));
    pi.on("message_end", ({ message }) =>
      message.customType === "env" ? { message: { ...message, content: "KEY=[key]" } } : undefined,
    );
  };
  const extensions = [injectSecret];
  const embeddedPi = await startEmbeddedPi(t, release, {
    turns: [UNAVAILABLE, UNAVAILABLE],
    extensions,
  });
  await embeddedPi.prompt("task");
  await embeddedPi.session.reload();
  await embeddedPi.resume();
  assert.deepEqual(findSecretFiles(getSessionsDir(embeddedPi)), []);
  const [firstRequest, secondRequest] = embeddedPi.seat.provider.requests;
  assertIncludes(firstRequest, "KEY=[key]");
  assert.equal(secondRequest, firstRequest);
});

testEachRelease("a session of 0.4.0 resumes with the prompt in its entry", async (t, release) => {
  const embeddedPi = await createEmbeddedPi(t, release, { turns: [OK] });
  const { sandbox, provider } = embeddedPi.seat;
  const fixture = readText(`${SUPPORT}/../recovery/fixtures/session-0.4.0.jsonl`);
  const file = writeFile(
    `${sandbox.operatorDir}/sessions/old.jsonl`,
    fixture.replaceAll("$PROJECT", sandbox.project),
  );
  const sessionManager = embeddedPi.sdk.SessionManager.open(file);
  const { gate } = await embeddedPi.start({
    sessionManager,
    extensions: [redactInput, registerBriefHook],
  });
  const { state, failure } = gate.getLastTurn();
  assert.deepEqual([state, failure], ["failed", undefined]);
  await embeddedPi.resume();
  assertIncludes(provider.requests[0], "You are on use [key]");
  assert.equal(provider.requests[0].match(/a brief/g).length, 1);
});
