//! An open directory. Its methods take one path segment and do not follow a symlink at it, so
//! replacing the directory with a symlink after it was opened cannot redirect them.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, Access, AtFlags, FileType, Gid, Mode, OFlags, Stat, Uid};
use rustix::io::{self, Errno, retry_on_intr};
use rustix::process::geteuid;

use super::listing::{READABLE, read_dir_names};
use super::{get_file_type, ignore_errno};
use crate::error::{Error, Result};
use crate::node::path::AbsolutePath;

/// `O_PATH` needs no permission on the entry itself, and has no effect on a FIFO or a device.
const PATH_FLAGS: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub struct Dir {
    pub fd: OwnedFd,
    /// Used for messages, symlink targets and reads, and never for a write.
    pub path: AbsolutePath,
}

/// A [`Dir`] that was opened with `O_NOFOLLOW`, and its `fstat` result at that time.
pub struct ChildDir {
    pub dir: Dir,
    pub stat: Stat,
}

impl Dir {
    /// Opens `path` and follows symlinks, because a user may have a symlinked `HOME`.
    pub fn open(path: &AbsolutePath) -> Result<Option<Self>> {
        let opened =
            retry_on_intr(|| fs::open(&**path, PATH_FLAGS | OFlags::DIRECTORY, Mode::empty()));
        let fd = ignore_errno(Errno::NOENT, opened)
            .map_err(|errno| Error::from_errno(path, "open", errno))?;
        Ok(fd.map(|fd| Self { fd, path: path.clone() }))
    }

    /// Like [`Dir::open`], but fails if the last segment of `path` is a symlink.
    pub fn open_nofollow(path: &AbsolutePath) -> Result<Option<ChildDir>> {
        ChildDir::open(fs::CWD, path, path.clone())
    }

    /// Like [`Dir::open`], but fails if `path` is missing and [`Dir::create`] would fail on it.
    pub fn open_or_preflight(path: &AbsolutePath) -> Result<Option<Self>> {
        let dir = Self::open(path)?;
        if dir.is_none()
            && let Some((parent, name)) = path.split_basename()
            && let Some(parent) = Self::open_or_preflight(&parent)?
        {
            parent.open_child(name)?; // Fails on a dangling symlink.
            parent.check_writable()?;
        }
        Ok(dir)
    }

    /// Like [`Dir::open`], but creates `path` and its missing ancestors with mode 0700.
    pub fn create(path: &AbsolutePath) -> Result<Self> {
        match Self::open(path)? {
            Some(dir) => Ok(dir),
            None => Ok(Self::create_nofollow(path)?.dir),
        }
    }

    /// Like [`Dir::create`], but fails if the last segment of `path` is a symlink.
    pub fn create_nofollow(path: &AbsolutePath) -> Result<ChildDir> {
        let (parent, name) = path
            .split_basename()
            .ok_or_else(|| Error::RemovedDuringCreation { path: path.into() })?;
        Self::create(&parent)?.create_child(name)
    }

    /// Opens the directory `name`. Fails if `name` has any other file type.
    pub fn open_child(&self, name: &str) -> Result<Option<ChildDir>> {
        ChildDir::open(self.fd.as_fd(), name, self.path.join(name))
    }

    /// Like [`Dir::open_child`], but creates a missing directory with mode 0700.
    pub fn create_child(&self, name: &str) -> Result<ChildDir> {
        let is_new = self.make_dir(name)?;
        let child = self.open_child(name)?.ok_or_else(|| Error::RemovedDuringCreation {
            path: self.get_entry_path(name).into(),
        })?;
        if is_new {
            child.make_private()?;
            self.chown_to_dir_owner(&child.dir.fd, name)?;
        }
        Ok(child)
    }

    /// Calls `mkdirat` with mode 0700. Returns false on `EEXIST`.
    pub fn make_dir(&self, name: &str) -> Result<bool> {
        let make = || ignore_errno(Errno::EXIST, fs::mkdirat(&self.fd, name, Mode::RWXU));
        Ok(self.run_syscall("create", name, make)?.is_some())
    }

