//! The behavior of Pi that a seat depends on, as a table of checks. `npm run contract` has more.

use std::ops::RangeInclusive;

use crate::seat::SeatKind;

pub struct Check {
    pub name: &'static str,
    /// `None` starts plain Pi. The gate prints its error code in pinned and pooled seats.
    pub seat_kind: Option<SeatKind>,
    /// The project's settings. The test extension deletes them after Pi has read them.
    pub project_settings: &'static str,
    /// Whether a slow handler closes the gate when the turn starts.
    pub closes_gate: bool,
    /// Whether `onFailure` resumes the first failure, after a delay.
    pub resumes_failure: bool,
    /// The transitions that follow start-up. Pi gets one prompt after start-up and after each.
    pub transitions: &'static [&'static str],
    /// The number of requests that Pi may send for each prompt.
    pub expected_request_count: RangeInclusive<usize>,
    /// The code with which the gate must close, or `None` if it must stay open.
    pub expected_error_code: Option<&'static str>,
}

const SEAT_SENDS_ONCE: Check = Check {
    name: "a seat sends once",
    seat_kind: Some(SeatKind::Supervised),
    project_settings: "{}",
    closes_gate: false,
    resumes_failure: false,
    transitions: &[],
    expected_request_count: 1..=1,
    expected_error_code: None,
};

pub const CHECKS: &[Check] = &[
    Check {
        name: "plain Pi retries",
        seat_kind: None,
        expected_request_count: 4..=4,
        ..SEAT_SENDS_ONCE
    },
    SEAT_SENDS_ONCE,
    Check {
        name: "a closed gate sends nothing",
        seat_kind: Some(SeatKind::Pinned),
        closes_gate: true,
        expected_request_count: 0..=0,
        expected_error_code: Some("ERR_PI_GATE_CLOSED"),
        ..SEAT_SENDS_ONCE
    },
    Check {
        name: "retry in memory is stopped",
        seat_kind: Some(SeatKind::Pinned),
        project_settings: r#"{"retry":{"enabled":true}}"#,
        expected_request_count: 0..=1,
        expected_error_code: Some("ERR_PI_RETRY_ON"),
        ..SEAT_SENDS_ONCE
    },
    // Pi must await the gate's `agent_end` handler, and then continue the turn before it settles.
    Check {
        name: "a resume waits inside the turn",
        resumes_failure: true,
        expected_request_count: 2..=2,
        ..SEAT_SENDS_ONCE
    },
    // The gate restores the operator's `PI_CODING_AGENT_DIR`, so Pi must not read it again.
    Check {
        name: "a pooled seat keeps its settings",
        seat_kind: Some(SeatKind::Pooled),
        transitions: &["new-session", "reload", "switch-session", "fork"],
        ..SEAT_SENDS_ONCE
    },
];
