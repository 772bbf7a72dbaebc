//! The policy of `--retries`: whether to make another attempt, when, and on which model.

use std::time::{Duration, Instant};

use super::info::TOO_MANY_REQUESTS;

const INITIAL_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_mins(1);
const PAYMENT_REQUIRED: u16 = 402;

/// Lowercase fragments of the messages for an exhausted quota. They cover Pi's
/// `_isNonRetryableProviderLimitError`, and Anthropic's 400 for an empty balance.
const USAGE_LIMIT_PHRASES: [&str; 8] = [
    "available balance",
    "billing",
    "credit balance",
    "out of budget",
    "quota",
    "usage limit",
    "usage_limit",
    "usagelimit",
];

/// How an attempt failed.
#[derive(Clone, Copy)]
pub struct AttemptFailure<'a> {
    pub is_transient: bool,
    pub status: Option<u16>,
    pub retry_after: Option<Duration>,
    pub message: &'a str,
    /// Whether the attempt had a successful response before it failed.
    pub has_progressed: bool,
}

impl AttemptFailure<'_> {
    /// Returns true for an exhausted quota, which Pi does not retry.
    pub fn is_usage_limit(&self) -> bool {
        let message = self.message.to_ascii_lowercase();
        let has_limit_status = matches!(self.status, Some(PAYMENT_REQUIRED | TOO_MANY_REQUESTS));
        let has_limit_phrase = USAGE_LIMIT_PHRASES.iter().any(|phrase| message.contains(phrase));
        !self.is_transient && (has_limit_status || has_limit_phrase)
    }
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Retry(Retry),
    /// Another attempt would fail in the same way.
    Permanent,
    /// `max_retries` consecutive retries have failed.
    RetriesExhausted,
    /// No model is available until `delay` has passed, which is more than `max_wait`.
    MaxWaitExceeded {
        delay: Duration,
    },
}

#[derive(Debug, PartialEq)]
pub struct Retry {
    /// Counts consecutive retries, from 1 to `max_retries`.
    pub number: u32,
    pub delay: Duration,
    /// 0 is the job's own model, and the fallback models follow.
    pub model_index: usize,
}

#[derive(Clone)]
struct ModelState {
    consecutive_failure_count: u32,
    /// `None` after a usage limit without a reset time.
    available_at: Option<Instant>,
}

pub struct Scheduler {
    max_retries: u32,
    max_wait: Duration,
    retry_count: u32,
    models: Vec<ModelState>,
    model_index: usize,
}

impl Scheduler {
    pub fn new(max_retries: u32, max_wait: Duration, fallback_count: usize, now: Instant) -> Self {
        let model = ModelState { consecutive_failure_count: 0, available_at: Some(now) };
        let models = vec![model; 1 + fallback_count];
        Self { max_retries, max_wait, retry_count: 0, models, model_index: 0 }
    }

    /// Decides what follows the `failure` of the latest attempt. `jitter` is random, in `0.0..1.0`.
    pub fn decide_retry(&mut self, failure: AttemptFailure, now: Instant, jitter: f64) -> Decision {
        if !failure.is_transient && !failure.is_usage_limit() {
            return Decision::Permanent;
        }
        self.record_failure(failure, now, jitter);
        let Some((model_index, delay)) = self.select_model(now) else {
            return Decision::Permanent;
        };
        if delay > self.max_wait {
            return Decision::MaxWaitExceeded { delay };
        }
        if self.retry_count == self.max_retries {
            return Decision::RetriesExhausted;
        }
        self.retry_count += 1;
        self.model_index = model_index;
        Decision::Retry(Retry { number: self.retry_count, delay, model_index })
    }

    fn record_failure(&mut self, failure: AttemptFailure, now: Instant, jitter: f64) {
        let model = &mut self.models[self.model_index];
        if failure.has_progressed {
            self.retry_count = 0;
            model.consecutive_failure_count = 0;
        }
        let backoff = get_backoff(model.consecutive_failure_count, jitter);
        model.consecutive_failure_count += 1;
        model.available_at = match failure.retry_after {
            // Jobs that were given the same reset time must not all retry at once. Only the
            // provider's own time can exceed `max_wait`.
            Some(retry_after) => {
                let delay = backoff.max(retry_after + INITIAL_BACKOFF.mul_f64(jitter));
                Some(now + delay.min(self.max_wait).max(retry_after))
            }
            None if failure.is_transient => Some(now + backoff.min(self.max_wait)),
            None => None,
        };
    }

