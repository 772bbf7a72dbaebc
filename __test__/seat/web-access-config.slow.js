// pi-web-access reads another config file if PI_CODING_AGENT_DIR is set, as it is in a seat.

import assert from "node:assert/strict";
import fs from "node:fs";
import http from "node:http";
import { once } from "node:events";
import test from "node:test";

import { createCachedOperator } from "../support/cached-operator.js";
import { WEB, createToolCall, getToolResults, getToolNames } from "../support/extensions.js";
import { RELEASES, writeFile } from "../support/index.js";

const NEWEST = RELEASES.at(-1);

test("one seat reads the web-search.json that plain Pi reads, for each set of files", async (t) => {
  const { sandbox, runPlain, runInSeat } = await createCachedOperator(t, NEWEST, [WEB]);
  const dirs = {
    pi: `${sandbox.home}/.pi`,
    agent: sandbox.operatorDir,
    xdg: `${sandbox.home}/.config/pi`,
  };
  const XDG = { XDG_CONFIG_HOME: `${sandbox.home}/.config` };
  const base = sandbox.env;
  sandbox.prepare();

  for (const [locations, env, expectedLocation] of [
    [["pi", "xdg"], {}, "pi"],
    [["pi", "agent"], {}, "agent"],
    [["pi", "agent", "xdg"], XDG, "xdg"],
    [["pi", "agent"], XDG, "pi"],
    [["agent"], XDG, undefined],
  ]) {
    // Each file renames the search tool after its location, so a request shows which one was read.
    for (const [location, dir] of Object.entries(dirs)) {
      const file = writeFile(`${dir}/web-search.json`, {
        toolNames: { webSearch: `search_${location}` },
      });
      if (!locations.includes(location)) fs.rmSync(file);
    }
    sandbox.env = { ...base, ...env };
    const row = `files in ${locations} with ${Object.keys(env)}`;
    const expected = getToolNames((await runPlain("hi"))[0]);
    assert.ok(
      expected.includes(expectedLocation ? `search_${expectedLocation}` : "web_search"),
      `${row}: ${expected}`,
    );
    assert.deepEqual(getToolNames((await runInSeat("hi"))[0]), expected, row);
  }
});

test("a seat drops its link once plain Pi would not read that file", async (t) => {
  const { sandbox, runPlain, runInSeat } = await createCachedOperator(t, NEWEST, [WEB]);
  writeFile(`${sandbox.home}/.pi/web-search.json`, { webSearch: { enabled: false } });
  sandbox.prepare();
  sandbox.env.PI_CODING_AGENT_DIR = sandbox.operatorDir;
  const expected = getToolNames((await runPlain("hi"))[0]);
  assert.ok(expected.includes("web_search"));
  assert.deepEqual(getToolNames((await runInSeat("hi"))[0]), expected);
});

test("a page fetched in a seat is there when the session is continued", async (t) => {
  const site = http.createServer((_, response) =>
    response.writeHead(200, { "content-type": "text/plain" }).end("the page's text"),
  );
  await once(site.listen(0, "127.0.0.1"), "listening");
  t.after(() => site.close());

  const { sandbox, runPlain, captureRequests } = await createCachedOperator(t, NEWEST, [WEB], {
    FETCH: [
      createToolCall("fetch_content", {
        url: `http://127.0.0.1:${site.address().port}/`,
        mode: "raw",
      }),
    ],
    RECALL: [
      () => createToolCall("get_search_content", { responseId: getLastResponseId(), urlIndex: 0 }),
    ],
  });
  const getLastResponseId = () => {
    const session = fs.globSync(`${sandbox.operatorDir}/sessions/*/*.jsonl`).toSorted().at(-1);
    return /"urlCount".*?"responseId":"(\w+)"/.exec(fs.readFileSync(session, "utf8"))[1];
  };
  writeFile(`${sandbox.operatorDir}/web-search.json`, { ssrf: { allowRanges: ["127.0.0.1/32"] } });

  // This creates the operator's cache, and the extension would reject a symlink to it.
  await runPlain("FETCH");
  assert.ok(fs.existsSync(`${sandbox.operatorDir}/web-search-cache`));

  const { args, env } = sandbox.prepare();
  await captureRequests(["pi", ...args, "-p", "FETCH"], { env });
  const requests = await captureRequests(["pi", ...args, "-c", "-p", "RECALL"], { env });
  assert.match(getToolResults(requests.at(-1)).at(-1), /the page's text/);
});
