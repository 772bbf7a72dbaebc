//! The job options of `run`, and the subcommands `jobs`, `resume` and `abandon`.

pub mod commands;
pub mod list;
mod run;
mod stdin;

use std::ffi::OsString;
use std::time::Duration;

use pi_retry_control_core::job::Job;
use pi_retry_control_core::pi::arguments::parse_arguments;
use pi_retry_control_core::retry::duration::parse_duration;
use pi_retry_control_core::retry::options::{RetryOptions, RetryTime};

pub use self::run::run_job;

#[derive(clap::Args)]
#[command(next_help_heading = "Job options")]
pub struct JobArgs {
    /// Treat the prompts as a job with the session id ID. A rerun continues the job, or if it is
    /// done, prints its answer
    #[arg(long, value_name = "ID")]
    job: Option<String>,

    /// Like --job, but forget the job when it is done. Requires Pi's --session-id or --session
    #[arg(long, conflicts_with = "job")]
    resume_failed: bool,

    #[command(flatten)]
    retry: RetryArgs,
}

impl JobArgs {
    /// `--retries` alone makes a job in print and JSON mode, if every attempt can open its session.
    pub fn is_job(&self, pi_args: &[OsString]) -> bool {
        let parsed = parse_arguments(pi_args);
        let is_script = ["-p", "--print"].iter().any(|name| parsed.has_flag(name))
            || parsed.get_flag_value("--mode").is_some_and(|mode| mode == "json");
        let has_unstable_session =
            ["--continue", "-c", "--no-session", "--fork"].iter().any(|name| parsed.has_flag(name));
        let is_implied = self.retry.retries.is_some() && is_script && !has_unstable_session;
        self.job.is_some() || self.resume_failed || is_implied
    }

    /// Returns the options of `--retries` for a run that is not a job.
    pub fn get_retry_options(&self) -> Option<RetryOptions> {
        self.retry.create_options(None, None)
    }
}

#[derive(clap::Args)]
struct RetryArgs {
    /// Retry up to N consecutive transient failures or usage limits
    #[arg(long, value_name = "N")]
    retries: Option<u32>,

    /// Exit with status 75 if the provider asks for a longer wait than this, such as 90s or 5h
    #[arg(long, value_name = "DURATION", default_value = "10m", requires = "retries")]
    #[arg(value_parser = parse_max_wait)]
    max_wait: Duration,

    /// Retry on this model while the others are backing off. Can be repeated
    #[arg(long = "fallback-model", value_name = "PROVIDER/MODEL", requires = "retries")]
    #[arg(value_parser = parse_model_name)]
    fallback_models: Vec<String>,
}

impl RetryArgs {
    /// Returns `None` without `--retries`. `job` is absent before the job's first attempt.
    fn create_options(&self, job_id: Option<&str>, job: Option<&Job>) -> Option<RetryOptions> {
        let failure = job.and_then(|job| job.failure.as_ref());
        let recorded_retry_time = failure.and_then(|failure| {
            Some(RetryTime { model: failure.model.clone()?, retry_at: failure.get_retry_at()? })
        });
        Some(RetryOptions {
            max_retries: self.retries?,
            max_wait: self.max_wait,
            fallback_models: self.fallback_models.clone(),
            job_id: job_id.map(String::from),
            recorded_retry_time,
        })
    }
}

fn parse_model_name(text: &str) -> Result<String, &'static str> {
    match text.split_once('/') {
        Some((provider, id)) if !provider.is_empty() && !id.is_empty() => Ok(text.to_owned()),
        _ => Err("expected PROVIDER/MODEL"),
    }
}

fn parse_max_wait(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text).ok_or("expected a duration such as 90s, 10m or 5h")
}
