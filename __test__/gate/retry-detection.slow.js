// The gate distinguishes Pi's retry from other requests, and the seat's Pi from its child processes.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import test from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import {
  RELEASES,
  UNAVAILABLE,
  assertIncludes,
  readJson,
  waitUntil,
  writeFile,
} from "../support/index.js";
import { OK, OVERFLOW, testEachRelease, createSeat } from "../support/seat.js";

const PROMPT_ARGS = ["-p", "hi"];

// Later releases expose the retry setting, so their gate closes before the first turn.
for (const event of ["agent_start", "agent_end"]) {
  test(`a retry is detected despite a message injected at ${event}`, async (t) => {
    const seat = await createSeat(t, RELEASES[0]);
    const injectingExtension = seat.writeExtension(
      (pi, context) =>
        pi.on(context.event, () => pi.sendMessage({ customType: "note", content: "note" })),
      { event },
    );
    const { status, stderr } = await seat.runWithoutGate(
      seat.retryInMemory,
      seat.launch.args,
      injectingExtension,
      PROMPT_ARGS,
    );
    assert.equal(status, 143);
    seat.assertEnded(stderr, "retry on in memory", 1);
  });
}

test("a model switch and continuation in agent_before_settle leave the gate open", async (t) => {
  const seat = await createSeat(t, RELEASES[1], { status: 402 }, OK);
  const models = readJson(`${seat.sandbox.operatorDir}/models.json`);
  models.providers.lab.models.push({ id: "spare" });
  writeFile(`${seat.sandbox.operatorDir}/models.json`, models);
  const fallback = seat.writeExtension((pi) =>
    pi.on("agent_before_settle", async ({ outcome }, ctx) => {
      if (outcome !== "error") return undefined;
      await pi.setModel(ctx.modelRegistry.find("lab", "spare"));
      const entry = { type: "custom_message", customType: "x", content: "go on", display: false };
      return { entries: [entry], continue: true };
    }),
  );
  seat.assertHealthy(await seat.run(fallback, PROMPT_ARGS), 2);
  assert.equal(JSON.parse(seat.provider.requests[1]).model, "spare");
});

testEachRelease(
  "a turn that fails during a slow session_compact leaves the gate open",
  async (t, release) => {
    const seat = await createSeat(t, release, OK, OVERFLOW, UNAVAILABLE, { text: "recovered" });
    seat.sandbox.useProvider(seat.provider, { compaction: { keepRecentTokens: 1 } });
    const driver = seat.writeExtension((pi, context) => {
      pi.on("session_before_compact", ({ preparation: { firstKeptEntryId, tokensBefore } }) => ({
        compaction: { summary: "summary", firstKeptEntryId, tokensBefore },
      }));
      pi.on("session_compact", async (_event, ctx) => {
        // Later releases count a compaction as busy, and queue the message for the continuation.
        const startsNow = ctx.isIdle();
        pi.sendMessage({ customType: "inbox", content: "news" }, { triggerTurn: true });
        await context.sleep(300);
        if (startsNow) while (!ctx.isIdle()) await context.sleep(10);
      });
    });
    const result = await seat.run(driver, "-p", "a", "b");
    if (release === RELEASES[0]) seat.assertHealthy(result, 4);
    else seat.assertHealthy(result, 3, 1);
  },
);

testEachRelease(
  "a follow-up after an overflow that is not compacted leaves the gate open",
  async (t, release) => {
    const seat = await createSeat(t, release, OVERFLOW, OK);
    const followUp = seat.writeExtension((pi) => {
      const message = { customType: "note", content: "note" };
      let remainingCount = 1;
      pi.on(
        "agent_end",
        () => remainingCount-- > 0 && pi.sendMessage(message, { deliverAs: "followUp" }),
      );
    });
    seat.assertHealthy(await seat.run(followUp, PROMPT_ARGS), 3);
    // Pi drops the overflow response. With a message queued, it continues from the prompt even with
    // retry disabled.
    const lastMessages = seat.turns.map(({ messages }) => messages.at(-1).content[0].text);
    assert.deepEqual(lastMessages, ["hi", "hi", "note"]);
  },
);

