//! Prepares a seat, and builds the command that starts Pi in it.

use std::ffi::OsString;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use clap::ValueHint;
use pi_retry_control_core::commands::run::{self, RunOptions};
use pi_retry_control_core::error::{Error, Result};
use pi_retry_control_core::node::env::{CLI_VARIABLE, ProcessEnv, VISITED_WRAPPERS};
use pi_retry_control_core::pi::program::{Program, find_program};
use pi_retry_control_core::release::{self, wrapper};
use pi_retry_control_core::retry::options::RetryOptions;
use rustix::io::{FdFlags, fcntl_setfd};

use crate::addon::find_addon;
use crate::output::{log_line, log_warning};
use crate::startup::restore_sigpipe;

#[derive(clap::Args)]
pub struct PiArg {
    /// The Pi executable, as a path or a name on the PATH
    #[arg(long = "pi", value_name = "PATH", default_value = "pi", value_hint = ValueHint::CommandName)]
    pub path: PathBuf,
}

#[derive(clap::Args)]
pub struct SeatArgs {
    /// The seat's name [default: the name of the seat that has UID, or pi]
    #[arg(long)]
    pub name: Option<String>,

    /// Use a pinned seat, which keeps the settings of its first launch. UID is 26 to 32 characters
    /// of a-z and 0-9
    #[arg(long)]
    pub uid: Option<String>,

    #[command(flatten)]
    pub pi: PiArg,
}

pub struct Launch {
    /// Starts Pi.
    pub command: Command,
    /// The locks of the seat and the job, which Pi inherits.
    locks: Vec<OwnedFd>,
}

impl Launch {
    /// Replaces this process with Pi. Returns only if `execve` fails.
    pub fn exec(mut self) -> Error {
        let cause = self.command.exec();
        Error::ExecFailed { path: self.command.get_program().into(), cause: cause.to_string() }
    }

    pub fn inherit_lock(&mut self, lock: OwnedFd) {
        let raw_fd = lock.as_raw_fd();
        self.locks.push(lock);
        // SAFETY: `fcntl` is async-signal-safe, and `self` keeps `raw_fd` open.
        unsafe {
            self.command.pre_exec(move || {
                Ok(fcntl_setfd(BorrowedFd::borrow_raw(raw_fd), FdFlags::empty())?)
            });
        }
    }
}

/// `job` is the value of the job variable, which the gate reads.
pub fn prepare_launch(
    seat: &SeatArgs,
    pi_args: &[OsString],
    job: Option<String>,
    retries: Option<RetryOptions>,
) -> Result<Launch> {
    let program = find_program(&seat.pi.path)?;
    let mut launch = Launch { command: create_command(&program), locks: Vec::new() };
    if wrapper::is_probe_running() {
        log_line(wrapper::format_forwarding_report(&program));
        launch.command.arg("--version");
        return Ok(launch);
    }

    let addon_path = find_addon()?;
    run::reject_pi_command(pi_args, || find_real_pi(&program, &addon_path))?;
    // Probing a wrapper for its version would double the start-up time, so the gate checks that.
    if let Some(package) = &program.package {
        release::needs_test(Some(&package.version), &ProcessEnv)?;
    }
    if run::is_prepared(pi_args, &ProcessEnv)? {
        launch.command.args(pi_args);
        return Ok(launch);
    }

    let options =
        RunOptions { name: seat.name.clone(), uid: seat.uid.clone(), addon_path, job, retries };
    let prepared = run::prepare_run(&options, pi_args, &ProcessEnv, &mut log_warning)?;
    launch.command.args(prepared.args);
    for (variable, value) in prepared.env_changes {
        match value {
            Some(value) => launch.command.env(variable.get_name(), value),
            None => launch.command.env_remove(variable.get_name()),
        };
    }
    record_wrapper(&mut launch.command, &program);
    launch.inherit_lock(prepared.lock);
    Ok(launch)
}

/// Returns true if a wrapper has led from another `run`, or from a wrapper probe, to this process.
pub fn is_nested_run(pi_args: &[OsString]) -> Result<bool> {
    Ok(wrapper::is_probe_running() || run::is_prepared(pi_args, &ProcessEnv)?)
}

fn create_command(program: &Program) -> Command {
    let mut command = Command::new(&program.path);
    restore_sigpipe(&mut command);
    record_wrapper(&mut command, program);
    command
}

/// If `program` is a wrapper, makes a `run` that it starts skip it in the search for Pi.
fn record_wrapper(command: &mut Command, program: &Program) {
    if program.package.is_none() {
        command
            .env(VISITED_WRAPPERS.get_name(), &program.visited_wrappers)
            .env_remove(CLI_VARIABLE.get_name());
    }
}

/// Returns the path of `program`, or if that is a shim that calls `run`, of the Pi behind it.
fn find_real_pi(program: &Program, addon_path: &str) -> String {
    if program.package.is_none()
        && let Ok(result) = wrapper::probe_wrapper(program, addon_path, |_| true)
    {
        return result.path.to_string_lossy().into_owned();
    }
    program.path.to_string_lossy().into_owned()
}
