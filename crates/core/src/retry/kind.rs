//! Classifies a failed request by what can make a later request succeed.

use super::body::announces_reset_time;
use super::info::{RetryInfo, TOO_MANY_REQUESTS};

const PAYMENT_REQUIRED: u16 = 402;
const CONTENT_TOO_LARGE: u16 = 413;

/// Lowercase fragments of the messages for an exhausted quota. They cover Pi's
/// `_isNonRetryableProviderLimitError`, and Anthropic's 400 for an empty balance or extra usage.
const USAGE_LIMIT_PHRASES: [&str; 9] = [
    "available balance",
    "billing",
    "credit balance",
    "extra usage",
    "out of budget",
    "quota",
    "usage limit",
    "usage_limit",
    "usagelimit",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    /// Plain Pi would retry it.
    Transient,
    /// A usage limit with a retry time.
    TimedLimit,
    /// A usage limit whose message has a reset time without a time zone.
    ZonelessLimit,
    /// A usage limit that announces no reset.
    OpenEndedLimit,
    /// The same request would fail again. This includes an overflow.
    Permanent,
}

impl FailureKind {
    /// `is_transient` is Pi's verdict, and `message` its error message.
    pub fn classify(is_transient: bool, message: &str, info: &RetryInfo) -> Self {
        let message = message.to_ascii_lowercase();
        let is_limit = match info.status {
            Some(PAYMENT_REQUIRED | TOO_MANY_REQUESTS) => true,
            // Groq's message for an oversized request has a link to its billing page.
            Some(CONTENT_TOO_LARGE) => false,
            _ => USAGE_LIMIT_PHRASES.iter().any(|phrase| message.contains(phrase)),
        };
        let has_retry_time = info.retry_after.is_some();
        if is_limit && !has_retry_time && announces_reset_time(&message) {
            // Pi takes such a 429 for transient, but a backoff of seconds cannot outlast it.
            Self::ZonelessLimit
        } else if is_transient {
            Self::Transient
        } else if is_limit && has_retry_time {
            Self::TimedLimit
        } else if is_limit {
            Self::OpenEndedLimit
        } else {
            Self::Permanent
        }
    }

    /// Returns true if the same request can succeed later, without any action by the user.
    pub fn is_retryable(self) -> bool {
        matches!(self, Self::Transient | Self::TimedLimit | Self::ZonelessLimit)
    }
}

#[cfg(test)]
mod tests {
    use super::FailureKind::*;
    use super::*;
    use crate::retry::info::parse_retry_info;

    #[test]
    fn messages_are_classified_by_status_phrase_and_reset_time() {
        for (is_transient, message, expected) in [
            (true, "503 Service Unavailable", Transient),
            (true, "429 Too Many Requests", Transient),
            (true, "503 The connection was reset at 10:00", Transient),
            (false, "401 Invalid key", Permanent),
            (false, "413 Request too large. Upgrade at https://example.com/billing", Permanent),
            (false, "429 Try again in 2s. Upgrade at https://example.com/billing", TimedLimit),
            (false, "429 Check your billing details. Please retry in 23.5s.", TimedLimit),
            (false, "429 You exceeded your current quota", OpenEndedLimit),
            (false, "402 Payment Required", OpenEndedLimit),
            (false, "400 You're out of extra usage. Add more and keep going.", OpenEndedLimit),
            (true, "429 Usage limit reached. It will reset at 2027-01-08 18:00:00", ZonelessLimit),
            (false, "429 Quota used up. It resets on 2027-02-01.", ZonelessLimit),
            (false, "429 Quota used up. It resets at 2027-02-01T00:00:00Z.", TimedLimit),
            (false, "429 Quota used up. Reset it at https://example.com", OpenEndedLimit),
        ] {
            let info = parse_retry_info(message, &[]);
            assert_eq!(FailureKind::classify(is_transient, message, &info), expected, "{message}");
        }
    }
}
