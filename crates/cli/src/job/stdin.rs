//! Standard input, which the command compares with the job's before Pi gets it.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::unix::fs::FileExt;

use pi_retry_control_core::error::Result;
use pi_retry_control_core::fs::stream::convert_io_error;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{MemfdFlags, memfd_create};

/// Reads to the end. A terminal counts as empty, as it does for Pi.
pub fn read_stdin() -> Result<Vec<u8>> {
    let mut stdin = io::stdin();
    let mut bytes = Vec::new();
    while !stdin.is_terminal()
        && let Err(error) = stdin.read_to_end(&mut bytes)
    {
        // A Node process that shares the pipe may have made it non-blocking.
        if error.kind() != io::ErrorKind::WouldBlock {
            return Err(convert_io_error("standard input", "read", &error));
        }
        // After an error, the next read fails too or is repeated.
        let _ = poll(&mut [PollFd::new(&stdin, PollFlags::IN)], None);
    }
    Ok(bytes)
}

/// Returns an anonymous file that has `bytes`, at offset 0.
pub fn copy_to_memory_file(bytes: &[u8]) -> Result<File> {
    let create_file = || {
        let file = File::from(memfd_create("stdin", MemfdFlags::CLOEXEC)?);
        file.write_all_at(bytes, 0).map(|()| file)
    };
    create_file().map_err(|error| convert_io_error("standard input", "copy", &error))
}
