// `node scripts/smoke.js <platform>`, such as `arm64-musl`: the package picks that binary here, and
// converges a seat with it. Needs only dist/ and the binary.

import assert from "node:assert/strict";
import fs from "node:fs";
import os from "node:os";

import { PI_VERSION, checkManagedRetryOff } from "pi-retry-control";
import { prepareSeat } from "pi-retry-control/launch";

const binary = `pi-retry-control.linux-${process.argv[2]}.node`;
using tempDir = fs.mkdtempDisposableSync(`${os.tmpdir()}/pi-smoke-`);
const home = fs.realpathSync(tempDir.path);
const operatorDir = `${home}/.pi/agent`;
fs.mkdirSync(operatorDir, { recursive: true });
fs.writeFileSync(`${operatorDir}/settings.json`, '{"theme":"light"}');

const { env } = prepareSeat({ name: "smoke", lifecycleUid: "0".repeat(26), env: { HOME: home } });
assert.ok(fs.readFileSync("/proc/self/maps", "utf8").includes(binary), `${binary} is not loaded`);

const seatDir = env.PI_CODING_AGENT_DIR;
const settings = JSON.parse(fs.readFileSync(`${seatDir}/settings.json`, "utf8"));
assert.deepEqual(settings, { theme: "light", retry: { enabled: false } });
assert.equal(fs.realpathSync(`${seatDir}/sessions`), `${operatorDir}/sessions`);

const checkSeat = () =>
  checkManagedRetryOff({ ...env, PI_CODING_AGENT: "true" }, { cwd: home }, PI_VERSION);
assert.deepEqual(checkSeat(), { ok: true });
fs.writeFileSync(`${seatDir}/settings.json`, "{}");
assert.equal(checkSeat().ok, false);
console.log(`${binary} converged a seat on Node ${process.versions.node}`);
