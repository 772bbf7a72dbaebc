//! Standard input, read once for all attempts.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek};
use std::os::fd::AsFd;
use std::process::Stdio;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use pi_retry_control_core::error::{Error, Result};
use pi_retry_control_core::fs::stream::convert_io_error;
use rustix::fs::{MemfdFlags, memfd_create};

#[derive(Clone, Copy, PartialEq)]
pub enum StdinSource {
    Inherited,
    /// For `resume`, which takes the job's input from its record.
    Empty,
}

impl From<StdinSource> for Stdio {
    fn from(source: StdinSource) -> Self {
        match source {
            StdinSource::Inherited => Self::inherit(),
            StdinSource::Empty => Self::null(),
        }
    }
}

/// A copy of standard input in an anonymous file in memory.
pub struct SavedStdin(File);

impl SavedStdin {
    /// Reads `source` to its end. A terminal counts as empty, as it does for Pi.
    pub fn capture(source: StdinSource) -> Result<Self> {
        let fd = memfd_create("stdin", MemfdFlags::CLOEXEC).map_err(convert_read_error)?;
        let mut file = File::from(fd);
        if source == StdinSource::Inherited && !io::stdin().is_terminal() {
            copy_stdin(&mut file).map_err(convert_read_error)?;
        }
        Ok(Self(file))
    }

    /// Returns a descriptor at offset 0. All such descriptors share one offset.
    pub fn reopen_file(&self) -> Result<File> {
        let mut file = self.0.try_clone().map_err(convert_read_error)?;
        file.rewind().map_err(convert_read_error)?;
        Ok(file)
    }

    pub fn read_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.reopen_file()?.read_to_end(&mut bytes).map_err(convert_read_error)?;
        Ok(bytes)
    }
}

/// Waits on `EAGAIN`: a Node process that shares the pipe may have made it non-blocking.
fn copy_stdin(file: &mut File) -> io::Result<()> {
    let mut stdin = io::stdin();
    while let Err(error) = io::copy(&mut stdin, file) {
        if error.kind() != io::ErrorKind::WouldBlock {
            return Err(error);
        }
        poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE)?;
    }
    Ok(())
}

fn convert_read_error(error: impl Into<io::Error>) -> Error {
    convert_io_error("standard input", "read", &error.into())
}
