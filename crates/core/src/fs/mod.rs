//! Filesystem operations: open directories, bounded reads, atomic writes and locks.

pub mod atomic;
pub mod copy;
pub mod dir;
pub mod flock;
pub mod inherited_lock;
pub mod listing;
pub mod read;
pub mod stream;
pub mod temp_dir;

use std::ffi::OsStr;
use std::time::{Duration, SystemTime};

use rustix::fs::{FileType, Stat};
use rustix::io::{self, Errno, retry_on_intr};

use crate::error::{Error, Result};
use crate::node::path::AbsolutePath;

pub const NAME_MAX: usize = 255;

/// Mirrors Node's `path.resolve`.
pub fn resolve_path(path: &str) -> Result<AbsolutePath> {
    if let Some(path) = AbsolutePath::new(path) {
        return Ok(path);
    }
    let cwd = rustix::process::getcwd(Vec::new())
        .map_err(|errno| Error::from_errno(".", "find", errno))?;
    Ok(AbsolutePath::parse_named_path(&cwd.to_string_lossy(), "the current directory")?.join(path))
}

/// Calls `stat`. Returns `None` where Node's `existsSync` returns false, except that an I/O fault
/// such as `EIO` is an error.
pub fn stat_path(path: impl AsRef<OsStr>) -> Result<Option<Stat>> {
    stat_ignoring(path.as_ref(), &[Errno::NOENT, Errno::NOTDIR, Errno::LOOP, Errno::ACCESS])
}

/// Like [`stat_path`], but `EACCES` is an error too, since the entry may exist.
pub fn stat_accessible_path(path: impl AsRef<OsStr>) -> Result<Option<Stat>> {
    stat_ignoring(path.as_ref(), &[Errno::NOENT, Errno::NOTDIR, Errno::LOOP])
}

fn stat_ignoring(path: &OsStr, missing_errnos: &[Errno]) -> Result<Option<Stat>> {
    match retry_on_intr(|| rustix::fs::stat(path)) {
        Err(errno) if missing_errnos.contains(&errno) => Ok(None),
        stat => stat.map(Some).map_err(|errno| Error::from_errno(path, "inspect", errno)),
    }
}

/// Mirrors Node's `existsSync`: any error gives false. Use [`stat_path`] where a false "missing"
/// would skip a safety step.
pub fn exists(path: impl AsRef<OsStr>) -> bool {
    stat_path(path).is_ok_and(|stat| stat.is_some())
}

/// Maps the errno `expected` to `Ok(None)`.
pub fn ignore_errno<T>(expected: Errno, result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(errno) if errno == expected => Ok(None),
        Err(errno) => Err(errno),
    }
}

pub fn get_file_type(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub fn is_same_file(a: &Stat, b: &Stat) -> bool {
    a.st_dev == b.st_dev && a.st_ino == b.st_ino
}

/// Returns the time of the last write to the content.
pub fn get_mtime(stat: &Stat) -> SystemTime {
    convert_timestamp(stat.st_mtime, stat.st_mtime_nsec)
}

/// Returns the time of the last change to the inode, which includes its link count.
pub fn get_ctime(stat: &Stat) -> SystemTime {
    convert_timestamp(stat.st_ctime, stat.st_ctime_nsec)
}

/// Generic, because the types of `Stat`'s time fields differ between architectures.
fn convert_timestamp(seconds: impl TryInto<u64>, nanoseconds: impl TryInto<u32>) -> SystemTime {
    let since_epoch =
        Duration::new(seconds.try_into().unwrap_or(0), nanoseconds.try_into().unwrap_or(0));
    SystemTime::UNIX_EPOCH + since_epoch
}
