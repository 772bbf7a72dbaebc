//! The HTTP status and the retry time of a failed request.

use std::time::Duration;

use super::body::{get_delay_in_message, get_usage_limit_reset};
use super::headers::{Headers, get_rate_limit_reset, get_retry_after, get_server_time};

pub(super) const TOO_MANY_REQUESTS: u16 = 429;

/// An HTTP response, or an error frame on a WebSocket.
pub struct Response {
    pub status: Option<u16>,
    pub headers: Headers,
    pub body: String,
}

pub struct RetryInfo {
    pub status: Option<u16>,
    pub retry_after: Option<Duration>,
}

/// `message` is Pi's error message. `responses` were observed for the request, the latest first.
pub fn parse_retry_info(message: &str, responses: &[Response]) -> RetryInfo {
    // A stream that was cut short began with a 200, which says nothing about the failure.
    let status = parse_status(message).or_else(|| responses.first()?.status.filter(is_error));
    // Only the latest matching response counts: with `retry.provider.maxRetries` there are several.
    let response = responses.iter().find(|response| response.status == status);
    let retry_after = response
        .and_then(get_stated_delay)
        .or_else(|| get_delay_in_message(message))
        // This is the time to a full refill, which can be much longer than one request needs.
        .or_else(|| response.and_then(get_refill_delay));
    RetryInfo { status, retry_after }
}

/// Pi's providers start a message with "503 …" or "OpenAI API error (503): …".
fn parse_status(message: &str) -> Option<u16> {
    let is_label =
        |character: char| character.is_ascii_alphanumeric() || "_ .-".contains(character);
    let after_label = message.trim_start_matches(is_label).strip_prefix('(');
    after_label.into_iter().chain([message]).find_map(|text| {
        let digits = text.split([' ', ':', ')']).next()?;
        digits.parse().ok().filter(is_error)
    })
}

fn is_error(status: &u16) -> bool {
    (400..600).contains(status)
}

/// `Retry-After` can be shorter than a usage limit, and then leads to the same error again.
fn get_stated_delay(Response { headers, body, .. }: &Response) -> Option<Duration> {
    let server_time = get_server_time(headers);
    get_retry_after(headers, server_time).max(get_usage_limit_reset(body, server_time))
}

/// Every response has rate limit headers, but they explain only a 429.
fn get_refill_delay(Response { status, headers, .. }: &Response) -> Option<Duration> {
    get_rate_limit_reset(headers, get_server_time(headers))
        .filter(|_| *status == Some(TOO_MANY_REQUESTS))
}
