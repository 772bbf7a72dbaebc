//! The bindings for `--retries`: its policy, and the seat's default model.

use jiff::Timestamp;
use napi::Result;
use napi_derive::napi;
use pi_retry_control_core::commands::default_model;
use pi_retry_control_core::error::Error;
use pi_retry_control_core::node::path::AbsolutePath;
use pi_retry_control_core::retry::log::{format_retry_line, format_start_line};
use pi_retry_control_core::retry::schedule::{Decision, Failure, Scheduler};
use pi_retry_control_core::seat::variables::RETRIES;

use crate::boundary::{ErrorCode, run_binding};
use crate::retry::{FailureDetails, count_milliseconds};

#[napi(object, object_from_js = false)]
pub struct RetryDecision {
    /// Describes the decision. It is not escaped.
    pub line: String,
    /// Absent if no request is to be sent.
    pub request: Option<NextRequest>,
}

#[napi(object, object_from_js = false)]
pub struct NextRequest {
    pub model: String,
    pub delay_ms: f64,
}

/// Models are named `provider/id`. In `models`, the primary model precedes the usable fallbacks.
#[napi]
pub struct RetryScheduler(Scheduler);

#[napi]
impl RetryScheduler {
    /// `options` is the value of the retries variable.
    #[napi(constructor, catch_unwind)]
    pub fn new(options: String) -> Result<Self, ErrorCode> {
        run_binding("RetryScheduler", || {
            let options = serde_json::from_str(&options).map_err(|_| Error::InvalidArgument {
                name: RETRIES.get_name().into(),
                expected: "the JSON object that run sets",
            })?;
            Ok(Self(Scheduler::new(options)))
        })
    }

    /// The values of `--fallback-model`.
    #[napi(getter, js_name = "fallbackModels")]
    pub fn get_fallback_models(&self) -> Vec<String> {
        self.0.options.fallback_models.clone()
    }

    #[napi(getter, js_name = "jobId")]
    pub fn get_job_id(&self) -> Option<&str> {
        self.0.options.job_id.as_deref()
    }

    #[napi(catch_unwind)]
    pub fn is_backing_off(&self, model: String) -> bool {
        self.0.is_backing_off(&model, Timestamp::now())
    }

    /// Decides on the first request of this process, if the primary model is backing off.
    #[napi(catch_unwind)]
    pub fn decide_start(&self, models: Vec<String>) -> RetryDecision {
        let decision = self.0.decide_start(&models, Timestamp::now());
        convert_decision(format_start_line(&models[0], &decision), decision)
    }

    /// `hasProgressed` is whether Pi has kept a response since the previous failure.
    #[napi(catch_unwind)]
    pub fn decide_retry(
        &mut self,
        model: String,
        details: FailureDetails,
        has_progressed: bool,
        models: Vec<String>,
    ) -> RetryDecision {
        let (kind, retry_after) = (details.get_kind(), details.get_retry_after());
        let failure = Failure { model: &model, kind, retry_after, has_progressed };
        let decision = self.0.decide_retry(failure, &models, Timestamp::now(), fastrand::f64());
        let line = format_retry_line(&self.0, failure, details.status, &details.error, &decision);
        convert_decision(line, decision)
    }
}

fn convert_decision(line: String, decision: Decision) -> RetryDecision {
    let request = match decision {
        Decision::Send { model, delay } => {
            Some(NextRequest { model, delay_ms: count_milliseconds(delay) })
        }
        _ => None,
    };
    RetryDecision { line, request }
}

/// The default model and thinking level in a seat's settings, before a change of model.
#[napi]
pub struct DefaultModel(Option<default_model::DefaultModel>);

#[napi]
impl DefaultModel {
    #[napi(constructor, catch_unwind)]
    pub fn new(seat_dir: String) -> Result<Self, ErrorCode> {
        run_binding("DefaultModel", || {
            let seat_dir = AbsolutePath::parse_named_path(&seat_dir, "seatDir")?;
            Ok(Self(Some(default_model::DefaultModel::read(&seat_dir)?)))
        })
    }

    /// Must be called, because it also releases a lock.
    #[napi(catch_unwind)]
    pub fn restore(&mut self) -> Result<(), ErrorCode> {
        run_binding("restore", || {
            self.0.take().map_or(Ok(()), default_model::DefaultModel::restore)
        })
    }
}
