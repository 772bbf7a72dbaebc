//! The line that `--retries` prints for each decision. The caller escapes it.

use std::time::Duration;

use jiff::Timestamp;

use super::duration::format_duration;
use super::kind::FailureKind;
use super::schedule::{Decision, Failure, Scheduler};

/// The number of characters that a line keeps of an error message.
const MAX_MESSAGE_LENGTH: usize = 100;

/// Describes `failure` by its `status`, or else by its `message`, and then `decision`.
pub fn format_retry_line(
    scheduler: &Scheduler,
    failure: Failure,
    status: Option<u16>,
    message: &str,
    decision: &Decision,
) -> String {
    let cause = match (failure.kind, status) {
        (FailureKind::Transient | FailureKind::Permanent, Some(status)) => format!("HTTP {status}"),
        (FailureKind::Transient | FailureKind::Permanent, None) => {
            message.chars().take(MAX_MESSAGE_LENGTH).collect()
        }
        _ => "usage limit".to_owned(),
    };
    let max_retries = scheduler.options.max_retries;
    let consequence = match decision {
        Decision::Send { model, delay } => {
            let target = format_target(failure.model, model, *delay);
            format!("retry {} of {max_retries} {target}", scheduler.retry_count)
        }
        Decision::NoModelAvailable if failure.kind == FailureKind::ZonelessLimit => {
            "its reset time has no time zone".to_owned()
        }
        Decision::NoModelAvailable => "a retry would not help".to_owned(),
        Decision::RetriesExhausted => format!("--retries {max_retries} is exhausted"),
        Decision::MaxWaitExceeded { delay } => format_excessive_wait(*delay),
    };
    format!("{} failed ({cause}); {consequence}", failure.model)
}

/// Describes the `decision` at the start of an attempt whose `primary_model` is backing off.
pub fn format_start_line(primary_model: &str, decision: &Decision) -> String {
    let consequence = match decision {
        Decision::Send { model, delay } => {
            format!("starting {}", format_target(primary_model, model, *delay))
        }
        Decision::MaxWaitExceeded { delay } => format_excessive_wait(*delay),
        Decision::NoModelAvailable | Decision::RetriesExhausted => {
            unreachable!("no request has failed in this process")
        }
    };
    format!("the retry time of {primary_model} has not passed; {consequence}")
}

fn format_target(previous_model: &str, model: &str, delay: Duration) -> String {
    let time =
        if delay.is_zero() { "now".into() } else { format!("in {}", format_duration(delay)) };
    if model == previous_model { time } else { format!("on {model} {time}") }
}

fn format_excessive_wait(delay: Duration) -> String {
    // The timestamp is truncated to seconds, and must not be earlier than the provider's time.
    let retry_time = Timestamp::now().checked_add(delay + Duration::from_secs(1));
    let retry_time = retry_time.unwrap_or(Timestamp::MAX);
    format!("a wait of {} exceeds --max-wait, so retry at {retry_time:.0}", format_duration(delay))
}