    /// Returns the next model that is not backing off, or else the one that is available first,
    /// with the time until then.
    fn select_model(&self, now: Instant) -> Option<(usize, Duration)> {
        (1..=self.models.len())
            .map(|offset| (self.model_index + offset) % self.models.len())
            .filter_map(|index| Some((index, self.models[index].available_at? - now)))
            .min_by_key(|(_, delay)| *delay)
    }
}

/// Doubles with each earlier failure, up to `MAX_BACKOFF`, and varies by 25% in either direction.
fn get_backoff(earlier_failure_count: u32, jitter: f64) -> Duration {
    let backoff = INITIAL_BACKOFF * 2u32.saturating_pow(earlier_failure_count);
    backoff.min(MAX_BACKOFF).mul_f64(0.75 + jitter / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAX_WAIT: Duration = Duration::from_mins(10);
    const UNAVAILABLE: AttemptFailure = AttemptFailure {
        is_transient: true,
        status: Some(503),
        retry_after: None,
        message: "503",
        has_progressed: false,
    };
    const USAGE_LIMIT: AttemptFailure =
        AttemptFailure { is_transient: false, status: Some(429), ..UNAVAILABLE };

    /// Returns the decision after each of `failures`, on a clock that advances by each delay.
    fn run_scheduler(
        max_retries: u32,
        fallback_count: usize,
        failures: &[AttemptFailure],
    ) -> Vec<Decision> {
        let mut now = Instant::now();
        let mut scheduler = Scheduler::new(max_retries, MAX_WAIT, fallback_count, now);
        let decide_retry = |failure: &AttemptFailure| {
            let decision = scheduler.decide_retry(*failure, now, 0.5);
            if let Decision::Retry(retry) = &decision {
                now += retry.delay;
            }
            decision
        };
        failures.iter().map(decide_retry).collect()
    }

    fn expect_retry(number: u32, seconds: f64, model_index: usize) -> Decision {
        Decision::Retry(Retry { number, delay: Duration::from_secs_f64(seconds), model_index })
    }

    fn add_retry_after(failure: AttemptFailure, seconds: u64) -> AttemptFailure {
        AttemptFailure { retry_after: Some(Duration::from_secs(seconds)), ..failure }
    }

    #[test]
    fn backoff_doubles_up_to_a_minute_until_retries_are_exhausted() {
        let delays = [1.0, 2.0, 4.0, 8.0, 16.0, 32.0].into_iter().chain([60.0; 34]);
        let retries = (1..).zip(delays).map(|(number, delay)| expect_retry(number, delay, 0));
        let expected: Vec<_> = retries.chain([Decision::RetriesExhausted]).collect();
        assert_eq!(run_scheduler(40, 0, &[UNAVAILABLE; 41]), expected);
    }

    #[test]
    fn jitter_varies_the_backoff_by_a_quarter() {
        assert_eq!(get_backoff(2, 0.0), Duration::from_secs(3));
        assert_eq!(get_backoff(2, 1.0), Duration::from_secs(5));
    }

    #[test]
    fn successful_response_resets_the_count_and_the_backoff() {
        let after_success = AttemptFailure { has_progressed: true, ..UNAVAILABLE };
        assert_eq!(
            run_scheduler(2, 0, &[UNAVAILABLE, UNAVAILABLE, after_success]),
            [expect_retry(1, 1.0, 0), expect_retry(2, 2.0, 0), expect_retry(1, 1.0, 0)]
        );
    }

    #[test]
    fn retry_time_is_a_lower_bound_and_alone_can_exceed_max_wait() {
        let failures = [47, 0, 600, 601].map(|seconds| add_retry_after(USAGE_LIMIT, seconds));
        let exceeded = Decision::MaxWaitExceeded { delay: Duration::from_secs(601) };
        assert_eq!(
            run_scheduler(9, 0, &failures),
            [
                expect_retry(1, 47.5, 0),
                expect_retry(2, 2.0, 0),
                expect_retry(3, 600.0, 0),
                exceeded
            ]
        );
    }

    #[test]
    fn fallback_skips_models_that_are_backing_off() {
        let failures = [add_retry_after(USAGE_LIMIT, 18_000), UNAVAILABLE, USAGE_LIMIT];
        assert_eq!(
            run_scheduler(9, 2, &failures),
            [expect_retry(1, 0.0, 1), expect_retry(2, 0.0, 2), expect_retry(3, 1.0, 1)]
        );
    }

    #[test]
    fn authentication_error_and_limit_without_reset_are_permanent() {
        let unauthorized = AttemptFailure { status: Some(401), ..USAGE_LIMIT };
        assert_eq!(run_scheduler(9, 1, &[add_retry_after(unauthorized, 1)]), [Decision::Permanent]);
        assert_eq!(run_scheduler(9, 0, &[USAGE_LIMIT]), [Decision::Permanent]);
    }
}