    /// Creates the empty file `name` with mode 0600. Errors report `display_name` instead.
    pub fn make_file(&self, name: &str, display_name: &str) -> Result<OwnedFd> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mode = Mode::RUSR | Mode::WUSR;
        let fd =
            self.run_syscall("write", display_name, || fs::openat(&self.fd, name, flags, mode))?;
        self.chown_to_dir_owner(&fd, display_name)?;
        self.run_syscall("write", display_name, || fs::fchmod(&fd, mode))?; // The umask may have cleared bits.
        Ok(fd)
    }

    /// If the effective user is root, gives `created` the owner and group of this directory. Under
    /// `sudo -E`, that owner would otherwise lose access to parts of their own home.
    fn chown_to_dir_owner(&self, created: impl AsFd, name: &str) -> Result<()> {
        self.run_syscall("change the owner of", name, || {
            if !geteuid().is_root() {
                return Ok(());
            }
            let dir_stat = fs::fstat(&self.fd)?;
            let user = Uid::from_raw(dir_stat.st_uid);
            let group = Gid::from_raw(dir_stat.st_gid);
            if user.is_root() {
                return Ok(());
            }
            match fs::chownat(&created, "", Some(user), Some(group), AtFlags::EMPTY_PATH) {
                // In a user namespace, root may not be allowed to assign that uid.
                Err(Errno::PERM | Errno::INVAL) => Ok(()),
                result => result,
            }
        })
    }

    pub fn check_writable(&self) -> Result<()> {
        let access = Access::WRITE_OK | Access::EXEC_OK;
        retry_on_intr(|| fs::accessat(&self.fd, ".", access, AtFlags::EACCESS))
            .map_err(|errno| Error::from_errno(&self.path, "write to", errno))
    }

    /// Calls `unlinkat` with `flags`, and ignores `ENOENT`.
    pub fn remove_entry(&self, name: impl AsRef<OsStr>, flags: AtFlags) -> Result<()> {
        let remove = || ignore_errno(Errno::NOENT, fs::unlinkat(&self.fd, name.as_ref(), flags));
        self.run_syscall("remove", &name, remove).map(drop)
    }

    /// Removes `name` recursively without following symlinks, and ignores `ENOENT`.
    pub fn remove_all(&self, name: &OsStr) -> Result<()> {
        self.run_syscall("remove", name, || remove_tree(self.fd.as_fd(), name))
    }

    /// Returns the target of `name`, or `None` if it is missing or is not a symlink.
    pub fn read_link(&self, name: &OsStr) -> Result<Option<PathBuf>> {
        self.run_syscall("inspect", name, || match fs::readlinkat(&self.fd, name, Vec::new()) {
            Ok(target) => Ok(Some(OsString::from_vec(target.into_bytes()).into())),
            Err(Errno::NOENT | Errno::INVAL) => Ok(None),
            Err(errno) => Err(errno),
        })
    }

    /// Calls `fstatat` with `AT_SYMLINK_NOFOLLOW`. Returns `None` on `ENOENT`.
    pub fn stat_entry(&self, name: impl AsRef<OsStr>) -> Result<Option<Stat>> {
        let stat = || fs::statat(&self.fd, name.as_ref(), AtFlags::SYMLINK_NOFOLLOW);
        self.run_syscall("inspect", &name, || ignore_errno(Errno::NOENT, stat()))
    }

    pub fn list_names(&self) -> Result<Vec<OsString>> {
        self.list_matching_names(|_| true)
    }

    pub fn list_matching_names(&self, predicate: impl Fn(&OsStr) -> bool) -> Result<Vec<OsString>> {
        self.run_syscall("list", "", || read_dir_names(self.reopen_readable()?, &predicate))
    }

    pub fn get_entry_path(&self, name: impl AsRef<OsStr>) -> PathBuf {
        Path::new(&self.path).join(name.as_ref())
    }

    /// Runs `syscall`, repeats it on `EINTR`, and adds `operation` and the path of `name` to an
    /// error.
    pub fn run_syscall<T>(
        &self,
        operation: &'static str,
        name: impl AsRef<OsStr>,
        syscall: impl FnMut() -> io::Result<T>,
    ) -> Result<T> {
        retry_on_intr(syscall)
            .map_err(|errno| Error::from_errno(self.get_entry_path(name), operation, errno))
    }

    /// Returns a readable descriptor, for the system calls that reject `O_PATH`.
    fn reopen_readable(&self) -> io::Result<OwnedFd> {
        fs::openat(&self.fd, ".", READABLE, Mode::empty())
    }
}

