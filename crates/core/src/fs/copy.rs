//! Copies and compares directory trees, without following symlinks.
//!
//! A copy is synced, and has the mode and timestamps of its source. Under root it also has the
//! owner. Hard links and extended attributes are not preserved.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Stat, Timespec, Timestamps, Uid};
use rustix::io::{self, Errno};
use rustix::process::geteuid;

use super::listing::{READABLE, read_dir_names};
use super::{get_file_type, ignore_errno};

/// `O_NONBLOCK` keeps `openat` from blocking if a FIFO has replaced the file.
const READ_FLAGS: OFlags = OFlags::RDONLY.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

/// A directory descriptor and the name of an entry in it.
pub type EntryAt<'a> = (BorrowedFd<'a>, &'a OsStr);

/// Copies `source` recursively. `destination` must not exist.
pub fn copy_tree(source: EntryAt, destination: EntryAt) -> io::Result<()> {
    let (source_dir, source_name) = source;
    let (destination_dir, destination_name) = destination;
    let stat = fs::statat(source_dir, source_name, AtFlags::SYMLINK_NOFOLLOW)?;
    match get_file_type(&stat) {
        FileType::RegularFile => return copy_file(open_file(source)?, destination),
        FileType::Directory => {
            fs::mkdirat(destination_dir, destination_name, Mode::RWXU)?;
            let original = open_dir(source)?;
            let copy = open_dir(destination)?;
            for name in read_dir_names(&original, |_| true)? {
                copy_tree((original.as_fd(), &name), (copy.as_fd(), &name))?;
            }
            fs::fchmod(&copy, Mode::from_raw_mode(stat.st_mode))?;
            sync_file(&copy)?;
        }
        FileType::Symlink => {
            let target = fs::readlinkat(source_dir, source_name, Vec::new())?;
            fs::symlinkat(target, destination_dir, destination_name)?;
        }
        file_type => {
            let mode = Mode::from_raw_mode(stat.st_mode);
            fs::mknodat(destination_dir, destination_name, file_type, mode, stat.st_rdev)?;
        }
    }
    copy_metadata(&stat, destination)
}

/// Copies the regular file that `path` resolves to. `name` must not exist in `dir`.
pub fn copy_target_file(path: &Path, dir: BorrowedFd, name: &str) -> io::Result<()> {
    copy_file(fs::open(path, READ_FLAGS, Mode::empty())?, (dir, name.as_ref()))
}

/// Returns true if each entry of `tree` is also in `container`, with the same type and content.
pub fn is_tree_contained(tree: EntryAt, container: EntryAt) -> io::Result<bool> {
    let stat = fs::statat(tree.0, tree.1, AtFlags::SYMLINK_NOFOLLOW)?;
    let other = fs::statat(container.0, container.1, AtFlags::SYMLINK_NOFOLLOW);
    let Some(other) = ignore_errno(Errno::NOENT, other)? else { return Ok(false) };
    if get_file_type(&stat) != get_file_type(&other) {
        return Ok(false);
    }
    match get_file_type(&stat) {
        FileType::RegularFile => Ok(stat.st_size == other.st_size
            && has_same_bytes(open_file(tree)?, open_file(container)?).map_err(convert_error)?),
        FileType::Directory => {
            let dir = open_dir(tree)?;
            let other_dir = open_dir(container)?;
            for name in read_dir_names(&dir, |_| true)? {
                if !is_tree_contained((dir.as_fd(), &name), (other_dir.as_fd(), &name))? {
                    return Ok(false);
                }
            }
            Ok(true)
        }
        FileType::Symlink => Ok(fs::readlinkat(tree.0, tree.1, Vec::new())?
            == fs::readlinkat(container.0, container.1, Vec::new())?),
        _ => Ok(true),
    }
}

/// Calls `fsync`. `EINVAL` means that the filesystem does not support it.
pub fn sync_file(fd: impl AsFd) -> io::Result<()> {
    ignore_errno(Errno::INVAL, fs::fsync(fd)).map(drop)
}

fn copy_file(source: OwnedFd, (dir, name): EntryAt) -> io::Result<()> {
    let stat = fs::fstat(&source)?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut copy = File::from(fs::openat(dir, name, flags, Mode::RUSR | Mode::WUSR)?);
    std::io::copy(&mut File::from(source), &mut copy).map_err(convert_error)?;
    // The set-user-ID and set-group-ID bits are dropped, since the owner may differ.
    fs::fchmod(&copy, Mode::from_raw_mode(stat.st_mode & 0o777))?;
    copy_metadata(&stat, (dir, name))?;
    sync_file(&copy)
}

fn copy_metadata(stat: &Stat, (dir, name): EntryAt) -> io::Result<()> {
    if geteuid().is_root() {
        let user = Some(Uid::from_raw(stat.st_uid));
        let group = Some(Gid::from_raw(stat.st_gid));
        match fs::chownat(dir, name, user, group, AtFlags::SYMLINK_NOFOLLOW) {
            // Root in a container may not be able to map that user.
            Err(Errno::PERM | Errno::INVAL) => {}
            result => result?,
        }
    }
    let timestamps = Timestamps {
        last_access: Timespec { tv_sec: stat.st_atime, tv_nsec: stat.st_atime_nsec as _ },
        last_modification: Timespec { tv_sec: stat.st_mtime, tv_nsec: stat.st_mtime_nsec as _ },
    };
    fs::utimensat(dir, name, &timestamps, AtFlags::SYMLINK_NOFOLLOW)
}

fn has_same_bytes(left: OwnedFd, right: OwnedFd) -> std::io::Result<bool> {
    let mut left = BufReader::new(File::from(left));
    let mut right = BufReader::new(File::from(right));
    loop {
        let left_bytes = left.fill_buf()?;
        let right_bytes = right.fill_buf()?;
        let length = left_bytes.len().min(right_bytes.len());
        if length == 0 || left_bytes[..length] != right_bytes[..length] {
            return Ok(left_bytes.is_empty() && right_bytes.is_empty());
        }
        left.consume(length);
        right.consume(length);
    }
}

fn open_file((dir, name): EntryAt) -> io::Result<OwnedFd> {
    fs::openat(dir, name, READ_FLAGS | OFlags::NOFOLLOW, Mode::empty())
}

fn open_dir((dir, name): EntryAt) -> io::Result<OwnedFd> {
    fs::openat(dir, name, READABLE | OFlags::NOFOLLOW, Mode::empty())
}

fn convert_error(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}
