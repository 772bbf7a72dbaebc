//! One attempt of a job: it follows Pi through the prompts that the command chose, and keeps the record.
//!
//! The gate stops calling [`Attempt::handle_input`] once a turn has ended without an answer, so a
//! call implies that the previous prompt is complete.

mod outcome;
mod plan;

pub use outcome::AttemptReport;
pub use plan::{Continuation, Plan};
use serde::{Deserialize, Serialize};

use super::arguments::CHECKPOINT;
use super::record::{CurrentPrompt, JobFailure, Prompt};
use super::state::PROMPTS_ADDED;
use super::store::{INPUT, JobLock};
use super::tools::{TOOL_VARIABLE, get_tool_value};
use super::view::Job;
use crate::error::{Error, Result};
use crate::fs;
use crate::node::env::ProcessEnv;
use crate::pi::arguments::PathResolver;

/// The maximum number of characters that a record keeps of a provider's error.
const MAX_ERROR_LENGTH: usize = 2000;

/// What the gate does with an `input` event.
#[derive(Serialize, Deserialize)]
pub enum InputAction {
    /// Consume the event.
    Skip,
    /// Pass the event on with this prompt.
    Send(Prompt),
    /// Continue the turn that follows `previous_entry_id`, unless it has an answer. A turn that a
    /// command started has no `replay`.
    ContinueTurn { replay: Option<Prompt>, previous_entry_id: Option<String> },
}

/// The end of the current session's conversation.
pub struct SessionPosition {
    pub session_file: String,
    /// The last user, assistant or tool result message on the current branch.
    pub last_entry_id: Option<String>,
}

/// How far Pi is with the record's current prompt.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Pi has not started its session, and the record is not written.
    Launching,
    /// Pi has not reached a prompt.
    Ready,
    /// Pi has reached the prompt. An extension can handle it without a turn.
    Sent,
    /// The turn of an earlier attempt is about to continue, which requires a run.
    Continuing,
    /// The prompt has a turn.
    InTurn,
}

pub struct Attempt {
    pub plan: Plan,
    stage: Stage,
    /// The number of user messages that the current prompt's turn has added to the session.
    user_message_count: usize,
    running_tool_count: usize,
    lock: JobLock,
}

impl Attempt {
    pub(super) fn new(plan: Plan, lock: JobLock) -> Self {
        let user_message_count = plan.record.current_prompt.user_message_count;
        Self { plan, stage: Stage::Launching, user_message_count, running_tool_count: 0, lock }
    }

    /// Call at each `session_start`. A command can replace the session.
    pub fn start_session(&mut self, position: &SessionPosition) -> Result<()> {
        let session_file = self.lock.store.get_stored_path(&position.session_file);
        let Plan { record, continuation, new_session, .. } = &mut self.plan;
        // The command created that file in a predicted directory, or the session is over.
        new_session.take_if(|file| self.lock.store.get_stored_path(&file.path) != session_file);

        if continuation.is_none() && record.current_prompt.session_file != session_file {
            let CurrentPrompt { index, is_command, .. } = record.current_prompt;
            if self.stage != Stage::Launching {
                record.earlier_session_files.push(record.current_prompt.session_file.clone());
            }
            self.set_current_prompt(index, is_command, position);
        }
        if self.stage == Stage::Launching {
            self.stage = Stage::Ready;
            self.plan.record.attempt_count += 1;
            self.plan.record.exit_status = None;
            self.lock.store.write_json(INPUT, &self.plan.input)?;
            if self.plan.announced_command.is_some() {
                return self.enter_next_prompt(true, position);
            }
        }
        self.write_record()
    }

    /// Handles the `input` event of one of Pi's arguments. `extension_commands` are the names of the
    /// commands that have no such event.
    pub fn handle_input(
        &mut self,
        event: Prompt,
        extension_commands: &[String],
        position: &SessionPosition,
    ) -> Result<InputAction> {
        let is_checkpoint = event.text == CHECKPOINT;
        if let Some(continuation) = self.plan.continuation.take() {
            return self.continue_prompt(continuation, is_checkpoint, position);
        }
        let announced_command = self.plan.announced_command.take();
        if is_checkpoint {
            self.enter_next_prompt(true, position)?;
            self.plan.announced_command =
                self.plan.input.get_command_name(self.plan.record.current_prompt.index);
            return Ok(InputAction::Skip);
        }
        // A template or a skill has this event after all.
        if announced_command.is_some_and(|name| !extension_commands.contains(&name)) {
            self.plan.next_index -= 1;
        }
        if self.plan.next_index == 0 && self.plan.input.first_prompt.as_ref() != Some(&event) {
            self.plan.input.first_prompt = Some(event.clone());
            self.lock.store.write_json(INPUT, &self.plan.input)?;
        }
        self.enter_next_prompt(false, position)?;
        Ok(InputAction::Send(event))
    }