fn remove_tree(parent: BorrowedFd, name: &OsStr) -> io::Result<()> {
    match fs::unlinkat(parent, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => {}
        removed => return ignore_errno(Errno::NOENT, removed).map(drop),
    }
    let dir = fs::openat(parent, name, READABLE | OFlags::NOFOLLOW, Mode::empty())?;
    // A read-only directory must become writable before its entries can be unlinked.
    let _ = fs::fchmod(&dir, Mode::RWXU);
    for child_name in read_dir_names(&dir, |_| true)? {
        remove_tree(dir.as_fd(), &child_name)?;
    }
    fs::unlinkat(parent, name, AtFlags::REMOVEDIR)
}

impl ChildDir {
    fn open(parent: BorrowedFd, name: &str, path: AbsolutePath) -> Result<Option<Self>> {
        let open = || {
            let fd = fs::openat(parent, name, PATH_FLAGS | OFlags::NOFOLLOW, Mode::empty())?;
            Ok((fs::fstat(&fd)?, fd))
        };
        let opened = ignore_errno(Errno::NOENT, retry_on_intr(open));
        let Some((stat, fd)) = opened.map_err(|errno| Error::from_errno(&path, "open", errno))?
        else {
            return Ok(None);
        };
        match get_file_type(&stat) {
            FileType::Directory => Ok(Some(Self { dir: Dir { fd, path }, stat })),
            FileType::Symlink => {
                Err(Error::UnsafeDirectory { path: path.into(), reason: "a symlink" })
            }
            _ => Err(Error::UnsafeDirectory { path: path.into(), reason: "not a directory" }),
        }
    }

    /// Fails if [`ChildDir::make_private`] would be harmful or would get `EPERM`.
    pub fn check_can_make_private(&self) -> Result<()> {
        // All users share a sticky directory, such as /tmp, and mode 0700 would exclude them.
        if Mode::from_raw_mode(self.stat.st_mode).contains(Mode::SVTX) {
            return Err(Error::UnsafeDirectory {
                path: (&self.dir.path).into(),
                reason: "shared with other users",
            });
        }
        let may_change_mode = || geteuid().is_root() || geteuid().as_raw() == self.stat.st_uid;
        if !self.is_private() && !may_change_mode() {
            return Err(Error::NotOwner { path: (&self.dir.path).into() });
        }
        Ok(())
    }

    /// Fails unless this user can create entries in the directory once it has mode 0700.
    pub fn check_writable(&self) -> Result<()> {
        match self.dir.check_writable() {
            Err(error) if error.get_errno() == Some(Errno::ACCESS) && !self.is_private() => Ok(()),
            result => result,
        }
    }

    /// Sets mode 0700 through the descriptor, because `fchmodat` would follow a symlink that has
    /// replaced the directory.
    pub fn make_private(&self) -> Result<()> {
        self.check_can_make_private()?;
        if self.is_private() {
            return Ok(());
        }
        self.dir.run_syscall("restrict", "", || match self.dir.reopen_readable() {
            // The umask cleared the owner's read bit. The /proc entry refers to this descriptor.
            Err(Errno::ACCESS) => {
                fs::chmod(format!("/proc/self/fd/{}", self.dir.fd.as_raw_fd()), Mode::RWXU)
            }
            fd => fs::fchmod(fd?, Mode::RWXU),
        })
    }

    fn is_private(&self) -> bool {
        self.stat.st_mode & 0o777 == 0o700
    }
}
