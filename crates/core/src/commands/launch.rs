//! The launch of a supervised seat, and the steps that all launches share.

use rustix::fs::{AtFlags, lstat, stat};

use crate::error::{Error, Result};
use crate::fs::dir::Dir;
use crate::node::env::{self, Env, Variable};
use crate::node::path::AbsolutePath;
use crate::pi;
use crate::seat::id::SeatId;
use crate::seat::inspect::{Plan, inspect};
use crate::seat::names::RUN_LOCK;
use crate::seat::variables::{self, EnvChanges};
use crate::seat::{Seat, SeatKind, apply, gate_file, location};

pub struct PreparedSeat {
    pub seat_dir: AbsolutePath,
    /// The arguments that load the gate.
    pub args: Vec<String>,
    pub env_changes: EnvChanges,
}

/// Validates a launch, and creates nothing.
pub fn plan_supervised(id: &SeatId, env: &impl Env) -> Result<Seat> {
    check_session_dir_unset(env)?;
    let dir = location::get_seat_root(env)?.join(&id.get_basename());
    let seat = Seat::new(dir, location::get_operator_dir(env)?, SeatKind::Supervised, env)?;
    seat.check_no_overlap(lstat(&*seat.dir).ok(), stat(&*seat.operator).ok())?;
    Ok(Seat { needs_sessions: true, ..seat })
}

pub fn prepare_supervised(id: &SeatId, env: &impl Env, addon_path: &str) -> Result<PreparedSeat> {
    let seat = plan_supervised(id, env)?;
    let env_changes = variables::get_launch_changes(&seat, addon_path, env)?;
    let dir = converge_with_gate(&seat, inspect(&seat)?)?;
    dir.remove_entry(RUN_LOCK, AtFlags::empty())?;
    Ok(PreparedSeat { args: get_gate_args(&seat), seat_dir: seat.dir, env_changes })
}

/// Implements `convergeSeatAgentDir`, which has no `env` parameter and writes no gate file.
pub fn converge_supervised(seat_dir: AbsolutePath, operator: AbsolutePath) -> Result<()> {
    let env = InferredEnv::from_operator_dir(&operator);
    let seat = Seat::new(seat_dir, operator, SeatKind::Supervised, &env)?;
    apply::converge_seat(&seat, inspect(&seat)?).map(drop)
}

/// Applies `plan`, and leaves this release's gate file in the seat.
pub(super) fn converge_with_gate<'a>(seat: &'a Seat, plan: Plan<'a>) -> Result<Dir> {
    let dir = apply::converge_seat(seat, plan)?;
    gate_file::write_gate(&dir)?;
    gate_file::remove_outdated_gates(seat, &dir);
    Ok(dir)
}

pub(super) fn get_gate_args(seat: &Seat) -> Vec<String> {
    vec!["--extension".to_owned(), seat.dir.join(gate_file::NAME).into()]
}

/// Makes the changes to `packages` that a relaunch would make, in a seat whose Pi is live.
pub fn sync_packages(seat_dir: AbsolutePath) -> Result<()> {
    let Some(operator) = location::read_operator_link(&seat_dir) else { return Ok(()) };
    let env = InferredEnv::from_operator_dir(&operator);
    let seat = match location::parse_stored_id(&seat_dir) {
        Some(id) => Seat::from_stored_id(&seat_dir, &id, operator, &env)?,
        None => Seat::new(seat_dir, operator, SeatKind::Supervised, &env)?,
    };
    apply::sync_packages(&seat)
}

/// The sessions of a supervised seat must stay under its `sessions` symlink.
pub fn check_session_dir_unset(env: &impl Env) -> Result<()> {
    match env.get(env::SESSION_DIR)? {
        Some(_) => Err(Error::SessionDirVariable { name: env::SESSION_DIR.get_name().into() }),
        None => Ok(()),
    }
}

/// The environment of the operator's Pi, for a caller that passes none. `HOME` is the directory
/// whose default agent dir is the operator's, or else this process's value.
struct InferredEnv {
    home: Option<AbsolutePath>,
}

impl InferredEnv {
    fn from_operator_dir(operator: &AbsolutePath) -> Self {
        let home = operator.strip_suffix(pi::DEFAULT_AGENT_DIR).filter(|home| home.ends_with('/'));
        Self { home: home.and_then(AbsolutePath::new) }
    }
}

impl Env for InferredEnv {
    fn get(&self, variable: Variable) -> Result<Option<String>> {
        let get_process_value = |variable: Variable| std::env::var(variable.get_name()).ok();
        let get_process_home =
            || get_process_value(env::HOME).and_then(|home| AbsolutePath::new(&home));
        if variable == env::HOME {
            return Ok(self.home.clone().or_else(get_process_home).map(String::from));
        }
        // This process's config dir is the operator's only if its home is.
        if variable == env::CONFIG_HOME {
            return Ok(get_process_value(variable).filter(|_| get_process_home() == self.home));
        }
        Ok(None)
    }
}
