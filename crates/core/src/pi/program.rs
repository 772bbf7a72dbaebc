//! Finds the Pi executable, and the package that it belongs to.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{Access, access};

use super::PACKAGE;
use crate::error::{Error, Result};
use crate::fs::{self, read};
use crate::node::env::{CLI_VARIABLE, Env, ProcessEnv, VISITED_WRAPPERS};
use crate::node::json::Document;

pub struct Program {
    pub path: PathBuf,
    /// `None` for a wrapper.
    pub package: Option<PiPackage>,
    /// The value of [`VISITED_WRAPPERS`] for a wrapper. If the wrapper calls `run`, as a `pi` shim does, that
    /// `run` skips these files in its search.
    pub visited_wrappers: String,
}

pub struct PiPackage {
    pub version: String,
    pub dir: String,
}

/// Returns the `[device:inode]` list of the wrappers that started this process. If [`CLI_VARIABLE`]
/// is set, the last wrapper reached Pi, so this process is Pi's child and starts a new search.
pub fn get_visited_wrappers(env: &impl Env) -> Result<Option<String>> {
    if env.get(CLI_VARIABLE)?.is_some() { Ok(None) } else { env.get(VISITED_WRAPPERS) }
}

/// Returns the executable that a shell would run for `name`, skipping the visited wrappers.
pub fn find_program(name: &Path) -> Result<Program> {
    let visited_wrappers = get_visited_wrappers(&ProcessEnv)?.unwrap_or_default();
    let program = search_path(name).find_map(|(path, file_id)| {
        (!visited_wrappers.contains(&file_id)).then(|| Program {
            package: find_pi_package(&path),
            path,
            visited_wrappers: visited_wrappers.clone() + &file_id,
        })
    });
    program.ok_or_else(|| Error::PiNotFound { path: name.into() })
}

/// Returns the Pi package that contains `file`. Like Pi's `getPackageDir`, this uses the nearest
/// package.json above the real path.
pub fn find_pi_package(file: &Path) -> Option<PiPackage> {
    let file = file.canonicalize().ok()?;
    let dir = file.ancestors().find(|dir| fs::exists(dir.join("package.json")))?.to_str()?;
    Some(PiPackage { version: read_package_version(dir, PACKAGE)?, dir: dir.to_owned() })
}

/// Returns the version in `dir`'s package.json, if its name is `package_name`.
pub fn read_package_version(dir: &str, package_name: &str) -> Option<String> {
    let manifest = read::read_file(&format!("{dir}/package.json")).ok()??;
    let (manifest, [name, version]) = Document::parse(manifest, ["name", "version"], None).ok()?;
    let get_string = |span| manifest.get_value(span).as_str();
    if get_string(name?)? != package_name {
        return None;
    }
    get_string(version?).map(String::from)
}

/// Returns the version of the Node that runs `script`. Returns `None` if `script` has another
/// shebang, or if the `node` on the PATH is a script or a symlink to another program, such as Bun.
pub fn query_node_version(script: &Path) -> Option<String> {
    let (node, _) = search_path(Path::new("node")).next()?;
    let node = node.canonicalize().ok()?;
    let is_plain_node = has_prefix(script, b"#!/usr/bin/env node\n")
        && has_prefix(&node, b"\x7fELF")
        && node.ends_with("node");
    if !is_plain_node {
        return None;
    }
    let stdout = Command::new(node).arg("--version").output().ok()?.stdout;
    Some(str::from_utf8(&stdout).ok()?.trim().strip_prefix('v')?.to_owned())
}

fn has_prefix<const LENGTH: usize>(path: &Path, expected: &[u8; LENGTH]) -> bool {
    let mut prefix = [0; LENGTH];
    let result = std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut prefix));
    result.is_ok() && prefix == *expected
}

/// Yields each executable file that `name` can refer to, with its `[device:inode]`.
fn search_path(name: &Path) -> impl Iterator<Item = (PathBuf, String)> {
    let search_dirs = std::env::var_os("PATH").unwrap_or_default();
    let candidates = if name.as_os_str().as_bytes().contains(&b'/') {
        vec![name.to_owned()]
    } else if search_dirs.is_empty() {
        Vec::new()
    } else {
        // An empty entry is the current directory.
        let join_name = |dir: PathBuf| {
            if dir == OsStr::new("") { Path::new(".").join(name) } else { dir.join(name) }
        };
        std::env::split_paths(&search_dirs).map(join_name).collect()
    };
    candidates.into_iter().filter_map(|path| {
        let metadata = path.metadata().ok().filter(|metadata| metadata.is_file())?;
        access(&path, Access::EXEC_OK).ok()?;
        Some((path, format!("[{}:{}]", metadata.dev(), metadata.ino())))
    })
}
