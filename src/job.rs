//! The bindings for print and JSON mode: an attempt of a job, and the exit statuses.

use std::collections::HashMap;
use std::ffi::OsString;

use napi::Result;
use napi_derive::napi;
use pi_retry_control_core::error::{self, Error, status};
use pi_retry_control_core::job::{self, Attempt};
use pi_retry_control_core::pi::arguments::{Positional, parse_arguments};

use crate::boundary::{ErrorCode, run_binding};

/// The text of the prompt that `run` inserts where Pi has no event.
#[napi]
pub const CHECKPOINT: &str = job::CHECKPOINT;

#[napi]
pub const EXIT_FAILURE: u8 = status::FAILURE;

#[napi]
pub const EXIT_TRANSIENT: u8 = status::TRANSIENT;

/// Returns the exit status for an error with `code` inside Pi.
#[napi(catch_unwind)]
pub fn get_error_status(code: String) -> u8 {
    status::get_status_for_code(&code).unwrap_or(status::FAILURE)
}

/// Returns the prompts and the `@file` names in `args`, for comparison with Pi's parser.
#[napi(catch_unwind)]
pub fn parse_pi_arguments(args: Vec<String>) -> (Vec<String>, Vec<String>) {
    let args: Vec<OsString> = args.into_iter().map(OsString::from).collect();
    let parsed = parse_arguments(&args);
    let get_text = |item: &Positional| item.text.to_string_lossy().into_owned();
    [parsed.prompts, parsed.files].map(|list| list.iter().map(get_text).collect()).into()
}

#[napi(object)]
pub struct Prompt {
    pub text: String,
    pub images: Vec<HashMap<String, String>>,
}

#[napi(object)]
pub struct SessionPosition {
    pub session_file: String,
    pub last_entry_id: Option<String>,
}

#[napi(discriminant_case = "camelCase")]
pub enum InputAction {
    Skip,
    Send { prompt: Prompt },
    ContinueTurn { replay: Option<Prompt>, previous_entry_id: Option<String> },
}

#[napi(object)]
pub struct AttemptReport {
    pub exit_status: u8,
    pub is_exiting: bool,
    pub is_answered: bool,
    pub has_shut_down: bool,
    pub has_run: bool,
    pub position: SessionPosition,
}

/// Has the job's lock until `release`. The core's `Attempt` documents the methods.
#[napi]
pub struct JobAttempt(Option<Attempt>);

#[napi]
impl JobAttempt {
    #[napi(constructor, catch_unwind)]
    pub fn new(job_variable: String) -> Result<Self, ErrorCode> {
        run_binding("JobAttempt", || Ok(Self(Some(Attempt::read_plan(&job_variable)?))))
    }

    #[napi(catch_unwind)]
    pub fn start_session(&mut self, position: SessionPosition) -> Result<(), ErrorCode> {
        self.update(|attempt| attempt.start_session(&position.into()))
    }

    #[napi(catch_unwind)]
    pub fn handle_input(
        &mut self,
        event: Prompt,
        extension_commands: Vec<String>,
        position: SessionPosition,
    ) -> Result<InputAction, ErrorCode> {
        let event = job::Prompt { text: event.text, images: event.images };
        let action =
            self.update(|it| it.handle_input(event, &extension_commands, &position.into()))?;
        let convert_prompt = |job::Prompt { text, images }| Prompt { text, images };
        Ok(match action {
            job::InputAction::Skip => InputAction::Skip,
            job::InputAction::Send(prompt) => InputAction::Send { prompt: convert_prompt(prompt) },
            job::InputAction::ContinueTurn { replay, previous_entry_id } => {
                InputAction::ContinueTurn { replay: replay.map(convert_prompt), previous_entry_id }
            }
        })
    }

    #[napi(catch_unwind)]
    pub fn confirm_turn(&mut self) {
        self.0.iter_mut().for_each(Attempt::confirm_turn);
    }

    #[napi(catch_unwind)]
    pub fn count_user_message(&mut self) -> Result<(), ErrorCode> {
        self.update(Attempt::count_user_message)
    }

    /// `json` is a failure record with its `error`, whose other keys the job only stores.
    #[napi(catch_unwind)]
    pub fn set_failure(&mut self, json: Option<String>) -> Result<(), ErrorCode> {
        let create_error =
            |_| Error::InvalidArgument { name: "json".into(), expected: "a failure" };
        let failure = json.as_deref().map(serde_json::from_str).transpose().map_err(create_error);
        self.update(|attempt| attempt.set_failure(failure?))
    }

    #[napi(catch_unwind)]
    pub fn start_tool(&mut self, position: SessionPosition) -> Result<(String, String), ErrorCode> {
        let (name, value) = self.update(|attempt| attempt.start_tool(&position.into()))?;
        Ok((name.to_owned(), value))
    }

    #[napi(catch_unwind)]
    pub fn end_tool(&mut self) -> Result<(), ErrorCode> {
        self.update(Attempt::end_tool)
    }

    #[napi(catch_unwind)]
    pub fn record_outcome(&mut self, report: AttemptReport) -> Result<(), ErrorCode> {
        self.update(|attempt| {
            attempt.record_outcome(&job::AttemptReport {
                exit_status: report.exit_status,
                is_exiting: report.is_exiting,
                is_answered: report.is_answered,
                has_shut_down: report.has_shut_down,
                has_run: report.has_run,
                position: report.position.into(),
            })
        })
    }

    #[napi(catch_unwind)]
    pub fn get_id(&self) -> Option<String> {
        Some(self.0.as_ref()?.plan.record.id.clone())
    }

    #[napi(catch_unwind)]
    pub fn get_continue_notice(&self) -> Option<String> {
        self.0.as_ref()?.get_continue_notice()
    }

    #[napi(catch_unwind)]
    pub fn release(&mut self) {
        self.0 = None;
    }

    fn update<T>(
        &mut self,
        body: impl FnOnce(&mut Attempt) -> error::Result<T>,
    ) -> Result<T, ErrorCode> {
        run_binding("JobAttempt", || {
            body(self.0.as_mut().expect("Pi emits no event after its exit"))
        })
    }
}

impl From<SessionPosition> for job::SessionPosition {
    fn from(SessionPosition { session_file, last_entry_id }: SessionPosition) -> Self {
        Self { session_file, last_entry_id }
    }
}
