//! The `flock` by which `run` marks a seat as in use.

use std::os::fd::OwnedFd;

use super::names::RUN_LOCK;
use crate::error::{Error, Result};
use crate::fs::dir::Dir;
use crate::fs::flock::{self, LockMode};
use crate::node::path::AbsolutePath;

/// Calls [`flock::acquire_lock`] for `file_name` in `seat`, with a fix that names `XDG_STATE_HOME`.
pub fn acquire_lock(seat: &Dir, file_name: &str, mode: LockMode) -> Result<Option<OwnedFd>> {
    flock::acquire_lock(seat, file_name, mode).map_err(add_flock_hint)
}

/// Fails if locking the seat at `path` would fail, and writes nothing. `seat` is `None` if the
/// seat does not exist yet.
pub fn preflight_lock(path: &AbsolutePath, seat: Option<&Dir>) -> Result<()> {
    let file = seat.map(|seat| flock::open_lock_file(seat, RUN_LOCK)).transpose()?.flatten();
    let result = match file {
        Some(file) => flock::probe_file(&file, &path.join(RUN_LOCK)),
        None => flock::probe_nearest_dir(path),
    };
    result.map_err(add_flock_hint)
}

pub fn is_seat_locked(seat: &Dir) -> bool {
    matches!(flock::is_locked(seat, RUN_LOCK), Ok(true))
}

pub fn is_seat_locked_at(path: &AbsolutePath) -> bool {
    matches!(Dir::open(path), Ok(Some(seat)) if is_seat_locked(&seat))
}

fn add_flock_hint(mut error: Error) -> Error {
    if flock::is_unsupported(&error)
        && let Error::Io { fix, .. } = &mut error
    {
        *fix = "set XDG_STATE_HOME to a directory on a filesystem that has flock".to_owned();
    }
    error
}
