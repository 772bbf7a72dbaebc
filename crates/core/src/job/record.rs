//! What is stored for a job: a small [`Record`] that changes often, and a [`JobInput`] that does not.
//!
//! The session alone cannot show a job's progress: it has each prompt only in its expanded form.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::fingerprint::Fingerprint;

/// The keys that 0.6.0 added have defaults, so a record of 0.5.0 needs no conversion.
pub const RECORD_VERSION: u32 = 3;

/// Has no prompt text, so that it can outlive the job.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub version: u32,
    pub id: String,
    /// The directory in which the session's tools run.
    pub cwd: String,
    pub status: Status,
    /// Whether the record is kept when the job is done.
    #[serde(rename = "isRemembered")]
    pub retains_result: bool,
    pub started_at: Timestamp,
    pub updated_at: Timestamp,
    /// The directory that Pi's arguments are relative to.
    pub launch_dir: String,
    pub fingerprint: Fingerprint,
    pub prompt_count: usize,
    pub current_prompt: CurrentPrompt,
    /// The session entry that ends the conversation of a job that is done.
    pub answer_entry_id: Option<String>,
    pub attempt_count: u32,
    /// The failure of the job's last request.
    pub failure: Option<JobFailure>,
    /// `None` while an attempt runs, and after it was killed.
    pub exit_status: Option<u8>,
    /// The indexes of the extensions' commands that started no turn. `None` if an earlier release
    /// started the job.
    pub turnless_commands: Option<Vec<usize>>,
    /// The files of the sessions that a command has replaced.
    #[serde(default)]
    pub earlier_session_files: Vec<String>,
    #[serde(default)]
    pub is_json_mode: bool,
    /// The options of the last attempt that `resume` takes too, such as `--retries`.
    #[serde(default)]
    pub resume_options: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    Unfinished,
    /// Every prompt was answered, or handled by an extension.
    Done,
    /// Keeps the next job with this id out of this job's session.
    Abandoned,
}

/// The latest prompt that Pi has reached. All earlier prompts have been answered.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CurrentPrompt {
    pub index: usize,
    /// The file of its session. It is relative to the record's directory if it is in that directory.
    pub session_file: String,
    /// The last conversation entry before the prompt.
    pub previous_entry_id: Option<String>,
    /// The number of user messages in its turn: the prompt, and those that extensions queued.
    pub user_message_count: usize,
    /// Whether it has had no `input` event, like an extension's command.
    pub is_command: bool,
    /// Whether the session's file has a part of its turn.
    pub is_saved: bool,
    /// Set by 0.5.0 for a last prompt that was complete although the attempt failed.
    pub is_complete: bool,
}

/// The text and the configuration of an unfinished job.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobInput {
    pub prompts: Vec<String>,
    /// The first prompt with the standard input and the files.
    pub first_prompt: Option<Prompt>,
    /// The options of `run` that select the seat and Pi.
    pub run_options: Vec<String>,
    /// Pi's flags without `--api-key`. 0.5.0 stored all arguments, and 0.4.0 none.
    pub pi_args: Vec<String>,
    /// The operator's agent dir. `None` if an earlier release started the last attempt.
    pub agent_dir: Option<String>,
    #[serde(default)]
    pub has_api_key: bool,
    /// The values of Pi's flags that named a file or a directory.
    #[serde(default)]
    pub flag_paths: Vec<String>,
}

/// A prompt as Pi passes it to `input` handlers.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Prompt {
    pub text: String,
    #[serde(default)]
    pub images: Vec<HashMap<String, String>>,
}

/// The gate's failure record, with the provider's error message.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobFailure {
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
    pub fn is_at_last_prompt(&self) -> bool {
        self.current_prompt.index + 1 == self.prompt_count
    }
}

impl JobInput {
    pub fn get_prompt(&self, index: usize) -> Prompt {
        match &self.first_prompt {
            Some(first_prompt) if index == 0 => first_prompt.clone(),
            _ => Prompt::from(self.prompts[index].clone()),
        }
    }

    /// Returns NAME if the prompt at `index` starts with `/NAME`, as in `_tryExecuteExtensionCommand`.
    pub fn get_command_name(&self, index: usize) -> Option<String> {
        Some(self.get_prompt(index).text.strip_prefix('/')?.split(' ').next()?.to_owned())
    }
}

impl From<String> for Prompt {
    fn from(text: String) -> Self {
        Self { text, images: Vec::new() }
    }
}

impl JobFailure {
    /// Returns the time from which the provider accepts a request again, if it named one.
    pub fn get_retry_at(&self) -> Option<Timestamp> {
        let delay = SignedDuration::try_from_secs_f64(self.retry_after_ms? / 1000.0);
        Some(delay.and_then(|delay| self.time.checked_add(delay)).unwrap_or(Timestamp::MAX))
    }
}