    /// Call when Pi starts a run, or if the turn to continue has an answer already.
    pub fn confirm_turn(&mut self) {
        if matches!(self.stage, Stage::Sent | Stage::Continuing) {
            self.stage = Stage::InTurn;
        }
    }

    /// Call before Pi saves a user message, so that the session never has more than are recorded.
    pub fn count_user_message(&mut self) -> Result<()> {
        self.user_message_count += usize::from(self.stage == Stage::InTurn);
        let recorded_count = &mut self.plan.record.current_prompt.user_message_count;
        if self.user_message_count <= *recorded_count {
            return Ok(());
        }
        *recorded_count = self.user_message_count;
        self.write_record()
    }

    /// Call with each failure, and with `None` before each request.
    pub fn set_failure(&mut self, mut failure: Option<JobFailure>) -> Result<()> {
        if let Some(JobFailure { error, .. }) = &mut failure {
            *error = error.chars().take(MAX_ERROR_LENGTH).collect();
        } else if self.plan.record.failure.is_none() {
            return Ok(());
        }
        self.plan.record.failure = failure;
        self.write_record()
    }

    /// Returns the name and the value of the variable that the tool must inherit.
    pub fn start_tool(&mut self, position: &SessionPosition) -> Result<(&'static str, String)> {
        self.running_tool_count += 1;
        if self.detect_saved_turn(position) {
            self.write_record()?;
        }
        let last_entry_id = position.last_entry_id.as_deref().unwrap_or_default();
        Ok((TOOL_VARIABLE, get_tool_value(&self.plan.record, last_entry_id)))
    }

    pub fn end_tool(&mut self) -> Result<()> {
        self.running_tool_count = self.running_tool_count.saturating_sub(1);
        if self.update_file_hashes()? { self.write_record() } else { Ok(()) }
    }

    /// Handles the checkpoint that a later attempt has in place of the current prompt.
    fn continue_prompt(
        &mut self,
        Continuation { action, last_entry_id }: Continuation,
        is_checkpoint: bool,
        position: &SessionPosition,
    ) -> Result<InputAction> {
        // A repeated command is not registered any more, or has changed the conversation.
        if !is_checkpoint {
            return Err(Error::JobPromptUnexpected { id: (&self.plan.record.id).into() });
        }
        if position.last_entry_id != last_entry_id {
            let job = Job { store: self.lock.store.clone(), record: self.plan.record.clone() };
            return Err(job.create_session_error(PROMPTS_ADDED));
        }
        match action {
            InputAction::Skip => {}
            InputAction::Send(_) => {
                self.plan.next_index -= 1;
                self.enter_next_prompt(false, position)?;
            }
            InputAction::ContinueTurn { .. } => self.stage = Stage::Continuing,
        }
        Ok(action)
    }

    fn enter_next_prompt(&mut self, is_command: bool, position: &SessionPosition) -> Result<()> {
        let Plan { record, next_index, .. } = &mut self.plan;
        let (index, previous) = (*next_index, &record.current_prompt);
        if self.stage == Stage::Continuing {
            return Err(Error::JobUnfinished { id: (&record.id).into() });
        }
        if index == record.prompt_count {
            return Err(Error::JobPromptUnexpected { id: (&record.id).into() });
        }
        if index > previous.index && previous.is_command && self.stage == Stage::Sent {
            record.turnless_commands.get_or_insert_default().push(previous.index);
        }
        *next_index += 1;
        self.stage = Stage::Sent;
        self.set_current_prompt(index, is_command, position);
        self.write_record()
    }

    fn set_current_prompt(&mut self, index: usize, is_command: bool, position: &SessionPosition) {
        self.user_message_count = 0;
        self.plan.record.current_prompt = CurrentPrompt {
            index,
            session_file: self.lock.store.get_stored_path(&position.session_file),
            previous_entry_id: position.last_entry_id.clone(),
            user_message_count: 1,
            is_command,
            ..CurrentPrompt::default()
        };
    }

    /// Sets `is_saved` once the session's file has a part of the turn. Returns true if it did.
    fn detect_saved_turn(&mut self, position: &SessionPosition) -> bool {
        let prompt = &mut self.plan.record.current_prompt;
        let is_detected = self.stage == Stage::InTurn
            && !prompt.is_saved
            && prompt.previous_entry_id != position.last_entry_id
            && fs::exists(&position.session_file);
        prompt.is_saved |= is_detected;
        is_detected
    }

    fn update_file_hashes(&mut self) -> Result<bool> {
        let resolver = PathResolver::new(&self.plan.record.launch_dir, &ProcessEnv)?;
        Ok(self.plan.record.fingerprint.update_file_hashes(&resolver))
    }

    fn write_record(&mut self) -> Result<()> {
        self.lock.store.write_record(&mut self.plan.record)
    }
}
