//! A stored job, as the job commands see it.

use jiff::Timestamp;

use super::index::{ALL_JOBS, JobIndex};
use super::record::{Record, Status};
use super::store::{INPUT, JobStore, LOCK};
use crate::error::{Error, Result};
use crate::fs;
use crate::node::env::Env;
use crate::node::path::AbsolutePath;
use crate::pi::arguments::format_shell_command;

#[derive(Clone, Copy, PartialEq)]
pub enum JobState {
    /// A process has the job's lock, and has not recorded an outcome.
    Running,
    /// The job's last request failed.
    Failed,
    /// The last attempt ended in any other way.
    Interrupted,
    Done,
}

impl JobState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Failed => "failed",
            Self::Interrupted => "interrupted",
            Self::Done => "done",
        }
    }
}

#[derive(Clone)]
pub struct Job {
    pub(super) store: JobStore,
    pub record: Record,
}

impl Job {
    pub fn get_state(&self) -> JobState {
        match self.record.status {
            Status::Done => JobState::Done,
            _ if self.is_running() => JobState::Running,
            _ if self.record.failure.is_some() => JobState::Failed,
            _ => JobState::Interrupted,
        }
    }

    fn is_running(&self) -> bool {
        let Ok(Some(lock)) = fs::stat_path(self.store.get_path(LOCK)) else { return false };
        // A plan that is newer than the record is that of an attempt whose Pi is starting.
        let has_outcome = self.record.exit_status.is_some()
            && Timestamp::try_from(fs::get_mtime(&lock))
                .is_ok_and(|time| time <= self.record.updated_at);
        !has_outcome && self.store.is_locked().unwrap_or(false)
    }

    /// Returns the zero-based index of the current prompt, or the prompt count if the job is done.
    pub fn get_prompt_index(&self) -> usize {
        match self.record.status {
            Status::Done => self.record.prompt_count,
            _ => self.record.current_prompt.index,
        }
    }

    pub fn get_session_file(&self) -> AbsolutePath {
        self.store.resolve_stored_path(&self.record.current_prompt.session_file)
    }

    /// Deletes the job's text and frees its id. The session is kept.
    pub fn abandon(self, env: &impl Env) -> Result<()> {
        let _lock = self.store.acquire_lock()?;
        let mut record = Record { status: Status::Abandoned, failure: None, ..self.record };
        self.store.write_record(&mut record)?;
        self.store.remove_file(INPUT)?;
        JobIndex::open(env)?.update_links(&self.store, Some(record.status))
    }

    /// Returns a shell command that applies `subcommand` and its `options` to this job.
    pub(super) fn format_command(&self, subcommand: &str, options: &[String]) -> String {
        let id = &*self.record.id;
        let words = ["pi-retry-control", subcommand].into_iter();
        let options = options.iter().map(String::as_str);
        if id.starts_with('-') {
            format_shell_command(words.chain(options).chain(["--", id]))
        } else {
            format_shell_command(words.chain([id]).chain(options))
        }
    }

    /// Returns the `resume` command for this job, which works in any directory.
    pub(super) fn format_resume_command(&self, index: &JobIndex) -> String {
        let Record { id, cwd, resume_options, .. } = &self.record;
        let mut options = resume_options.clone();
        if index.read_jobs(ALL_JOBS, Some(id)).iter().any(|job| job.record.cwd != *cwd) {
            options.extend(["--cwd".into(), cwd.clone()]);
        }
        self.format_command("resume", &options)
    }

    /// `problem` is the way in which the session contradicts the record.
    pub(super) fn create_session_error(&self, problem: &'static str) -> Error {
        let abandon_command = self.format_command("abandon", &[]);
        Error::JobSessionMismatch { id: (&self.record.id).into(), problem, abandon_command }
    }
}
