//! Resolves the operator's agent dir and the seat root, from an environment or a stored seat.

use rustix::fs::{Stat, lstat, readlink};

use super::id::SeatId;
use super::{Seat, SeatKind, names, pool};
use crate::error::{Error, Result};
use crate::fs;
use crate::node::env::{AGENT_DIR, CONFIG_HOME, Env, SEAT_DIR, STATE_HOME};
use crate::node::path::AbsolutePath;
use crate::pi;

const ROOT: &str = "cotal/pi-agent";

/// Returns what Pi's `getAgentDir` returns outside any seat. The path is not normalized, and can be
/// relative.
pub fn get_operator_dir_text(env: &impl Env) -> Result<String> {
    let Some(dir) = env.get_path(AGENT_DIR)? else {
        return Ok(env.get_home_dir()?.join(pi::DEFAULT_AGENT_DIR).into());
    };
    if env.get(SEAT_DIR)?.as_ref() == Some(&dir)
        && let Some(operator) = AbsolutePath::new(&dir).and_then(|seat| read_operator_link(&seat))
    {
        return Ok(operator.into());
    }
    expand_tilde_path(dir, env)
}

pub fn get_operator_dir(env: &impl Env) -> Result<AbsolutePath> {
    AbsolutePath::parse_named_path(&get_operator_dir_text(env)?, AGENT_DIR.get_name())
}

/// Calls [`pi::expand_path`] with the `HOME` of `env`, which only a path with `~` requires.
pub fn expand_tilde_path(dir: String, env: &impl Env) -> Result<String> {
    let home = pi::strip_tilde(&dir).map(|_| env.get_home_dir()).transpose()?;
    Ok(pi::expand_path(&dir, home.as_ref()).unwrap_or(dir))
}

pub fn get_state_home(env: &impl Env) -> Result<AbsolutePath> {
    env.get_absolute_path(STATE_HOME)?
        .map_or_else(|| Ok(env.get_home_dir()?.join(".local/state")), Ok)
}

/// Returns the directory that contains this user's seats.
pub fn get_seat_root(env: &impl Env) -> Result<AbsolutePath> {
    Ok(get_state_home(env)?.join(ROOT))
}

/// Returns the operator's dir, from the target of the seat's `sessions` symlink.
pub fn read_operator_link(seat_dir: &AbsolutePath) -> Option<AbsolutePath> {
    let target = readlink(&*seat_dir.join(pi::SESSIONS), Vec::new()).ok()?;
    let target = AbsolutePath::new(target.to_str().ok()?)?;
    target.split_basename().filter(|(_, name)| *name == pi::SESSIONS).map(|(dir, _)| dir)
}

/// Returns the id of the seat in `dir`, if its parent is a seat root.
pub fn parse_stored_id(dir: &AbsolutePath) -> Option<SeatId> {
    let (root, _) = dir.split_basename()?;
    SeatId::from_dir(dir).filter(|_| root.ends_with(ROOT))
}

/// Returns true if the operator, and not the launch of a seat, has set `PI_CODING_AGENT_DIR`.
fn has_agent_dir_override(env: &impl Env) -> Result<bool> {
    let Some(dir) = env.get_path(AGENT_DIR)? else { return Ok(false) };
    Ok(env.get(SEAT_DIR).ok().flatten() != Some(dir))
}

impl Seat {
    pub fn new(
        dir: AbsolutePath,
        operator: AbsolutePath,
        kind: SeatKind,
        env: &impl Env,
    ) -> Result<Self> {
        let home = env.get_home_dir().ok();
        let mut config_dirs = Vec::new();
        if let Some(home) = &home
            && home.join(pi::DEFAULT_AGENT_DIR) == operator
            && !has_agent_dir_override(env)?
        {
            let config_home = env.get_path(CONFIG_HOME).ok().flatten();
            let config_home = config_home.and_then(|dir| fs::resolve_path(&dir).ok());
            config_dirs.extend(config_home.map(|dir| dir.join("pi")));
            config_dirs.push(home.join(".pi"));
        }
        Ok(Self { dir, operator, kind, needs_sessions: false, home, config_dirs })
    }

    /// Returns the seat in `dir` as it was last launched, or `None` if `dir` is not a seat.
    pub fn read_stored(dir: &AbsolutePath, env: &impl Env) -> Result<Option<Self>> {
        let Some(id) = parse_stored_id(dir) else { return Ok(None) };
        let Some(operator) = read_operator_link(dir) else { return Ok(None) };
        Self::from_stored_id(dir, &id, operator, env).map(Some)
    }

    /// The uid identifies a pooled seat, and [`names::RUN_LOCK`] a pinned one.
    pub fn from_stored_id(
        dir: &AbsolutePath,
        id: &SeatId,
        operator: AbsolutePath,
        env: &impl Env,
    ) -> Result<Self> {
        let kind = if pool::is_pooled_uid(&id.uid, &operator) {
            SeatKind::Pooled
        } else if lstat(&*dir.join(names::RUN_LOCK)).is_ok() {
            SeatKind::Pinned
        } else {
            SeatKind::Supervised
        };
        Self::new(dir.clone(), operator, kind, env)
    }

    /// Fails if the operator's dir is the seat or is inside it. The seat's symlinks would point
    /// into the seat, and its settings would be the operator's.
    pub fn check_no_overlap(&self, seat: Option<Stat>, operator: Option<Stat>) -> Result<()> {
        let is_same = |(a, b): (Stat, Stat)| fs::is_same_file(&a, &b);
        if self.dir.strip_base_dir(&self.operator).is_some()
            || seat.zip(operator).is_some_and(is_same)
        {
            return Err(Error::OperatorDirInSeat { path: (&self.operator).into() });
        }
        Ok(())
    }
}
