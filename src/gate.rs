//! What the gate reads: its launch state, and the header of the session that Pi opens next.

use napi::Result;
use napi::bindgen_prelude::Unknown;
use napi_derive::napi;
use pi_retry_control_core::commands::check::{Session, Site};
use pi_retry_control_core::commands::launch_state;
use pi_retry_control_core::pi::session;
use pi_retry_control_core::seat::SeatKind;

use crate::args::JsEnv;
use crate::boundary::{ErrorCode, run_binding};
use crate::launch::{EnvChange, convert_env_changes};

#[napi(object, object_from_js = false)]
pub struct SessionHeader {
    pub id: String,
    pub cwd: String,
}

/// Returns `null` unless `file` is a readable session.
#[napi(catch_unwind)]
pub fn read_session_header(file: String) -> Option<SessionHeader> {
    session::read_header(&file).map(|session::Header { id, cwd }| SessionHeader { id, cwd })
}

/// How this Pi was launched. It stays valid after the launch variables have been removed.
#[napi]
pub struct LaunchState(launch_state::LaunchState);

#[napi]
impl LaunchState {
    /// Throws if `env` is not that of a managed Pi.
    #[napi(constructor, catch_unwind)]
    pub fn new(#[napi(ts_arg_type = "Env")] env: Unknown) -> Result<Self, ErrorCode> {
        run_binding("LaunchState", || {
            launch_state::LaunchState::read_from_env(&JsEnv::new(env)?).map(Self)
        })
    }

    #[napi(getter, js_name = "seatDir")]
    pub fn get_seat_dir(&self) -> &str {
        &self.0.seat_dir
    }

    #[napi(getter, js_name = "kind", ts_return_type = "'supervised' | 'pinned' | 'pooled'")]
    pub fn get_kind(&self) -> &'static str {
        match self.0.kind {
            SeatKind::Supervised => "supervised",
            SeatKind::Pinned => "pinned",
            SeatKind::Pooled => "pooled",
        }
    }

    /// True if this Pi inherited the environment of a seat's Pi, as a subagent does.
    #[napi(getter)]
    pub fn is_child(&self) -> bool {
        self.0.is_child
    }

    /// The value of the job variable, if this Pi runs an attempt of a job.
    #[napi(getter, js_name = "job")]
    pub fn get_job(&self) -> Option<&str> {
        self.0.job.as_deref()
    }

    /// The value of the retries variable, under `--retries`.
    #[napi(getter, js_name = "retries")]
    pub fn get_retries(&self) -> Option<&str> {
        self.0.retries.as_deref()
    }

    #[napi(getter, js_name = "expectedSession")]
    pub fn get_expected_session(&self) -> Option<&str> {
        self.0.expected_session.as_deref()
    }

    /// Returns the changes that the gate must apply to `process.env`.
    #[napi]
    pub fn get_env_changes(&self) -> Vec<EnvChange> {
        convert_env_changes(self.0.env_changes.clone())
    }

    /// Throws unless retry is off. It does not check the Pi version.
    #[napi(catch_unwind)]
    pub fn check(
        &self,
        #[napi(ts_arg_type = "Env")] env: Unknown,
        cwd: String,
        mode: Option<String>,
        transcript: Option<String>,
        is_trusted: bool,
    ) -> Result<(), ErrorCode> {
        let site = Site { cwd, mode, session: transcript.map(Session::Transcript), is_trusted };
        run_binding("check", || self.0.check_seat(&JsEnv::new(env)?, &site))
    }

    /// Call before Pi reads its settings again, so that it reinstalls none of the operator's packages.
    #[napi(catch_unwind)]
    pub fn sync_packages(&self) -> Result<(), ErrorCode> {
        run_binding("syncPackages", || self.0.sync_packages())
    }

    /// Writes `quit` to the session-state file, if there is one.
    #[napi(catch_unwind)]
    pub fn write_quit(
        &self,
        #[napi(ts_arg_type = "Env")] env: Unknown,
        session_id: String,
    ) -> Result<(), ErrorCode> {
        run_binding("writeQuit", || self.0.write_quit(&JsEnv::new(env)?, &session_id))
    }

    /// Appends `line` to the failures file, if there is one.
    #[napi(catch_unwind)]
    pub fn append_failure(&self, line: String) -> Result<(), ErrorCode> {
        run_binding("appendFailure", || self.0.append_failure(&line))
    }
}
