//! A `flock` on an empty file. The kernel releases it when the last copy of the descriptor is
//! closed, so it survives `exec` and wrappers and is never stale. Locking the seat's directory
//! would work too, but an inherited directory descriptor would lead out of a sandbox.

use std::os::fd::OwnedFd;

use rustix::fs::{self, FlockOperation, Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};

use super::dir::Dir;
use super::ignore_errno;
use super::listing::READABLE;
use crate::error::{Error, Result};
use crate::node::path::AbsolutePath;

#[derive(Clone, Copy)]
pub enum LockMode {
    Shared,
    Exclusive,
}

/// Locks `file_name`, and creates it if it is missing. `LockMode::Shared` blocks.
/// `LockMode::Exclusive` returns `None` on `EWOULDBLOCK`.
pub fn acquire_lock(dir: &Dir, file_name: &str, mode: LockMode) -> Result<Option<OwnedFd>> {
    let create_file = || dir.make_file(file_name, file_name);
    let fd = match open_lock_file(dir, file_name)?.map_or_else(create_file, Ok) {
        Err(error) if error.get_errno() == Some(Errno::EXIST) => {
            return acquire_lock(dir, file_name, mode);
        }
        fd => fd?,
    };
    Ok(request_flock(dir, file_name, &fd, mode)?.then_some(fd))
}

pub fn is_locked(dir: &Dir, file_name: &str) -> Result<bool> {
    let Some(fd) = open_lock_file(dir, file_name)? else { return Ok(false) };
    Ok(!request_flock(dir, file_name, &fd, LockMode::Exclusive)?)
}

/// Returns true if the lock was granted.
fn request_flock(dir: &Dir, file_name: &str, fd: &OwnedFd, mode: LockMode) -> Result<bool> {
    let operation = match mode {
        LockMode::Shared => FlockOperation::LockShared,
        LockMode::Exclusive => FlockOperation::NonBlockingLockExclusive,
    };
    let call_flock = || ignore_errno(Errno::WOULDBLOCK, fs::flock(fd, operation));
    Ok(dir.run_syscall("lock", file_name, call_flock)?.is_some())
}

/// Fails if the filesystem cannot lock `file`, which is open at `path`.
pub fn probe_file(file: &OwnedFd, path: &AbsolutePath) -> Result<()> {
    let result = retry_on_intr(|| fs::flock(file, FlockOperation::NonBlockingLockShared));
    ignore_errno(Errno::WOULDBLOCK, result)
        .map(drop)
        .map_err(|errno| Error::from_errno(path, "lock", errno))
}

/// Calls [`probe_file`] on `dir` or its nearest readable ancestor, for a file that does not exist.
pub fn probe_nearest_dir(dir: &AbsolutePath) -> Result<()> {
    match (fs::open(&**dir, READABLE, Mode::empty()), dir.split_basename()) {
        (Ok(fd), _) => probe_file(&fd, dir),
        (Err(_), Some((parent, _))) => probe_nearest_dir(&parent),
        (Err(_), None) => Ok(()),
    }
}

/// Returns true if `error` means that the filesystem has no `flock`.
pub fn is_unsupported(error: &Error) -> bool {
    matches!(error.get_errno(), Some(Errno::NOLCK | Errno::NOSYS | Errno::OPNOTSUPP))
}

/// Opens `file_name` for writing, because NFS grants an exclusive lock only on such a descriptor.
pub fn open_lock_file(dir: &Dir, file_name: &str) -> Result<Option<OwnedFd>> {
    let flags = OFlags::RDWR | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    dir.run_syscall("open", file_name, || {
        ignore_errno(Errno::NOENT, fs::openat(&dir.fd, file_name, flags, Mode::empty()))
    })
}
