//! The policy of `--retries`: whether to send another request, when, and on which model.
//!
//! Times are from the wall clock, which unlike the monotonic clock advances during a suspend.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;

use super::duration::get_time_until;
use super::kind::FailureKind;
use super::options::{RetryOptions, RetryTime};

const INITIAL_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_mins(1);

#[derive(Clone, Copy)]
pub struct Failure<'a> {
    /// The selected model, as `provider/id`.
    pub model: &'a str,
    pub kind: FailureKind,
    pub retry_after: Option<Duration>,
    /// False if the previous request failed too, or if Pi discarded its response.
    pub has_progressed: bool,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    /// Send the next request to `model` after `delay`.
    Send { model: String, delay: Duration },
    /// No model can answer, or none at a known time.
    NoModelAvailable,
    /// `max_retries` consecutive retries have failed.
    RetriesExhausted,
    /// No model is available until `delay` has passed, which is more than `max_wait`.
    MaxWaitExceeded { delay: Duration },
}

#[derive(Default)]
struct ModelState {
    consecutive_failure_count: u32,
    /// `None` after a failure that no known wait resolves.
    available_at: Option<Timestamp>,
}

/// In each method, `models` are the primary model and then the fallbacks that suit the turn.
pub struct Scheduler {
    pub options: RetryOptions,
    /// The number of consecutive retries so far.
    pub retry_count: u32,
    /// Has only the models that have failed.
    states: HashMap<String, ModelState>,
}

impl Scheduler {
    pub fn new(mut options: RetryOptions) -> Self {
        let recorded = options.recorded_retry_time.take().map(|RetryTime { model, retry_at }| {
            (model, ModelState { available_at: Some(retry_at), ..ModelState::default() })
        });
        Self { options, retry_count: 0, states: HashMap::from_iter(recorded) }
    }

    /// Decides on the first request of this process, which is not a retry.
    pub fn decide_start(&self, models: &[String], now: Timestamp) -> Decision {
        self.select_model(models.iter(), now)
    }

    /// Decides what follows `failure`. `jitter` is random, in `0.0..1.0`.
    pub fn decide_retry(
        &mut self,
        failure: Failure,
        models: &[String],
        now: Timestamp,
        jitter: f64,
    ) -> Decision {
        let index = models.iter().position(|model| model == failure.model);
        let is_fallback = index != Some(0);
        if failure.kind == FailureKind::Permanent && !is_fallback {
            return Decision::NoModelAvailable;
        }
        self.record_failure(failure, now, jitter);
        // A broken fallback must not use up a retry that the primary model would have had.
        if is_fallback && self.get_delay(failure.model, now).is_none() {
            self.retry_count = self.retry_count.saturating_sub(1);
        }

        let (earlier_models, later_models) = models.split_at(index.map_or(0, |index| index + 1));
        let decision = self.select_model(later_models.iter().chain(earlier_models), now);
        if let Decision::Send { .. } = decision {
            if self.retry_count == self.options.max_retries {
                return Decision::RetriesExhausted;
            }
            self.retry_count += 1;
        }
        decision
    }

    /// Returns true if `model` has failed, and its backoff or retry time has not passed.
    pub fn is_backing_off(&self, model: &str, now: Timestamp) -> bool {
        self.get_delay(model, now).is_some_and(|delay| !delay.is_zero())
    }

    fn record_failure(&mut self, failure: Failure, now: Timestamp, jitter: f64) {
        let max_wait = self.options.max_wait;
        let state = self.states.entry(failure.model.to_owned()).or_default();
        if failure.has_progressed {
            self.retry_count = 0;
            state.consecutive_failure_count = 0;
        }
        let backoff = get_backoff(state.consecutive_failure_count, jitter);
        state.consecutive_failure_count += 1;
        let delay = match (failure.kind, failure.retry_after) {
            // Jobs that were given the same reset time must not all retry at once. Only the
            // provider's own time can exceed `max_wait`.
            (FailureKind::Transient | FailureKind::TimedLimit, Some(retry_after)) => {
                let delay = backoff.max(retry_after + INITIAL_BACKOFF.mul_f64(jitter));
                Some(delay.min(max_wait).max(retry_after))
            }
            (FailureKind::Transient, None) => Some(backoff.min(max_wait)),
            _ => None,
        };
        state.available_at = delay.map(|delay| now.checked_add(delay).unwrap_or(Timestamp::MAX));
    }

    /// Selects the first of `models` that is not backing off, or else the one that ends it first.
    fn select_model<'a>(
        &self,
        models: impl Iterator<Item = &'a String>,
        now: Timestamp,
    ) -> Decision {
        let delays = models.filter_map(|model| Some((model, self.get_delay(model, now)?)));
        match delays.min_by_key(|(_, delay)| *delay) {
            None => Decision::NoModelAvailable,
            Some((_, delay)) if delay > self.options.max_wait => {
                Decision::MaxWaitExceeded { delay }
            }
            Some((model, delay)) => Decision::Send { model: model.clone(), delay },
        }
    }

    /// Returns the time until `model` is available, or `None` if that is unknown.
    fn get_delay(&self, model: &str, now: Timestamp) -> Option<Duration> {
        let available_at = self.states.get(model).map_or(Some(now), |state| state.available_at)?;
        Some(get_time_until(available_at, now))
    }
}

/// Doubles with each earlier failure, up to `MAX_BACKOFF`, and varies by 25% in either direction.
fn get_backoff(earlier_failure_count: u32, jitter: f64) -> Duration {
    let backoff = INITIAL_BACKOFF * 2u32.saturating_pow(earlier_failure_count);
    backoff.min(MAX_BACKOFF).mul_f64(0.75 + jitter / 2.0)
}

