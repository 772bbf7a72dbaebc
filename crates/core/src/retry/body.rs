//! The retry time in the body of an error response, and in the error message that Pi makes of it.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

use super::duration::{convert_seconds, get_time_until, parse_duration};

/// Pi rounds Codex's reset time to the nearest minute, so the reset can be this much later.
const CODEX_ROUNDING_ERROR: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
struct CodexBody {
    error: CodexError,
}

#[derive(Deserialize)]
struct CodexError {
    resets_in_seconds: Option<f64>,
    /// A Unix time in seconds.
    resets_at: Option<f64>,
}

/// Reads the reset time of a Codex usage limit from an HTTP body or a WebSocket frame.
pub fn get_usage_limit_reset(body: &str, server_time: Timestamp) -> Option<Duration> {
    let CodexBody { error } = serde_json::from_str(body).ok()?;
    error.resets_in_seconds.and_then(convert_seconds).or_else(|| {
        let deadline = Timestamp::from_second(error.resets_at?.ceil() as i64).ok()?;
        Some(get_time_until(deadline, server_time))
    })
}

/// Finds a delay in `message`, which is all there is if the response was not observed.
pub fn get_delay_in_message(message: &str) -> Option<Duration> {
    let message = message.to_ascii_lowercase();
    // Google's `RetryInfo`, in JSON that Pi may have quoted once more.
    if let Some((_, rest)) = message.split_once("\"retrydelay") {
        return parse_leading_duration(rest.trim_start_matches(['\\', '"', ':', ' ']));
    }
    // OpenAI's "Please try again in 1.5s.", and Pi's "Try again in ~12 min." for Codex.
    let (_, rest) = message.split_once("try again in ")?;
    match rest.strip_prefix('~') {
        Some(rounded) => Some(parse_leading_duration(rounded)? + CODEX_ROUNDING_ERROR),
        None => parse_leading_duration(rest),
    }
}

/// Parses the duration at the start of `text`, whose unit may be a separate word.
fn parse_leading_duration(text: &str) -> Option<Duration> {
    let is_separator = |character: char| !character.is_ascii_alphanumeric() && character != '.';
    let mut words = text.split(is_separator).map(|word| word.trim_end_matches('.'));
    let first_word = words.next()?;
    if first_word.ends_with(|character: char| character.is_ascii_digit()) {
        return parse_duration(&format!("{first_word} {}", words.next()?));
    }
    parse_duration(first_word)
}
