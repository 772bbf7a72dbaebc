//! The environment variables of a seat: what a launch sets and removes, and what the gate restores.
//!
//! Pi reads `PI_CODING_AGENT_DIR` once in `main`, before it loads any extension, and passes the
//! value to each later settings manager. So in a pooled seat the gate can restore the caller's
//! environment: Pi keeps the seat's settings, while extensions and child processes use the
//! operator's agent dir. `verify` tests this order on each release.

use std::collections::BTreeMap;

use super::id::SeatId;
use super::{Seat, SeatKind};
use crate::error::{Error, Result};
use crate::node::env::{
    ADDON, AGENT_DIR, EXPECTED_SESSION, Env, SEAT_DIR, SEAT_PID, SESSION_STATE, UNDER_RUN,
    VISITED_WRAPPERS, Variable,
};
use crate::node::path::AbsolutePath;

/// A JSON object with the caller's values of [`RESTORED_VARIABLES`]. Set only for a pooled seat.
pub const CALLER_ENV: Variable = Variable(c"COTAL_PI_RETRY_CONTROL_CALLER_ENV");
/// The number of the descriptor by which `run` has the seat locked.
pub const LOCK_FD: Variable = Variable(c"COTAL_PI_RETRY_CONTROL_LOCK_FD");
/// Set if Pi runs an attempt of a job. The job module defines the value.
pub const JOB: Variable = Variable(c"COTAL_PI_RETRY_CONTROL_JOB");
/// Set under `--retries`, to the JSON of [`crate::retry::options::RetryOptions`].
pub const RETRIES: Variable = Variable(c"COTAL_PI_RETRY_CONTROL_RETRIES");
/// The file to which the gate appends failure records. The caller sets it.
pub const FAILURES_FILE: Variable = Variable(c"COTAL_PI_FAILURES");

/// The variables that describe a seat. The caller has them if it runs inside another seat.
const RESTORED_VARIABLES: [Variable; 5] = [AGENT_DIR, SEAT_DIR, ADDON, UNDER_RUN, SEAT_PID];

/// Changes to an environment, to be applied in order. `None` removes the variable.
pub type EnvChanges = Vec<(Variable, Option<String>)>;

/// The value of `PI_CODING_AGENT_DIR` that the gate of a pooled seat restores.
pub enum CallerAgentDir {
    /// The value in the caller's environment.
    Inherited,
    /// Another value, or none. The caller's other seat variables then no longer apply.
    Replaced(Option<String>),
}

/// Returns the variables that make Pi use `seat_dir`, and that a wrapper must not change.
pub fn get_seat_variables(seat_dir: &str, addon_path: &str) -> EnvChanges {
    let values = [(AGENT_DIR, seat_dir), (SEAT_DIR, seat_dir), (ADDON, addon_path)];
    values.map(|(variable, value)| (variable, Some(value.to_owned()))).into()
}

/// Returns the changes to `env` that every launch of `seat` makes.
pub fn get_launch_changes(seat: &Seat, addon_path: &str, env: &impl Env) -> Result<EnvChanges> {
    let mut removed = vec![SEAT_PID, VISITED_WRAPPERS, CALLER_ENV, LOCK_FD, JOB, RETRIES];
    if has_outer_session_state(seat, env)? {
        removed.extend([SESSION_STATE, EXPECTED_SESSION]);
    }
    let mut changes: EnvChanges = removed.into_iter().map(|variable| (variable, None)).collect();
    changes.extend(get_seat_variables(&seat.dir, addon_path));
    changes.push((UNDER_RUN, (seat.kind != SeatKind::Supervised).then(|| "1".to_owned())));
    Ok(changes)
}

/// Returns true if `env` has the state file of a seat in which this launch is nested. The new seat
/// must not write `quit` to that file. Only a supervisor can have set a state file of its own.
fn has_outer_session_state(seat: &Seat, env: &impl Env) -> Result<bool> {
    let Some(outer_dir) = env.get(SEAT_DIR)?.and_then(|dir| AbsolutePath::new(&dir)) else {
        return Ok(false);
    };
    let state_file = env.get(SESSION_STATE)?.unwrap_or_default();
    let is_outer_file = SeatId::from_dir(&outer_dir)
        .is_some_and(|id| state_file.ends_with(&id.get_state_file_name()));
    Ok(seat.kind != SeatKind::Supervised || (is_outer_file && outer_dir != seat.dir))
}

/// Returns the value of [`CALLER_ENV`].
///
/// JSON loses no information that Pi can observe: a launch rejects an agent dir that is not UTF-8,
/// and Node decodes each variable as UTF-8, also for its child processes.
pub fn encode_caller_env(agent_dir: CallerAgentDir, env: &impl Env) -> Result<String> {
    let mut values = serde_json::Map::new();
    for variable in RESTORED_VARIABLES {
        let value = match &agent_dir {
            CallerAgentDir::Replaced(dir) if variable == AGENT_DIR => dir.clone(),
            CallerAgentDir::Replaced(_) if variable != ADDON => None,
            _ => env.get(variable)?,
        };
        values.extend(value.map(|value| (variable.get_name().to_owned(), value.into())));
    }
    Ok(serde_json::Value::from(values).to_string())
}

/// Returns the changes that restore the environment in `caller_env`, a value of [`CALLER_ENV`].
pub fn get_restore_changes(caller_env: &str) -> Result<EnvChanges> {
    let mut values: BTreeMap<String, String> =
        serde_json::from_str(caller_env).map_err(|_| Error::InvalidArgument {
            name: CALLER_ENV.get_name().into(),
            expected: "the JSON object that run sets",
        })?;
    let restored =
        RESTORED_VARIABLES.map(|variable| (variable, values.remove(variable.get_name())));
    Ok([&restored[..], &[(CALLER_ENV, None), (VISITED_WRAPPERS, None)]].concat())
}
