//! Reads files that have no size limit, such as sessions and `@file` arguments.

use std::fs::File;
use std::io::{self, Read};

use rustix::fs::{FileType, Mode, OFlags, fstat, open};
use rustix::io::{Errno, retry_on_intr};

use super::get_file_type;
use crate::error::{Error, Result};

/// Opens `path` for reading. Returns `None` if it does not exist or is not a regular file.
pub fn open_regular_file(path: &str) -> Result<Option<File>> {
    let to_error = |errno| Error::from_errno(path, "read", errno);
    // Without `O_NONBLOCK`, opening a FIFO waits for a writer.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let fd = match retry_on_intr(|| open(path, flags, Mode::empty())) {
        // `open` gives `ENXIO` for a socket.
        Err(Errno::NOENT | Errno::NOTDIR | Errno::NAMETOOLONG | Errno::NXIO) => return Ok(None),
        result => result.map_err(to_error)?,
    };
    let is_regular = get_file_type(&fstat(&fd).map_err(to_error)?) == FileType::RegularFile;
    Ok(is_regular.then(|| fd.into()))
}

/// Returns the content of `path`, or `None` as [`open_regular_file`] does.
pub fn read_regular_file(path: &str) -> Result<Option<Vec<u8>>> {
    let Some(mut file) = open_regular_file(path)? else { return Ok(None) };
    let mut content = Vec::new();
    file.read_to_end(&mut content).map_err(|error| convert_io_error(path, "read", &error))?;
    Ok(Some(content))
}

pub fn convert_io_error(path: &str, verb: &'static str, error: &io::Error) -> Error {
    Error::from_errno(path, verb, Errno::from_io_error(error).unwrap_or(Errno::IO))
}
