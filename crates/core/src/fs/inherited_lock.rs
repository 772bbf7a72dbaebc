//! A `flock` that Pi inherits from the command, possibly through a wrapper.

use std::os::fd::{BorrowedFd, OwnedFd, RawFd};

use rustix::fs::{fstat, stat};
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};

/// A wrapper script can redirect any descriptor up to 9, which would release the lock.
const MIN_LOCK_FD: RawFd = 10;

/// Returns `lock` with a number that a wrapper leaves alone.
pub fn duplicate_lock(lock: OwnedFd) -> OwnedFd {
    // This fails only if the limit on open files is lower. The original descriptor then works too.
    fcntl_dupfd_cloexec(&lock, MIN_LOCK_FD).unwrap_or(lock)
}

/// Sets `FD_CLOEXEC` on `fd`, since a daemon that a tool starts would keep the lock after the run.
/// Returns false, and changes nothing, unless `fd` is open at `path`: a wrapper can have closed it.
pub fn claim_inherited_lock(fd: RawFd, path: &str) -> bool {
    if fd < 0 {
        return false;
    }
    // SAFETY: the descriptor is borrowed for two calls, which fail with EBADF if it is closed.
    let fd = unsafe { BorrowedFd::borrow_raw(fd) };
    matches!((fstat(fd), stat(path)), (Ok(actual), Ok(expected)) if super::is_same_file(&actual, &expected))
        && fcntl_setfd(fd, FdFlags::CLOEXEC).is_ok()
}
