//! The options that `run` and `resume` share.

use std::time::Duration;

use pi_retry_control_core::job::{EarlierCommands, JobOptions, Record};
use pi_retry_control_core::retry::duration::parse_duration;
use pi_retry_control_core::retry::options::{RetryOptions, RetryTime};

use crate::launch::SeatArgs;

const DEFAULT_MAX_WAIT: Duration = Duration::from_mins(10);

#[derive(clap::Args)]
#[command(next_help_heading = "Job options")]
pub struct JobArgs {
    /// Treat the prompts as the job ID, which is any text of up to 200 bytes. A rerun continues the
    /// job, or if it is done, prints its answer
    #[arg(long, value_name = "ID", allow_hyphen_values = true, value_parser = parse_job_id)]
    pub(super) job: Option<String>,

    /// Like --job, but in the session that Pi's --session-id or --session names, and forget the job
    /// when it is done
    #[arg(long, conflicts_with = "job")]
    pub(super) resume_failed: bool,

    #[command(flatten)]
    pub attempt: AttemptArgs,
}

#[derive(clap::Args)]
pub struct AttemptArgs {
    /// Retry up to N consecutive transient failures or usage limits
    #[arg(long, value_name = "N")]
    pub(super) retries: Option<u32>,

    /// Exit with status 75 if the provider asks for a longer wait than this, such as 90s or 5h
    /// [default: 10m]
    #[arg(long, value_name = "DURATION", requires = "retries", value_parser = parse_max_wait)]
    max_wait: Option<(String, Duration)>,

    /// Retry on this model while the others are backing off. Can be repeated
    #[arg(long = "fallback-model", value_name = "PROVIDER/MODEL", requires = "retries")]
    #[arg(value_parser = parse_model_name)]
    fallback_models: Vec<String>,

    /// Whether to skip or repeat the extensions' commands that an earlier attempt ran without a turn
    #[arg(long, value_name = "ACTION", value_parser = ["skip", "repeat"])]
    earlier_commands: Option<String>,
}

impl AttemptArgs {
    /// Returns `None` without `--retries`. `record` is that of the job, if Pi runs one.
    pub fn create_retry_options(&self, record: Option<&Record>) -> Option<RetryOptions> {
        let failure = record.and_then(|record| record.failure.as_ref());
        let recorded_retry_time = failure.and_then(|failure| {
            Some(RetryTime { model: failure.model.clone()?, retry_at: failure.get_retry_at()? })
        });
        Some(RetryOptions {
            max_retries: self.retries?,
            max_wait: self.max_wait.as_ref().map_or(DEFAULT_MAX_WAIT, |(_, duration)| *duration),
            fallback_models: self.fallback_models.clone(),
            job_id: record.map(|record| record.id.clone()),
            recorded_retry_time,
        })
    }

    pub(super) fn create_job_options(&self, seat: &SeatArgs) -> JobOptions {
        let pi_path = seat.pi.path.to_string_lossy();
        let run_options =
            [("name", seat.name.as_deref()), ("uid", seat.uid.as_deref()), ("pi", Some(&*pi_path))]
                .into_iter()
                .filter_map(|(option, value)| Some(format!("--{option}={}", value?)));

        let retries = self.retries.iter().map(|count| ("--retries", count.to_string()));
        let max_wait = self.max_wait.iter().map(|(text, _)| ("--max-wait", text.clone()));
        let models = self.fallback_models.iter().map(|model| ("--fallback-model", model.clone()));
        let action = self.earlier_commands.iter().map(|it| ("--earlier-commands", it.clone()));
        let resume_options = retries.chain(max_wait).chain(models).chain(action);
        JobOptions {
            earlier_commands: self.earlier_commands.as_deref().map(|action| match action {
                "skip" => EarlierCommands::Skip,
                _ => EarlierCommands::Repeat,
            }),
            run_options: run_options.collect(),
            resume_options: resume_options.flat_map(|(name, value)| [name.into(), value]).collect(),
            ..JobOptions::default()
        }
    }
}

/// An empty variable in `--job $id -- ...` must not make the separator the id.
fn parse_job_id(text: &str) -> Result<String, &'static str> {
    if text == "--" { Err("expected an id") } else { Ok(text.to_owned()) }
}

fn parse_model_name(text: &str) -> Result<String, &'static str> {
    match text.split_once('/') {
        Some((provider, id)) if !provider.is_empty() && !id.is_empty() => Ok(text.to_owned()),
        _ => Err("expected PROVIDER/MODEL"),
    }
}

/// Keeps `text`, for the command that continues the job.
fn parse_max_wait(text: &str) -> Result<(String, Duration), &'static str> {
    let duration = parse_duration(text).ok_or("expected a duration such as 90s, 10m or 5h")?;
    Ok((text.to_owned(), duration))
}
