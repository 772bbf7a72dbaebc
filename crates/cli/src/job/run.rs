//! Runs a job: prints its saved answer, or makes one attempt.

use std::ffi::OsString;
use std::process::ExitCode;

use pi_retry_control_core::error::Result;
use pi_retry_control_core::job::{Job, JobCommand, JobState, has_session_flag};
use pi_retry_control_core::node::env::ProcessEnv;
use pi_retry_control_core::pi::arguments::insert_flags;

use super::stdin::{SavedStdin, StdinSource};
use super::{JobArgs, RetryArgs};
use crate::launch::{SeatArgs, prepare_launch};
use crate::output::log_line;

/// Runs the job that the options of `run` describe.
pub fn run_job(args: &JobArgs, seat: &SeatArgs, mut pi_args: Vec<OsString>) -> Result<ExitCode> {
    if args.job.is_none() && !args.resume_failed && !has_session_flag(&pi_args) {
        insert_flags(&mut pi_args, &["--session-id", &generate_job_id()]);
    }
    let command = JobCommand::new(pi_args, args.job.as_deref(), format_options(seat), &ProcessEnv)?;
    continue_job(&command, seat, &args.retry, StdinSource::Inherited)
}

pub(super) fn continue_job(
    command: &JobCommand,
    seat: &SeatArgs,
    retry: &RetryArgs,
    stdin: StdinSource,
) -> Result<ExitCode> {
    let job = command.find_job()?;
    if let Some(job) = job.as_ref().filter(|job| job.state == JobState::Done) {
        return print_saved_answer(command, job, &SavedStdin::capture(stdin)?);
    }
    let retries = retry.create_options(Some(command.get_id()), job.as_ref());
    let attempt = command.prepare_attempt()?;
    let mut launch = prepare_launch(seat, &attempt.arguments, Some(attempt.job_variable), retries)?;
    launch.command.stdin(stdin);
    Err(launch.exec())
}

fn print_saved_answer(command: &JobCommand, job: &Job, stdin: &SavedStdin) -> Result<ExitCode> {
    match command.print_saved_answer(job, &stdin.read_bytes()?) {
        // Status 78, which `run` gives to any other I/O error, would report a failed launch.
        Err(error) if error.get_errno().is_some() => {
            log_line(format_args!("{} ({})", error.format_message(), error.get_code()));
            Ok(ExitCode::FAILURE)
        }
        result => result.map(|()| ExitCode::SUCCESS),
    }
}

fn generate_job_id() -> String {
    format!("job-{:012x}", fastrand::u64(..1 << 48))
}

/// Returns the options that `resume` parses to get `seat` again.
fn format_options(seat: &SeatArgs) -> Vec<String> {
    let pi_path = seat.pi.path.to_string_lossy();
    [("name", seat.name.as_deref()), ("uid", seat.uid.as_deref()), ("pi", Some(&*pi_path))]
        .into_iter()
        .filter_map(|(option, value)| Some(format!("--{option}={}", value?)))
        .collect()
}
