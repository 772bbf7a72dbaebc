//! Creates or replaces a file or a symlink atomically, from a complete one with a temporary name.
//!
//! `linkat` creates and `renameat` replaces, because some network and overlay filesystems lack
//! `RENAME_NOREPLACE` and `O_TMPFILE`. The directory is not synced: after a power failure it has
//! either the old entry or the new one, and the next launch converges both.

use std::ffi::OsStr;
use std::path::Path;

use rustix::fs::{self, AtFlags};
use rustix::io::{self, Errno};
use rustix::rand::{GetRandomFlags, getrandom};

use super::copy::sync_file;
use super::dir::Dir;
use super::ignore_errno;
use crate::error::Result;

/// The prefix of every internal file that this package creates in a seat.
pub const RESERVED_PREFIX: &str = ".pi-retry-control-";

/// Creates `name` with mode 0600. Returns false if `name` already exists.
pub fn create_file(dir: &Dir, name: &str, bytes: &[u8]) -> Result<bool> {
    let temp = TempEntry::write_file(dir, name, bytes)?;
    let link = || fs::linkat(&dir.fd, &temp.name, &dir.fd, name, AtFlags::empty());
    match dir.run_syscall("create", name, || ignore_errno(Errno::EXIST, link())) {
        // The filesystem has no hard links, so `fstatat` and `renameat` are separate steps.
        Err(error)
            if matches!(error.get_errno(), Some(Errno::PERM | Errno::OPNOTSUPP | Errno::NOSYS)) =>
        {
            let is_absent = dir.stat_entry(name)?.is_none();
            if is_absent {
                temp.rename_to(name.as_ref())?;
            }
            Ok(is_absent)
        }
        linked => Ok(linked?.is_some()),
    }
}

/// Creates or replaces `name` as a file with mode 0600.
pub fn replace_file(dir: &Dir, name: &str, bytes: &[u8]) -> Result<()> {
    TempEntry::write_file(dir, name, bytes)?.rename_to(name.as_ref())
}

/// Creates or replaces `name` as a symlink to `target`.
pub fn replace_link(dir: &Dir, name: &OsStr, target: &Path) -> Result<()> {
    replace_entry(dir, name, "link", |temp_name| fs::symlinkat(target, &dir.fd, temp_name))
}

/// Creates or replaces `name` with the file or symlink that `create` makes at a temporary name.
pub fn replace_entry(
    dir: &Dir,
    name: &OsStr,
    operation: &'static str,
    create: impl Fn(&str) -> io::Result<()>,
) -> Result<()> {
    let temp = TempEntry::new(dir)?;
    dir.run_syscall(operation, name, || create(&temp.name))?;
    temp.rename_to(name)
}

/// Returns a temporary name with 64 random bits.
fn generate_temp_name(dir: &Dir) -> Result<String> {
    let mut random = [0; 8];
    dir.run_syscall("name a file in", "", || getrandom(&mut random, GetRandomFlags::empty()))?;
    Ok(format!("{RESERVED_PREFIX}{:016x}.tmp", u64::from_ne_bytes(random)))
}

/// A temporary directory entry, which is unlinked on drop.
struct TempEntry<'a> {
    dir: &'a Dir,
    name: String,
}

impl<'a> TempEntry<'a> {
    fn new(dir: &'a Dir) -> Result<Self> {
        Ok(Self { dir, name: generate_temp_name(dir)? })
    }

    /// Writes and syncs `bytes`. Errors report `destination`, since users do not know the temporary
    /// name.
    fn write_file(dir: &'a Dir, destination: &str, mut bytes: &[u8]) -> Result<Self> {
        let temp = Self::new(dir)?;
        let fd = dir.make_file(&temp.name, destination)?;
        dir.run_syscall("write", destination, || {
            while !bytes.is_empty() {
                bytes = &bytes[io::write(&fd, bytes)?..];
            }
            sync_file(&fd)
        })?;
        Ok(temp)
    }

    fn rename_to(self, name: &OsStr) -> Result<()> {
        self.dir.run_syscall("replace", name, || {
            fs::renameat(&self.dir.fd, &self.name, &self.dir.fd, name)
        })
    }
}

impl Drop for TempEntry<'_> {
    fn drop(&mut self) {
        // Nothing reads a temporary file, so a failed unlink must not fail the launch.
        let _ = self.dir.remove_entry(&self.name, AtFlags::empty());
    }
}
