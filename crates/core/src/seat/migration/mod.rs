//! Moves what extensions created in a pool's seats to the operator's agent dir.
//!
//! Up to 0.4.0, extensions wrote to the pooled seat itself. The same steps move an entry that
//! appears in a seat later, as when a wrapper loads an extension before the gate.
//!
//! [`merge`] selects the entries that stay in effect, and [`entry`] moves them. There is no journal:
//! each step leaves a state from which the next launch reaches the same result.

mod entry;
mod merge;

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::AtFlags;

use self::merge::Migration;
use super::gate_file::is_legacy_gate_name;
use super::links::{self, LinkState, Links};
use super::names::{self, RUN_LOCK};
use super::{Seat, apply, pool, run_lock};
use crate::error::{Error, Result};
use crate::escape::escape_text;
use crate::fs::dir::Dir;
use crate::fs::flock::LockMode;
use crate::fs::{self, atomic};
use crate::poll::poll_for_value;
use crate::warning::Warning;

/// An empty file in the primary seat, which records that the whole pool has been migrated.
const COMPLETION_FILE: &str = ".pi-retry-control-migrated";

/// The file in the primary seat that a migration locks. 0.4.0 locks it to start or end a run.
const POOL_LOCK: &str = ".pi-retry-control-pool";
const POOL_LOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// The directory in which 0.4.0 kept a hard link to each symlink of a secondary seat. When a run
/// removed or replaced the symlink, the kernel updated the ctime of this unlink marker.
const UNLINK_MARKERS: &str = ".pi-retry-control-witnesses";

/// Pi's diagnostics, which describe the seat's own runs.
const PI_LOGS: [&str; 5] =
    ["crashes.json", "pi-debug.log", "pi-crash.log", "pi-tui-debug.log", "pi-tui-crash.log"];

pub fn is_pool_migrated(seat: &Seat) -> bool {
    fs::exists(pool::get_seat(seat, pool::PRIMARY_SEAT_NUMBER).dir.join(COMPLETION_FILE))
}

/// Returns true if the pooled seat with these `links` must not be launched before a migration.
pub fn has_unmigrated_entries(links: &Links) -> bool {
    let occupied = links.expected.iter().filter(|(_, state)| *state == LinkState::Occupied);
    let other_names = links.other_names.iter().map(AsRef::as_ref);
    let mut names = occupied.map(|(link, _)| &*link.name).chain(other_names);
    names.any(|name| is_migratable(name) || is_legacy_gate_name(name) || name == UNLINK_MARKERS)
}

/// Migrates the pool of `seat`, unless a run of an older release is using it. An entry that cannot
/// be moved stays in its seat, with a warning.
pub fn migrate_pool(seat: &Seat, report_warning: &mut dyn FnMut(Warning)) -> Result<()> {
    let primary = apply::create_seat_dir(&pool::get_seat(seat, pool::PRIMARY_SEAT_NUMBER).dir)?;
    let was_migrated = is_pool_migrated(seat);
    let _pool_lock = lock_pool(&primary)?;
    if !was_migrated && is_pool_migrated(seat) {
        // A concurrent launch has done it.
        return Ok(());
    }
    primary.remove_entry(COMPLETION_FILE, AtFlags::empty())?;
    if migrate_idle_seats(seat, report_warning)? {
        atomic::create_file(&primary, COMPLETION_FILE, &[])?;
    }
    Ok(())
}

/// Returns true if nothing is left to migrate.
fn migrate_idle_seats(seat: &Seat, report_warning: &mut dyn FnMut(Warning)) -> Result<bool> {
    let mut idle_seats = Vec::new();
    let mut locks = Vec::new();
    for dir in pool::open_seats(seat)? {
        match run_lock::acquire_lock(&dir, RUN_LOCK, LockMode::Exclusive) {
            Ok(Some(lock)) => {
                idle_seats.push(dir);
                locks.push(lock);
            }
            // The older run's symlinks can point into any seat of the pool.
            Ok(None) if !dir.list_matching_names(is_legacy_gate_name)?.is_empty() => {
                report_warning(Warning::MigrationDeferred { path: (&dir.path).into() });
                return Ok(false);
            }
            // A seat that is damaged, or in use by this release, is migrated at its next launch.
            Ok(None) | Err(_) => {}
        }
    }

    let operator = Dir::create(&seat.operator)?;
    let mut migration = Migration::new(seat, &operator);
    let result = migration.move_entries(&idle_seats);
    if migration.moved_count > 0 || !migration.conflict_copies.is_empty() {
        report_warning(Warning::EntriesMigrated {
            path: (&seat.operator).into(),
            entry_count: migration.moved_count,
            fix: describe_conflict_copies(&migration.conflict_copies),
        });
    }
    let mut errors: Vec<_> = migration.errors.into_values().chain(result.err()).collect();
    if errors.is_empty() {
        errors.extend(idle_seats.iter().filter_map(|dir| remove_legacy_state(seat, dir).err()));
    }
    for error in &errors {
        report_warning(Warning::from_migration_error(error));
    }
    Ok(errors.is_empty())
}

fn lock_pool(primary: &Dir) -> Result<OwnedFd> {
    let try_lock = || run_lock::acquire_lock(primary, POOL_LOCK, LockMode::Exclusive);
    poll_for_value(POOL_LOCK_TIMEOUT, try_lock)?
        .ok_or_else(|| Error::PoolLockTimeout { path: primary.get_entry_path(POOL_LOCK).into() })
}

/// Keeps the `.aside` directories, which contain the conflict copies of 0.3.0 and 0.4.0.
fn remove_legacy_state(seat: &Seat, dir: &Dir) -> Result<()> {
    // The markers go first: a marker without its symlink means that a run deleted the entry.
    dir.remove_all(UNLINK_MARKERS.as_ref())?;
    for name in dir.list_names()? {
        let is_pool_link = dir.read_link(&name)?.is_some_and(|target| is_in_pool(seat, &target));
        if (is_pool_link && is_migratable(&name)) || is_legacy_gate_name(&name) {
            dir.remove_entry(name, AtFlags::empty())?;
        }
    }
    Ok(())
}

fn describe_conflict_copies(paths: &[PathBuf]) -> String {
    if paths.is_empty() {
        return "no action is needed".to_owned();
    }
    let paths: Vec<_> = paths.iter().map(|path| format!("\"{}\"", escape_text(path))).collect();
    format!("review the conflict copies {}", paths.join(", "))
}

fn is_migratable(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    !names::is_internal(&name) && !PI_LOGS.contains(&&*name)
}

/// Returns the target of `name` in `dir`, if it is a symlink that a launch of any release created.
fn read_launch_link(seat: &Seat, dir: &Dir, name: &OsStr) -> Result<Option<PathBuf>> {
    Ok(dir.read_link(name)?.filter(|target| {
        links::is_launch_target(seat, name, target)
            || (target.file_name() == Some(name) && is_in_pool(seat, target))
    }))
}

/// Returns true if `path` is a top-level entry of a seat in the pool of `seat`.
fn is_in_pool(seat: &Seat, path: &Path) -> bool {
    path.parent().and_then(Path::to_str).is_some_and(|dir| pool::contains_seat(seat, dir))
}
