//! The binding for one attempt of a job.

use std::ffi::OsString;

use napi::Result;
use napi::bindgen_prelude::Unknown;
use napi_derive::napi;
use pi_retry_control_core::error::{self, Error};
use pi_retry_control_core::job::{self, Attempt};
use pi_retry_control_core::pi::arguments::parse_arguments;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::args::JsEnv;
use crate::boundary::{ErrorCode, run_binding};

/// Has the job's lock from its construction until `finish`.
#[napi]
pub struct JobAttempt(Option<Attempt>);

#[napi]
impl JobAttempt {
    #[napi(constructor, catch_unwind)]
    pub fn new(
        job_variable: String,
        pi_args: Vec<String>,
        snapshot_json: String,
        #[napi(ts_arg_type = "Env")] env: Unknown,
    ) -> Result<Self, ErrorCode> {
        run_binding("JobAttempt", || {
            let pi_args = pi_args.into_iter().map(OsString::from).collect();
            let snapshot = serde_json::from_str(&snapshot_json)
                .map_err(|_| create_type_error("snapshotJson"))?;
            let attempt = Attempt::new(&job_variable, pi_args, snapshot, &JsEnv::new(env)?)?;
            Ok(Self(Some(attempt)))
        })
    }

    /// Returns the text of the prompt that `run` inserts before a command.
    #[napi]
    pub fn get_checkpoint() -> &'static str {
        job::CHECKPOINT
    }

    /// Returns true if an error with `code` exits with status 2.
    #[napi]
    pub fn is_usage_code(code: String) -> bool {
        job::is_usage_code(&code)
    }

    /// Returns the prompts and the `@file` names in `args`, for comparison with Pi's parser.
    #[napi(catch_unwind)]
    pub fn parse_arguments(args: Vec<String>) -> (Vec<String>, Vec<String>) {
        let args: Vec<OsString> = args.into_iter().map(OsString::from).collect();
        let parsed = parse_arguments(&args);
        [parsed.prompts, parsed.files]
            .map(|list| list.iter().map(|item| item.text.to_string_lossy().into_owned()).collect())
            .into()
    }

    #[napi(catch_unwind, ts_return_type = "unknown")]
    pub fn handle_input(
        &mut self,
        #[napi(ts_arg_type = "object")] prompt: Value,
        #[napi(ts_arg_type = "object")] position: Value,
    ) -> Result<Value, ErrorCode> {
        run_binding("handleInput", || {
            let (prompt, position) =
                (deserialize(prompt, "prompt")?, deserialize(position, "position")?);
            Ok(json!(self.get_attempt().handle_input(prompt, &position)?))
        })
    }

    #[napi(catch_unwind)]
    pub fn start_run(
        &mut self,
        #[napi(ts_arg_type = "object")] position: Value,
    ) -> Result<(), ErrorCode> {
        run_binding("startRun", || {
            self.get_attempt().start_run(&deserialize(position, "position")?)
        })
    }

    #[napi(catch_unwind)]
    pub fn count_user_message(&mut self) -> Result<(), ErrorCode> {
        run_binding("countUserMessage", || self.get_attempt().count_user_message())
    }

    #[napi(catch_unwind)]
    pub fn detect_saved_turn(
        &mut self,
        #[napi(ts_arg_type = "object")] position: Value,
    ) -> Result<(), ErrorCode> {
        run_binding("detectSavedTurn", || {
            self.get_attempt().detect_saved_turn(&deserialize(position, "position")?)
        })
    }

    #[napi(catch_unwind)]
    pub fn take_notices(&mut self) -> Vec<String> {
        self.0.as_mut().map(Attempt::take_notices).unwrap_or_default()
    }

    #[napi(catch_unwind)]
    pub fn finish(
        &mut self,
        #[napi(ts_arg_type = "object")] report: Value,
    ) -> Result<(), ErrorCode> {
        run_binding("finish", || {
            self.0.take().map_or(Ok(()), |attempt| attempt.finish(deserialize(report, "report")?))
        })
    }

    fn get_attempt(&mut self) -> &mut Attempt {
        self.0.as_mut().expect("`finish` runs in the exit handler, after which Pi emits no event")
    }
}

fn deserialize<T: DeserializeOwned>(value: Value, name: &str) -> error::Result<T> {
    serde_json::from_value(value).map_err(|_| create_type_error(name))
}

fn create_type_error(name: &str) -> Error {
    Error::InvalidArgument { name: name.into(), expected: "of the declared type" }
}
