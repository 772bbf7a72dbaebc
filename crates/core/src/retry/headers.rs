//! The retry time in the headers of an HTTP response.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;

use super::duration::{convert_seconds, get_time_until, parse_duration};

/// Header values by lowercase name.
pub type Headers = HashMap<String, String>;

/// A numeric reset header is a Unix time from this value on, and below it a number of seconds.
const MIN_UNIX_SECONDS: f64 = 1e9;
/// From this value on, it is a Unix time in milliseconds, as OpenRouter sends.
const MIN_UNIX_MILLISECONDS: f64 = 1e12;

/// Returns the `Date` header, to which a server's deadlines refer, or else the local time.
pub fn get_server_time(headers: &Headers) -> Timestamp {
    headers.get("date").and_then(|date| parse_http_date(date)).unwrap_or_else(Timestamp::now)
}

/// Reads `retry-after-ms`, or else `Retry-After`, which contains seconds or an HTTP date.
pub fn get_retry_after(headers: &Headers, server_time: Timestamp) -> Option<Duration> {
    let milliseconds = headers.get("retry-after-ms").and_then(|value| value.parse::<f64>().ok());
    if let Some(delay) = milliseconds.and_then(|count| convert_seconds(count / 1000.0)) {
        return Some(delay);
    }
    let value = headers.get("retry-after")?;
    match value.parse() {
        Ok(seconds) => convert_seconds(seconds),
        Err(_) => Some(get_time_until(parse_http_date(value)?, server_time)),
    }
}

/// Returns the time until every exhausted rate limit has reset.
pub fn get_rate_limit_reset(headers: &Headers, server_time: Timestamp) -> Option<Duration> {
    headers
        .iter()
        .filter(|(name, _)| is_exhausted_limit_reset(name, headers))
        .filter_map(|(_, value)| parse_reset(value, server_time))
        .max()
}

/// Returns true if `name` is a reset header whose limit has nothing remaining.
fn is_exhausted_limit_reset(name: &str, headers: &Headers) -> bool {
    let get_related = |field| headers.get(&name.replace("reset", field)).map(String::as_str);
    // An Anthropic subscription has a status for each window, and this summary of all of them.
    if name == "anthropic-ratelimit-unified-reset" {
        return get_related("status") == Some("rejected");
    }
    let is_reset = name.starts_with("x-ratelimit-reset")
        || (name.starts_with("anthropic-ratelimit-") && name.ends_with("-reset"));
    let remaining = get_related("remaining").and_then(|value| value.parse::<f64>().ok());
    // Azure sends -1 for a limit that it does not track.
    is_reset && remaining == Some(0.0)
}

/// Parses a duration, a Unix time or an RFC 3339 timestamp.
fn parse_reset(value: &str, server_time: Timestamp) -> Option<Duration> {
    let deadline = match value.parse::<f64>() {
        Ok(number @ MIN_UNIX_MILLISECONDS..) => Timestamp::from_millisecond(number as i64),
        Ok(number @ MIN_UNIX_SECONDS..) => Timestamp::from_millisecond((number * 1000.0) as i64),
        _ => value.parse(),
    };
    deadline.ok().map(|it| get_time_until(it, server_time)).or_else(|| parse_duration(value))
}

/// Accepts the three formats of RFC 9110: IMF-fixdate, RFC 850 and asctime.
fn parse_http_date(value: &str) -> Option<Timestamp> {
    httpdate::parse_http_date(value).ok()?.try_into().ok()
}
