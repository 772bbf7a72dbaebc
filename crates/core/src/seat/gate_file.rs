//! The gate's bundle, which a launch writes into the seat for Pi's `--extension`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::AtFlags;

use super::{Seat, SeatKind, run_lock};
use crate::error::Result;
use crate::fs::atomic::{self, RESERVED_PREFIX};
use crate::fs::dir::Dir;
use crate::fs::read;
use crate::node::env::SEAT_DIR;
use crate::processes::find_process_with_variable;

/// The name has a digest of the content, so no launch changes the file that a live Pi reloads.
pub const NAME: &str = concat!(".pi-retry-control-gate-", env!("SCRIPTS_DIGEST"), ".mjs");

const SOURCE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/extension.mjs"));

pub fn write_gate(dir: &Dir) -> Result<()> {
    if read::read_file_at(dir, NAME).ok().flatten().as_deref() == Some(SOURCE) {
        return Ok(());
    }
    atomic::replace_file(dir, NAME, SOURCE)
}

/// Returns true if `name` is the gate file of any release.
pub fn is_gate_name(name: &OsStr) -> bool {
    name.as_bytes().starts_with(RESERVED_PREFIX.as_bytes()) && name.as_bytes().ends_with(b".mjs")
}

/// Returns true if `name` is the gate file of 0.4.0 or earlier, which lacks `-gate-`.
pub fn is_legacy_gate_name(name: &OsStr) -> bool {
    is_gate_name(name) && !name.to_string_lossy().contains("-gate-")
}

/// Removes the gate files of other releases, unless a live Pi can reload one.
///
/// The caller must have a pooled seat locked, and must not have any other seat locked.
pub fn remove_outdated_gates(seat: &Seat, dir: &Dir) {
    // An outdated file only uses disk space, so no error here fails the launch.
    let is_outdated = |name: &OsStr| is_gate_name(name) && name != NAME;
    let names = dir.list_matching_names(is_outdated).unwrap_or_default();
    if names.is_empty() || (seat.kind != SeatKind::Pooled && may_have_live_pi(dir)) {
        return;
    }
    for name in names {
        let _ = dir.remove_entry(name, AtFlags::empty());
    }
}

/// A supervised Pi has no lock, so this also searches the initial environment of each process.
fn may_have_live_pi(dir: &Dir) -> bool {
    run_lock::is_seat_locked(dir)
        || !matches!(find_process_with_variable(SEAT_DIR.get_name(), &dir.path), Ok(None))
}
