//! A temporary directory that is removed even if this process is killed.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

/// `read` returns at EOF, when the process that owns the directory has exited.
const WATCHDOG_SCRIPT: &str = r#"read line; command -p rm -rf -- "$1""#;

pub struct TempDir {
    /// Absolute, with no symlinks.
    pub path: String,
    /// `None` on a system without `/bin/sh`, where only `drop` removes the directory.
    watchdog: Option<Child>,
}

impl TempDir {
    /// Creates a directory with mode 0700 under `TMPDIR`.
    pub fn create() -> io::Result<Self> {
        let dir = tempfile::Builder::new()
            .prefix("pi-retry-control-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(get_temp_root())?;
        let path = dir.path().canonicalize()?.into_os_string().into_string();
        let path = path.map_err(|_| io::Error::other("TMPDIR is not valid UTF-8"))?;
        let watchdog = spawn_watchdog(&path).ok();
        let _ = dir.keep();
        Ok(Self { path, watchdog })
    }
}

impl Drop for TempDir {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.path);
        if let Some(watchdog) = &mut self.watchdog {
            let _ = watchdog.kill().and_then(|()| watchdog.wait());
        }
    }
}

/// Returns `TMPDIR`. Unlike `std::env::temp_dir`, an empty value means `/tmp` and not the cwd.
pub fn get_temp_root() -> PathBuf {
    std::env::var_os("TMPDIR").filter(|path| !path.is_empty()).unwrap_or("/tmp".into()).into()
}

/// The watchdog has its own process group, so that Ctrl-C does not reach it.
fn spawn_watchdog(path: &str) -> io::Result<Child> {
    Command::new("/bin/sh")
        .args(["-c", WATCHDOG_SCRIPT, "sh", path])
        .env_clear()
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
}
