//! The options of `--retries`, which the command passes to the gate as JSON in a variable.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct RetryOptions {
    pub max_retries: u32,
    pub max_wait: Duration,
    /// Each is `PROVIDER/MODEL`, with an optional `:LEVEL`.
    pub fallback_models: Vec<String>,
    /// The id that each line on standard error names, if Pi runs a job.
    pub job_id: Option<String>,
    /// The provider's retry time for the failure that ended the job's last attempt.
    pub recorded_retry_time: Option<RetryTime>,
}

#[derive(Serialize, Deserialize)]
pub struct RetryTime {
    /// `provider/id`.
    pub model: String,
    pub retry_at: Timestamp,
}
