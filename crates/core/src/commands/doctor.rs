//! Reports whether Pi would start in a seat from the current directory. It runs the launch's own
//! inspection and then the gate's rules, and changes none of the user's files.

use std::path::{Path, PathBuf};

use super::notes::{self, Notes};
use super::{check, launch, list, run};
use crate::error::{Error, ErrorList, Problem, Result};
use crate::escape::escape_text;
use crate::fs;
use crate::node::env::{Env, ProcessEnv, SESSION_DIR};
use crate::node::path::AbsolutePath;
use crate::pi::{self, program};
use crate::release::{self, wrapper};
use crate::seat::{Seat, SeatKind, inspect, location, pool, settings};
use crate::settings::Settings;
use crate::warning::Warning;

pub struct Diagnosis {
    pub pi_path: Option<PathBuf>,
    pub pi_version: Option<String>,
    /// `None` if it is unknown, or if the inspected seats have different ones.
    pub operator_dir: Option<AbsolutePath>,
    pub seat_root: Option<AbsolutePath>,
    /// The inspected seats that exist.
    pub seat_dirs: Vec<AbsolutePath>,
    /// The reason why Pi ignores the project's settings.
    pub project_syntax_error: Option<Error>,
    pub notes: Notes,
    pub problems: Vec<Problem>,
}

/// The Pi that a launch would start.
struct InspectedPi {
    path: PathBuf,
    version: Option<String>,
    /// `None` on Bun, and if it is unknown.
    node_version: Option<String>,
    wrapper_error: Option<Error>,
}

/// Inspects the seats that `seat_selector` matches, or by default the one that `run` would use.
pub fn diagnose_launch(seat_selector: Option<&str>, pi_name: &Path, addon_path: &str) -> Diagnosis {
    let env = &ProcessEnv;
    let mut errors = ErrorList::default();
    let mut notes = Notes::default();
    let seats = match seat_selector {
        Some(selector) => find_seats(selector, env),
        None => find_next_run_seat(env),
    };
    let mut seats = errors.collect_error(seats).unwrap_or_default();

    let pi = inspect_pi(pi_name, addon_path);
    let pi_version = pi.as_ref().ok().and_then(|pi| pi.version.clone());
    let project = check::read_project_settings(".");
    for seat in &mut seats {
        inspect_seat(seat, &project, pi_version.as_deref(), env, &mut errors, &mut notes);
    }

    let pi = errors.collect_error(pi);
    let mut problems: Vec<_> = errors.0.iter().map(Problem::from).collect();
    if let Some(pi) = &pi {
        let file = escape_text(&pi.path);
        for error in check_pi(pi, env, &mut notes) {
            problems.push(Problem { file: file.clone(), ..Problem::from(&error) });
        }
    }

    let operator_dir = seats.first().map(|seat| seat.operator.clone());
    let operator_dir = operator_dir.or_else(|| location::get_operator_dir(env).ok());
    Diagnosis {
        pi_path: pi.map(|pi| pi.path),
        pi_version,
        operator_dir: operator_dir.filter(|dir| seats.iter().all(|seat| seat.operator == *dir)),
        seat_root: location::get_seat_root(env).ok(),
        seat_dirs: seats.into_iter().map(|seat| seat.dir).filter(|dir| fs::exists(dir)).collect(),
        project_syntax_error: project.err().filter(Error::is_syntax_error),
        notes,
        problems,
    }
}

/// Starts Pi with the wrapper probe, unless the program is Pi's own script on a plain Node.
fn inspect_pi(name: &Path, addon_path: &str) -> Result<InspectedPi> {
    let program = program::find_program(name)?;
    let version = program.package.as_ref().map(|package| package.version.clone());
    if version.is_some()
        && let node_version @ Some(_) = program::query_node_version(&program.path)
    {
        return Ok(InspectedPi { path: program.path, version, node_version, wrapper_error: None });
    }
    let probe = wrapper::probe_wrapper(&program, addon_path, |_| true)?;
    Ok(InspectedPi {
        node_version: probe.get_node_version().map(String::from),
        wrapper_error: probe.check_wrapper().err(),
        version: version.or(probe.version),
        path: probe.path,
    })
}

fn check_pi(pi: &InspectedPi, env: &impl Env, notes: &mut Notes) -> Vec<Error> {
    let mut errors = Vec::new();
    match release::needs_test(pi.version.as_deref(), env) {
        Ok(needs_test) => {
            notes.add_warnings(needs_test.then(|| Warning::UntestedRelease {
                path: (&pi.path).into(),
                version: pi.version.as_deref().unwrap_or_default().into(),
            }));
            errors.extend(pi.wrapper_error.clone());
        }
        // The version error also covers a wrapper that starts no Pi.
        Err(error) => errors.push(error),
    }
    errors.extend(release::check_node_version(pi.node_version.as_deref()).err());
    errors
}

fn inspect_seat(
    seat: &mut Seat,
    project: &Result<Option<Settings>>,
    pi_version: Option<&str>,
    env: &impl Env,
    errors: &mut ErrorList,
    notes: &mut Notes,
) {
    let is_supervised = seat.kind == SeatKind::Supervised;
    if is_supervised {
        errors.collect_error(launch::check_session_dir_unset(env));
    }
    let applies_project = is_supervised || !pi::is_cwd_untrusted(&seat.operator);
    let settings = settings::read_effective_settings(seat);
    let mut files: Vec<&Settings> = Vec::new();
    if applies_project {
        files.extend(project.iter().flatten());
    }
    files.extend(&settings);

    // `run` does not require the sessions dir, because a flag such as `--no-session` may replace it.
    let has_variable = matches!(env.get_path(SESSION_DIR), Ok(Some(_)));
    let relocates_sessions = has_variable || files.iter().any(|file| file.has_session_dir);
    seat.needs_sessions = is_supervised || !relocates_sessions;

    let operator = inspect::list_operator_dir(&seat.operator);
    notes.add_seat_local(operator.iter().flat_map(|listing| &listing.names));
    let plan = errors.collect_error(inspect::inspect_with_listing(seat, operator));
    if applies_project {
        errors.collect_error(check::check_project_settings(project, is_supervised));
    }
    notes.resends = notes::describe_resends(&files, pi_version, env);
    notes.inspect_seat(seat, plan.as_ref(), settings.as_ref(), pi_version);
}

fn find_next_run_seat(env: &impl Env) -> Result<Vec<Seat>> {
    let primary_seat = run::resolve_seat(None, None, None, env)?;
    Ok(vec![pool::find_free_seat(&primary_seat)])
}

/// Returns the seats whose path, basename, name or uid is `selector`.
fn find_seats(selector: &str, env: &impl Env) -> Result<Vec<Seat>> {
    let path = fs::resolve_path(selector)?;
    let mut entries = list::list_seats(env)?;
    entries.retain(|list::SeatEntry { id, dir, .. }| {
        *dir == path || [&*id.get_basename(), &id.name, &id.uid].contains(&selector)
    });
    if entries.is_empty() {
        let root = location::get_seat_root(env)?.into();
        return Err(Error::SeatNotFound { name: selector.into(), root });
    }
    entries.iter().map(|entry| entry.load_seat(env)).collect()
}
