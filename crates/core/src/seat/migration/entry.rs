//! Moves a top-level entry, together with its SQLite side files, so that a kill loses nothing.
//!
//! Side files move before their database, so the database's timestamps select the same version
//! after a kill. On `EXDEV`, a complete copy is renamed into place before the source is removed.
//! A source that a kill has left is then contained in its copy, and is only removed.

use std::ffi::{OsStr, OsString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::fs::{AtFlags, Mode, RenameFlags, openat, renameat, renameat_with, statat};
use rustix::io::{self, Errno};

use super::read_launch_link;
use crate::error::Result;
use crate::fs::atomic::RESERVED_PREFIX;
use crate::fs::copy::{self, EntryAt};
use crate::fs::dir::Dir;
use crate::fs::listing::READABLE;
use crate::fs::{NAME_MAX, get_file_type, ignore_errno, stat_accessible_path};
use crate::seat::{Seat, pool};

const SIDE_FILE_SUFFIXES: [&str; 3] = ["-wal", "-shm", "-journal"];

/// The longest name that leaves room for the suffixes of a conflict copy and its side files.
const MAX_STEM_LENGTH: usize = NAME_MAX - 48;

/// A name in a seat or in the operator's dir. The entry need not exist.
pub struct Entry<'a> {
    seat: &'a Seat,
    dir: &'a Dir,
    name: OsString,
}

#[derive(Clone, Copy, PartialEq)]
enum RenameMode {
    Replace,
    NoReplace,
}

impl<'a> Entry<'a> {
    pub fn new(seat: &'a Seat, dir: &'a Dir, name: impl Into<OsString>) -> Self {
        Self { seat, dir, name: name.into() }
    }

    /// Removes the incomplete copy that a killed migration of this pool can have left in `dir`.
    pub fn remove_temp_entry(seat: &Seat, dir: &Dir) -> Result<()> {
        dir.remove_all(&get_temp_name(seat))
    }

    /// Moves this entry to `destination`. An entry there is saved in `conflict_dir`, and the path
    /// of that copy is added to `conflict_copies`.
    pub fn replace_entry(
        &self,
        destination: &Entry,
        conflict_dir: &Dir,
        conflict_copies: &mut Vec<PathBuf>,
    ) -> Result<()> {
        if destination.is_launch_link()? {
            destination.remove_entry()?;
        }
        // Replacing one file by another leaves no moment at which a live Pi finds neither.
        if self.is_regular_file()?
            && destination.exists()?
            && !self.has_side_files()?
            && !destination.has_side_files()?
        {
            if let Some(copy) = destination.find_needed_conflict_copy(self, conflict_dir)? {
                if !copy.exists()? {
                    destination.copy_to(&copy, RenameMode::NoReplace)?;
                }
                conflict_copies.push(copy.get_path());
            }
            return self.move_to(destination, RenameMode::Replace);
        }

        if destination.exists()? {
            conflict_copies.extend(destination.save_as_conflict_copy(self, conflict_dir)?);
        }
        for suffix in self.list_side_suffixes()? {
            let orphan = destination.append_suffix(suffix);
            if orphan.is_launch_link()? {
                orphan.remove_entry()?;
            } else if orphan.exists()? {
                let side_file = self.append_suffix(suffix);
                conflict_copies.extend(orphan.save_as_conflict_copy(&side_file, conflict_dir)?);
            }
        }
        self.move_with_side_files(destination)
    }

    /// Moves this entry to a conflict copy and returns its path, or removes it if `winner` has all
    /// of its content.
    pub fn save_as_conflict_copy(
        &self,
        winner: &Entry,
        conflict_dir: &Dir,
    ) -> Result<Option<PathBuf>> {
        if self.find_needed_conflict_copy(winner, conflict_dir)?.is_some() {
            return self.move_to_conflict_copy(conflict_dir).map(Some);
        }
        for suffix in self.list_suffixes()? {
            self.append_suffix(suffix).remove_entry()?;
        }
        Ok(None)
    }

    pub fn move_to_conflict_copy(&self, conflict_dir: &Dir) -> Result<PathBuf> {
        let copy = self.find_conflict_copy(conflict_dir)?;
        self.move_with_side_files(&copy)?;
        Ok(copy.get_path())
    }

