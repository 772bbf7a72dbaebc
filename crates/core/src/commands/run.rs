//! Prepares a launch of `run`: selects a seat, locks it, and returns Pi's arguments and environment.

use std::ffi::OsString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use super::{launch, list};
use crate::error::{Error, Result};
use crate::fs;
use crate::fs::dir::{ChildDir, Dir};
use crate::fs::flock::LockMode;
use crate::fs::inherited_lock::duplicate_lock;
use crate::node::env::{AGENT_DIR, Env, SEAT_DIR};
use crate::node::path::AbsolutePath;
use crate::pi::{self, arguments, program};
use crate::retry::options::RetryOptions;
use crate::seat::id::SeatId;
use crate::seat::inspect::inspect;
use crate::seat::names::RUN_LOCK;
use crate::seat::variables::{self, CALLER_ENV, CallerAgentDir, EnvChanges, JOB, LOCK_FD, RETRIES};
use crate::seat::{Seat, SeatKind, apply, changelog, gate_file};
use crate::seat::{location, migration, pool, run_lock};
use crate::warning::Warning;

const DEFAULT_NAME: &str = "pi";

pub struct RunOptions {
    pub name: Option<String>,
    pub uid: Option<String>,
    pub addon_path: String,
    /// The value of [`JOB`].
    pub job: Option<String>,
    pub retries: Option<RetryOptions>,
}

pub struct PreparedRun {
    pub seat_dir: AbsolutePath,
    /// All of Pi's arguments, starting with those that load the gate.
    pub args: Vec<OsString>,
    pub env_changes: EnvChanges,
    /// The seat is in use while this is open. Pi must inherit it with the same number.
    pub lock: OwnedFd,
}

pub fn prepare_run(
    options: &RunOptions,
    pi_args: &[OsString],
    env: &impl Env,
    report_warning: &mut dyn FnMut(Warning),
) -> Result<PreparedRun> {
    let mut pi_args = pi_args.to_vec();
    remove_gate_args(&mut pi_args);
    let agent_dir = arguments::take_agent_dir(&mut pi_args)?;
    let requested =
        resolve_seat(options.name.clone(), options.uid.clone(), agent_dir.clone(), env)?;
    let (seat, lock) = match requested.kind {
        SeatKind::Pooled => launch_pooled_seat(&requested, report_warning)?,
        _ => launch_pinned_seat(requested)?,
    };
    let lock = duplicate_lock(lock);

    let mut env_changes = variables::get_launch_changes(&seat, &options.addon_path, env)?;
    env_changes.push((JOB, options.job.clone()));
    env_changes.push((LOCK_FD, Some(lock.as_raw_fd().to_string())));
    if let Some(retries) = &options.retries {
        let json = serde_json::to_string(retries).expect("all map keys are strings");
        env_changes.push((RETRIES, Some(json)));
    }
    if seat.kind == SeatKind::Pooled {
        let agent_dir = get_caller_agent_dir(&seat, agent_dir, env)?;
        env_changes.push((CALLER_ENV, Some(variables::encode_caller_env(agent_dir, env)?)));
    }
    let args = launch::get_gate_args(&seat).into_iter().map(OsString::from).chain(pi_args);
    Ok(PreparedRun { args: args.collect(), seat_dir: seat.dir, env_changes, lock })
}

/// Returns the seat that the options name. `agent_dir` is the value of Pi's `--agent-dir`.
pub fn resolve_seat(
    name: Option<String>,
    uid: Option<String>,
    agent_dir: Option<String>,
    env: &impl Env,
) -> Result<Seat> {
    let has_flag = agent_dir.is_some();
    let dir = match agent_dir {
        Some(dir) => location::expand_tilde_path(dir, env)?,
        None => location::get_operator_dir_text(env)?,
    };
    let dir = fs::resolve_path(&dir)?;
    let operator = match Seat::read_stored(&dir, env)? {
        // The resume command that Pi prints can name the seat.
        Some(seat) if has_flag && seat.kind == SeatKind::Pooled => return Ok(seat),
        Some(seat) if has_flag => return Ok(Seat { kind: SeatKind::Pinned, ..seat }),
        Some(seat) => seat.operator,
        None => dir,
    };
    let name = match (name, &uid) {
        (Some(name), _) => name,
        (None, Some(uid)) => find_name_by_uid(uid, env)?,
        (None, None) => DEFAULT_NAME.to_owned(),
    };
    let uid = uid.unwrap_or_else(|| pool::get_uid(&operator, pool::PRIMARY_SEAT_NUMBER));
    // `list` also shows the uid of a pooled seat, and passing that to `--uid` does not pin it.
    let is_pooled = pool::is_pooled_uid(&uid, &operator);
    let kind = if is_pooled { SeatKind::Pooled } else { SeatKind::Pinned };
    let dir = location::get_seat_root(env)?.join(&SeatId::new(name, uid)?.get_basename());
    let mut seat = Seat::new(dir, operator, kind, env)?;
    // Pi applies the flag by setting `PI_CODING_AGENT_DIR`, and extensions then search only there.
    if has_flag {
        seat.config_dirs.clear();
    }
    Ok(seat)
}

/// Fails for Pi's subcommands, such as `install`. In a seat they would change its copy of the
/// settings, but the operator's packages. `find_pi` returns the program for the suggested command.
pub fn reject_pi_command(pi_args: &[OsString], find_pi: impl FnOnce() -> String) -> Result<()> {
    let mut other_args = pi_args.to_vec();
    arguments::take_agent_dir(&mut other_args)?;
    let Some(command) = arguments::find_pi_command(&other_args) else { return Ok(()) };
    let program = OsString::from(find_pi());
    let command_line = arguments::format_shell_command([&program].into_iter().chain(pi_args));
    Err(Error::PiSubcommand { name: command.into(), command_line })
}

