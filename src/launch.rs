//! The bindings for `pi-retry-control/launch`.

use napi::Result;
use napi::bindgen_prelude::{JsValue, Unknown};
use napi_derive::napi;

use crate::args::{JsEnv, get_property, parse_absolute_path, parse_object, parse_seat_id};
use crate::boundary::{ErrorCode, run_binding};
use pi_retry_control_core::commands::{launch, session_state};
use pi_retry_control_core::error::Error;
use pi_retry_control_core::seat::variables::EnvChanges;

#[napi(object, object_from_js = false)]
pub struct LaunchPlan {
    pub seat_dir: String,
    pub operator_dir: String,
}

#[napi(object, object_from_js = false)]
pub struct PreparedLaunch {
    pub seat_dir: String,
    pub args: Vec<String>,
    pub env_changes: Vec<EnvChange>,
}

#[napi(object, object_from_js = false)]
pub struct EnvChange {
    pub name: &'static str,
    /// Absent if the variable is to be removed.
    pub value: Option<String>,
}

pub fn convert_env_changes(changes: EnvChanges) -> Vec<EnvChange> {
    changes
        .into_iter()
        .map(|(variable, value)| EnvChange { name: variable.get_name(), value })
        .collect()
}

#[napi(catch_unwind)]
pub fn plan_seat(
    #[napi(ts_arg_type = "{ name: string; lifecycleUid: string | undefined; env: Env }")]
    launch: Unknown,
) -> Result<LaunchPlan, ErrorCode> {
    run_binding("planSeat", || {
        let launch = parse_object(launch, "the argument")?;
        let id = parse_seat_id(&launch)?;
        let env = JsEnv::new(get_property(&launch, c"env")?)?;
        let seat = launch::plan_supervised(&id, &env)?;
        Ok(LaunchPlan { seat_dir: seat.dir.into(), operator_dir: seat.operator.into() })
    })
}

#[napi(catch_unwind)]
pub fn prepare_seat(
    #[napi(ts_arg_type = "{ name: string; lifecycleUid: string | undefined; env: Env }")]
    launch: Unknown,
    addon_path: String,
) -> Result<PreparedLaunch, ErrorCode> {
    run_binding("prepareSeat", || {
        let launch = parse_object(launch, "the argument")?;
        let id = parse_seat_id(&launch)?;
        let env = JsEnv::new(get_property(&launch, c"env")?)?;
        if get_property(&launch, c"resumeFailed")?.coerce_to_bool().unwrap_or(true) {
            return Err(Error::ResumeFailedRemoved { name: "resumeFailed".into() });
        }
        let prepared = launch::prepare_supervised(&id, &env, &addon_path)?;
        Ok(PreparedLaunch {
            seat_dir: prepared.seat_dir.into(),
            args: prepared.args,
            env_changes: convert_env_changes(prepared.env_changes),
        })
    })
}

#[napi(catch_unwind)]
pub fn reset_session_state(
    #[napi(
        ts_arg_type = "{ name: string; lifecycleUid: string | undefined; workspaceRoot: string }"
    )]
    seat: Unknown,
) -> Result<String, ErrorCode> {
    run_binding("resetSessionState", || {
        let seat = parse_object(seat, "the argument")?;
        let id = parse_seat_id(&seat)?;
        let workspace_root =
            parse_absolute_path(get_property(&seat, c"workspaceRoot")?, "workspaceRoot")?;
        session_state::reset(&workspace_root, &id).map(String::from)
    })
}
