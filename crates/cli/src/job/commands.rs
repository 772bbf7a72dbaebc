//! The `resume` and `abandon` subcommands.

use std::process::ExitCode;

use clap::{Parser, ValueHint};
use pi_retry_control_core::error::{Error, Result, status};
use pi_retry_control_core::escape::escape_text;
use pi_retry_control_core::fs::stream::convert_io_error;
use pi_retry_control_core::job::{Action, Configuration, Job, JobCommand, JobState, find_job};
use pi_retry_control_core::node::env::{AGENT_DIR, Env, ProcessEnv};
use pi_retry_control_core::pi::DEFAULT_AGENT_DIR;
use pi_retry_control_core::pi::arguments::PathResolver;

use super::options::AttemptArgs;
use super::run::{log_notice, print_saved_answer, start_attempt};
use crate::launch::SeatArgs;
use crate::output::{log_error, print_line};
use crate::usage::parse_args;

#[derive(clap::Args)]
pub struct JobSelector {
    /// The job's id
    id: String,

    /// The job's directory, which need not exist. Required if other directories have the id too
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    cwd: Option<String>,
}

impl JobSelector {
    pub(super) fn find_job(&self) -> Result<Job> {
        find_job(&self.id, self.cwd.as_deref(), &ProcessEnv)
    }
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    #[command(flatten)]
    job: JobSelector,

    #[command(flatten)]
    attempt: AttemptArgs,
}

#[derive(clap::Args)]
pub struct AbandonArgs {
    /// The jobs' ids
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,

    /// The jobs' directory, which need not exist
    #[arg(long, value_name = "DIR", default_value = ".", value_hint = ValueHint::DirPath)]
    cwd: String,
}

/// The options of `run` that a job's record keeps.
#[derive(Parser)]
#[command(no_binary_name = true)]
struct RecordedOptions {
    #[command(flatten)]
    seat: SeatArgs,
}

pub fn resume_job(args: &ResumeArgs) -> Result<ExitCode> {
    let job = args.job.find_job()?;
    if job.get_state() == JobState::Done {
        return print_saved_answer(&job, job.record.is_json_mode);
    }
    let Configuration { run_options, arguments, agent_dir } =
        job.read_configuration(&ProcessEnv)?;
    restore_environment(&job.record.launch_dir, agent_dir)?;
    let run_options: Vec<_> = run_options.iter().map(Into::into).collect();
    let RecordedOptions { seat } = parse_args(&run_options, false)?;

    let resolver = PathResolver::new(&job.record.launch_dir, &ProcessEnv)?;
    let options = args.attempt.create_job_options(&seat);
    let id = (&job.record.id).into();
    match JobCommand::new(&arguments, options, &resolver, log_notice, &ProcessEnv)?
        .prepare_resume(job)?
    {
        Action::StartPi(prepared) => start_attempt(*prepared, &seat, &args.attempt, &[]),
        // Another command has finished or abandoned the job since it was found.
        Action::PrintAnswer(job) => print_saved_answer(&job, job.record.is_json_mode),
        Action::RunWithoutJob => Err(Error::JobNotFound { id }),
    }
}

/// Continues after an error, and returns the status of the last one.
pub fn abandon_jobs(args: &AbandonArgs) -> ExitCode {
    let mut exit_status = 0;
    for id in &args.ids {
        if let Err(error) = abandon_job(id, &args.cwd) {
            log_error(&error, false);
            exit_status = error.get_exit_status().unwrap_or(status::FAILURE);
        }
    }
    exit_status.into()
}

fn abandon_job(id: &str, cwd: &str) -> Result<()> {
    let job = find_job(id, Some(cwd), &ProcessEnv)?;
    let line = format!("Abandoned the job {id} in {}", job.record.cwd);
    job.abandon(&ProcessEnv)?;
    print_line(escape_text(line));
    Ok(())
}

fn restore_environment(cwd: &str, agent_dir: Option<String>) -> Result<()> {
    std::env::set_current_dir(cwd).map_err(|error| convert_io_error(cwd, "enter", &error))?;
    let default_dir = ProcessEnv.get_home_dir().ok().map(|home| home.join(DEFAULT_AGENT_DIR));
    // SAFETY: this process has one thread.
    unsafe {
        // A shell's `cd` does this too, for the programs that Pi starts.
        std::env::set_var("PWD", cwd);
        match agent_dir {
            // Extensions search other directories only if the variable is unset.
            Some(dir) if default_dir.as_deref() == Some(&dir) => {
                std::env::remove_var(AGENT_DIR.get_name())
            }
            Some(dir) => std::env::set_var(AGENT_DIR.get_name(), dir),
            None => {}
        }
    }
    Ok(())
}
