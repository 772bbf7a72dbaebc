//! Runs a child process with a timeout. The child does not outlive this process.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

use crate::error::MAX_FILE_SIZE;
use crate::fs::temp_dir::get_temp_root;
use crate::poll::poll_for_value;

/// The number of characters of a child's stderr that an error message quotes.
const MAX_EXCERPT_LENGTH: usize = 300;

pub struct ProcessOutput {
    /// `None` if the child was killed at the timeout.
    pub status: Option<ExitStatus>,
    pub stdout: String,
    pub stderr: String,
}

impl ProcessOutput {
    pub fn get_stderr_excerpt(&self) -> String {
        self.stderr.trim().chars().take(MAX_EXCERPT_LENGTH).collect()
    }
}

/// Runs `command` with stdin on `/dev/null`, and sends it SIGKILL after `timeout`.
pub fn run_with_timeout(command: &mut Command, timeout: Duration) -> io::Result<ProcessOutput> {
    // Unlike a pipe, a file needs no concurrent reader, and no EOF from a surviving grandchild.
    let stdout = tempfile::tempfile_in(get_temp_root())?;
    let stderr = tempfile::tempfile_in(get_temp_root())?;
    command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    kill_on_parent_exit(command);

    let mut child = command.spawn()?;
    let status = poll_for_value(timeout, || child.try_wait())?;
    if status.is_none() {
        child.kill()?;
        child.wait()?;
    }
    Ok(ProcessOutput { status, stdout: read_output(stdout)?, stderr: read_output(stderr)? })
}

/// Makes the kernel send SIGKILL to `command` when the thread that spawns it exits.
fn kill_on_parent_exit(command: &mut Command) {
    let parent_pid = getpid();
    // SAFETY: `prctl` and `getppid` are async-signal-safe, and the closure does not allocate.
    unsafe {
        command.pre_exec(move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            // The parent may have exited between `fork` and `prctl`.
            if getppid() == Some(parent_pid) { Ok(()) } else { Err(rustix::io::Errno::SRCH.into()) }
        });
    }
}

fn read_output(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MAX_FILE_SIZE as u64).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
