//! Runs a job: prints its saved answer, or makes one attempt.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::process::{ExitCode, Stdio};

use pi_retry_control_core::commands::run::remove_gate_args;
use pi_retry_control_core::error::{Error, Result, status};
use pi_retry_control_core::escape::escape_text;
use pi_retry_control_core::job::{Action, Job, JobArguments, JobCommand, PreparedAttempt};
use pi_retry_control_core::node::env::ProcessEnv;
use pi_retry_control_core::pi::arguments::{PathResolver, parse_arguments};

use super::options::{AttemptArgs, JobArgs};
use super::stdin::{copy_to_memory_file, read_stdin};
use crate::launch::{SeatArgs, prepare_launch};
use crate::output::{log_error, log_line};

/// Returns `None` if the command line of `run` describes no job.
pub fn run_job(args: &JobArgs, seat: &SeatArgs, pi_args: &[OsString]) -> Result<Option<ExitCode>> {
    let mut pi_args = pi_args.to_vec();
    remove_gate_args(&mut pi_args);
    let arguments = JobArguments::new(&pi_args);
    let mut options = args.attempt.create_job_options(seat);
    if let Some(id) = &args.job {
        if arguments.names_session() {
            return Err(Error::JobSessionConflict { option: "--job".into() });
        }
        arguments.check_repeatable("--job")?;
        (options.id, options.retains_result) = (Some(id.clone()), true);
    } else if args.resume_failed {
        if !arguments.names_session() {
            return Err(Error::JobSessionRequired { option: "--resume-failed".into() });
        }
        arguments.check_repeatable("--resume-failed")?;
    } else if args.attempt.retries.is_some()
        && (arguments.is_json_mode() || is_print_mode(&pi_args))
        && arguments.check_repeatable("--retries").is_ok()
    {
        options.id = (!arguments.names_session()).then(generate_job_id);
    } else {
        return Ok(None);
    }

    let stdin = read_stdin()?;
    let resolver = PathResolver::new(".", &ProcessEnv)?;
    let command = JobCommand::new(&arguments, options, &resolver, log_notice, &ProcessEnv)?;
    match command.prepare_run(&stdin)? {
        Action::RunWithoutJob => Ok(None),
        Action::PrintAnswer(job) => print_saved_answer(&job, arguments.is_json_mode()).map(Some),
        Action::StartPi(prepared) => {
            start_attempt(*prepared, seat, &args.attempt, &stdin).map(Some)
        }
    }
}

/// Replaces this process with Pi, and returns only on an error.
pub(super) fn start_attempt(
    PreparedAttempt { mut attempt, pi_args, is_first }: PreparedAttempt,
    seat: &SeatArgs,
    args: &AttemptArgs,
    stdin: &[u8],
) -> Result<ExitCode> {
    let retries = args.create_retry_options(Some(&attempt.plan.record));
    let (job_variable, lock) = attempt.write_plan()?;
    let mut launch = prepare_launch(seat, &pi_args, Some(job_variable), retries)?;
    launch.inherit_lock(lock);
    if !is_first {
        launch.command.stdin(Stdio::null());
    } else if !io::stdin().is_terminal() {
        launch.command.stdin(copy_to_memory_file(stdin)?);
    }
    Err(launch.exec())
}

pub(super) fn print_saved_answer(job: &Job, is_json_mode: bool) -> Result<ExitCode> {
    let answer = job.read_saved_answer(is_json_mode)?;
    let truncation = if answer.is_truncated { ", which was truncated" } else { "" };
    let time = job.record.updated_at;
    log_notice(
        &job.record.id,
        &format!("finished at {time:.0}; this is its saved answer{truncation}"),
    );
    // Status 78, which `run` gives to any other I/O error, would report a failed launch.
    let result = job.print_saved_answer(&answer, &ProcessEnv).inspect_err(|it| log_error(it, true));
    Ok(if result.is_ok() && !answer.is_truncated {
        ExitCode::SUCCESS
    } else {
        status::FAILURE.into()
    })
}

pub(super) fn log_notice(job_id: &str, notice: &str) {
    log_line(escape_text(format!("pi-retry-control: job {job_id}: {notice}")));
}

/// `resolveAppMode`.
fn is_print_mode(pi_args: &[OsString]) -> bool {
    let parsed = parse_arguments(pi_args);
    let is_interactive = io::stdin().is_terminal() && io::stdout().is_terminal();
    parsed.has_flag("-p") || parsed.has_flag("--print") || !is_interactive
}

fn generate_job_id() -> String {
    format!("job-{:012x}", fastrand::u64(..1 << 48))
}
