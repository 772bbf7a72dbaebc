//! Waits for a condition that has no blocking system call with a timeout.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// A busy Pi holds its settings lock nearly all the time, so a short interval finds it free sooner.
const MIN_INTERVAL: Duration = Duration::from_millis(1);
const MAX_INTERVAL: Duration = Duration::from_millis(10);

/// Calls `poll` until it returns a value or an error. Returns `None` after `timeout`.
///
/// The interval is 1% of the elapsed time, within `MIN_INTERVAL` and `MAX_INTERVAL`.
pub fn poll_for_value<T, E>(
    timeout: Duration,
    mut poll: impl FnMut() -> Result<Option<T>, E>,
) -> Result<Option<T>, E> {
    let start = Instant::now();
    loop {
        // The clock is read first, so that a process that was descheduled polls once more.
        let elapsed = start.elapsed();
        let value = poll()?;
        if value.is_some() || elapsed > timeout {
            return Ok(value);
        }
        sleep((elapsed / 100).clamp(MIN_INTERVAL, MAX_INTERVAL));
    }
}
