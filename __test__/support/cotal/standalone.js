// An extension in the shape of Cotal's. Its mesh is the file `inbox` in the project, and it
// publishes its driver's state in `driver.json`.

import fs from "node:fs";

import { installRetryGate } from "pi-retry-control/gate";

import { GatedDriver } from "../driver.js";

export default async function registerMesh(pi) {
  const expected = process.env.COTAL_PI_EXPECTED_SESSION;
  delete process.env.COTAL_PI_EXPECTED_SESSION;
  if (!expected) throw new Error("the launch material is gone");

  const driver = new GatedDriver();
  const publishState = (extraFields) => {
    const { acknowledged, failures } = driver;
    fs.writeFileSync("driver.tmp", JSON.stringify({ acknowledged, failures, ...extraFields }));
    fs.renameSync("driver.tmp", "driver.json");
  };
  let pollTimer;
  driver.pi = pi;
  driver.gate = installRetryGate(pi, {
    key: "space\0worker",
    piVersions: "verified",
    onFailure: driver.onFailure,
    stopDriver() {
      clearInterval(pollTimer);
      publishState({ stopped: true });
    },
  });
  if (driver.gate.closed) return;

  pi.on("session_start", (_event, ctx) => {
    if (driver.gate.check(ctx)) return;
    const state = { version: 1, sessionId: expected, status: "running" };
    fs.writeFileSync(process.env.COTAL_PI_SESSION_STATE, JSON.stringify(state));
    let deliveredCount = 0;
    pollTimer = setInterval(() => {
      const ids = fs.readFileSync("inbox", "utf8").split("\n").slice(deliveredCount, -1);
      deliveredCount += ids.length;
      for (const id of ids) driver.deliver(id);
      publishState();
    }, 20);
  });
}
