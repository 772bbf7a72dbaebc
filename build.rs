//! Bundles the scripts that the binary carries, so that they exist wherever the binary does.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;
use std::{env, fs};

const SCRIPTS: [(&str, &str); 2] =
    [("js/extension.ts", "extension.mjs"), ("js/verify/index.ts", "verifier.mjs")];

fn main() {
    napi_build::setup();
    let out = env::var("OUT_DIR").expect("Cargo sets OUT_DIR");
    let mut digest = DefaultHasher::new();
    for (entry, name) in SCRIPTS {
        let bundled = Command::new("node_modules/.bin/esbuild")
            .args([entry, "--bundle", "--format=esm", "--platform=node", "--target=node20"])
            .args(["--packages=external", "--minify"])
            .output()
            .expect("esbuild is missing; run npm ci first");
        assert!(bundled.status.success(), "{}", String::from_utf8_lossy(&bundled.stderr));
        bundled.stdout.hash(&mut digest);
        fs::write(format!("{out}/{name}"), bundled.stdout).expect("OUT_DIR is writable");
    }
    println!("cargo::rerun-if-changed=js");
    println!("cargo::rustc-env=SCRIPTS_DIGEST={:016x}", digest.finish());
}