test("a turn that fails inside an overflow compaction gets one retry at most", async (t) => {
  const seat = await createSeat(t, RELEASES[0], OK, OVERFLOW, UNAVAILABLE);
  seat.sandbox.useProvider(seat.provider, { compaction: { keepRecentTokens: 1 } });
  const driver = seat.writeExtension((pi, context) => {
    let resolveCompaction;
    pi.on("session_before_compact", ({ preparation: { firstKeptEntryId, tokensBefore } }) => ({
      compaction: { summary: "summary", firstKeptEntryId, tokensBefore },
    }));
    pi.on("session_compact", () => {
      pi.sendMessage({ customType: "inbox", content: "news" }, { triggerTurn: true });
      return new Promise((resolve) => (resolveCompaction = resolve));
    });
    pi.on("agent_end", () => resolveCompaction && context.sleep(50, resolveCompaction()));
    pi.on("session_shutdown", () => context.sleep(1000));
  });
  const { stderr } = await seat.runWithoutGate(
    seat.retryInMemory,
    seat.launch.args,
    driver,
    "-p",
    "a",
    "b",
  );
  seat.assertEnded(stderr, "Pi began a retry", 4);
});

testEachRelease(
  "a prompt after an overflow with a cancelled compaction leaves the gate open",
  async (t, release) => {
    const seat = await createSeat(t, release, OVERFLOW, OK);
    const cancel = seat.writeExtension((pi) =>
      pi.on("session_before_compact", () => ({ cancel: true })),
    );
    seat.assertHealthy(await seat.run(cancel, "-p", "a", "b"), 2);
  },
);

testEachRelease(
  "a session opened by its real path, or from a renamed project, leaves the gate open",
  async (t, release) => {
    const seat = await createSeat(t, release, OK);
    const real = fs.realpathSync(seat.createSavedSession().file);
    assert.ok(real.startsWith(`${seat.sandbox.operatorDir}/sessions/`));
    const renamed = seat.createSavedSession(
      seat.sandbox.project,
      `${seat.launch.seatDir}/sessions/--old--`,
    );
    const prompts = ["-p", "a", `/switch-session ${renamed.file}`, "b"];
    seat.assertHealthy(await seat.run(seat.commandExtension, "--session", real, prompts), 2);
  },
);

testEachRelease(
  "/resume of a session whose project no longer exists leaves the gate open",
  async (t, release) => {
    const seat = await createSeat(t, release, { text: "first answer" }, { text: "second answer" });
    const old = `${seat.sandbox.dir}/old`;
    fs.renameSync(seat.sandbox.project, (seat.sandbox.project = old));
    await seat.run("-p", "an old question");
    fs.renameSync(old, (seat.sandbox.project = `${seat.sandbox.dir}/renamed`));

    const started = seat.writeExtension((pi) =>
      pi.on("session_start", (_event, ctx) => ctx.ui.setStatus("test", "has started")),
    );
    const terminal = seat.openTerminal(started);
    await terminal.waitForText("has started");
    await terminal.submit("/resume", "Resume Session");
    for (const [keys, expectedText] of [
      ["\t", "an old question"],
      ["\r", "Session cwd"],
      ["\r", "Resumed session"],
    ]) {
      terminal.sendKeys(keys);
      await terminal.waitForText(expectedText);
    }
    await terminal.submit("more", "second answer");
    assert.doesNotMatch(terminal.text, /pi connector/);
  },
);

testEachRelease("a session file outside sessions/ terminates the seat", async (t, release) => {
  const seat = await createSeat(t, release, OK);
  const { file, id } = seat.createSavedSession(
    seat.sandbox.project,
    `${seat.sandbox.dir}/elsewhere`,
  );
  seat.assertEnded((await seat.run("--session", file, PROMPT_ARGS)).stderr, file, 0, id);
});

