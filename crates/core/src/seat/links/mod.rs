//! The symlinks from a seat to the operator's agent dir, and their current state. Only [`repair`]
//! writes.

mod expected;
pub mod repair;

use std::borrow::Cow;
use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub use expected::list_expected_links;
use rustix::fs::readlinkat_raw;
use rustix::io::Errno;

use super::{Seat, SeatKind, location, web_search};
use crate::error::{Error, ErrorList, Result};
use crate::fs;
use crate::fs::dir::Dir;
use crate::node::path::AbsolutePath;

const PATH_MAX: usize = 4096;

/// A symlink called `name`, whose target is `name` in `target_dir`.
pub struct Link<'a> {
    target_dir: &'a AbsolutePath,
    pub name: Cow<'a, OsStr>,
    kind: LinkKind,
}

/// Why a link is expected, which determines what happens to another entry with its name.
#[derive(Clone, Copy, PartialEq)]
enum LinkKind {
    /// One of Pi's own names. Another symlink is replaced, and any other entry fails the launch.
    Required,
    /// The seat's settings reference it. Another symlink is replaced, and any other entry stays.
    Referenced,
    /// Any other name in the operator's dir. Only a symlink that a launch created is replaced.
    Optional,
}

#[derive(Clone, Copy, PartialEq)]
pub enum LinkState {
    Correct,
    Missing,
    /// A symlink with another target, which is to be replaced.
    WrongTarget,
    /// An entry that no launch created, which stays.
    Occupied,
}

/// The result of comparing a seat with its expected links.
#[derive(Default)]
pub struct Links<'a> {
    pub expected: Vec<(Link<'a>, LinkState)>,
    /// The symlinks that an earlier launch created, and that are to be removed.
    pub stale_names: Vec<OsString>,
    /// The remaining entries. The list is complete only for a pooled seat.
    pub other_names: Vec<OsString>,
    /// True if the seat does not exist yet, so that it has no other entry.
    is_new_seat: bool,
}

/// Compares the `expected` links with `dir`, which is `None` if the seat does not exist yet.
pub fn compare_links<'a>(
    seat: &Seat,
    dir: Option<&Dir>,
    expected: Vec<Link<'a>>,
) -> Result<Links<'a>, ErrorList> {
    let Some(dir) = dir else {
        let expected = expected.into_iter().map(|link| (link, LinkState::Missing)).collect();
        return Ok(Links { expected, is_new_seat: true, ..Links::default() });
    };
    let mut errors = ErrorList::default();
    let mut links = Links { expected: Vec::with_capacity(expected.len()), ..Links::default() };
    let unexpected_names = errors.collect_error(list_unexpected_names(seat, dir, &expected));
    for name in unexpected_names.unwrap_or_default() {
        if errors.collect_error(is_stale_link(seat, dir, &name)) == Some(true) {
            links.stale_names.push(name);
        } else {
            links.other_names.push(name);
        }
    }
    for link in expected {
        if let Some(state) = errors.collect_error(link.read_state(seat, dir)) {
            links.expected.push((link, state));
        }
    }
    errors.into_result(links)
}

/// Returns the names that can be stale. Seats that are not pooled keep their links, except for
/// `web-search.json`, whose target can change between launches.
fn list_unexpected_names(seat: &Seat, dir: &Dir, expected: &[Link]) -> Result<Vec<OsString>> {
    if seat.kind == SeatKind::Pooled {
        let names: HashSet<&OsStr> = expected.iter().map(|link| &*link.name).collect();
        return dir.list_matching_names(|name| !names.contains(name));
    }
    let is_expected = expected.iter().any(|link| *link.name == *web_search::FILE);
    Ok(if is_expected { Vec::new() } else { vec![web_search::FILE.into()] })
}

/// `name` must not be the name of an expected link.
fn is_stale_link(seat: &Seat, dir: &Dir, name: &OsStr) -> Result<bool> {
    let target = dir.read_link(name)?.filter(|target| is_launch_target(seat, name, target));
    let Some(target) = target else { return Ok(false) };
    let is_former_policy =
        name == web_search::FILE && target.parent() != Some(Path::new(&seat.operator));
    // `mkdir` fails on a dangling symlink, so that would make the name unusable.
    Ok(is_former_policy || fs::stat_path(target)?.is_none())
}

/// Returns true if a launch can have linked `name` to `target`: the same name in the operator's
/// dir, in the operator's former dir, or in a config dir.
pub fn is_launch_target(seat: &Seat, name: &OsStr, target: &Path) -> bool {
    let Some(dir) = target.parent().and_then(Path::to_str) else { return false };
    if target.file_name() != Some(name) {
        return false;
    }
    *dir == *seat.operator
        || web_search::is_in_config_dir(target)
        || location::read_operator_link(&seat.dir).is_some_and(|former| *former == *dir)
}

impl Link<'_> {
    pub fn get_target(&self) -> PathBuf {
        Path::new(self.target_dir).join(&self.name)
    }

    fn read_state(&self, seat: &Seat, dir: &Dir) -> Result<LinkState> {
        // These reads are most of the time of a relaunch, so they do not allocate.
        let mut buffer = [MaybeUninit::uninit(); PATH_MAX];
        let target = match readlinkat_raw(&dir.fd, &*self.name, &mut buffer) {
            Ok((target, _)) => OsStr::from_bytes(target),
            Err(Errno::NOENT) => return Ok(LinkState::Missing),
            // The entry is not a symlink.
            Err(Errno::INVAL) => return self.check_can_be_occupied(seat, dir),
            Err(Errno::INTR) => return self.read_state(seat, dir),
            Err(errno) => {
                return Err(Error::from_errno(dir.get_entry_path(&self.name), "inspect", errno));
            }
        };
        Ok(if self.has_target(target) {
            LinkState::Correct
        } else if self.kind != LinkKind::Optional
            || is_launch_target(seat, &self.name, Path::new(target))
        {
            LinkState::WrongTarget
        } else {
            LinkState::Occupied
        })
    }

    fn has_target(&self, target: &OsStr) -> bool {
        let rest = target.as_bytes().strip_prefix(self.target_dir.as_prefix().as_bytes());
        rest.and_then(|rest| rest.strip_prefix(b"/")) == Some(self.name.as_bytes())
    }

    /// A pooled seat has no error, because its launch migrates the entry first.
    fn check_can_be_occupied(&self, seat: &Seat, dir: &Dir) -> Result<LinkState> {
        if self.kind == LinkKind::Required && seat.kind != SeatKind::Pooled {
            return Err(Error::LinkBlocked { path: dir.get_entry_path(&self.name).into() });
        }
        Ok(LinkState::Occupied)
    }
}
