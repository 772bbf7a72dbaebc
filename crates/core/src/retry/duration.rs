//! Durations as text, for `--max-wait`, rate limit headers and the countdown.

use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};

/// Parses a duration with units, such as `90s`, `2m59.56s` or `1d`, or a number of seconds.
pub fn parse_duration(text: &str) -> Option<Duration> {
    if let Ok(seconds) = text.parse() {
        return convert_seconds(seconds);
    }
    let span: Span = text.parse().ok()?;
    span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}

/// Formats `duration` as `1.2s` below ten seconds, and otherwise in whole seconds, as `4h 59m 3s`.
pub fn format_duration(duration: Duration) -> String {
    if duration < Duration::from_secs(10) {
        return format!("{}s", (duration.as_secs_f64() * 10.0).round() / 10.0);
    }
    format!("{:#}", SignedDuration::from_secs(duration.as_secs_f64().ceil() as i64))
}

/// Returns `None` if `seconds` is negative, not finite, or over 100 years, so that the result can
/// be added to any clock.
pub(super) fn convert_seconds(seconds: f64) -> Option<Duration> {
    const MAX_DURATION: Duration = Duration::from_hours(100 * 365 * 24);
    Duration::try_from_secs_f64(seconds).ok().filter(|duration| *duration <= MAX_DURATION)
}

/// Returns the time from `now` to `deadline`, which is zero if `deadline` has passed.
pub(super) fn get_time_until(deadline: Timestamp, now: Timestamp) -> Duration {
    deadline.duration_since(now).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_parse_with_and_without_units() {
        let rows = [("90s", 90.0), ("5h", 18_000.0), ("1d", 86_400.0), ("6m0s", 360.0)];
        for (text, seconds) in rows.into_iter().chain([("20ms", 0.02), ("1.5", 1.5), ("0", 0.0)]) {
            assert_eq!(parse_duration(text), Some(Duration::from_secs_f64(seconds)), "{text}");
        }
    }

    #[test]
    fn negative_unbounded_and_malformed_durations_are_rejected() {
        for text in ["", "-1", "-5s", "inf", "NaN", "1e300", "soon", "1mo"] {
            assert_eq!(parse_duration(text), None, "{text}");
        }
    }

    #[test]
    fn long_durations_are_rounded_up_to_seconds() {
        assert_eq!(format_duration(Duration::from_millis(1240)), "1.2s");
        assert_eq!(format_duration(Duration::from_secs(5)), "5s");
        assert_eq!(format_duration(Duration::from_millis(3_661_001)), "1h 1m 2s");
    }
}