#[cfg(test)]
mod tests {
    use super::Decision::{MaxWaitExceeded, NoModelAvailable, RetriesExhausted};
    use super::*;

    const UNAVAILABLE: Failure = Failure {
        model: "",
        kind: FailureKind::Transient,
        retry_after: None,
        has_progressed: false,
    };
    const UNAUTHORIZED: Failure = Failure { kind: FailureKind::Permanent, ..UNAVAILABLE };
    const NO_QUOTA: Failure = Failure { kind: FailureKind::OpenEndedLimit, ..UNAVAILABLE };

    fn create_scheduler(max_retries: u32, recorded_retry_time: Option<RetryTime>) -> Scheduler {
        Scheduler::new(RetryOptions {
            max_retries,
            max_wait: Duration::from_mins(10),
            fallback_models: Vec::new(),
            job_id: None,
            recorded_retry_time,
        })
    }

    fn split_names(models: &str) -> Vec<String> {
        models.split(' ').map(String::from).collect()
    }

    /// Returns the decision after each of `failures`, which occurs on the model that was selected
    /// last. The clock advances by each delay.
    fn run_scheduler(max_retries: u32, models: &str, failures: &[Failure]) -> Vec<Decision> {
        let models = split_names(models);
        let mut scheduler = create_scheduler(max_retries, None);
        let mut now = Timestamp::UNIX_EPOCH;
        let mut selected_model = models[0].clone();
        let decide_retry = |failure: &Failure| {
            let failure = Failure { model: &selected_model, ..*failure };
            let decision = scheduler.decide_retry(failure, &models, now, 0.5);
            if let Decision::Send { model, delay } = &decision {
                now += *delay;
                selected_model.clone_from(model);
            }
            decision
        };
        failures.iter().map(decide_retry).collect()
    }

    fn expect_send(model: &str, seconds: f64) -> Decision {
        Decision::Send { model: model.into(), delay: Duration::from_secs_f64(seconds) }
    }

    fn create_timed_limit(seconds: u64) -> Failure<'static> {
        let retry_after = Some(Duration::from_secs(seconds));
        Failure { kind: FailureKind::TimedLimit, retry_after, ..UNAVAILABLE }
    }

    #[test]
    fn backoff_doubles_up_to_a_minute_until_retries_are_exhausted() {
        let delays = [1.0, 2.0, 4.0, 8.0, 16.0, 32.0].into_iter().chain([60.0; 34]);
        let retries = delays.map(|delay| expect_send("a", delay));
        let expected: Vec<_> = retries.chain([RetriesExhausted]).collect();
        assert_eq!(run_scheduler(40, "a", &[UNAVAILABLE; 41]), expected);
    }

    #[test]
    fn jitter_varies_the_backoff_by_a_quarter() {
        assert_eq!(get_backoff(2, 0.0), Duration::from_secs(3));
        assert_eq!(get_backoff(2, 1.0), Duration::from_secs(5));
    }

    #[test]
    fn successful_response_resets_the_count_and_the_backoff() {
        let after_success = Failure { has_progressed: true, ..UNAVAILABLE };
        assert_eq!(
            run_scheduler(2, "a", &[UNAVAILABLE, UNAVAILABLE, after_success]),
            [1.0, 2.0, 1.0].map(|delay| expect_send("a", delay))
        );
    }

    #[test]
    fn retry_time_is_a_lower_bound_and_alone_can_exceed_max_wait() {
        let decisions = run_scheduler(9, "a", &[47, 0, 600, 601].map(create_timed_limit));
        assert_eq!(decisions[..3], [47.5, 2.0, 600.0].map(|delay| expect_send("a", delay)));
        assert_eq!(decisions[3], MaxWaitExceeded { delay: Duration::from_secs(601) });
    }

    #[test]
    fn fallback_skips_models_that_are_backing_off() {
        assert_eq!(
            run_scheduler(9, "a b c", &[create_timed_limit(18_000), UNAVAILABLE, NO_QUOTA]),
            [expect_send("b", 0.0), expect_send("c", 0.0), expect_send("b", 1.0)]
        );
    }

    #[test]
    fn permanent_failure_of_a_fallback_drops_it_and_costs_no_retry() {
        assert_eq!(
            run_scheduler(1, "a b c", &[UNAVAILABLE, UNAUTHORIZED, NO_QUOTA, UNAVAILABLE]),
            [expect_send("b", 0.0), expect_send("c", 0.0), expect_send("a", 1.0), RetriesExhausted]
        );
    }

    #[test]
    fn primary_model_falls_back_after_a_usage_limit_but_not_after_a_permanent_failure() {
        let zoneless_limit = Failure { kind: FailureKind::ZonelessLimit, ..UNAVAILABLE };
        assert_eq!(run_scheduler(9, "a b", &[UNAUTHORIZED]), [NoModelAvailable]);
        for limit in [NO_QUOTA, zoneless_limit] {
            assert_eq!(run_scheduler(9, "a", &[limit]), [NoModelAvailable]);
            assert_eq!(run_scheduler(9, "a b", &[limit]), [expect_send("b", 0.0)]);
        }
    }

    #[test]
    fn recorded_retry_time_applies_to_its_model_alone() {
        let now = Timestamp::UNIX_EPOCH;
        let retry_time = RetryTime { model: "a".into(), retry_at: now + Duration::from_secs(30) };
        let scheduler = create_scheduler(1, Some(retry_time));
        let decide_start = |models| scheduler.decide_start(&split_names(models), now);
        assert_eq!(decide_start("a"), expect_send("a", 30.0));
        assert_eq!(decide_start("a b"), expect_send("b", 0.0));
        assert_eq!(decide_start("b a"), expect_send("b", 0.0));
    }
}
