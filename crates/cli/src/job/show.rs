//! The `show` subcommand.

use std::process::ExitCode;

use pi_retry_control_core::error::Result;
use pi_retry_control_core::escape::escape_text;
use pi_retry_control_core::job::{Job, JobState, JobSummary, Usage};
use pi_retry_control_core::node::env::ProcessEnv;
use serde::Serialize;

use super::commands::JobSelector;
use super::list::{JobJson, format_progress, get_retry_time};
use crate::output::{print_json, print_table};

#[derive(clap::Args)]
pub struct ShowArgs {
    #[command(flatten)]
    job: JobSelector,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct ResultJson<'a> {
    #[serde(flatten)]
    job: JobJson<'a>,
    #[serde(flatten)]
    summary: JobSummary,
}

pub fn show_job(args: &ShowArgs) -> Result<ExitCode> {
    let job = args.job.find_job()?;
    let summary = job.read_summary()?;
    if args.json {
        print_json(&ResultJson { job: JobJson::new(&job), summary });
    } else {
        print_table(&format_rows(&job, &summary));
    }
    Ok(ExitCode::SUCCESS)
}

fn format_rows(job: &Job, summary: &JobSummary) -> Vec<[String; 2]> {
    let (record, state) = (&job.record, job.get_state());
    let Usage { input, output, cache_read, cache_write, total_tokens, cost } = summary.usage;
    let tokens = format!(
        "{total_tokens} ({input} input, {output} output, {cache_read} cache read, {cache_write} cache write)"
    );
    let can_continue = matches!(state, JobState::Failed | JobState::Interrupted);
    let advice = can_continue.then(|| job.read_continue_advice(&ProcessEnv).ok()).flatten();
    let fields = [
        ("Job", Some(record.id.clone())),
        ("Directory", Some(record.cwd.clone())),
        ("Session", Some(job.get_session_file().into())),
        ("State", Some(state.as_str().into())),
        ("Prompt", Some(format_progress(job))),
        ("Attempts", Some(record.attempt_count.to_string())),
        ("Exit status", record.exit_status.map(|status| status.to_string())),
        ("Updated", Some(format!("{:.0}", record.updated_at))),
        ("Error", record.failure.as_ref().map(|failure| failure.error.clone())),
        ("Retry at", get_retry_time(job).map(|time| format!("{time:.0}"))),
        ("Models", (!summary.models.is_empty()).then(|| summary.models.join(", "))),
        ("Tokens", Some(tokens)),
        ("Cost", Some(format!("${cost:.4}"))),
        ("To continue", advice.map(|advice| advice.trim_start_matches("run: ").into())),
    ];
    let rows =
        fields.into_iter().filter_map(|(label, value)| Some([label.into(), escape_text(value?)]));
    // Only the answer keeps its line breaks. Its lines are indented, so none resembles a field.
    let answer_lines = summary.answer.iter().flat_map(|answer| answer.lines()).enumerate();
    let answer_rows = answer_lines
        .map(|(index, line)| [if index == 0 { "Answer" } else { "" }.into(), escape_text(line)]);
    rows.chain(answer_rows).collect()
}
