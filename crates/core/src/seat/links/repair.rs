//! Creates, replaces and removes a seat's links. Each entry is inspected again before it is
//! replaced or removed.

use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{AtFlags, symlinkat};
use rustix::io::Errno;

use super::{Link, LinkState, Links, is_stale_link};
use crate::error::Result;
use crate::fs::atomic::{self, RESERVED_PREFIX};
use crate::fs::dir::Dir;
use crate::fs::{self, copy, get_file_type, ignore_errno};
use crate::pi;
use crate::seat::{Seat, names};

pub fn repair_links(seat: &Seat, dir: &Dir, links: &Links) -> Result<()> {
    for name in &links.stale_names {
        if is_stale_link(seat, dir, name)? {
            dir.remove_entry(name, AtFlags::empty())?;
        }
    }
    let iter_missing = || links.expected.iter().filter(|(_, state)| *state == LinkState::Missing);
    if !links.is_new_seat && iter_missing().next().is_some() {
        copy_renamed_links(dir, |target| {
            iter_missing().any(|(link, _)| link.get_target() == target)
        })?;
    }
    for (link, state) in &links.expected {
        let is_correct = match state {
            LinkState::Correct => true,
            LinkState::Missing => create_link(dir, link)?,
            LinkState::WrongTarget | LinkState::Occupied => false,
        };
        if !is_correct {
            repair_link(seat, dir, link)?;
        }
    }
    Ok(())
}

/// Replaces each renamed symlink in `dir` with a copy of its target, if that is a regular file and
/// `is_selected` returns true for it.
///
/// An extension that renames `AGENTS.md` to `AGENTS.md.bak` renames only the symlink. Once the
/// original symlink is restored, a write to `AGENTS.md` would also change the backup.
pub fn copy_renamed_links(dir: &Dir, is_selected: impl Fn(&Path) -> bool) -> Result<()> {
    // A regular file at a required name would fail every later launch.
    let can_be_copy = |name: &OsStr| {
        let name = name.to_string_lossy();
        !names::is_required(&name) && name != pi::SETTINGS && !name.starts_with(RESERVED_PREFIX)
    };
    for name in dir.list_matching_names(can_be_copy)? {
        if let Some(target) = dir.read_link(&name)?
            && target.file_name() != Some(&name)
            && is_selected(&target)
            && fs::stat_path(&target)?.is_some_and(|stat| get_file_type(&stat).is_file())
        {
            atomic::replace_entry(dir, &name, "copy", |temp_name| {
                copy::copy_target_file(&target, dir.fd.as_fd(), temp_name)
            })?;
        }
    }
    Ok(())
}

/// Returns false on `EEXIST`.
fn create_link(dir: &Dir, link: &Link) -> Result<bool> {
    let create = || ignore_errno(Errno::EXIST, symlinkat(link.get_target(), &dir.fd, &*link.name));
    Ok(dir.run_syscall("link", &link.name, create)?.is_some())
}

fn repair_link(seat: &Seat, dir: &Dir, link: &Link) -> Result<()> {
    loop {
        match link.read_state(seat, dir)? {
            LinkState::Correct | LinkState::Occupied => return Ok(()),
            LinkState::WrongTarget => {
                return atomic::replace_link(dir, &link.name, &link.get_target());
            }
            LinkState::Missing => {
                create_link(dir, link)?;
            }
        }
    }
}
