//! Reads a regular file of at most `MAX_FILE_SIZE` bytes, without blocking on a FIFO.

use std::os::fd::{AsFd, BorrowedFd};

use rustix::buffer::spare_capacity;
use rustix::fs::{self, FileType, Mode, OFlags, Stat};
use rustix::io::{self, Errno, retry_on_intr};

use super::dir::Dir;
use super::get_file_type;
use crate::error::{Error, MAX_FILE_SIZE, Result};

/// Reads `path`, and follows symlinks. Returns `None` if it is missing.
pub fn read_file(path: &str) -> Result<Option<Vec<u8>>> {
    read_bounded(fs::CWD, path, OFlags::empty(), path)
}

/// Like [`read_file`], but fails if `path` is a symlink.
pub fn read_file_nofollow(path: &str) -> Result<Option<Vec<u8>>> {
    read_bounded(fs::CWD, path, OFlags::NOFOLLOW, path)
}

/// Like [`read_file_nofollow`], for `name` in `dir`.
pub fn read_file_at(dir: &Dir, name: &str) -> Result<Option<Vec<u8>>> {
    read_bounded(dir.fd.as_fd(), name, OFlags::NOFOLLOW, &dir.path.join(name))
}

/// Returns `None` on any error, so it is only for files that affect no safety rule.
pub fn read_optional_json(path: &str) -> Option<serde_json::Value> {
    serde_json::from_slice(&read_file(path).ok()??).ok()
}

/// Fails unless `stat`, which is that of `path`, is of a regular file.
pub fn check_regular_file(stat: &Stat, path: &str, operation: &'static str) -> Result<()> {
    let reason = match get_file_type(stat) {
        FileType::RegularFile => return Ok(()),
        FileType::Symlink => "a symlink",
        _ => "not a regular file",
    };
    Err(Error::UnsafeFile { path: path.into(), operation, reason })
}

fn read_bounded(
    parent: BorrowedFd,
    name: &str,
    flags: OFlags,
    path: &str,
) -> Result<Option<Vec<u8>>> {
    let to_error = |errno| Error::from_errno(path, "read", errno);

    // Without O_NONBLOCK, opening a FIFO waits for a writer.
    let flags = flags | OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let fd = match retry_on_intr(|| fs::openat(parent, name, flags, Mode::empty())) {
        Err(Errno::NOENT | Errno::NOTDIR) => return Ok(None),
        Err(Errno::LOOP) if flags.contains(OFlags::NOFOLLOW) => {
            return Err(Error::UnsafeFile {
                path: path.into(),
                operation: "read",
                reason: "a symlink",
            });
        }
        opened => opened.map_err(to_error)?,
    };

    let stat = retry_on_intr(|| fs::fstat(&fd)).map_err(to_error)?;
    check_regular_file(&stat, path, "read")?;
    let size = usize::try_from(stat.st_size).unwrap_or(usize::MAX);

    // With one spare byte, a single `read` shows that the file has the size from `fstat`. If it
    // does not, the file is changing or misreports its size, as in /proc, and is read to EOF.
    let mut bytes = Vec::new();
    while size.max(bytes.len()) <= MAX_FILE_SIZE {
        bytes.reserve(size.saturating_sub(bytes.len()) + 1);
        let byte_count =
            retry_on_intr(|| io::read(&fd, spare_capacity(&mut bytes))).map_err(to_error)?;
        let ends_as_expected = bytes.len() == size && size < bytes.capacity();
        if byte_count == 0 || ends_as_expected {
            return Ok(Some(bytes));
        }
    }
    Err(Error::FileTooLarge { path: path.into() })
}
