//! The bindings that describe a failed request: its retry time and its kind.

use std::collections::HashMap;
use std::time::Duration;

use napi_derive::napi;
use pi_retry_control_core::retry::duration;
use pi_retry_control_core::retry::info::{self, Response};
use pi_retry_control_core::retry::kind::FailureKind;

/// An HTTP response, or an error frame on a WebSocket.
#[napi(object)]
pub struct ProviderResponse {
    pub status: Option<u32>,
    /// Values by header name, in any case.
    pub headers: HashMap<String, String>,
    pub body: Option<String>,
}

#[napi(object)]
pub struct RetryInfo {
    pub status: Option<u16>,
    pub retry_after_ms: Option<f64>,
}

/// The fields of a failure that determine its kind.
#[napi(object, object_to_js = false)]
pub struct FailureDetails {
    pub transient: bool,
    pub status: Option<u16>,
    pub retry_after_ms: Option<f64>,
    pub error: String,
}

#[napi(object, object_from_js = false)]
pub struct FailureClass {
    /// Whether it is neither transient nor a usage limit.
    pub is_permanent: bool,
    /// Whether a later request can succeed: the failure is transient, or a limit that resets.
    pub is_retryable: bool,
}

impl FailureDetails {
    pub fn get_retry_after(&self) -> Option<Duration> {
        self.retry_after_ms.map(convert_milliseconds)
    }

    pub fn get_kind(&self) -> FailureKind {
        let info = info::RetryInfo { status: self.status, retry_after: self.get_retry_after() };
        FailureKind::classify(self.transient, &self.error, &info)
    }
}

/// `message` is Pi's error message. `responses` were observed for the request, the latest first.
#[napi(catch_unwind)]
pub fn parse_retry_info(message: String, responses: Vec<ProviderResponse>) -> RetryInfo {
    let responses: Vec<_> = responses.into_iter().map(convert_response).collect();
    let info = info::parse_retry_info(&message, &responses);
    RetryInfo { status: info.status, retry_after_ms: info.retry_after.map(count_milliseconds) }
}

#[napi(catch_unwind)]
pub fn classify_failure(failure: FailureDetails) -> FailureClass {
    let kind = failure.get_kind();
    FailureClass { is_permanent: kind == FailureKind::Permanent, is_retryable: kind.is_retryable() }
}

/// Returns `1.2s` below ten seconds, and otherwise whole seconds, as in `4h 59m 3s`.
#[napi(catch_unwind)]
pub fn format_duration(milliseconds: f64) -> String {
    duration::format_duration(convert_milliseconds(milliseconds))
}

/// Rounds up, so that a wait is never too short.
pub fn count_milliseconds(duration: Duration) -> f64 {
    duration.as_micros().div_ceil(1000) as f64
}

fn convert_milliseconds(count: f64) -> Duration {
    Duration::from_millis(count as u64)
}

fn convert_response(ProviderResponse { status, headers, body }: ProviderResponse) -> Response {
    Response {
        status: status.and_then(|status| status.try_into().ok()),
        headers: headers.into_iter().map(|(name, value)| (name.to_lowercase(), value)).collect(),
        body: body.unwrap_or_default(),
    }
}
