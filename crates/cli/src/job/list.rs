//! The `jobs` subcommand.

use std::iter;
use std::process::ExitCode;

use jiff::Timestamp;
use pi_retry_control_core::error::Result;
use pi_retry_control_core::escape::escape_text;
use pi_retry_control_core::job::{Job, JobFailure, JobState, list_jobs};
use pi_retry_control_core::node::env::ProcessEnv;
use pi_retry_control_core::warning::Warning;
use serde::Serialize;

use crate::output::{print_json, print_line, print_table};

const HEADER: [&str; 7] = ["ID", "STATE", "PROMPT", "UPDATED", "RETRY AT", "DIRECTORY", "ERROR"];
const MAX_ERROR_CHARS: usize = 100;

#[derive(clap::Args)]
pub struct JobsArgs {
    /// Include the jobs that are done
    #[arg(long)]
    all: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JobJson<'a> {
    id: &'a str,
    cwd: &'a str,
    state: JobState,
    prompt_index: usize,
    prompt_count: usize,
    updated_at: String,
    failure: Option<&'a JobFailure>,
    retry_at: Option<String>,
}

pub fn print_jobs(args: &JobsArgs) -> Result<ExitCode> {
    let mut jobs = list_jobs(&ProcessEnv)?;
    jobs.retain(|job| args.all || job.state != JobState::Done);
    if args.json {
        print_json(&jobs.iter().map(convert_to_json).collect::<Vec<_>>());
    } else if jobs.is_empty() {
        print_line(if args.all { "No jobs" } else { "No unfinished jobs" });
    } else {
        let header = HEADER.map(String::from);
        print_table(&iter::once(header).chain(jobs.iter().map(format_row)).collect::<Vec<_>>());
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns the note of `list` and `doctor`, which report an invalid environment themselves.
pub fn check_unfinished_jobs() -> Option<Warning> {
    let mut jobs = list_jobs(&ProcessEnv).ok()?;
    jobs.retain(|job| job.state != JobState::Done);
    Some(Warning::UnfinishedJobs { path: (&jobs.first()?.cwd).into(), job_count: jobs.len() })
}

/// Returns the start of a provider's error `message`, escaped.
fn summarize_error(message: &str) -> String {
    match message.char_indices().nth(MAX_ERROR_CHARS) {
        Some((end, _)) => escape_text(&message[..end]) + "...",
        None => escape_text(message),
    }
}

fn convert_to_json(job: &Job) -> JobJson<'_> {
    JobJson {
        id: &job.id,
        cwd: &job.cwd,
        state: job.state,
        prompt_index: job.prompt_index,
        prompt_count: job.prompt_count,
        updated_at: format!("{:.3}", job.updated_at),
        failure: job.failure.as_ref(),
        retry_at: get_retry_time(job).map(|time| format!("{time:.3}")),
    }
}

fn format_row(job: &Job) -> [String; 7] {
    let prompt_number = job.prompt_count.min(job.prompt_index + 1);
    [
        escape_text(&job.id),
        job.state.as_str().to_owned(),
        format!("{prompt_number}/{}", job.prompt_count),
        format!("{:.0}", job.updated_at),
        get_retry_time(job).map_or_else(|| "-".to_owned(), |time| format!("{time:.0}")),
        escape_text(&job.cwd),
        job.failure.as_ref().map_or_else(|| "-".to_owned(), |it| summarize_error(&it.error)),
    ]
}

fn get_retry_time(job: &Job) -> Option<Timestamp> {
    job.failure.as_ref()?.get_retry_at()
}
