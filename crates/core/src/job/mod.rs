//! Jobs: command lines whose prompts are answered once, over any number of attempts.
//!
//! [`JobCommand`] decides what Pi is sent, [`Attempt`] records the progress inside Pi, and [`Job`]
//! is the view that the job commands have. docs/maintainers/jobs.md has the stored format and the
//! state table.

mod answer;
mod arguments;
mod attempt;
mod command;
mod configuration;
mod fingerprint;
mod index;
mod locator;
mod migration;
mod record;
mod selection;
mod state;
mod store;
mod summary;
mod tools;
mod view;

pub use answer::SavedAnswer;
pub use arguments::{CHECKPOINT, JobArguments, insert_checkpoints};
pub use attempt::{Attempt, AttemptReport, InputAction, SessionPosition};
pub use command::{Action, EarlierCommands, JobCommand, JobOptions, PreparedAttempt};
pub use configuration::Configuration;
pub use record::{JobFailure, Prompt, Record};
pub use selection::{find_job, list_jobs, list_unfinished_jobs};
pub use summary::{JobSummary, Usage};
pub use view::{Job, JobState};
