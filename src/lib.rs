//! The napi addon, which only converts values. This file has the five public bindings.

// Test builds compile the exports without registering them.
#![cfg_attr(test, allow(dead_code))]

mod args;
mod boundary;
mod gate;
mod job;
mod launch;
mod prompt_file;
mod release;
mod retry;
mod scheduler;

use napi::Result;
use napi::bindgen_prelude::Unknown;
use napi_derive::napi;

use crate::args::{JsEnv, parse_absolute_path, parse_check_site, parse_string};
use crate::boundary::{ErrorCode, catch_panic, run_binding};
use pi_retry_control_core::commands::{self, check};
use pi_retry_control_core::node::env::{AGENT_DIR, Env, SEAT_DIR};
use pi_retry_control_core::node::path::AbsolutePath;
use pi_retry_control_core::release::check_version;
use pi_retry_control_core::seat::location;
use pi_retry_control_core::{fs, pi};

#[napi(object, object_from_js = false)]
pub struct CheckResult {
    pub ok: bool,
    pub reason: Option<String>,
}

/// The operator's own Pi agent dir, from `env` alone.
#[napi(catch_unwind)]
pub fn operator_agent_dir(
    #[napi(ts_arg_type = "Readonly<Record<string, string | undefined>>")] env: Unknown,
) -> Result<String, ErrorCode> {
    run_binding("operatorAgentDir", || {
        let dir = location::get_operator_dir_text(&JsEnv::new(env)?)?;
        AbsolutePath::parse_named_path(&dir, AGENT_DIR.get_name()).map(|_| dir)
    })
}

/// The directory that contains every seat of this user, from `env` alone. Creates nothing.
#[napi(catch_unwind)]
pub fn seat_agent_root(
    #[napi(ts_arg_type = "Readonly<Record<string, string | undefined>>")] env: Unknown,
) -> Result<String, ErrorCode> {
    run_binding("seatAgentRoot", || location::get_seat_root(&JsEnv::new(env)?).map(String::from))
}

/// Makes `seatDir` an agent dir that mirrors `operatorDir` with retry off. Safe beside a live seat.
#[napi(catch_unwind)]
pub fn converge_seat_agent_dir(
    #[napi(ts_arg_type = "string")] seat_dir: Unknown,
    #[napi(ts_arg_type = "string")] operator_dir: Unknown,
) -> Result<(), ErrorCode> {
    run_binding("convergeSeatAgentDir", || {
        commands::launch::converge_supervised(
            parse_absolute_path(seat_dir, "seatDir")?,
            parse_absolute_path(operator_dir, "operatorDir")?,
        )
    })
}

/// Whether Pi's retry is off here. Passes unless `env.COTAL_PI_AGENT_DIR` is defined.
#[napi(catch_unwind, ts_return_type = "RetryCheck")]
pub fn check_managed_retry_off(
    #[napi(ts_arg_type = "Readonly<Record<string, string | undefined>>")] env: Unknown,
    #[napi(ts_arg_type = "RetryCheckSite")] site: Unknown,
    #[napi(ts_arg_type = "string")] host_version: Unknown,
) -> CheckResult {
    let result = catch_panic("checkManagedRetryOff", || {
        let env = JsEnv::new(env)?;
        let Some(seat_dir) = env.get(SEAT_DIR)? else { return Ok(()) };
        check_version(Some(&parse_string(host_version, "hostVersion")?), &[pi::VERSION])?;
        check::check_seat(&env, &seat_dir, &parse_check_site(site)?, true)
    });
    CheckResult { ok: result.is_ok(), reason: result.err().map(|error| error.format_message()) }
}

/// The directory in which Pi keeps the sessions of `cwd`, when its agent dir is `agentDir`.
#[napi(catch_unwind)]
pub fn seat_default_session_dir(
    #[napi(ts_arg_type = "string")] agent_dir: Unknown,
    #[napi(ts_arg_type = "string")] cwd: Unknown,
) -> Result<String, ErrorCode> {
    run_binding("seatDefaultSessionDir", || {
        let agent_dir = parse_string(agent_dir, "agentDir")?;
        let cwd = parse_string(cwd, "cwd")?;
        Ok(pi::get_default_session_dir(&fs::resolve_path(&agent_dir)?, &fs::resolve_path(&cwd)?))
    })
}