/** Runs `setupCommand` and a child Pi in the bash tool, with a gate in the operator's extensions. */
async function runChild(t, release, setupCommand) {
  const child = `'${process.execPath}' '${release.cli}' --approve --no-session -p sub </dev/null 2>&1`;
  const command = `${setupCommand}; ${child}; echo "status $?"`;
  const seat = await createSeat(t, release, { tool: "bash", input: { command } }, OK);
  seat.writeExtension(
    (pi, context) => {
      const persistState = (status) => {
        context.log(status);
        const file = process.env.COTAL_PI_SESSION_STATE;
        if (file) context.fs.writeFileSync(file, JSON.stringify({ pid: process.pid, status }));
      };
      const gate = context.install({ key: "host", persistQuit: () => persistState("quit") });
      pi.on("session_start", (_event, ctx) => void (gate.check(ctx) || persistState("running")));
      pi.on("agent_end", () => context.log(process.pid));
    },
    {},
    `${seat.sandbox.operatorDir}/extensions/host.js`,
  );
  const result = await seat.run(PROMPT_ARGS);
  assert.deepEqual(seat.state, { pid: seat.logEntries.at(-1), status: "running" });
  assert.ok(!seat.logEntries.includes("quit"));
  return {
    seat,
    result,
    output: JSON.parse(seat.provider.requests.at(-1)).messages.at(-1).content,
  };
}

testEachRelease(
  "a child Pi with --no-session succeeds and does not write the seat's state file",
  async (t, release) => {
    const { seat, result, output } = await runChild(t, release, "true");
    seat.assertHealthy(result, 3);
    assert.equal(output, "ok\nstatus 0\n");
  },
);

testEachRelease(
  "a child Pi with retry on is terminated, and its parent continues",
  async (t, release) => {
    const enableRetryCommand = `mkdir -p sub/.pi; cd sub; echo '{"retry":null}' >.pi/settings.json`;
    const { seat, result, output } = await runChild(t, release, enableRetryCommand);
    seat.assertHealthy(result, 2);
    assertIncludes(output, "pi connector: ", "sub/.pi/settings.json", "status 143");
  },
);

testEachRelease(
  "a tool that enables project retry terminates the seat before the next request",
  async (t, release) => {
    const input = { path: ".pi/settings.json", content: '{"retry":{"enabled":true}}' };
    const seat = await createSeat(t, release, { tool: "write", input }, OK);
    const { status, stderr } = await seat.run(PROMPT_ARGS);
    assert.equal(status, 143);
    seat.assertEnded(stderr, seat.sandbox.projectFile, 1);
  },
);

testEachRelease(
  "the error is written completely to a full non-blocking pipe",
  async (t, release) => {
    const seat = await createSeat(t, release);
    const pipeFiller = seat.writeExtension((pi, context) => {
      const gate = context.install({ stopDriver: () => context.log("closing") });
      pi.on("session_start", () => {
        // Opening the stream makes the pipe non-blocking, as Pi's first line of output does.
        void process.stdout;
        try {
          for (;;) context.fs.writeSync(1, "x".repeat(64));
        } catch ({ code }) {
          context.log(code);
        }
        gate.close("written through a full pipe");
      });
    });
    const command = [...seat.pi, ...seat.launch.args, ...pipeFiller, "--mode", "json", "hi"];
    const script = '"$@" </dev/null 2>&1 | { read -r _ <&3; cat; }';
    const stdio = ["ignore", "pipe", "inherit", "pipe"];
    const shell = spawn("sh", ["-c", script, "sh", ...command], { ...seat.options, stdio });
    t.after(() => shell.stdio[3].destroy());
    const closed = once(shell, "exit");
    await waitUntil(() => seat.logEntries.includes("closing"));
    await sleep(500);
    shell.stdio[3].write("\n");
    const output = Buffer.concat(await shell.stdout.toArray()).toString();
    await closed;
    assert.deepEqual(seat.logEntries, ["EAGAIN", "closing"]);
    assert.ok(/^pi connector: written through a full pipe$/m.test(output), output.slice(-300));
  },
);
