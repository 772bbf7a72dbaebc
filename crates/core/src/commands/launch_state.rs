//! The gate's launch state. It is read from the environment once and then kept in memory, because
//! the gate and the host remove the variables.

use std::fs::File;
use std::io::Write;
use std::os::fd::{BorrowedFd, RawFd};

use rustix::fs::{Mode, OFlags, fstat, open, stat};
use rustix::io::{FdFlags, fcntl_setfd};

use super::check::{self, Site};
use super::{launch, session_state};
use crate::error::{Error, Result};
use crate::fs::{self, get_file_type, read};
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
            set_lock_close_on_exec(fd, &seat_dir);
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

    pub fn follow_packages(&self) -> Result<()> {
        let seat_dir = AbsolutePath::parse_named_path(&self.seat_dir, SEAT_DIR.get_name())?;
        launch::follow_packages(seat_dir)
    }

    /// Writes `quit` to the state file that `env` names now, or else to that of the launch.
    pub fn write_quit(&self, env: &impl Env, session_id: &str) -> Result<()> {
        let files = [env.get(SESSION_STATE)?, self.state_file.clone()];
        match files.into_iter().flatten().find(|file| !file.is_empty()) {
            Some(file) => session_state::write_quit(&file, session_id),
            None => Ok(()),
        }
    }

    /// Appends `line` to the failures file in one `write`, so that seats can share the file. A new
    /// file gets mode 0600.
    pub fn append_failure(&self, line: &str) -> Result<()> {
        let Some(path) = &self.failures_file else { return Ok(()) };
        let convert_errno = |errno| Error::from_errno(path, "append to", errno);
        let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE | OFlags::CLOEXEC;
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        let fd = open(&**path, flags, Mode::RUSR | Mode::WUSR).map_err(convert_errno)?;
        if !get_file_type(&fstat(&fd).map_err(convert_errno)?).is_file() {
            let reason = "not a regular file";
            return Err(Error::UnsafeFile { path: path.into(), operation: "append to", reason });
        }
        let result = File::from(fd).write_all(format!("{line}\n").as_bytes());
        result.map_err(|error| fs::stream::convert_io_error(path, "append to", &error))
    }
}

fn read_seat_dir(env: &impl Env) -> Result<String> {
    env.get(SEAT_DIR)?.ok_or_else(|| Error::VariableUnset { name: SEAT_DIR.get_name().into() })
}

/// A daemon that a tool starts would otherwise inherit `fd`, and keep the seat locked after the
/// run. A wrapper can have closed the descriptor, so its file is compared first.
fn set_lock_close_on_exec(fd: RawFd, seat_dir: &str) {
    if fd < 0 {
        return;
    }
    // SAFETY: the descriptor is borrowed for two calls, which fail with EBADF if it is closed.
    let fd = unsafe { BorrowedFd::borrow_raw(fd) };
    if let (Ok(actual), Ok(expected)) = (fstat(fd), stat(format!("{seat_dir}/{RUN_LOCK}")))
        && fs::is_same_file(&actual, &expected)
    {
        let _ = fcntl_setfd(fd, FdFlags::CLOEXEC);
    }
}

/// The current environment, and for a variable that a host has already deleted, its value at `exec`.
struct InitialEnv<'a, E> {
    current: &'a E,
    /// The content of `/proc/self/environ`.
    initial: String,
}

impl<'a, E> InitialEnv<'a, E> {
    fn new(current: &'a E) -> Self {
        let bytes = read::read_file("/proc/self/environ").ok().flatten().unwrap_or_default();
        Self { current, initial: String::from_utf8_lossy(&bytes).into_owned() }
    }
}

impl<E: Env> Env for InitialEnv<'_, E> {
    fn get(&self, variable: Variable) -> Result<Option<String>> {
        let parse_value = |assignment: &str| {
            Some(assignment.strip_prefix(variable.get_name())?.strip_prefix('=')?.to_owned())
        };
        Ok(self.current.get(variable)?.or_else(|| self.initial.split('\0').find_map(parse_value)))
    }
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
