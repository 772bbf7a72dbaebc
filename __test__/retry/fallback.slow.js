// `run --fallback-model` with the real Pi.

import assert from "node:assert/strict";
import test from "node:test";

import { COMMAND } from "../support/command.js";
import {
  RELEASES,
  UID,
  UNAVAILABLE,
  assertIncludes,
  readJson,
  writeFile,
} from "../support/index.js";
import { sendReply } from "../support/provider.ts";
import { OK, OVERFLOW, TOOL_CALL, testEachRelease } from "../support/seat.js";
import { startTerminal } from "../support/terminal.js";
import { createFixture, createUsageLimit, getJobLines } from "./support.js";

const NEWEST = RELEASES.at(-1);
const UNAUTHORIZED = { status: 401 };
const LONG_LIMIT = createUsageLimit({ "retry-after": "7200" });

/** A PNG of one pixel. */
const IMAGE =
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

/**
 * Adds the providers "backup" and "keyless" on the same server. `listRequests` returns the model,
 * API key and thinking level of each request.
 */
async function createFallbackFixture(t, release, ...replies) {
  const keys = [];
  const recordKey = (reply) => (response) => {
    keys.push(response.req.headers.authorization.replace("Bearer ", ""));
    sendReply(response, reply);
  };
  const fixture = await createFixture(t, release, ...replies.map(recordKey));
  const { sandbox, seat, runShell } = fixture;
  const file = `${sandbox.operatorDir}/models.json`;
  const { lab } = readJson(file).providers;
  const createModel = (id, input = ["text", "image"]) => ({ id, input, reasoning: true });
  const backupModels = [createModel("b"), createModel("c"), createModel("text", ["text"])];
  writeFile(file, {
    providers: {
      lab: { ...lab, models: [createModel("m")] },
      backup: { ...lab, apiKey: "backup-key", models: backupModels },
      keyless: { ...lab, apiKey: "$UNSET_API_KEY", models: [createModel("k")] },
    },
  });
  return {
    ...fixture,
    run: (options, piArgs = "-p hi") => runShell(`pi-retry-control run ${options} -- ${piArgs}`),
    listModels: () => seat.turns.map(({ model }) => model).join(" "),
    listRequests: () =>
      seat.turns.map((it, index) => `${it.model} ${keys[index]} ${it.reasoning_effort}`),
  };
}

testEachRelease("each model continues the turn with its key and level", async (t, release) => {
  const limits = [createUsageLimit({ "retry-after": "1" }), createUsageLimit()];
  const replies = [limits[0], TOOL_CALL, limits[1], limits[1], OK];
  const fixture = await createFallbackFixture(t, release, ...replies);
  const { seat, sandbox } = fixture;
  const result = await fixture.run(
    `--uid ${UID} --retries 2 --fallback-model backup/b:low --fallback-model backup/c`,
    "--model lab/m:high --api-key lab-key -p hi",
  );

  seat.assertHealthy(result, 5);
  assert.deepEqual(fixture.listRequests(), [
    "m lab-key high",
    "b backup-key low",
    "b backup-key low",
    "c backup-key high",
    "m lab-key high",
  ]);
  assert.deepEqual(fixture.getSentPrompts().flat(), Array(5).fill("hi"));
  assert.equal(seat.turns[4].messages.at(-1).role, "tool");
  assertIncludes(result.stderr, "retry 1 of 2 on backup/b now", "on lab/m");
  const { retry: _, ...settings } = readJson(`${sandbox.seatRoot}/pi-${UID}/settings.json`);
  assert.deepEqual(settings, { defaultProvider: "lab", defaultModel: "m" });
});

testEachRelease("a broken fallback is dropped, and costs no retry", async (t, release) => {
  const fixture = await createFallbackFixture(t, release, UNAVAILABLE, UNAUTHORIZED, OVERFLOW, OK);
  const result = await fixture.run(
    "--retries 1 --fallback-model backup/b --fallback-model backup/c",
  );
  fixture.seat.assertHealthy(result, 4);
  assert.deepEqual([fixture.listModels(), result.stdout], ["m b c m", "ok\n"]);
  assertIncludes(getJobLines(result.stderr)[1], "backup/b failed (HTTP 401); retry 1 of 1 on");
});