    pub fn remove_entry(&self) -> Result<()> {
        if !self.dir.stat_entry(&self.name)?.is_some_and(|stat| get_file_type(&stat).is_dir()) {
            return self.dir.remove_entry(&self.name, AtFlags::empty());
        }
        // The rename makes the removal atomic. overlayfs cannot rename a lower layer's directory.
        let temp = self.get_temp_entry();
        let rename = || ignore_errno(Errno::XDEV, self.rename_to(&temp, RenameMode::Replace));
        let is_renamed = self.dir.run_syscall("remove", &self.name, rename)?.is_some();
        self.dir.remove_all(if is_renamed { &temp.name } else { &self.name })
    }

    pub fn has_side_files(&self) -> Result<bool> {
        Ok(!self.list_side_suffixes()?.is_empty())
    }

    /// Returns true if SQLite would read this file as a side file once it is at `destination`.
    pub fn would_be_side_file(&self, destination: &Entry) -> Result<bool> {
        let Some(database) = destination.get_database() else { return Ok(false) };
        let database_stat = stat_accessible_path(database.get_path())?;
        Ok(self.is_regular_file()? && database_stat.is_some_and(|it| get_file_type(&it).is_file()))
    }

    /// Returns true if this entry moves as part of a database in the same directory.
    pub fn is_side_file(&self) -> Result<bool> {
        let Some(database) = self.get_database() else { return Ok(false) };
        Ok(database.is_regular_file()? && self.is_regular_file()?)
    }

    /// Returns `None` if `winner` contains this entry, so that no copy is needed.
    fn find_needed_conflict_copy(
        &self,
        winner: &Entry,
        conflict_dir: &'a Dir,
    ) -> Result<Option<Self>> {
        let copy = self.find_conflict_copy(conflict_dir)?;
        // In WAL mode, two databases can differ only in side files that moved before a kill.
        let is_partly_moved = !copy.exists()?
            && (copy.append_suffix("-wal").exists()? || copy.append_suffix("-journal").exists()?);
        Ok((is_partly_moved || !self.is_contained_in(winner)?).then_some(copy))
    }

    /// Returns the first of `<name>.conflict-<origin>`, `<name>.conflict-<origin>-2` and so on at
    /// which this entry would overwrite nothing.
    fn find_conflict_copy(&self, conflict_dir: &'a Dir) -> Result<Self> {
        let name = self.name.as_bytes();
        let length = match self.name.to_str() {
            Some(text) => text.floor_char_boundary(MAX_STEM_LENGTH),
            None => name.len().min(MAX_STEM_LENGTH),
        };
        let stem = Entry::new(self.seat, conflict_dir, OsStr::from_bytes(&name[..length]));
        let suffix = if pool::contains_seat(self.seat, &self.dir.path) {
            format!(".conflict-seat{}", pool::get_seat_number(&self.dir.path))
        } else {
            ".conflict-operator".to_owned()
        };
        let mut copy = stem.append_suffix(&suffix);
        let mut copy_number = 1;
        while self.would_overwrite(&copy)? {
            copy_number += 1;
            copy = stem.append_suffix(&format!("{suffix}-{copy_number}"));
        }
        Ok(copy)
    }

