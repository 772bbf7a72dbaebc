//! The file in `COTAL_PI_FAILURES`, which has one line for each failure.

use std::fs::File;
use std::io::Write;

use rustix::fs::{Mode, OFlags, fstat, open};

use crate::error::{Error, Result};
use crate::fs::read::check_regular_file;
use crate::fs::stream::convert_io_error;

/// Appends `line` in one `write`, so that seats can share the file. A new file gets mode 0600.
pub fn append_line(path: &str, line: &str) -> Result<()> {
    let convert_errno = |errno| Error::from_errno(path, "append to", errno);
    let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE | OFlags::CLOEXEC;
    let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let fd = open(path, flags, Mode::RUSR | Mode::WUSR).map_err(convert_errno)?;
    check_regular_file(&fstat(&fd).map_err(convert_errno)?, path, "append to")?;
    let result = File::from(fd).write_all(format!("{line}\n").as_bytes());
    result.map_err(|error| convert_io_error(path, "append to", &error))
}