test("a broken fallback hides neither status 75 nor the primary model's retry time", async (t) => {
  const fixture = await createFallbackFixture(t, NEWEST, LONG_LIMIT, UNAUTHORIZED, OK);
  const options = "--job a --retries 3 --fallback-model backup/b";
  fixture.seat.assertHealthy(await fixture.run(options), 2, 75);
  const [{ failure, retryAt }] = await fixture.listJobs();
  assert.deepEqual([failure.model, Date.parse(retryAt) > Date.now()], ["lab/m", true]);

  fixture.seat.assertHealthy(await fixture.run(options), 3);
  assert.equal(fixture.listModels(), "m b b");
});

testEachRelease("the next prompt starts on the primary model, if it can", async (t, release) => {
  const fixture = await createFallbackFixture(t, release, UNAVAILABLE, OK, OK, LONG_LIMIT, OK);
  const options = "--retries 1 --max-wait 0 --fallback-model backup/b";
  fixture.seat.assertHealthy(await fixture.run(options, "-p 1 2 3 4"), 6);
  assert.equal(fixture.listModels(), "m b m m b b");
});

testEachRelease("the next attempt starts on the primary model", async (t, release) => {
  const fixture = await createFallbackFixture(t, release, UNAVAILABLE, UNAVAILABLE, OK);
  const options = "--job a --retries 1 --fallback-model backup/b:low";
  fixture.seat.assertHealthy(await fixture.run(options), 2, 75);
  fixture.seat.assertHealthy(await fixture.run("--job a"), 3);
  assert.deepEqual(fixture.listRequests(), ["m test medium", "b backup-key low", "m test medium"]);
});

test("a fallback is skipped if it would drop the conversation's images", async (t) => {
  const fixture = await createFallbackFixture(t, NEWEST, UNAVAILABLE, OK, UNAVAILABLE, OK);
  writeFile(`${fixture.sandbox.project}/pixel.png`, Buffer.from(IMAGE, "base64"));
  const options = "--retries 1 --fallback-model backup/text --fallback-model backup/b";
  fixture.seat.assertHealthy(await fixture.run(options, "-p @pixel.png hi"), 2);
  fixture.seat.assertHealthy(await fixture.run(options), 4);
  assert.equal(fixture.listModels(), "m b m text");
});

testEachRelease("fallbacks are resolved before the first request", async (t, release) => {
  const fixture = await createFallbackFixture(t, release, UNAVAILABLE, OK);
  const unknown = await fixture.run("--retries 1 --fallback-model backup/typo");
  assert.deepEqual([unknown.status, fixture.seat.turns], [2, []]);
  assert.match(
    unknown.stderr,
    /^pi connector: --fallback-model "backup\/typo" .* \(ERR_PI_USAGE\)\n$/,
  );
  assert.deepEqual(await fixture.listJobs(), []);

  const skipped = await fixture.run("--retries 1 --max-wait 0 --fallback-model keyless/k");
  fixture.seat.assertHealthy(skipped, 2);
  assert.deepEqual(getJobLines(skipped.stderr), [
    "the fallback keyless/k has no credentials, so it is skipped",
    "lab/m failed (HTTP 503); retry 1 of 1 now",
  ]);
});

testEachRelease("on a terminal, an unknown fallback exits with 2", async (t, release) => {
  const { seat, options } = await createFallbackFixture(t, release, OK);
  const args = ["run", "--retries", "1", "--fallback-model", "backup/typo", "--", "hi"];
  const terminal = startTerminal(t, [...COMMAND, ...args], options);
  assert.deepEqual([await terminal.status, seat.turns], [2, []]);
  assertIncludes(terminal.text, '"backup/typo" is not a model that Pi knows');
});