/// Returns true if an outer `run` has prepared this launch, and its wrapper has called `run` again.
pub fn is_prepared(pi_args: &[OsString], env: &impl Env) -> Result<bool> {
    let seat_dir = env.get(SEAT_DIR)?.and_then(|dir| AbsolutePath::new(&dir));
    let has_gate =
        |dir: AbsolutePath| pi_args.iter().any(|arg| **arg == *dir.join(gate_file::NAME));
    Ok(program::get_visited_wrappers(env)?.is_some() && seat_dir.is_some_and(has_gate))
}

fn launch_pinned_seat(seat: Seat) -> Result<(Seat, OwnedFd)> {
    let dir = launch::converge_with_gate(&seat, inspect(&seat)?)?;
    let lock = run_lock::acquire_lock(&dir, RUN_LOCK, LockMode::Shared)?;
    Ok((seat, lock.expect("a shared lock blocks until it is granted")))
}

/// Launches the lowest-numbered free seat, after any pending migration.
fn launch_pooled_seat(
    requested: &Seat,
    report_warning: &mut dyn FnMut(Warning),
) -> Result<(Seat, OwnedFd)> {
    if migration::is_pool_migrated(requested) {
        let (seat, lock) = lock_free_seat(&mut pool::iter_candidates(requested))?;
        if converge_if_migrated(&seat)? {
            return Ok((seat, lock));
        }
    }
    // A launch that fails must not create the primary seat or move any entry.
    inspect(requested)?;
    migration::migrate_pool(requested, report_warning)?;
    let mut candidates = pool::iter_candidates(requested);
    loop {
        // A seat that could not be migrated is left as it is.
        let (seat, lock) = lock_free_seat(&mut candidates)?;
        if converge_if_migrated(&seat)? {
            return Ok((seat, lock));
        }
    }
}

fn lock_free_seat(candidates: &mut impl Iterator<Item = Seat>) -> Result<(Seat, OwnedFd)> {
    let lock_dir = |dir: &Dir| run_lock::acquire_lock(dir, RUN_LOCK, LockMode::Exclusive);
    for seat in candidates {
        // A launch passes over every seat that is in use, so that case inspects nothing.
        let lock = if let Ok(Some(ChildDir { dir, .. })) = Dir::open_nofollow(&seat.dir)
            && let Ok(Some(_)) = dir.stat_entry(RUN_LOCK)
            && let Ok(lock) = lock_dir(&dir)
        {
            lock
        } else {
            // The lock needs the seat's directory, which a launch that fails must not create.
            inspect(&seat)?;
            lock_dir(&apply::create_seat_dir(&seat.dir)?)?
        };
        if let Some(lock) = lock {
            return Ok((seat, lock));
        }
    }
    unreachable!("the candidates are unbounded")
}

/// Returns false, and writes nothing, if the locked `seat` has entries to migrate.
fn converge_if_migrated(seat: &Seat) -> Result<bool> {
    let mut plan = inspect(seat)?;
    if migration::has_unmigrated_entries(&plan.links) {
        return Ok(false);
    }
    changelog::keep_changelog_version(seat, &mut plan)?;
    launch::converge_with_gate(seat, plan)?;
    Ok(true)
}

/// Returns the `PI_CODING_AGENT_DIR` that plain Pi's extensions would have. `flag_value` is the
/// value of `--agent-dir`, which Pi resolves and assigns to that variable.
fn get_caller_agent_dir(
    seat: &Seat,
    flag_value: Option<String>,
    env: &impl Env,
) -> Result<CallerAgentDir> {
    let has_flag = flag_value.is_some();
    let Some(dir) = flag_value.map_or_else(|| env.get_path(AGENT_DIR), |dir| Ok(Some(dir)))? else {
        return Ok(CallerAgentDir::Inherited);
    };
    let dir = fs::resolve_path(&location::expand_tilde_path(dir, env)?)?;
    // A pooled seat stands for its operator, since extensions must never write to such a seat.
    let is_pooled_seat =
        Seat::read_stored(&dir, env)?.is_some_and(|it| it.kind == SeatKind::Pooled);
    let default_dir = seat.home.as_ref().map(|home| home.join(pi::DEFAULT_AGENT_DIR));
    Ok(if is_pooled_seat && default_dir.as_ref() == Some(&seat.operator) {
        CallerAgentDir::Replaced(None)
    } else if is_pooled_seat || has_flag {
        CallerAgentDir::Replaced(Some(seat.operator.clone().into()))
    } else {
        CallerAgentDir::Inherited
    })
}

/// `--uid` without `--name` reopens the seat with that uid, whatever its name.
fn find_name_by_uid(uid: &str, env: &impl Env) -> Result<String> {
    let existing = list::list_seats(env)?.into_iter().find(|seat| seat.id.uid == uid);
    Ok(existing.map_or_else(|| DEFAULT_NAME.to_owned(), |seat| seat.id.name))
}

/// Removes the gate that a terminal's resume command names, which can be an earlier release's.
pub fn remove_gate_args(args: &mut Vec<OsString>) {
    let loads_gate = |[flag, path]: &[OsString; 2]| {
        flag == "--extension" && Path::new(path).file_name().is_some_and(gate_file::is_gate_name)
    };
    while let Some(index) = args.array_windows().position(loads_gate) {
        args.drain(index..=index + 1);
    }
}
