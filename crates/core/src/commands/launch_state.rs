//! The gate's launch state. It is read from the environment once and then kept in memory, because
//! the gate and the host remove the variables.

use super::check::{self, Site};
use super::initial_env::InitialEnv;
use super::{failures_file, launch, session_state};
use crate::error::{Error, Result};
use crate::fs;
use crate::fs::inherited_lock::claim_inherited_lock;
use crate::node::env::{
    AGENT_DIR, EXPECTED_SESSION, Env, SEAT_DIR, SEAT_PID, SESSION_STATE, UNDER_RUN, Variable,
};
use crate::node::path::AbsolutePath;
use crate::seat::SeatKind;
use crate::seat::names::RUN_LOCK;
use crate::seat::variables::{self, CALLER_ENV, EnvChanges, FAILURES_FILE, JOB, LOCK_FD, RETRIES};

pub struct LaunchState {
    pub seat_dir: String,
    pub kind: SeatKind,
    /// True if this Pi inherited the environment of a seat's Pi, as a subagent does.
    pub is_child: bool,
    pub job: Option<String>,
    pub retries: Option<String>,
    pub expected_session: Option<String>,
    /// What the gate must apply to the environment once it has read this state.
    pub env_changes: EnvChanges,
    /// `PI_CODING_AGENT_DIR` as Pi read it.
    agent_dir: Option<String>,
    state_file: Option<String>,
    failures_file: Option<AbsolutePath>,
}

impl LaunchState {
    /// Reads the state of a managed Pi from `env`, and keeps its run lock from child processes.
    pub fn read_from_env(env: &impl Env) -> Result<Self> {
        let seat_dir = read_seat_dir(env)?;
        let caller_env = env.get(CALLER_ENV)?;
        let kind = match (&caller_env, env.get(UNDER_RUN)?.as_deref()) {
            (Some(_), _) => SeatKind::Pooled,
            (None, Some("1")) => SeatKind::Pinned,
            (None, _) => SeatKind::Supervised,
        };
        let agent_dir = env.get(AGENT_DIR)?;
        let env = &InitialEnv::new(env);
        let own_pid = std::process::id().to_string();
        let is_child = env.get(SEAT_PID)?.is_some_and(|pid| pid != own_pid);
        // A child must not act on its parent's files, and must not finish its job.
        let get_own = |variable| Ok::<_, Error>(env.get(variable)?.filter(|_| !is_child));

        if let Some(fd) = get_own(LOCK_FD)?.and_then(|number| number.parse().ok()) {
            claim_inherited_lock(fd, &format!("{seat_dir}/{RUN_LOCK}"));
        }
        let env_changes = if is_child {
            // The host's own code must not find the parent's state file either.
            vec![(SESSION_STATE, None)]
        } else {
            let mut changes = match &caller_env {
                Some(caller_env) => variables::get_restore_changes(caller_env)?,
                None => vec![(SEAT_PID, Some(own_pid))],
            };
            changes.extend([(JOB, None), (RETRIES, None), (FAILURES_FILE, None), (LOCK_FD, None)]);
            changes
        };
        let failures_file = get_own(FAILURES_FILE)?.filter(|file| !file.is_empty());
        Ok(Self {
            seat_dir,
            kind,
            is_child,
            job: get_own(JOB)?,
            retries: get_own(RETRIES)?,
            expected_session: get_own(EXPECTED_SESSION)?,
            env_changes,
            agent_dir,
            state_file: get_own(SESSION_STATE)?,
            failures_file: failures_file.as_deref().map(fs::resolve_path).transpose()?,
        })
    }

    /// Runs [`check::check_seat`]. A seat that is not pooled must still have its variables in `env`.
    pub fn check_seat(&self, env: &impl Env, site: &Site) -> Result<()> {
        if self.kind == SeatKind::Pooled {
            let env = PooledEnv { current: env, agent_dir: &self.agent_dir };
            return check::check_seat(&env, &self.seat_dir, site, false);
        }
        let is_supervised = self.kind == SeatKind::Supervised && !self.is_child;
        check::check_seat(env, &read_seat_dir(env)?, site, is_supervised)
    }

    pub fn sync_packages(&self) -> Result<()> {
        let seat_dir = AbsolutePath::parse_named_path(&self.seat_dir, SEAT_DIR.get_name())?;
        launch::sync_packages(seat_dir)
    }

    /// Writes `quit` to the state file that `env` names now, or else to that of the launch.
    pub fn write_quit(&self, env: &impl Env, session_id: &str) -> Result<()> {
        let files = [env.get(SESSION_STATE)?, self.state_file.clone()];
        match files.into_iter().flatten().find(|file| !file.is_empty()) {
            Some(file) => session_state::write_quit(&file, session_id),
            None => Ok(()),
        }
    }

    /// Appends `line` to the failures file, if there is one.
    pub fn append_failure(&self, line: &str) -> Result<()> {
        self.failures_file.as_ref().map_or(Ok(()), |path| failures_file::append_line(path, line))
    }
}

fn read_seat_dir(env: &impl Env) -> Result<String> {
    env.get(SEAT_DIR)?.ok_or_else(|| Error::VariableUnset { name: SEAT_DIR.get_name().into() })
}

/// The current environment, with the agent dir that Pi read before the gate restored the caller's.
struct PooledEnv<'a, E> {
    current: &'a E,
    agent_dir: &'a Option<String>,
}

impl<E: Env> Env for PooledEnv<'_, E> {
    fn get(&self, variable: Variable) -> Result<Option<String>> {
        if variable == AGENT_DIR { Ok(self.agent_dir.clone()) } else { self.current.get(variable) }
    }
}
