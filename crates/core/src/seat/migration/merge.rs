//! Selects the entry that stays in effect for each name: each secondary seat is merged into the
//! primary seat by the rules of 0.4.0, and then the primary seat into the operator's dir.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Stat};

use super::entry::Entry;
use super::{UNLINK_MARKERS, is_in_pool, is_migratable, read_launch_link};
use crate::error::{Error, Result};
use crate::fs::dir::Dir;
use crate::fs::{self, get_file_type};
use crate::pi;
use crate::seat::links::repair::copy_renamed_links;
use crate::seat::{Seat, names, pool, web_search};

pub struct Migration<'a> {
    seat: &'a Seat,
    operator: &'a Dir,
    /// The number of entries that have moved into the operator's dir under their own name.
    pub moved_count: usize,
    pub conflict_copies: Vec<PathBuf>,
    /// The first error for each name. Later steps skip that name, so a retry has the same result.
    pub errors: BTreeMap<OsString, Error>,
}

impl<'a> Migration<'a> {
    pub fn new(seat: &'a Seat, operator: &'a Dir) -> Self {
        Self {
            seat,
            operator,
            moved_count: 0,
            conflict_copies: Vec::new(),
            errors: BTreeMap::new(),
        }
    }

    /// `seats` must be locked, and in numerical order. If a live run has the primary seat, the
    /// first of `seats` has its role.
    pub fn move_entries(&mut self, seats: &[Dir]) -> Result<()> {
        let Some((primary, secondaries)) = seats.split_first() else { return Ok(()) };
        let mut all_markers = Vec::new();
        for secondary in secondaries {
            all_markers.push(UnlinkMarkers::open(secondary, primary)?);
        }
        for dir in seats {
            Entry::remove_temp_entry(self.seat, dir)?;
            self.copy_backup_links(dir)?;
        }
        Entry::remove_temp_entry(self.seat, self.operator)?;

        for (secondary, markers) in secondaries.iter().zip(&all_markers) {
            // Without `sessions`, the user was removing the seat, and its run deleted nothing.
            if secondary.stat_entry(pi::SESSIONS)?.is_some() {
                self.run_for_names(markers.list_names()?, |migration, name| {
                    migration.apply_deletion(secondary, primary, markers, name)
                });
            }
            self.run_for_names(secondary.list_matching_names(is_migratable)?, |migration, name| {
                migration.merge_into_primary(secondary, primary, markers, name)
            });
        }
        self.run_for_names(primary.list_matching_names(is_migratable)?, |migration, name| {
            migration.merge_into_operator(primary, name)
        });
        Ok(())
    }

    fn run_for_names(
        &mut self,
        mut names: Vec<OsString>,
        step: impl Fn(&mut Self, &OsStr) -> Result<()>,
    ) {
        // A database sorts before its side files.
        names.sort();
        for name in names {
            if !self.errors.contains_key(&name)
                && let Err(error) = step(self, &name)
            {
                self.errors.insert(name, error);
            }
        }
    }

    /// A launch's symlink that a run renamed is a backup. Its target is about to be replaced.
    fn copy_backup_links(&self, dir: &Dir) -> Result<()> {
        copy_renamed_links(dir, |target| {
            let (Some(parent), Some(name)) = (target.parent(), target.file_name()) else {
                return false;
            };
            let is_launch_target = parent == Path::new(&self.seat.operator)
                || (is_in_pool(self.seat, target) && parent != Path::new(&dir.path));
            is_launch_target && matches!(read_launch_link(self.seat, dir, name), Ok(None))
        })
    }

    /// Deletes the primary seat's entry if the run in `secondary` deleted its symlink to it.
    fn apply_deletion(
        &mut self,
        secondary: &Dir,
        primary: &Dir,
        markers: &UnlinkMarkers,
        name: &OsStr,
    ) -> Result<()> {
        if secondary.stat_entry(name)?.is_some() {
            return Ok(());
        }
        if let Some((entry, stat)) = find_created_entry(self.seat, primary, name)?
            && markers.is_modified_before_unlink(name, &stat)?
        {
            self.remove_superseded_entry(&entry, &stat)?;
        }
        markers.remove_marker(name)
    }

    fn merge_into_primary(
        &mut self,
        secondary: &Dir,
        primary: &Dir,
        markers: &UnlinkMarkers,
        name: &OsStr,
    ) -> Result<()> {
        let Some((entry, stat)) = find_created_entry(self.seat, secondary, name)? else {
            return Ok(());
        };
        let destination = Entry::new(self.seat, primary, name);
        if let Some((_, existing)) = find_created_entry(self.seat, primary, name)?
            && markers.is_modified_before_unlink(name, &existing)?
        {
            self.remove_superseded_entry(&destination, &existing)?;
        }
        // After a kill, a marker whose entry has moved would be read as a deletion.
        markers.remove_marker(name)?;

        let existing = primary.stat_entry(name)?;
        let is_in_effect = if is_seat_local(name) {
            // 0.4.0 showed the next run no log of a secondary seat.
            existing.is_none() && self.operator.stat_entry(name)?.is_none()
        } else if let Some(target) = read_launch_link(self.seat, primary, name)? {
            // 0.3.0 linked the primary seat to the entries of secondary seats.
            let is_link_to_entry = fs::stat_accessible_path(&target)?
                .is_some_and(|target_stat| fs::is_same_file(&target_stat, &stat));
            is_link_to_entry || supersedes_target(&stat, &target)?
        } else {
            existing.is_none_or(|existing| {
                are_regular_files(&stat, &existing)
                    && fs::get_mtime(&stat) >= fs::get_mtime(&existing)
            })
        };
        self.resolve_conflict(&entry, &destination, is_in_effect, self.operator).map(drop)
    }

