//! Bundles the scripts that the crate embeds, so that they exist wherever a binary does.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;
use std::{env, fs};

/// Relative to this crate, which is the cwd of its build script.
const PACKAGE_ROOT: &str = "../..";

/// Each entry point, and the name of its bundle in `OUT_DIR`.
const SCRIPTS: [(&str, &str); 3] = [
    ("js/extension.ts", "extension.mjs"),
    ("js/release/test-extension.ts", "test-extension.mjs"),
    ("js/release/wrapper-probe.ts", "wrapper-probe.mjs"),
];

fn main() {
    let output_directory = env::var("OUT_DIR").expect("Cargo sets OUT_DIR");
    let mut digest = DefaultHasher::new();
    for (entry_point, bundle_name) in SCRIPTS {
        let bundle = bundle_script(entry_point);
        bundle.hash(&mut digest);
        fs::write(format!("{output_directory}/{bundle_name}"), bundle)
            .expect("OUT_DIR is writable");
    }
    println!("cargo::rerun-if-changed={PACKAGE_ROOT}/js");
    println!("cargo::rustc-env=SCRIPTS_DIGEST={:016x}", digest.finish());
}

fn bundle_script(entry_point: &str) -> Vec<u8> {
    let package_root = fs::canonicalize(PACKAGE_ROOT).expect("the crate is inside the package");
    let output = Command::new(package_root.join("node_modules/.bin/esbuild"))
        .current_dir(package_root)
        .args([entry_point, "--bundle", "--format=esm", "--platform=node", "--target=node26"])
        .args(["--packages=external", "--minify"])
        .output()
        .expect("esbuild is missing; run npm ci first");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}
