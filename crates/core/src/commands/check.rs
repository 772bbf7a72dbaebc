//! The check that a seat's Pi runs at load and before each request. No result is cached.

use std::path::Path;

use rustix::fs::{Access, AtFlags, CWD, accessat};
use rustix::io::Errno;

use super::launch::check_session_dir_unset;
use crate::error::{Error, ErrorList, Result};
use crate::fs::{self, read};
use crate::node::env::{AGENT_DIR, CLI_VARIABLE, Env, SEAT_DIR};
use crate::node::path::AbsolutePath;
use crate::pi::{self, lock};
use crate::seat::inspect;
use crate::settings::Settings;

/// The state of Pi at the time of a check. At load, only `cwd` is known.
pub struct Site {
    pub cwd: String,
    pub mode: Option<String>,
    pub session: Option<Session>,
    /// True if Pi is known to trust the project.
    pub is_trusted: bool,
}

pub enum Session {
    /// `dir` must be the same string as Pi's default session dir for `cwd`.
    Default { dir: String, cwd: String },
    /// A session's file or directory, whose real path must be under the seat's `sessions` symlink.
    Transcript(String),
}

/// Checks every condition except the Pi version. `seat_dir` is `COTAL_PI_AGENT_DIR`.
pub fn check_seat(env: &impl Env, seat_dir: &str, site: &Site, is_supervised: bool) -> Result<()> {
    let is_load = site.mode.is_none() && site.session.is_none();
    check_host_is_cli(env)?;
    check_agent_dir(env, seat_dir)?;
    let seat_dir = &AbsolutePath::parse_named_path(seat_dir, SEAT_DIR.get_name())?;
    if is_load {
        lock::check_not_blocking(seat_dir)?;
    }
    check_seat_settings(seat_dir, is_supervised)?;
    // Pi can start to trust a project at any reload, so a supervised seat always checks it.
    if is_supervised || site.is_trusted {
        check_project_settings(&read_project_settings(&site.cwd), is_supervised)?;
    }
    if is_supervised {
        check_session_dir_unset(env)?;
        require_condition(site.mode.as_deref() != Some("rpc"), || Error::RpcMode {
            name: "--mode rpc".into(),
        })?;
        check_session_location(seat_dir, site)?;
    }
    Ok(())
}

pub fn check_project_settings(
    project: &Result<Option<Settings>>,
    is_supervised: bool,
) -> Result<(), ErrorList> {
    let project = match project {
        Ok(Some(project)) => project,
        // Pi ignores a file that it cannot parse.
        Err(error) if !error.is_syntax_error() => return Err(error.clone().into()),
        _ => return Ok(()),
    };
    let other_fix = if is_supervised { "" } else { ", or start Pi with --no-approve" };
    let mut errors = ErrorList::default();
    errors.add_errors(
        project
            .overrides_retry()
            .then(|| Error::ProjectRetryEnabled { path: (&project.path).into(), other_fix }),
    );
    errors.collect_error(check_session_dir_setting(project, is_supervised));
    errors.into_result(())
}

/// Returns `None` if the project has no settings file that Pi can read.
pub fn read_project_settings(cwd: &str) -> Result<Option<Settings>> {
    let file = fs::resolve_path(cwd)?.join(pi::PROJECT_SETTINGS);
    // Only a permanent error is ignored. After a transient one, Pi may have read the file.
    let is_unreadable = || {
        accessat(CWD, &*file, Access::READ_OK, AtFlags::EACCESS) == Err(Errno::ACCESS)
            || Path::new(&file).is_dir()
    };
    match read::read_file(&file) {
        Err(_) if is_unreadable() => Ok(None),
        bytes => bytes?.map(|bytes| Settings::parse(file, bytes)).transpose(),
    }
}

/// An SDK host can pass its own settings, so the files prove nothing about it.
fn check_host_is_cli(env: &impl Env) -> Result<()> {
    require_condition(env.get(CLI_VARIABLE)?.as_deref() == Some("true"), || Error::HostNotCli {
        name: CLI_VARIABLE.get_name().into(),
    })
}

fn check_agent_dir(env: &impl Env, seat_dir: &str) -> Result<()> {
    require_condition(env.get(AGENT_DIR)?.as_deref() == Some(seat_dir), || {
        Error::AgentDirMismatch {
            name: AGENT_DIR.get_name().into(),
            seat_variable: SEAT_DIR.get_name(),
        }
    })
}

fn check_seat_settings(seat_dir: &AbsolutePath, is_supervised: bool) -> Result<()> {
    let read = || {
        let file = seat_dir.join(pi::SETTINGS);
        let bytes = read::read_file_nofollow(&file)?
            .ok_or_else(|| Error::SettingsMissing { path: (&file).into() })?;
        Settings::parse(file, bytes)
    };
    let settings = match read() {
        // Pi may be saving the file.
        Err(error) if error.is_syntax_error() => {
            let (_root, seat) = inspect::open_seat_dirs(seat_dir)?;
            lock::run_locked(&seat.ok_or(error)?.dir, read)?
        }
        settings => settings?,
    };
    require_condition(!settings.has_bom, || Error::SettingsByteOrderMark {
        path: (&settings.path).into(),
    })?;
    require_condition(settings.turns_retry_off(), || Error::SeatRetryEnabled {
        path: (&settings.path).into(),
    })?;
    check_session_dir_setting(&settings, is_supervised)
}

fn check_session_dir_setting(settings: &Settings, is_supervised: bool) -> Result<()> {
    require_condition(!(is_supervised && settings.has_session_dir), || Error::SessionDirSetting {
        path: (&settings.path).into(),
    })
}

fn check_session_location(seat_dir: &AbsolutePath, site: &Site) -> Result<()> {
    match &site.session {
        None => Ok(()),
        Some(Session::Default { dir, cwd }) => {
            let expected = pi::get_default_session_dir(seat_dir, &fs::resolve_path(cwd)?);
            require_condition(*dir == expected, || Error::SessionDirMismatch {
                path: dir.into(),
                expected: (&expected).into(),
            })
        }
        Some(Session::Transcript(path)) => {
            let sessions = seat_dir.join(pi::SESSIONS);
            // A session that Pi keeps only in memory has an empty path.
            require_condition(is_inside_dir(path, &sessions), || {
                if path.is_empty() {
                    Error::SessionDirMismatch { path: path.into(), expected: (&sessions).into() }
                } else {
                    Error::SessionOutsideSeat {
                        path: path.into(),
                        sessions_dir: (&sessions).into(),
                    }
                }
            })
        }
    }
}

/// Returns true if the real path of `path` is inside that of `dir`. `realpath` is slow, so it is
/// skipped if `path` starts with `dir` and has no `..` or symlink after it.
fn is_inside_dir(path: &str, dir: &AbsolutePath) -> bool {
    let has_dir_prefix = dir.strip_base_dir(path).is_some_and(|rest| !rest.contains(".."));
    let mut ancestors =
        Path::new(path).ancestors().take_while(|&ancestor| ancestor != Path::new(dir));
    if has_dir_prefix && !ancestors.any(Path::is_symlink) {
        return true;
    }
    // Pi creates the file at the first response, so this resolves the nearest existing ancestor.
    let resolve_real_path =
        |path: &str| Path::new(path).ancestors().find_map(|ancestor| ancestor.canonicalize().ok());
    resolve_real_path(path)
        .zip(resolve_real_path(dir))
        .is_some_and(|(path, dir)| path.starts_with(dir))
}

fn require_condition(condition: bool, create_error: impl FnOnce() -> Error) -> Result<()> {
    if condition { Ok(()) } else { Err(create_error()) }
}
