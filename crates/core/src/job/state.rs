//! The state table: what a command does with a job. docs/maintainers/jobs.md has the same rows.

use super::record::{JobInput, Record};
use crate::pi::session::ConversationEntry;

pub const MESSAGES_MISSING: &str = "messages are missing from the session";
pub const PROMPTS_ADDED: &str = "prompts that are not part of the job were sent in the session";

/// The state of a job that no attempt is running, from its record and its session.
#[derive(Clone, Copy, PartialEq)]
pub enum State {
    /// There is no record, or the job was abandoned.
    Absent,
    Done {
        retains_result: bool,
    },
    /// Nothing remains to continue from, for this reason.
    Lost(&'static str),
    /// The session contradicts the record in this way.
    Diverged(&'static str),
    /// The session has nothing of the current prompt's turn.
    Unsent,
    /// The session has the current prompt's turn, with or without an answer.
    Started,
}

/// How a command's input relates to that of the job.
pub enum Input {
    Equal,
    /// The command omits all or part of the input, and relies on the record for that.
    Recorded,
    /// The string describes the difference.
    Different(String),
}

pub enum Decision {
    RunWithoutJob,
    StartJob,
    PrintAnswer,
    ContinueJob,
    RejectInput(String),
    RejectSession(&'static str),
}

pub fn decide(state: State, input: Input) -> Decision {
    match (state, input) {
        (State::Absent, Input::Recorded) => Decision::RunWithoutJob,
        (State::Absent, _) => Decision::StartJob,
        (State::Lost(problem), Input::Recorded) => Decision::RejectSession(problem),
        (State::Lost(_), _) => Decision::StartJob,
        (State::Done { retains_result: false }, Input::Different(_)) => Decision::StartJob,
        (_, Input::Different(difference)) => Decision::RejectInput(difference),
        (State::Done { .. }, _) => Decision::PrintAnswer,
        (State::Diverged(problem), _) => Decision::RejectSession(problem),
        (State::Unsent | State::Started, _) => Decision::ContinueJob,
    }
}

/// Returns the state of an unfinished job. The record is written before Pi saves a prompt, so only
/// the session's `conversation` shows whether that prompt was sent.
pub fn get_unfinished_state(
    record: &Record,
    input: &JobInput,
    conversation: &[ConversationEntry],
) -> State {
    let prompt = &record.current_prompt;
    if conversation.is_empty() && (prompt.is_saved || prompt.previous_entry_id.is_some()) {
        return State::Lost("its session was removed");
    }
    let turn = match &prompt.previous_entry_id {
        None => conversation,
        Some(id) => match conversation.iter().rposition(|entry| entry.id == *id) {
            Some(index) => &conversation[index + 1..],
            None => return State::Diverged(MESSAGES_MISSING),
        },
    };
    if turn.iter().filter(|entry| entry.is_prompt).count() > prompt.user_message_count {
        return State::Diverged(PROMPTS_ADDED);
    }
    // Only Pi can build a first prompt from `@file` arguments.
    let is_text_unknown =
        prompt.index == 0 && input.first_prompt.is_none() && !record.fingerprint.files.is_empty();
    match turn {
        [] if prompt.is_saved => State::Diverged(MESSAGES_MISSING),
        [] if prompt.is_complete => State::Started,
        [] if is_text_unknown => State::Lost("it was stopped before its first prompt"),
        [] => State::Unsent,
        _ => State::Started,
    }
}
