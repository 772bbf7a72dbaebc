//! What is stored for a job: a small [`Record`] that changes often, and a [`JobInput`] that does not.
//!
//! The session alone cannot show a job's progress: it has each prompt only in its expanded form.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::fingerprint::Fingerprint;
use super::session::{SessionKey, SessionPosition};

pub const RECORD_VERSION: u32 = 3;

/// Has no prompt text, so that it can outlive the job.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub version: u32,
    #[serde(flatten)]
    pub key: SessionKey,
    pub status: Status,
    /// Whether the record is kept when the job is done.
    pub is_remembered: bool,
    pub started_at: Timestamp,
    pub updated_at: Timestamp,
    /// The directory that Pi's arguments are relative to. Pi works in the session's `cwd`.
    pub launch_dir: String,
    pub fingerprint: Fingerprint,
    pub prompt_count: usize,
    pub current_prompt: CurrentPrompt,
    /// The session entry that ends the conversation of a job that is done.
    pub answer_entry_id: Option<String>,
    pub attempt_count: u32,
    /// The number of failed attempts since the last successful response.
    pub consecutive_failure_count: u32,
    /// The failure that ended the last attempt.
    pub failure: Option<JobFailure>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Unfinished,
    /// An attempt has exited with status 0.
    Done,
    /// Keeps the next job from taking the session's unfinished turn for its own.
    Abandoned,
}

/// The latest prompt that was sent. All earlier prompts have been answered.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CurrentPrompt {
    pub index: usize,
    /// The id of the session that it was sent in, which a command can have changed.
    pub session_id: String,
    /// That session's file. It is relative to the record's directory if it is in that directory.
    pub session_file: String,
    /// The last conversation entry before the prompt.
    pub previous_entry_id: Option<String>,
    /// The number of user messages in its turn: the prompt, and those that extensions queued.
    pub user_message_count: usize,
    /// Whether Pi ran it without an `input` event, as it runs an extension's command.
    pub is_command: bool,
    /// Whether the session's file has a part of its turn.
    pub is_saved: bool,
    /// Whether an attempt ended after completing it. A command can complete without a turn.
    pub is_complete: bool,
}

/// The text of an unfinished job.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobInput {
    pub prompts: Vec<String>,
    /// The first prompt with the standard input and the files, as the first attempt received it.
    pub first_prompt: Option<PromptInput>,
    /// The options of `run`, such as `--pi`.
    pub run_options: Vec<String>,
    pub pi_args: Vec<String>,
}

/// A prompt as Pi passes it to `input` handlers.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PromptInput {
    pub text: String,
    #[serde(default)]
    pub images: Vec<Value>,
}

/// The gate's failure record, with the provider's error message.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobFailure {
    pub transient: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(default = "Timestamp::now")]
    pub time: Timestamp,
    pub error: String,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

impl Record {
    /// Returns the record of a job whose first attempt has not sent a prompt yet.
    pub fn new(key: SessionKey, fingerprint: Fingerprint, prompt_count: usize) -> Self {
        let now = Timestamp::now();
        Self {
            version: RECORD_VERSION,
            launch_dir: key.cwd.clone(),
            current_prompt: CurrentPrompt {
                session_id: key.id.clone(),
                ..CurrentPrompt::default()
            },
            key,
            status: Status::Unfinished,
            is_remembered: false,
            started_at: now,
            updated_at: now,
            fingerprint,
            prompt_count,
            answer_entry_id: None,
            attempt_count: 0,
            consecutive_failure_count: 0,
            failure: None,
        }
    }

    /// Returns the number of leading prompts that must not run as a command again.
    pub fn count_started_prompts(&self) -> usize {
        let CurrentPrompt { index, is_saved, is_complete, .. } = self.current_prompt;
        index + usize::from(is_saved || is_complete)
    }

    pub fn is_at_last_prompt(&self) -> bool {
        self.current_prompt.index + 1 == self.prompt_count
    }
}

impl CurrentPrompt {
    /// Returns the state of the prompt at `index` when it is sent at `position`.
    pub fn new(index: usize, position: &SessionPosition, session_file: String) -> Self {
        Self {
            index,
            session_id: position.get_stable_id(),
            session_file,
            previous_entry_id: position.last_entry_id.clone(),
            user_message_count: 1,
            is_command: false,
            is_saved: false,
            is_complete: false,
        }
    }

    /// Returns true if Pi has saved any message in this prompt's session.
    pub fn has_saved_session(&self) -> bool {
        self.is_saved || self.previous_entry_id.is_some()
    }
}

impl JobInput {
    /// Returns true if the prompt at `index` starts with `/` and has no input prepended to it.
    pub fn is_bare_command(&self, index: usize) -> bool {
        self.prompts[index].starts_with('/') && self.get_prompt(index).text == self.prompts[index]
    }

    pub fn get_prompt(&self, index: usize) -> PromptInput {
        match &self.first_prompt {
            Some(first_prompt) if index == 0 => first_prompt.clone(),
            _ => PromptInput { text: self.prompts[index].clone(), images: Vec::new() },
        }
    }
}

impl JobFailure {
    /// Returns the time from which the provider accepts a request again, if it named one.
    pub fn get_retry_at(&self) -> Option<Timestamp> {
        let delay = SignedDuration::try_from_secs_f64(self.retry_after_ms? / 1000.0);
        Some(delay.and_then(|delay| self.time.checked_add(delay)).unwrap_or(Timestamp::MAX))
    }
}
