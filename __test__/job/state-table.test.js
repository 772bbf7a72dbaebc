// The state table of docs/maintainers/jobs.md. One real attempt stores a job that has failed at the
// second of three prompts. Each case edits its files, and a script in place of Pi prints what it gets.

import assert from "node:assert/strict";
import fs from "node:fs";

import { getAddon } from "../../dist/addon.js";
import { PRINT_LAUNCH } from "../support/command.js";
import { UNAVAILABLE, readJson, readText, writeFile } from "../support/index.js";
import { JOB_ARGS, createJob, testNewestRelease } from "../support/job.js";
import { OK, pipeInput } from "../support/seat.js";

const { CHECKPOINT, parsePiArguments } = getAddon();

const SAME = { args: ["@task", "a", "/b", "c"], stdin: "diff" };
const OMITTED = { args: ["a", "/b", "c"] };
const EMPTY = { args: [] };
const OTHER = { ...SAME, stdin: "other" };

const NEW_JOB = "@task a ^ /b c";
const OTHER_PROMPTS = "ERR_PI_OTHER_PROMPTS";
const JOB_RECORD = "ERR_PI_JOB_RECORD";

testNewestRelease("each state and input gives its row's decision", async (t, release) => {
  const job = await createJob(t, release, OK, UNAVAILABLE);
  writeFile(`${job.sandbox.project}/task`, "a task");
  assert.equal((await job.runAttempt(SAME.args, { input: SAME.stdin })).status, 75);
  const [[inputFile, recordFile], [sessionFile]] = [job.listJobFiles(), job.listSessionFiles()];
  const originals = [inputFile, recordFile, sessionFile].map((file) => [file, readText(file)]);
  const lines = readText(sessionFile).trim().split("\n");
  const { previousEntryId } = readJson(recordFile).currentPrompt;

  const editRecord = (fields, promptFields) => () => {
    const record = readJson(recordFile);
    const currentPrompt = { ...record.currentPrompt, ...promptFields };
    writeFile(recordFile, { ...record, ...fields, currentPrompt });
  };
  const truncateSession = (text) => () => {
    const end = lines.findIndex((line) => line.includes(text));
    writeFile(sessionFile, `${lines.slice(0, end).join("\n")}\n`);
  };
  const appendPrompt = (content) => () => {
    const parentId = JSON.parse(lines.at(-1)).id;
    const entry = { type: "message", id: "new", parentId, message: { role: "user", content } };
    fs.appendFileSync(sessionFile, `${JSON.stringify(entry)}\n`);
  };
  const removeSession = () => fs.rmSync(sessionFile);
  const removeTurn = truncateSession('"/b"');
  const addPrompt = appendPrompt([{ type: "text", text: "by hand \ud800" }]);
  const finish = editRecord({ status: "done", answerEntryId: previousEntryId });

  const cases = [
    ["no record", [() => fs.rmSync(recordFile)], SAME, NEW_JOB],
    ["no record", [() => fs.rmSync(recordFile)], EMPTY, ""],
    ["abandoned", [editRecord({ status: "abandoned" })], OTHER, NEW_JOB],
    ["done", [finish], SAME, "ok"],
    ["done", [finish], EMPTY, "ok"],
    ["done", [finish], OTHER, OTHER_PROMPTS],
    ["done, not retained", [finish, editRecord({ isRemembered: false })], OTHER, NEW_JOB],
    ["session removed", [removeSession], SAME, NEW_JOB],
    ["session removed", [removeSession], OTHER, NEW_JOB],
    ["session removed", [removeSession], EMPTY, JOB_RECORD],
    ["session removed", [removeSession], OMITTED, JOB_RECORD],
    ["abandoned", [editRecord({ status: "abandoned" })], OMITTED, "a ^ /b c"],
    ["earlier turn lost", [truncateSession('"assistant"')], SAME, JOB_RECORD],
    ["saved turn lost", [removeTurn], SAME, JOB_RECORD],
    ["prompt added", [addPrompt], SAME, JOB_RECORD],
    ["follow-up recorded", [addPrompt, editRecord({}, { userMessageCount: 2 })], SAME, "^ c"],
    ["resume marker added", [appendPrompt([])], SAME, "^ c"],
    ["unsent", [removeTurn, editRecord({}, { isSaved: false })], SAME, "^ c"],
    [
      "unsent command",
      [removeTurn, editRecord({}, { isSaved: false, isCommand: true })],
      SAME,
      "^ ^ /b c",
    ],
    ["started", [], SAME, "^ c"],
    ["started", [], OMITTED, "^ c"],
    ["started", [], EMPTY, OTHER_PROMPTS],
    ["started", [], OTHER, OTHER_PROMPTS],
    ["started", [], { args: ["a", "/b"] }, OTHER_PROMPTS],
    ["started", [], { args: ["a/b", "c"] }, OTHER_PROMPTS],
    ["started", [], { args: ["@other", ...OMITTED.args] }, OTHER_PROMPTS],
    ["later release", [editRecord({ version: 4 })], SAME, JOB_RECORD],
    ["damaged input", [() => writeFile(inputFile, "{")], SAME, JOB_RECORD],
  ];
  for (const [state, edits, { args, stdin = "" }, expected] of cases) {
    for (const [file, content] of originals) writeFile(file, content);
    for (const edit of edits) edit();
    const command = job.getRunCommand(JOB_ARGS, args).with(3, PRINT_LAUNCH);
    const { status, stdout, stderr } = await job.runInProject(pipeInput(stdin, command));
    const [prompts, files] = parsePiArguments(stdout.split("\0").slice(1, -1));
    const sent = [...files.map((name) => `@${name}`), ...prompts].join(" ");
    const output = stdout.includes("\0") ? sent.replaceAll(CHECKPOINT, "^") : stdout.trim();
    const actual = status === 2 ? /ERR_PI_\w+/.exec(stderr)[0] : output;
    assert.equal(actual, expected, `${state}, with "${args}" and "${stdin}": ${stderr}`);
  }
});
