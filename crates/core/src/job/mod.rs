//! Jobs: command lines whose prompts are answered once, over any number of attempts.
//!
//! [`JobCommand`] runs before Pi starts, [`Attempt`] runs inside Pi, and [`Job`] is the view that
//! the job commands have. docs/maintainers/jobs.md has the stored format and the decision table.

mod answer;
mod arguments;
mod attempt;
mod command;
mod decision;
mod fingerprint;
mod listing;
mod locator;
mod migration;
mod record;
mod session;
mod store;

pub use arguments::{CHECKPOINT, has_session_flag, insert_checkpoints};
pub use attempt::{Attempt, AttemptReport, InputAction};
pub use command::{JobCommand, PreparedAttempt};
pub use listing::{Job, JobState, ResumeCommand, find_job_by_id, list_jobs};
pub use record::{JobFailure, PromptInput};
pub use session::{SessionPosition, SessionSnapshot};
pub use store::JobLock;

/// Returns true if an error with `code` rejects the request and exits with status 2.
pub fn is_usage_code(code: &str) -> bool {
    matches!(
        code,
        "ERR_PI_USAGE"
            | "ERR_PI_OTHER_PROMPTS"
            | "ERR_PI_JOB_BUSY"
            | "ERR_PI_JOB_RECORD"
            | "ERR_PI_JOB_NOT_FOUND"
            | "ERR_PI_JOB_AMBIGUOUS"
    )
}
