//! Which Pi releases a seat accepts: the listed ones, and later ones that pass the release test.

pub mod checks;
pub mod provider;
pub mod target;
pub mod wrapper;

use std::fs::{File, TryLockError};
use std::sync::LazyLock;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::escape::escape_text;
use crate::fs::dir::Dir;
use crate::fs::{atomic, read};
use crate::node::env::Env;
use crate::node::path::AbsolutePath;
use crate::pi;
use crate::poll::poll_for_value;
use crate::seat::location;

/// The releases that pass `npm run contract`. The library exports the same file as a constant.
static LISTED_VERSIONS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let json = include_str!("../../../../js/release/listed.json");
    serde_json::from_str(json).expect("listed.json is an array of strings")
});

/// A recorded pass is valid only for the gate and the test that produced it.
const BUILD_ID: &str = concat!(env!("CARGO_PKG_VERSION"), "-", env!("SCRIPTS_DIGEST"));

const MIN_NODE_MAJOR_VERSION: u64 = 26;

/// Fails if Pi runs on a Node before [`MIN_NODE_MAJOR_VERSION`]. `version` is `None` on Bun.
pub fn check_node_version(version: Option<&str>) -> Result<()> {
    let is_too_old = |version: &&str| {
        pi::parse_version(version).is_some_and(|numbers| numbers[0] < MIN_NODE_MAJOR_VERSION)
    };
    match version.filter(is_too_old) {
        Some(version) => Err(Error::UnsupportedNodeVersion { version: version.into() }),
        None => Ok(()),
    }
}

/// Fails unless `version` is one of `accepted_versions`.
pub fn check_version(version: Option<&str>, accepted_versions: &[impl AsRef<str>]) -> Result<()> {
    let accepted_versions = accepted_versions.iter().map(AsRef::as_ref);
    if accepted_versions.clone().any(|accepted| Some(accepted) == version) {
        return Ok(());
    }
    let escaped: Vec<_> = accepted_versions.map(escape_text).collect();
    let one_of = if escaped.len() == 1 { "" } else { "one of " };
    Err(create_version_error(version, format!("{one_of}{}", escaped.join(", "))))
}

/// Returns true if `version` is not listed and has no recorded pass. Fails if it is unknown or
/// older than [`pi::VERSION`].
pub fn needs_test(version: Option<&str>, env: &impl Env) -> Result<bool> {
    if version.is_some_and(|version| LISTED_VERSIONS.contains(&version)) {
        return Ok(false);
    }
    let Some(version) =
        version.filter(|version| pi::parse_version(version) > pi::parse_version(pi::VERSION))
    else {
        return Err(create_version_error(version, format!("{} or later", pi::VERSION)));
    };
    // An unreadable record counts as missing.
    let record = read::read_file_nofollow(&get_records_dir(env)?.join(version)).ok().flatten();
    Ok(record.as_deref() != Some(format_record(version).as_bytes()))
}

pub fn record_pass(version: &str, env: &impl Env) -> Result<()> {
    pi::parse_version(version)
        .ok_or_else(|| Error::InvalidArgument { name: "version".into(), expected: "a version" })?;
    let dir = Dir::create(&get_records_dir(env)?)?;
    // `rename` replaces any corrupt record except a directory.
    if matches!(dir.open_child(version), Ok(Some(_))) {
        dir.remove_all(version.as_ref())?;
    }
    atomic::replace_file(&dir, version, format_record(version).as_bytes())
}

/// Locks the directory of records, so that concurrent seats share one test. The lock only avoids
/// duplicate work, so an error or the `timeout` gives `None`.
pub fn lock_records(env: &impl Env, timeout: Duration) -> Option<File> {
    let dir = Dir::create(&get_records_dir(env).ok()?).ok()?;
    let file = File::open(&*dir.path).ok()?;
    let try_lock = || match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        result => result.map(Some),
    };
    poll_for_value(timeout, try_lock).ok()??;
    Some(file)
}

fn create_version_error(version: Option<&str>, expected: String) -> Error {
    Error::UnsupportedPiVersion { version: version.unwrap_or("unknown").into(), expected }
}

fn format_record(version: &str) -> String {
    format!("Pi {version} passed the test of pi-retry-control {BUILD_ID}\n")
}

fn get_records_dir(env: &impl Env) -> Result<AbsolutePath> {
    Ok(location::get_state_home(env)?.join("pi-retry-control/verified").join(BUILD_ID))
}
