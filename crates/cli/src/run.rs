//! The `run` subcommand.

use std::ffi::OsString;
use std::process::ExitCode;

use pi_retry_control_core::error::Result;
use pi_retry_control_core::job::insert_checkpoints;
use pi_retry_control_core::pi::arguments::find_pi_command;

use crate::job::{JobArgs, run_job};
use crate::launch::{SeatArgs, is_nested_run, prepare_launch};

pub const EXIT_STATUS_HELP: &str = "\
Exit status:
  75  in print or JSON mode, a prompt failed with a transient error, and a rerun may succeed
   1  a prompt failed with a permanent error
   2  a usage error, or a job rejected the attempt
  78  the launch failed, or the gate ended the seat because retry could be on
  Any other status is Pi's own.";

#[derive(clap::Args)]
#[command(after_help = EXIT_STATUS_HELP)]
pub struct RunArgs {
    #[command(flatten)]
    seat: SeatArgs,

    /// The arguments for Pi
    #[arg(last = true)]
    pi_args: Vec<OsString>,

    #[command(flatten)]
    job: JobArgs,
}

/// Replaces this process with Pi, so nothing needs forwarding.
pub fn run_pi(RunArgs { seat, job, mut pi_args }: RunArgs) -> Result<ExitCode> {
    // An outer `run` has already chosen Pi's arguments.
    if !is_nested_run(&pi_args)? {
        if find_pi_command(&pi_args).is_none()
            && let Some(exit_code) = run_job(&job, &seat, &pi_args)?
        {
            return Ok(exit_code);
        }
        insert_checkpoints(&mut pi_args);
    }
    Err(prepare_launch(&seat, &pi_args, None, job.attempt.create_retry_options(None))?.exec())
}
