//! The `resume` and `abandon` subcommands.

use std::process::ExitCode;

use clap::Parser;
use pi_retry_control_core::error::Result;
use pi_retry_control_core::fs::stream::convert_io_error;
use pi_retry_control_core::job::{JobCommand, ResumeCommand, find_job_by_id};
use pi_retry_control_core::node::env::ProcessEnv;

use super::RetryArgs;
use super::run::continue_job;
use super::stdin::StdinSource;
use crate::launch::SeatArgs;
use crate::usage::parse_args;

#[derive(clap::Args)]
pub struct JobIdArg {
    /// The job's id. If several projects have it, the current directory selects one
    id: String,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    #[command(flatten)]
    job: JobIdArg,

    #[command(flatten)]
    retry: RetryArgs,
}

/// The options of `run` that a job's record keeps.
#[derive(Parser)]
#[command(no_binary_name = true)]
struct RecordedOptions {
    #[command(flatten)]
    seat: SeatArgs,
}

pub fn resume_job(args: &ResumeArgs) -> Result<ExitCode> {
    let job = find_job_by_id(&args.job.id, &ProcessEnv)?;
    let ResumeCommand { cwd, run_options, pi_args } = job.read_resume_command()?;
    change_directory(&cwd)?;
    let options: Vec<_> = run_options.iter().map(Into::into).collect();
    let RecordedOptions { seat } = parse_args(&options, false)?;
    let command = JobCommand::new(pi_args, None, run_options, &ProcessEnv)?;
    continue_job(&command, &seat, &args.retry, StdinSource::Empty)
}

pub fn abandon_job(args: &JobIdArg) -> Result<ExitCode> {
    find_job_by_id(&args.id, &ProcessEnv)?.abandon(&ProcessEnv)?;
    Ok(ExitCode::SUCCESS)
}

/// Also updates `PWD`, as a shell's `cd` does, for the programs that Pi starts.
fn change_directory(path: &str) -> Result<()> {
    std::env::set_current_dir(path).map_err(|error| convert_io_error(path, "enter", &error))?;
    // SAFETY: this process has one thread.
    unsafe { std::env::set_var("PWD", path) };
    Ok(())
}
