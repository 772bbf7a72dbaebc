// Makes one call into the real binary between two marker system calls, and prints the result.
// CommonJS starts synchronously, so runs make nearly the same system calls up to the first marker.

const fs = require("node:fs");

const [binary, name, json] = process.argv.slice(2);
const addon = { exports: {} };
process.dlopen(addon, binary);

const readPeakRssKiB = () =>
  fs.existsSync("/proc/self")
    ? Number(/VmHWM:\s*(\d+)/.exec(fs.readFileSync("/proc/self/status", "utf8"))[1])
    : 0;
const result = { growth: -readPeakRssKiB() * 1024 };
fs.existsSync("/marker");
try {
  result.value = addon.exports[name](...JSON.parse(json));
} catch ({ code, message }) {
  result.error = { code, message };
}
fs.existsSync("/marker");
result.growth += readPeakRssKiB() * 1024;
console.log(JSON.stringify(result));