    fn merge_into_operator(&mut self, primary: &Dir, name: &OsStr) -> Result<()> {
        let Some((entry, stat)) = find_created_entry(self.seat, primary, name)? else {
            return Ok(());
        };
        let config_dir = self.open_config_dir(name)?;
        let dir = config_dir.as_ref().unwrap_or(self.operator);
        let is_in_effect = if is_seat_local(name) {
            // No seat links this name, so the seat's entry is not a later version of the operator's.
            dir.stat_entry(name)?.is_none()
        } else {
            supersedes_target(&stat, &dir.get_entry_path(name))?
        };
        if self.resolve_conflict(&entry, &Entry::new(self.seat, dir, name), is_in_effect, dir)? {
            self.moved_count += 1;
        }
        Ok(())
    }

    /// Moves `entry` to `destination` if it `is_in_effect`, and returns whether it did. The other
    /// version becomes a conflict copy in `conflict_dir`.
    fn resolve_conflict(
        &mut self,
        entry: &Entry,
        destination: &Entry,
        is_in_effect: bool,
        conflict_dir: &Dir,
    ) -> Result<bool> {
        // SQLite would apply a side file that has lost its database to the destination's database.
        if !is_in_effect || entry.would_be_side_file(destination)? {
            self.conflict_copies.extend(entry.save_as_conflict_copy(destination, conflict_dir)?);
            return Ok(false);
        }
        entry.replace_entry(destination, conflict_dir, &mut self.conflict_copies)?;
        Ok(true)
    }

    /// Removes an entry of the primary seat that a run read, and then replaced or deleted.
    fn remove_superseded_entry(&mut self, entry: &Entry, stat: &Stat) -> Result<()> {
        // The ctime covers neither the files in a directory nor the side files of a database.
        if get_file_type(stat).is_dir() || entry.has_side_files()? {
            self.conflict_copies.push(entry.move_to_conflict_copy(self.operator)?);
            return Ok(());
        }
        entry.remove_entry()
    }

    /// Opens the directory outside the agent dir in which plain Pi reads `name`, if there is one.
    fn open_config_dir(&self, name: &OsStr) -> Result<Option<Dir>> {
        if name != web_search::FILE {
            return Ok(None);
        }
        let is_in_agent_dir = self.operator.stat_entry(name)?.is_some();
        web_search::find_config_dir(self.seat, is_in_agent_dir)?.map(Dir::create).transpose()
    }
}

/// The unlink markers of a secondary seat. Only 0.4.0 wrote them.
struct UnlinkMarkers(Option<Dir>);

impl UnlinkMarkers {
    fn open(secondary: &Dir, primary: &Dir) -> Result<Self> {
        let is_primary = pool::get_seat_number(&primary.path) == pool::PRIMARY_SEAT_NUMBER;
        let dir = secondary.open_child(UNLINK_MARKERS)?.filter(|_| is_primary);
        let markers = Self(dir.map(|child| child.dir));
        // A symlink that still exists was not unlinked by a run, but the migration may unlink it.
        for name in markers.list_names()? {
            if markers.stat_marker(&name)?.is_some_and(|marker| marker.st_nlink > 1) {
                markers.remove_marker(&name)?;
            }
        }
        Ok(markers)
    }

    fn list_names(&self) -> Result<Vec<OsString>> {
        self.0.as_ref().map_or(Ok(Vec::new()), Dir::list_names)
    }

    /// Returns true if the ctime of `entry` is earlier than the removal of the symlink `name`.
    fn is_modified_before_unlink(&self, name: &OsStr, entry: &Stat) -> Result<bool> {
        let unlinked_at = self.stat_marker(name)?.as_ref().map(fs::get_ctime);
        Ok(unlinked_at.is_some_and(|unlinked_at| fs::get_ctime(entry) < unlinked_at))
    }

    fn stat_marker(&self, name: &OsStr) -> Result<Option<Stat>> {
        self.0.as_ref().map_or(Ok(None), |dir| dir.stat_entry(name))
    }

    fn remove_marker(&self, name: &OsStr) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |dir| dir.remove_entry(name, AtFlags::empty()))
    }
}

/// Returns the entry `name` if a run created it. A side file is part of its database's entry.
fn find_created_entry<'a>(
    seat: &'a Seat,
    dir: &'a Dir,
    name: &OsStr,
) -> Result<Option<(Entry<'a>, Stat)>> {
    let entry = Entry::new(seat, dir, name);
    if read_launch_link(seat, dir, name)?.is_some() || entry.is_side_file()? {
        return Ok(None);
    }
    Ok(dir.stat_entry(name)?.map(|stat| (entry, stat)))
}

/// Returns true if `target` does not exist, or if both are regular files and `entry` was written
/// after the last change of `target`, as by a save by rename.
fn supersedes_target(entry: &Stat, target: &Path) -> Result<bool> {
    let Some(target_stat) = fs::stat_accessible_path(target)? else { return Ok(true) };
    // The ctime also advances when the operator moves or links an older file to that name.
    let link_stat = rustix::fs::lstat(target).unwrap_or(target_stat);
    let changed_at = fs::get_ctime(&target_stat).max(fs::get_ctime(&link_stat));
    Ok(are_regular_files(entry, &target_stat) && fs::get_mtime(entry) > changed_at)
}

fn are_regular_files(left: &Stat, right: &Stat) -> bool {
    get_file_type(left).is_file() && get_file_type(right).is_file()
}

fn is_seat_local(name: &OsStr) -> bool {
    names::is_seat_local(&name.to_string_lossy())
}
