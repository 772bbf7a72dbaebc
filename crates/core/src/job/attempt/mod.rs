//! One attempt of a job, inside Pi: it follows Pi through the prompts and keeps the record.
//!
//! The gate stops calling [`Attempt::handle_input`] once a turn has ended without an answer, so a
//! call implies that the previous prompt is complete.

mod finish;
mod start;

use std::ffi::OsString;
use std::mem;

pub use finish::AttemptReport;
use serde::Serialize;

use super::arguments::{CHECKPOINT, JobArguments};
use super::command::JobOptions;
use super::decision::PromptState;
use super::fingerprint::PathResolver;
use super::record::{CurrentPrompt, JobInput, PromptInput, Record};
use super::session::{SessionPosition, SessionSnapshot};
use super::store::{JobLock, JobStore};
use crate::error::{Error, Result};
use crate::fs;
use crate::node::path::AbsolutePath;

/// What the gate does with an `input` event.
#[derive(Serialize)]
#[serde(tag = "action", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum InputAction {
    /// Consume the event.
    Skip,
    /// End Pi, because the job is done.
    Quit,
    Send {
        prompt: PromptInput,
    },
    /// Continue the turn that follows `previous_entry_id`, with `prompt` as its replay.
    Replay {
        prompt: PromptInput,
        previous_entry_id: Option<String>,
    },
    /// Consume the event, and continue the turn that a command started after `previous_entry_id`.
    ResumeCommandTurn {
        previous_entry_id: Option<String>,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Pi is passing the prompts before the record's current prompt, which is in this state.
    CatchingUp(PromptState),
    /// An earlier attempt got the answer to the current prompt.
    Skipped,
    /// Pi is running the current prompt as a command, and has started no run for it.
    InCommand,
    /// The current prompt was sent. An extension can handle it without a run.
    Sent,
    /// A replay was sent, which only a run can answer.
    Replayed,
    /// A run has started for the current prompt.
    Running,
    /// The job was done before this attempt.
    AlreadyDone,
}

/// The job, from the attempt's first prompt on.
struct ActiveJob {
    record: Record,
    input: JobInput,
    stage: Stage,
    /// The number of user messages that the current prompt's turn has added to the session.
    user_message_count: usize,
    /// Whether Pi has started a run in this attempt.
    has_run: bool,
}

pub struct Attempt {
    pi_args: Vec<OsString>,
    arguments: JobArguments,
    options: JobOptions,
    resolver: PathResolver,
    index_dir: AbsolutePath,
    snapshot: SessionSnapshot,
    store: JobStore,
    job: Option<ActiveJob>,
    /// The index of the first prompt that can still have an `input` event.
    next_index: usize,
    notices: Vec<String>,
    _lock: JobLock,
}

impl Attempt {
    /// Returns the lines for standard error that have accumulated.
    pub fn take_notices(&mut self) -> Vec<String> {
        mem::take(&mut self.notices)
    }

    /// Handles an `input` event for a prompt on the command line, or for a checkpoint.
    pub fn handle_input(
        &mut self,
        event: PromptInput,
        position: &SessionPosition,
    ) -> Result<InputAction> {
        let create_error = || Error::JobPromptUnexpected { id: (&self.store.key.id).into() };
        let is_checkpoint = event.text == CHECKPOINT;
        if is_checkpoint && self.arguments.has_prompts() {
            let index = self.arguments.checkpoint_indexes.pop_front().ok_or_else(create_error)?;
            self.next_index = index;
            return self.enter_command(index, position);
        }
        // Some releases send the standard input as a prompt of its own.
        if is_checkpoint && self.next_index > 0 {
            return Ok(InputAction::Skip);
        }

        let index = self.arguments.locate_prompt(self.next_index, &event.text);
        let index = index.ok_or_else(create_error)?;
        self.next_index = index + 1;
        // Another extension's run was taken for that of a command in the first prompt.
        if index == 0 && self.job.take().is_some_and(|job| job.record.attempt_count == 1) {
            self.store.remove_record()?;
        }
        if self.job.is_none() {
            self.start_job(index, Some(event), position)?;
        }
        self.enter_prompt(index, Stage::Sent, position)
    }

    /// Call when Pi starts a run.
    pub fn start_run(&mut self, position: &SessionPosition) -> Result<()> {
        self.enter_leading_command(position)?;
        let Some(job) = &mut self.job else { return Ok(()) };
        job.has_run = true;
        let index = job.record.current_prompt.index;
        let is_current_prompt = match job.stage {
            // An attempt was killed before it recorded this command's turn, so it was not masked.
            Stage::CatchingUp(_) => {
                index == self.next_index
                    && self.arguments.has_prompts()
                    && self.arguments.can_be_command(index)
            }
            stage => stage != Stage::AlreadyDone,
        };
        if is_current_prompt {
            job.stage = Stage::Running;
        }
        Ok(())
    }

