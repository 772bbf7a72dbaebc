//! The command that starts a running Pi again, without the wrapper or host around it.

use std::path::Path;

use serde::Deserialize;

use crate::error::{Error, Result};
use crate::fs::read;
use crate::node::path::AbsolutePath;
use crate::pi;
use crate::pi::program::PiPackage;

/// The properties of a process that runs Pi, which is this one or the one behind a wrapper.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ProcessInfo {
    /// `process.execPath`.
    exec_path: String,
    /// `process.argv[1]`.
    entry_file: Option<String>,
    title: String,
    cwd: String,
    home_dir: Option<String>,
    /// `LD_LIBRARY_PATH`.
    library_path: Option<String>,
    /// `PI_PACKAGE_DIR`.
    package_dir: Option<String>,
}

pub struct TestTarget {
    pub version: String,
    /// The runtime and Pi's entry file, or a compiled Pi.
    pub command: Vec<String>,
    /// The variables that `command` needs in order to start.
    pub env: Vec<(&'static str, String)>,
}

impl TestTarget {
    /// `process_json` is the result of `getProcessInfo` in `js/release/process-info.ts`.
    pub fn new(package: &PiPackage, process_json: &str) -> Result<Self> {
        let process: ProcessInfo = serde_json::from_str(process_json).map_err(|_| {
            Error::InvalidArgument { name: "processJson".into(), expected: "a process description" }
        })?;
        let command = find_command(package, &process).ok_or_else(|| Error::PiCommandMissing {
            path: (&package.dir).into(),
            version: (&package.version).into(),
        })?;
        let env = [
            ("LD_LIBRARY_PATH", process.library_path.clone()),
            ("PI_PACKAGE_DIR", process.resolve_package_dir()),
        ];
        let env = env.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        Ok(Self { version: package.version.clone(), command, env })
    }

    /// Returns Pi's entry file, or the compiled Pi.
    pub fn get_pi_path(&self) -> &str {
        self.command.last().map_or("", String::as_str)
    }
}

fn find_command(package: &PiPackage, process: &ProcessInfo) -> Option<Vec<String>> {
    let runtime = process.exec_path.clone();
    let entry_file = process.entry_file.as_deref().unwrap_or_default();
    // A program that Bun compiled is Pi only if Pi's CLI has set the process title.
    if entry_file.starts_with("/$bunfs/") {
        return (process.title == "pi").then(|| vec![runtime]);
    }
    // A release can have both `dist/cli.js` and `dist/bundle/cli.js`, so the running one is tested.
    if let Ok(real_path) = Path::new(entry_file).canonicalize()
        && real_path.starts_with(Path::new(&package.dir).join("dist"))
        && real_path.ends_with("cli.js")
    {
        return Some(vec![runtime, real_path.to_str()?.to_owned()]);
    }
    let manifest = read::read_optional_json(&format!("{}/package.json", package.dir))?;
    let bin_path = format!("{}/{}", package.dir, manifest["bin"]["pi"].as_str()?);
    Path::new(&bin_path).exists().then(|| vec![runtime, bin_path])
}

impl ProcessInfo {
    /// Returns `PI_PACKAGE_DIR` as an absolute path, since the tested Pi has another cwd and home.
    fn resolve_package_dir(&self) -> Option<String> {
        let dir = self.package_dir.as_ref().filter(|dir| !dir.is_empty())?;
        let home = self.home_dir.as_deref().and_then(AbsolutePath::new);
        let expanded = pi::expand_path(dir, home.as_ref());
        Some(Path::new(&self.cwd).join(expanded.as_ref().unwrap_or(dir)).to_str()?.to_owned())
    }
}
