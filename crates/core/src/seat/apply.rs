//! Applies a plan. Each write uses a directory descriptor and one path segment, and an entry is
//! inspected again before it is replaced.

use rustix::fs::AtFlags;

use super::inspect::{self, Plan};
use super::links::repair;
use super::scan::SettingsPlan;
use super::stored::StoredSettings;
use super::{Seat, SeatKind, packages, settings};
use crate::error::Result;
use crate::fs::atomic;
use crate::fs::dir::{ChildDir, Dir};
use crate::node::path::AbsolutePath;
use crate::pi::{self, lock};

/// Idempotent, and safe beside a live Pi and other launches. A pooled seat must be locked.
pub fn converge_seat<'a>(seat: &'a Seat, mut plan: Plan<'a>) -> Result<Dir> {
    loop {
        if let Some(dir) = apply_plan(seat, plan)? {
            return Ok(dir);
        }
        // A concurrent launch created the settings first, so the links must match those.
        plan = inspect::inspect(seat)?;
    }
}

/// Returns `None` if another launch has created the settings since the inspection.
fn apply_plan(seat: &Seat, plan: Plan) -> Result<Option<Dir>> {
    // If the operator's dir is a dangling symlink to the seat, this must fail before the seat exists.
    create_operator_dirs(&seat.operator, &plan.operator_dirs)?;
    let dir = create_private_dirs(&seat.dir, plan.root, plan.dir)?;
    if !write_settings(seat, &dir, plan.settings, plan.is_locked)? {
        return Ok(None);
    }
    repair::repair_links(seat, &dir, &plan.links)?;
    Ok(Some(dir))
}

/// Applies [`packages::plan_package_edits`] to the settings of a live seat.
pub fn sync_packages(seat: &Seat) -> Result<()> {
    let (_, Some(ChildDir { dir, .. })) = inspect::open_seat_dirs(&seat.dir)? else {
        return Ok(());
    };
    let render_settings = || {
        let Ok(StoredSettings::Settings(settings)) = StoredSettings::read_from_seat(&dir) else {
            return None;
        };
        let edits = packages::plan_package_edits(seat, &settings);
        (!edits.is_empty()).then(|| settings.document.apply_edits(edits))
    };
    if render_settings().is_none() {
        return Ok(());
    }
    lock::run_locked(&dir, || {
        render_settings().map_or(Ok(()), |text| replace_settings(&dir, &text))
    })
}

fn create_operator_dirs(operator: &AbsolutePath, names: &[&str]) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    let operator = Dir::create(operator)?;
    for name in names {
        // If the operator's dir is read-only, plain Pi also runs without that directory.
        if let Err(error) = operator.create_child(name)
            && !error.is_write_denied()
        {
            return Err(error);
        }
    }
    Ok(())
}

/// Opens the seat, and creates it and its root with mode 0700 if they are missing.
pub fn create_seat_dir(seat_dir: &AbsolutePath) -> Result<Dir> {
    let (root, dir) = inspect::open_seat_dirs(seat_dir)?;
    create_private_dirs(seat_dir, root, dir)
}

fn create_private_dirs(
    seat_dir: &AbsolutePath,
    root: Option<ChildDir>,
    dir: Option<ChildDir>,
) -> Result<Dir> {
    let (root_path, seat_name) = inspect::split_seat_dir(seat_dir)?;
    let root = root.map_or_else(|| Dir::create_nofollow(&root_path), Ok)?;
    root.make_private()?;
    let dir = dir.map_or_else(|| root.dir.create_child(seat_name), Ok)?;
    dir.make_private()?;
    Ok(dir.dir)
}

/// Leaves no settings lock that could block a starting Pi. Returns false if another launch created
/// the file first.
fn write_settings(seat: &Seat, dir: &Dir, mut plan: SettingsPlan, is_locked: bool) -> Result<bool> {
    if is_locked && seat.kind == SeatKind::Pooled {
        // This run has the seat locked, so Pi's lock is from a process that has exited.
        dir.remove_entry(pi::LOCK, AtFlags::REMOVEDIR)?;
    } else if is_locked {
        lock::wait_for_release(dir)?;
        plan = settings::plan_settings(seat, Some(dir))?;
    }
    let Some(text) = plan.text else { return Ok(true) };
    if plan.is_new_file {
        return atomic::create_file(dir, pi::SETTINGS, &text);
    }
    if seat.kind == SeatKind::Pooled {
        replace_settings(dir, &text)?;
    } else {
        // The text is rendered again under Pi's lock. Dropping it halves the peak memory.
        drop(text);
        rewrite_settings(seat, dir)?;
    }
    Ok(true)
}

/// Reads the settings again under Pi's lock, so that a save since the inspection is not lost.
fn rewrite_settings(seat: &Seat, dir: &Dir) -> Result<()> {
    lock::run_locked(dir, || {
        let plan = settings::plan_stored_settings(seat, StoredSettings::read_from_seat(dir)?)?;
        plan.text.map_or(Ok(()), |text| replace_settings(dir, &text))
    })
}

fn replace_settings(dir: &Dir, text: &[u8]) -> Result<()> {
    atomic::replace_file(dir, pi::SETTINGS, text)
}
