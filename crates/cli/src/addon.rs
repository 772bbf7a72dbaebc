//! Locates the native addon, which the gate loads inside Pi.

use std::path::PathBuf;

use pi_retry_control_core::error::{Error, Result};
use pi_retry_control_core::node::env::{ADDON, Env, ProcessEnv};
use rustix::param::linux_execfn;

const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
const LIBC: &str = if cfg!(target_env = "musl") { "musl" } else { "gnu" };

/// Returns the path in [`ADDON`] if it is set, and otherwise the addon beside this executable.
pub fn find_addon() -> Result<String> {
    let file_name = format!("pi-retry-control.linux-{ARCH}-{LIBC}.node");
    let path = match ProcessEnv.get_path(ADDON)? {
        Some(path) => PathBuf::from(path),
        None => get_executable_path().unwrap_or_default().with_file_name(file_name),
    };
    let usable_path = path.to_str().filter(|_| path.is_absolute() && path.exists());
    usable_path.map(String::from).ok_or_else(|| Error::AddonMissing { path: (&path).into() })
}

/// Reads `/proc/self/exe`. Without procfs, resolves the path that was passed to `execve`.
fn get_executable_path() -> Option<PathBuf> {
    let resolve_exec_path = || std::fs::canonicalize(linux_execfn().to_str().ok()?).ok();
    std::env::current_exe().ok().or_else(resolve_exec_path)
}
