//! The retry time in the body of an error response, and in the error message that Pi makes of it.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

use super::duration::{convert_seconds, get_time_until, parse_duration};

/// Pi rounds Codex's reset time to the nearest minute, so the reset can be this much later.
const CODEX_ROUNDING_ERROR: Duration = Duration::from_secs(30);

/// Each is followed by a duration, as in "retry after 50 seconds" or "reset after 1h5m".
const DELAY_PHRASES: [&str; 7] = [
    "try again in ",
    "retry in ",
    "retry after ",
    "reset in ",
    "resets in ",
    "reset after ",
    "resets after ",
];

/// Each is followed by a date or a time of day.
const RESET_TIME_PHRASES: [&str; 4] = ["reset at ", "resets at ", "reset on ", "resets on "];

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
    let parse_delay = |text: &str| match text.strip_prefix('~') {
        // Pi's "Try again in ~12 min." for Codex.
        Some(rounded) => Some(parse_leading_duration(rounded)? + CODEX_ROUNDING_ERROR),
        None => parse_leading_duration(text),
    };
    let parse_reset_time = |text: &str| {
        let word = text.split([' ', '"', '\\']).next()?.trim_end_matches(['.', ',']);
        Some(get_time_until(word.parse().ok()?, Timestamp::now()))
    };
    iter_text_after(&message, &DELAY_PHRASES)
        .find_map(parse_delay)
        .or_else(|| iter_text_after(&message, &RESET_TIME_PHRASES).find_map(parse_reset_time))
}

/// Returns true if the lowercase `message` gives a date or a time of day for a reset.
pub fn announces_reset_time(message: &str) -> bool {
    iter_text_after(message, &RESET_TIME_PHRASES)
        .any(|text| text.starts_with(|character: char| character.is_ascii_digit()))
}

/// Yields the rest of `message` after each of `phrases` that it contains.
fn iter_text_after<'a>(message: &'a str, phrases: &[&str]) -> impl Iterator<Item = &'a str> {
    phrases.iter().filter_map(move |phrase| Some(message.split_once(phrase)?.1))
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
