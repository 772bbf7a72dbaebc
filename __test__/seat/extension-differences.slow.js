// Each documented difference from plain Pi: which seats have it, its `doctor` note, and its fix.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { createCachedOperator } from "../support/cached-operator.js";
import {
  PERMISSIONS,
  SUBAGENTS,
  createToolCall,
  assertOnlyNote,
  getToolResults,
  getSystemPrompt,
} from "../support/extensions.js";
import { RELEASES, assertIncludes, writeFile } from "../support/index.js";
import { SAMPLED_RELEASES } from "../support/sampled-releases.js";

const [PIN] = RELEASES;

for (const release of SAMPLED_RELEASES) {
  test(`${release.version}: pi-subagents reads user memory in a pooled seat, and project memory in a supervised one`, async (t) => {
    const { sandbox, runPlain, runInSeat, runInPool, getNotes, getPoolNotes } =
      await createCachedOperator(t, release, [SUBAGENTS], {
        DELEGATE: [
          createToolCall("subagent", { agent: "scribe", task: "CHILD_TASK", async: false }),
        ],
      });
    const setMemoryScope = (scope) =>
      writeFile(
        `${sandbox.operatorDir}/agents/scribe.md`,
        `---\nname: scribe\ndescription: Takes notes\nmemory: { scope: ${scope}, path: scribe }\n---\nYou are the scribe.`,
      );
    const isMemoryInPrompt = async (runPi) => {
      const child = (await runPi("DELEGATE"))
        .map(getSystemPrompt)
        .find((text) => text.includes("the scribe"));
      return child.includes("a stored note");
    };
    setMemoryScope("user");
    assert.deepEqual(await getNotes(), []);

    const memory = `${sandbox.operatorDir}/agent-memory`;
    writeFile(`${memory}/scribe/MEMORY.md`, "a stored note");
    assert.deepEqual(
      [await isMemoryInPrompt(runPlain), await isMemoryInPrompt(runInSeat)],
      [true, false],
    );
    assertIncludes(assertOnlyNote(await getNotes(), "AGENT_MEMORY", memory).fix, "scope: project");
    assert.deepEqual([await isMemoryInPrompt(runInPool), await getPoolNotes()], [true, []]);

    setMemoryScope("project");
    fs.mkdirSync(`${sandbox.project}/.pi`);
    fs.renameSync(memory, `${sandbox.project}/.pi/agent-memory`);
    assert.equal(await isMemoryInPrompt(runInSeat), true);
    assert.deepEqual(await getNotes(), []);
  });

  test(`${release.version}: the permission system needs the operator's dir listed only in a supervised seat`, async (t) => {
    const { sandbox, runPlain, runInSeat, runInPool, getNotes, getPoolNotes } =
      await createCachedOperator(t, release, [PERMISSIONS], {
        SKILL: [
          (request) =>
            createToolCall("read", { path: /<location>(.+)</.exec(getSystemPrompt(request))[1] }),
        ],
      });
    writeFile(
      `${sandbox.operatorDir}/skills/tidy/SKILL.md`,
      "---\nname: tidy\ndescription: Tidies\n---\nthe skill's text",
    );
    const permission = { "*": "allow", external_directory: "ask" };
    const config = writeFile(`${sandbox.operatorDir}/extensions/pi-permission-system/config.json`, {
      permission,
    });

    assert.match(getToolResults((await runInSeat("SKILL")).at(-1))[0], /requires approval/);
    assertIncludes(
      assertOnlyNote(await getNotes(), "PERMISSION_SYSTEM", config).fix,
      "piInfrastructureReadPaths",
    );
    const expected = await runPlain("SKILL");
    assert.match(getToolResults(expected.at(-1))[0], /the skill's text/);
    assert.deepEqual([await runInPool("SKILL"), await getPoolNotes()], [expected, []]);

    writeFile(config, { permission, piInfrastructureReadPaths: [sandbox.operatorDir] });
    assert.deepEqual(await runInSeat("SKILL"), expected);
    assert.deepEqual(await getNotes(), []);
  });
}

for (const release of RELEASES) {
  test(`${release.version}: AGENTS.md is read twice only on the pin, inside the operator's dir`, async (t) => {
    const { sandbox, runPlain, runInSeat, runInPool, getNotes, getPoolNotes } =
      await createCachedOperator(t, release, []);
    const file = writeFile(`${sandbox.operatorDir}/AGENTS.md`, "global instructions");
    const countCopies = async (runPi, cwd) =>
      getSystemPrompt((await runPi("hi", cwd))[0]).split("global instructions").length - 1;

    assert.equal(await countCopies(runPlain, sandbox.operatorDir), 1);
    assert.equal(await countCopies(runInSeat, sandbox.operatorDir), release === PIN ? 2 : 1);
    if (release === PIN) assertOnlyNote(await getNotes(sandbox.operatorDir), "CONTEXT_TWICE", file);
    else assert.deepEqual(await getNotes(sandbox.operatorDir), []);

    assert.equal(await countCopies(runInPool, sandbox.operatorDir), release === PIN ? 2 : 1);
    assert.deepEqual(await getPoolNotes(sandbox.operatorDir), await getNotes(sandbox.operatorDir));

    assert.equal(await countCopies(runInSeat, sandbox.project), 1);
    assert.deepEqual(await getNotes(), []);
  });
}

// It needs Pi 0.84.0 or later.
test("@tintinweb/pi-subagents preloads a global skill in a pooled seat, and from ~/.agents/skills in a supervised one", async (t) => {
  const task = {
    subagent_type: "scribe",
    prompt: "CHILD_TASK",
    description: "notes",
    run_in_background: false,
  };
  const { sandbox, runPlain, runInSeat, runInPool } = await createCachedOperator(
    t,
    RELEASES.at(-1),
    ["@tintinweb/pi-subagents"],
    {
      DELEGATE: [createToolCall("Agent", task)],
    },
  );
  writeFile(
    `${sandbox.operatorDir}/agents/scribe.md`,
    "---\ndescription: Takes notes\nskills: tidy\n---\nYou are the scribe.",
  );
  writeFile(
    `${sandbox.operatorDir}/skills/tidy/SKILL.md`,
    "---\nname: tidy\ndescription: Tidies\n---\nthe skill's text",
  );
  const isSkillPreloaded = async (runPi) => {
    const [parent, ...others] = (await runPi("DELEGATE")).map(getSystemPrompt);
    assertIncludes(parent, "<name>tidy</name>");
    return others.find((text) => text.includes("You are the scribe")).includes("the skill's text");
  };
  assert.deepEqual(
    [await isSkillPreloaded(runPlain), await isSkillPreloaded(runInSeat)],
    [true, false],
  );
  assert.equal(await isSkillPreloaded(runInPool), true);

  fs.mkdirSync(`${sandbox.home}/.agents/skills`, { recursive: true });
  fs.renameSync(`${sandbox.operatorDir}/skills/tidy`, `${sandbox.home}/.agents/skills/tidy`);
  assert.deepEqual(
    [await isSkillPreloaded(runPlain), await isSkillPreloaded(runInSeat)],
    [true, true],
  );
});