    fn would_overwrite(&self, destination: &Entry) -> Result<bool> {
        if destination.exists()? {
            return Ok(!self.is_contained_in(destination)?);
        }
        for suffix in self.list_side_suffixes()? {
            let side_file = destination.append_suffix(suffix);
            if side_file.exists()? && !self.append_suffix(suffix).is_contained_in(&side_file)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_contained_in(&self, container: &Entry) -> Result<bool> {
        for suffix in self.list_suffixes()? {
            let part = self.append_suffix(suffix);
            let other = container.append_suffix(suffix);
            let compare = || copy::is_tree_contained(part.as_entry_at(), other.as_entry_at());
            if !self.dir.run_syscall("read", &part.name, compare)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn move_with_side_files(&self, destination: &Entry) -> Result<()> {
        for suffix in self.list_suffixes()? {
            let part = self.append_suffix(suffix);
            let part_destination = destination.append_suffix(suffix);
            if part.is_contained_in(&part_destination)? {
                part.remove_entry()?;
            } else {
                part.move_to(&part_destination, RenameMode::NoReplace)?;
            }
        }
        Ok(())
    }

    fn move_to(&self, destination: &Entry, mode: RenameMode) -> Result<()> {
        let rename = || ignore_errno(Errno::XDEV, self.rename_to(destination, mode));
        if self.dir.run_syscall("move", &self.name, rename)?.is_none() {
            self.copy_to(destination, mode)?;
            self.remove_entry()?;
        }
        Ok(())
    }

    fn copy_to(&self, destination: &Entry, mode: RenameMode) -> Result<()> {
        let temp = destination.get_temp_entry();
        let result = self.dir.run_syscall("copy", &self.name, || {
            copy::copy_tree(self.as_entry_at(), temp.as_entry_at())?;
            temp.rename_to(destination, mode)?;
            copy::sync_file(openat(&destination.dir.fd, ".", READABLE, Mode::empty())?)
        });
        result.and(temp.dir.remove_all(&temp.name))
    }

    fn rename_to(&self, destination: &Entry, mode: RenameMode) -> io::Result<()> {
        let (dir, name) = self.as_entry_at();
        let (new_dir, new_name) = destination.as_entry_at();
        if mode == RenameMode::NoReplace {
            match renameat_with(dir, name, new_dir, new_name, RenameFlags::NOREPLACE) {
                // NFS lacks the flag, so the test and the rename are two calls there.
                Err(Errno::INVAL | Errno::NOSYS) => {}
                result => return result,
            }
            let existing = statat(new_dir, new_name, AtFlags::SYMLINK_NOFOLLOW);
            if ignore_errno(Errno::NOENT, existing)?.is_some() {
                return Err(Errno::EXIST);
            }
        }
        renameat(dir, name, new_dir, new_name)
    }

    /// Returns the suffixes of the existing side files, then `""` for the entry itself.
    fn list_suffixes(&self) -> Result<Vec<&'static str>> {
        Ok([self.list_side_suffixes()?, vec![""]].concat())
    }

    fn list_side_suffixes(&self) -> Result<Vec<&'static str>> {
        let mut suffixes = Vec::new();
        for suffix in SIDE_FILE_SUFFIXES {
            let side_file = self.append_suffix(suffix);
            if side_file.name.len() <= NAME_MAX && side_file.is_side_file()? {
                suffixes.push(suffix);
            }
        }
        Ok(suffixes)
    }

    fn get_database(&self) -> Option<Self> {
        let strip_suffix = |suffix: &&str| self.name.as_bytes().strip_suffix(suffix.as_bytes());
        let name = SIDE_FILE_SUFFIXES.iter().find_map(strip_suffix)?;
        Some(Self::new(self.seat, self.dir, OsStr::from_bytes(name)))
    }

    fn get_temp_entry(&self) -> Self {
        Self::new(self.seat, self.dir, get_temp_name(self.seat))
    }

    fn append_suffix(&self, suffix: &str) -> Self {
        Self::new(self.seat, self.dir, [&self.name, OsStr::new(suffix)].join(OsStr::new("")))
    }

    fn exists(&self) -> Result<bool> {
        Ok(self.dir.stat_entry(&self.name)?.is_some())
    }

    fn is_regular_file(&self) -> Result<bool> {
        Ok(self.dir.stat_entry(&self.name)?.is_some_and(|stat| get_file_type(&stat).is_file()))
    }

    fn is_launch_link(&self) -> Result<bool> {
        Ok(pool::contains_seat(self.seat, &self.dir.path)
            && read_launch_link(self.seat, self.dir, &self.name)?.is_some())
    }

    fn get_path(&self) -> PathBuf {
        self.dir.get_entry_path(&self.name)
    }

    fn as_entry_at(&self) -> EntryAt<'_> {
        (self.dir.fd.as_fd(), &self.name)
    }
}

/// The name differs between pools, since several can migrate into one operator's dir at once.
fn get_temp_name(seat: &Seat) -> OsString {
    let mut hasher = DefaultHasher::new();
    pool::get_seat(seat, pool::PRIMARY_SEAT_NUMBER).dir.as_bytes().hash(&mut hasher);
    format!("{RESERVED_PREFIX}migration-{:016x}.tmp", hasher.finish()).into()
}
