//! Pi's settings lock: a directory beside the file, created with `mkdir`, and stale after 10 s.
//!
//! Pi saves by truncating and rewriting the file under this lock. It also acquires the lock to
//! read. If that fails, it runs on default settings, with retry on.

use std::time::{Duration, SystemTime};

use rustix::fs::{self, AtFlags, Stat};
use rustix::io::Errno;

use super::LOCK;
use crate::error::{Error, Result};
use crate::fs::dir::Dir;
use crate::fs::{get_file_type, get_mtime};
use crate::node::path::AbsolutePath;
use crate::poll::poll_for_value;

/// `acquireLockSyncWithRetry` makes ten attempts, 20 ms apart.
const PI_LOCK_TIMEOUT: Duration = Duration::from_millis(180);
/// proper-lockfile's `isLockStale`.
const STALE_LOCK_AGE: Duration = Duration::from_secs(10);
/// The time until a dead Pi's lock is stale: Pi sets its first lock's mtime up to 1,005 ms ahead.
const LOCK_TIMEOUT: Duration = Duration::from_millis(11_005);

/// Runs `operation` with the lock acquired.
pub fn run_locked<T>(dir: &Dir, operation: impl FnOnce() -> Result<T>) -> Result<T> {
    poll_until(dir, || {
        if dir.make_dir(LOCK)? {
            return Ok(true);
        }
        remove_if_stale(dir)?;
        Ok(false)
    })?;
    let result = operation();
    dir.remove_entry(LOCK, AtFlags::REMOVEDIR)?;
    result
}

/// Blocks until the current lock is released. Removes a stale lock, as Pi does.
pub fn wait_for_release(dir: &Dir) -> Result<()> {
    let Some(initial_stat) = remove_if_stale(dir)? else { return Ok(()) };
    poll_until(dir, || {
        Ok(remove_if_stale(dir)?.is_none_or(|now| !is_same_lock(&initial_stat, &now)))
    })
}

/// Fails if the lock may have prevented the starting Pi from reading its settings. A stale lock
/// counts too, because Pi would have removed one that was stale when it read.
pub fn check_not_blocking(agent_dir: &AbsolutePath) -> Result<()> {
    // The usual case has no lock, and needs only this `lstat`.
    if fs::lstat(&*agent_dir.join(LOCK)).is_err_and(|errno| errno == Errno::NOENT) {
        return Ok(());
    }
    let Some(dir) = &Dir::open(agent_dir)? else { return Ok(()) };
    let Some(initial_stat) = stat_lock(dir)? else { return Ok(()) };
    poll_with_timeout(PI_LOCK_TIMEOUT, dir, || {
        Ok(stat_lock(dir)?.is_none_or(|now| !is_same_lock(&initial_stat, &now)))
    })
}

/// Returns true if the lock exists. Fails if neither Pi nor [`wait_for_release`] can remove it.
pub fn inspect_lock(dir: &Dir) -> Result<bool> {
    let Some(stat) = stat_lock(dir)? else { return Ok(false) };
    // A lock with an mtime this far ahead would not become stale within `LOCK_TIMEOUT`.
    if get_mtime(&stat) > SystemTime::now() + LOCK_TIMEOUT - STALE_LOCK_AGE {
        return Err(Error::SettingsLockTimeout { path: dir.get_entry_path(LOCK).into() });
    }
    match dir.open_child(LOCK)? {
        Some(lock) if lock.dir.list_names().is_ok_and(|names| !names.is_empty()) => {
            Err(Error::InvalidSettingsLock { path: lock.dir.path.into(), reason: "not empty" })
        }
        _ => Ok(true),
    }
}

pub fn is_live(dir: &Dir) -> Result<bool> {
    Ok(dir.stat_entry(LOCK)?.is_some_and(|stat| get_file_type(&stat).is_dir() && !is_stale(&stat)))
}

/// Polls until `predicate` returns true. Fails after `LOCK_TIMEOUT`.
pub fn poll_until(dir: &Dir, predicate: impl FnMut() -> Result<bool>) -> Result<()> {
    poll_with_timeout(LOCK_TIMEOUT, dir, predicate)
}

fn poll_with_timeout(
    timeout: Duration,
    dir: &Dir,
    mut predicate: impl FnMut() -> Result<bool>,
) -> Result<()> {
    poll_for_value(timeout, || predicate().map(|is_done| is_done.then_some(())))?
        .ok_or_else(|| Error::SettingsLockTimeout { path: dir.get_entry_path(LOCK).into() })
}

fn stat_lock(dir: &Dir) -> Result<Option<Stat>> {
    match dir.stat_entry(LOCK)? {
        Some(stat) if !get_file_type(&stat).is_dir() => Err(Error::InvalidSettingsLock {
            path: dir.get_entry_path(LOCK).into(),
            reason: "not a directory",
        }),
        stat => Ok(stat),
    }
}

fn remove_if_stale(dir: &Dir) -> Result<Option<Stat>> {
    match stat_lock(dir)? {
        Some(stat) if is_stale(&stat) => dir.remove_entry(LOCK, AtFlags::REMOVEDIR).map(|()| None),
        live_lock => Ok(live_lock),
    }
}

fn is_stale(stat: &Stat) -> bool {
    get_mtime(stat).elapsed().is_ok_and(|age| age > STALE_LOCK_AGE)
}

/// A busy Pi has the lock at nearly every poll, but a new one each time. Inode numbers are reused
/// immediately, so the mtime is compared too.
fn is_same_lock(before: &Stat, now: &Stat) -> bool {
    before.st_ino == now.st_ino && get_mtime(before) == get_mtime(now)
}
