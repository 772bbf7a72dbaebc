//! The binding that reads a provider's retry time.

use std::collections::HashMap;

use napi_derive::napi;
use pi_retry_control_core::retry::info::{self, Response};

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

/// `message` is Pi's error message. `responses` were observed for the request, the latest first.
#[napi(catch_unwind)]
pub fn parse_retry_info(message: String, responses: Vec<ProviderResponse>) -> RetryInfo {
    let responses: Vec<_> = responses.into_iter().map(convert_response).collect();
    let info = info::parse_retry_info(&message, &responses);
    let retry_after_ms = info.retry_after.map(|delay| delay.as_micros().div_ceil(1000) as f64);
    RetryInfo { status: info.status, retry_after_ms }
}

fn convert_response(ProviderResponse { status, headers, body }: ProviderResponse) -> Response {
    Response {
        status: status.and_then(|status| status.try_into().ok()),
        headers: headers.into_iter().map(|(name, value)| (name.to_lowercase(), value)).collect(),
        body: body.unwrap_or_default(),
    }
}
