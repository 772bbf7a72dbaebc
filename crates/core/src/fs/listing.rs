//! Lists the names in a directory.

use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{self, Mode, OFlags, RawDir, Stat};
use rustix::io::{self, Errno, retry_on_intr};

use super::ignore_errno;
use crate::error::{Error, Result};
use crate::node::path::AbsolutePath;

pub const READABLE: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// The initial capacity for names, which is enough for most agent dirs.
const TYPICAL_ENTRY_COUNT: usize = 32;

#[derive(Default)]
pub struct Listing {
    /// `None` if there is no such directory.
    pub stat: Option<Stat>,
    pub names: Vec<OsString>,
}

/// Lists `path`, and follows symlinks.
pub fn list_dir(path: &AbsolutePath) -> Result<Listing> {
    let list = || {
        let fd = fs::open(&**path, READABLE, Mode::empty())?;
        Ok(Listing { stat: Some(fs::fstat(&fd)?), names: read_dir_names(fd, |_| true)? })
    };
    let listing = ignore_errno(Errno::NOENT, retry_on_intr(list));
    Ok(listing.map_err(|errno| Error::from_errno(path, "list", errno))?.unwrap_or_default())
}

pub fn read_dir_names(
    dir: impl AsFd,
    predicate: impl Fn(&OsStr) -> bool,
) -> io::Result<Vec<OsString>> {
    let mut buffer = [MaybeUninit::uninit(); 8192];
    let mut entries = RawDir::new(dir, &mut buffer);
    let mut names = Vec::with_capacity(TYPICAL_ENTRY_COUNT);
    while let Some(entry) = entries.next().transpose()? {
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name != "." && name != ".." && predicate(name) {
            names.push(name.to_owned());
        }
    }
    Ok(names)
}