    /// Call before Pi saves a user message, so that the session never has more than are recorded.
    pub fn count_user_message(&mut self) -> Result<()> {
        let Some(job) = self.job.as_mut().filter(|job| job.stage == Stage::Running) else {
            return Ok(());
        };
        job.user_message_count += 1;
        if job.user_message_count <= job.record.current_prompt.user_message_count {
            return Ok(());
        }
        job.record.current_prompt.user_message_count = job.user_message_count;
        self.store.write_record(&mut job.record)
    }

    /// Call during a run, whenever Pi can have saved the first message of the turn.
    pub fn detect_saved_turn(&mut self, position: &SessionPosition) -> Result<()> {
        let Some(job) = self.job.as_mut().filter(|job| job.stage == Stage::Running) else {
            return Ok(());
        };
        let prompt = &mut job.record.current_prompt;
        if prompt.is_saved
            || prompt.previous_entry_id == position.last_entry_id
            || !fs::exists(&position.session_file)
        {
            return Ok(());
        }
        prompt.is_saved = true;
        // A command can have changed the session before it started the turn.
        if prompt.session_id != position.get_stable_id() {
            prompt.session_id = position.get_stable_id();
            prompt.session_file = self.store.get_relative_path(&position.session_file);
        }
        self.store.write_record(&mut job.record)
    }

    /// A command in the first prompt has no checkpoint, so only a later event shows that it ran.
    fn enter_leading_command(&mut self, position: &SessionPosition) -> Result<()> {
        if self.job.is_none() && self.next_index == 0 && self.arguments.can_be_command(0) {
            self.enter_command(0, position)?;
        }
        Ok(())
    }

    fn enter_command(&mut self, index: usize, position: &SessionPosition) -> Result<InputAction> {
        if self.job.is_none() {
            self.start_job(index, None, position)?;
        }
        Ok(match self.enter_prompt(index, Stage::InCommand, position)? {
            InputAction::Quit => InputAction::Quit,
            _ => InputAction::Skip,
        })
    }

    /// Advances the job to the prompt at `index`. `new_stage` applies if that prompt is sent.
    fn enter_prompt(
        &mut self,
        index: usize,
        new_stage: Stage,
        position: &SessionPosition,
    ) -> Result<InputAction> {
        let Some(job) = &mut self.job else { return Ok(InputAction::Skip) };
        let current = &job.record.current_prompt;
        // An attempt without prompts continues the current prompt.
        let index = if self.arguments.has_prompts() { index } else { current.index };
        let id = || (&self.store.key.id).into();
        match job.stage {
            Stage::AlreadyDone => return Ok(InputAction::Quit),
            Stage::Replayed => return Err(Error::JobUnfinished { id: id() }),
            Stage::CatchingUp(_) if index < current.index => return Ok(InputAction::Skip),
            Stage::CatchingUp(PromptState::Answered) if index == current.index => {
                job.stage = Stage::Skipped;
                return Ok(InputAction::Skip);
            }
            Stage::CatchingUp(PromptState::Unanswered) if index == current.index => {
                // A template has an `input` event after its checkpoint.
                if new_stage == Stage::InCommand {
                    return Ok(InputAction::Skip);
                }
                job.stage = Stage::Replayed;
                let previous_entry_id = current.previous_entry_id.clone();
                if current.is_command {
                    return Ok(InputAction::ResumeCommandTurn { previous_entry_id });
                }
                return Ok(InputAction::Replay {
                    prompt: job.input.get_prompt(index),
                    previous_entry_id,
                });
            }
            // The current prompt had no `input` event, which is correct only for a command.
            Stage::CatchingUp(PromptState::Unsent | PromptState::Unanswered)
                if index > current.index && !job.input.is_bare_command(current.index) =>
            {
                return Err(Error::JobPromptSkipped { id: id() });
            }
            _ => {}
        }
        let session_file = self.store.get_relative_path(&position.session_file);
        job.record.current_prompt = CurrentPrompt::new(index, position, session_file);
        job.record.current_prompt.is_command = new_stage == Stage::InCommand;
        job.stage = new_stage;
        job.user_message_count = 0;
        self.store.write_record(&mut job.record)?;
        Ok(InputAction::Send { prompt: job.input.get_prompt(index) })
    }
}
