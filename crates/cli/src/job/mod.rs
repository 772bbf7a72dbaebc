//! The job options of `run`, and the subcommands `jobs`, `resume` and `abandon`.

mod attempt;
pub mod commands;
pub mod list;
mod models;
mod retry_loop;
mod run;
mod signals;
mod stdin;
mod wait;

use std::time::Duration;

use pi_retry_control_core::retry::duration::parse_duration;

use self::models::ModelName;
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
    pub fn is_job(&self) -> bool {
        self.job.is_some() || self.resume_failed || self.retry.retries.is_some()
    }
}

#[derive(clap::Args)]
struct RetryArgs {
    /// Make up to N further attempts after consecutive transient failures or usage limits
    #[arg(long, value_name = "N")]
    retries: Option<u32>,

    /// Exit with status 75 if the provider asks for a longer wait than this, such as 90s or 5h
    #[arg(long, value_name = "DURATION", default_value = "10m", requires = "retries")]
    #[arg(value_parser = parse_max_wait)]
    max_wait: Duration,

    /// Retry on this model while the others are backing off. Can be repeated
    #[arg(long = "fallback-model", value_name = "PROVIDER/MODEL", requires = "retries")]
    fallback_models: Vec<ModelName>,
}

fn parse_max_wait(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text).ok_or("expected a duration such as 90s, 10m or 5h")
}
