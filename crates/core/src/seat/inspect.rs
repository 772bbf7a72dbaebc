//! Inspects a seat and the operator's dir, and returns a plan or all errors. It writes nothing.

use super::links::{self, Links};
use super::scan::SettingsPlan;
use super::{Seat, SeatKind, run_lock, settings};
use crate::error::{Error, ErrorList, Result};
use crate::fs::dir::{ChildDir, Dir};
use crate::fs::listing::{self, Listing};
use crate::node::path::AbsolutePath;
use crate::pi::{self, lock, migrations};

pub struct Plan<'a> {
    /// `root` and `dir` are `None` if the directory has to be created.
    pub root: Option<ChildDir>,
    pub dir: Option<ChildDir>,
    pub is_locked: bool,
    pub settings: SettingsPlan,
    /// The directories to create in the operator's dir. Pi can create a file through a dangling
    /// symlink, but not a directory.
    pub operator_dirs: Vec<&'static str>,
    pub links: Links<'a>,
}

pub fn inspect(seat: &Seat) -> Result<Plan<'_>, ErrorList> {
    inspect_with_listing(seat, list_operator_dir(&seat.operator))
}

pub fn inspect_with_listing(seat: &Seat, operator: Result<Listing>) -> Result<Plan<'_>, ErrorList> {
    let mut errors = ErrorList::default();
    let operator = errors.collect_error(operator).unwrap_or_default();
    let (root, dir) = errors.collect_error(open_seat_dirs(&seat.dir)).unwrap_or_default();
    seat.check_no_overlap(dir.as_ref().map(|dir| dir.stat), operator.stat)?;
    let open_dir = dir.as_ref().map(|child| &child.dir);
    let is_locked =
        open_dir.is_some_and(|dir| errors.collect_error(lock::inspect_lock(dir)).unwrap_or(false));
    if seat.kind != SeatKind::Supervised {
        errors.collect_error(run_lock::preflight_lock(&seat.dir, open_dir));
    }

    let settings =
        errors.collect_error(settings::plan_settings(seat, open_dir)).unwrap_or_default();

    let operator_dirs = list_missing_dirs(&seat.operator, &operator);
    let expected = errors.collect_error(links::list_expected_links(
        seat,
        operator.names,
        &settings.referenced_names,
    ));
    let links = links::compare_links(seat, open_dir, expected.unwrap_or_default());
    let links = errors.collect_error(links).unwrap_or_default();

    if seat.needs_sessions && errors.0.is_empty() {
        let sessions = seat.operator.join(pi::SESSIONS);
        errors.collect_error(
            Dir::open_or_preflight(&sessions)
                .map_err(|_| Error::SessionsDirUnavailable { path: (&sessions).into() }),
        );
    }
    errors.into_result(Plan { root, dir, is_locked, settings, operator_dirs, links })
}

/// Returns the directories of [`pi::DIRS`] that are missing from `listing`.
fn list_missing_dirs(operator: &AbsolutePath, listing: &Listing) -> Vec<&'static str> {
    let is_missing = |&dir: &&str| listing.names.iter().all(|name| name != dir);
    // Creating prompts/ would permanently block Pi's migration of commands/.
    let may_create =
        |&dir: &&str| dir != pi::PROMPTS || migrations::check_commands_migrated(operator).is_ok();
    pi::DIRS.into_iter().filter(is_missing).filter(may_create).collect()
}

/// Opens the seat root and the seat if they exist. A symlink at either is an error.
pub fn open_seat_dirs(seat_dir: &AbsolutePath) -> Result<(Option<ChildDir>, Option<ChildDir>)> {
    open_and_check_dirs(seat_dir).map_err(|mut error| {
        if error.is_write_denied()
            && let Error::Io { fix, .. } = &mut error
        {
            *fix += ", or set XDG_STATE_HOME to a directory that this user can write to";
        }
        error
    })
}

fn open_and_check_dirs(seat_dir: &AbsolutePath) -> Result<(Option<ChildDir>, Option<ChildDir>)> {
    let (root, seat_name) = split_seat_dir(seat_dir)?;
    let Some(root) = Dir::open_nofollow(&root)? else {
        return Dir::open_or_preflight(&root).map(|_| (None, None));
    };
    root.check_can_make_private()?;
    let dir = root.dir.open_child(seat_name)?;
    if let Some(dir) = &dir {
        dir.check_can_make_private()?;
    }
    // Pi creates its lock in the seat, so even a converged seat must be writable.
    dir.as_ref().unwrap_or(&root).check_writable()?;
    Ok((Some(root), dir))
}

/// Returns the seat root and the seat's basename. The root must not be `/`.
pub fn split_seat_dir(seat_dir: &AbsolutePath) -> Result<(AbsolutePath, &str)> {
    let root_and_name =
        seat_dir.split_basename().filter(|(root, _)| root.iter_segments().next().is_some());
    root_and_name.ok_or_else(|| Error::UnsafeDirectory {
        path: "/".into(),
        reason: "shared with other users",
    })
}

pub fn list_operator_dir(path: &AbsolutePath) -> Result<Listing> {
    let listing = listing::list_dir(path)?;
    if listing.stat.is_none() {
        Dir::open_or_preflight(path)?;
    }
    Ok(listing)
}
