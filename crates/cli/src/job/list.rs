//! The `jobs` subcommand.

use std::iter;
use std::process::ExitCode;

use jiff::Timestamp;
use pi_retry_control_core::error::Result;
use pi_retry_control_core::escape::escape_text;
use pi_retry_control_core::job::{Job, JobFailure, list_jobs, list_unfinished_jobs};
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
pub(super) struct JobJson<'a> {
    id: &'a str,
    cwd: &'a str,
    session_file: String,
    state: &'static str,
    prompt_index: usize,
    prompt_count: usize,
    attempt_count: u32,
    exit_status: Option<u8>,
    updated_at: String,
    failure: Option<&'a JobFailure>,
    retry_at: Option<String>,
}

impl<'a> JobJson<'a> {
    pub(super) fn new(job: &'a Job) -> Self {
        let record = &job.record;
        Self {
            id: &record.id,
            cwd: &record.cwd,
            session_file: job.get_session_file().into(),
            state: job.get_state().as_str(),
            prompt_index: job.get_prompt_index(),
            prompt_count: record.prompt_count,
            attempt_count: record.attempt_count,
            exit_status: record.exit_status,
            updated_at: format!("{:.3}", record.updated_at),
            failure: record.failure.as_ref(),
            retry_at: get_retry_time(job).map(|time| format!("{time:.3}")),
        }
    }
}

pub fn print_jobs(args: &JobsArgs) -> Result<ExitCode> {
    let jobs = list_jobs(args.all, &ProcessEnv)?;
    if args.json {
        print_json(&jobs.iter().map(JobJson::new).collect::<Vec<_>>());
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
    let jobs = list_unfinished_jobs(&ProcessEnv).ok()?;
    Some(Warning::UnfinishedJobs {
        path: (&jobs.first()?.record.cwd).into(),
        job_count: jobs.len(),
    })
}

/// Returns the start of a provider's error `message`, escaped.
fn summarize_error(message: &str) -> String {
    match message.char_indices().nth(MAX_ERROR_CHARS) {
        Some((end, _)) => escape_text(&message[..end]) + "...",
        None => escape_text(message),
    }
}

fn format_row(job: &Job) -> [String; 7] {
    let record = &job.record;
    [
        escape_text(&record.id),
        job.get_state().as_str().to_owned(),
        format_progress(job),
        format!("{:.0}", record.updated_at),
        get_retry_time(job).map_or_else(|| "-".to_owned(), |time| format!("{time:.0}")),
        escape_text(&record.cwd),
        record.failure.as_ref().map_or_else(|| "-".to_owned(), |it| summarize_error(&it.error)),
    ]
}

pub(super) fn format_progress(job: &Job) -> String {
    let prompt_count = job.record.prompt_count;
    format!("{}/{prompt_count}", prompt_count.min(job.get_prompt_index() + 1))
}

pub(super) fn get_retry_time(job: &Job) -> Option<Timestamp> {
    job.record.failure.as_ref()?.get_retry_at()
}
