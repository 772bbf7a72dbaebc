//! Finds a job's record, and selects the session of a new job as `createSessionManager` would.

use super::arguments::JobArguments;
use super::fingerprint::hash_for_name;
use super::index::{ALL_JOBS, JobIndex};
use super::record::Record;
use super::store::JobStore;
use crate::error::{Error, Result};
use crate::escape::escape_text;
use crate::fs::read;
use crate::node::env::{Env, SESSION_DIR};
use crate::node::path::AbsolutePath;
use crate::pi;
use crate::pi::arguments::PathResolver;
use crate::pi::session::{self, SessionFile, find_latest_session, list_sessions};
use crate::seat::location::get_operator_dir_text;
use crate::settings::Settings;

const MAX_JOB_ID_SIZE: usize = 200;

/// Separates the readable part of a derived session id from its hash. An id that contains it is
/// derived too, so no job's own id equals the derived id of another job.
const DERIVED_ID_INFIX: &str = ".job-";
const MAX_READABLE_LENGTH: usize = 64;

pub struct SessionLocator<'a> {
    arguments: &'a JobArguments,
    resolver: &'a PathResolver,
    pub agent_dir: AbsolutePath,
    /// A prediction: a wrapper can give Pi another one.
    pub session_dir: AbsolutePath,
    /// Whether `session_dir` is not the project's default, and can have other projects' sessions.
    is_shared_dir: bool,
}

impl<'a> SessionLocator<'a> {
    pub fn new(
        arguments: &'a JobArguments,
        resolver: &'a PathResolver,
        env: &impl Env,
    ) -> Result<Self> {
        let agent_dir = match arguments.get_flag_value("--agent-dir") {
            Some(agent_dir) => resolver.resolve(agent_dir),
            None => resolver.resolve(&get_operator_dir_text(env)?),
        };
        let configured_dir = (arguments.get_flag_value("--session-dir").map(String::from))
            .filter(|dir| !dir.is_empty())
            .or(env.get_path(SESSION_DIR)?)
            .or_else(|| read_session_dir(resolver.cwd.join(pi::PROJECT_SETTINGS)))
            .or_else(|| read_session_dir(agent_dir.join(pi::SETTINGS)))
            .filter(|dir| !dir.is_empty());
        let default_dir = pi::get_default_session_dir(&agent_dir, &resolver.cwd);
        let session_dir = resolver.resolve(configured_dir.as_ref().unwrap_or(&default_dir));
        let is_shared_dir = *session_dir != default_dir;
        Ok(Self { arguments, resolver, agent_dir, session_dir, is_shared_dir })
    }

    /// Returns the store of `job_id`, or without one, of the session that the arguments name.
    pub fn locate_store(&self, job_id: Option<&str>, index: &JobIndex) -> Result<JobStore> {
        let JobArguments { session_id, session, .. } = self.arguments;
        if let Some(path) = session.as_ref().filter(|value| session::is_session_path(value)) {
            return self.locate_by_path(&self.resolver.resolve(path));
        }
        let id = job_id.or(session_id.as_deref()).or(session.as_deref()).unwrap_or_default();
        if id.is_empty() || id.len() > MAX_JOB_ID_SIZE || escape_text(id) != id {
            return Err(Error::InvalidJobId { id: id.into() });
        }
        let cwd = self.resolver.cwd.to_string();
        // `--session-dir` is no prediction, and each such directory has its own jobs.
        if self.arguments.get_flag_value("--session-dir").is_none()
            && let jobs = index.read_jobs(ALL_JOBS, Some(id))
            && let Some(job) = jobs.into_iter().find(|job| job.record.cwd == cwd)
        {
            return Ok(job.store);
        }
        if session.is_some() {
            if let Some(file) = self.find_session(id).or_else(|| self.find_by_prefix(id)) {
                return self.locate_by_path(&file.path);
            }
            self.reject_foreign_session(id)?;
        }
        Ok(JobStore { dir: self.session_dir.clone(), id: id.to_owned(), cwd })
    }

    /// Returns the session that Pi opens for `--session-id`. It reads every session's header.
    pub fn find_session(&self, id: &str) -> Option<SessionFile> {
        find_latest_session(self.list_local_sessions(".jsonl").filter(|file| file.header.id == id))
    }

    /// Like [`Self::find_session`], but reads only the files that Pi has named after `id`.
    pub fn find_session_by_name(&self, id: &str) -> Option<SessionFile> {
        let suffix = format!("_{id}.jsonl");
        find_latest_session(self.list_local_sessions(&suffix).filter(|file| file.header.id == id))
    }

    fn find_by_prefix(&self, prefix: &str) -> Option<SessionFile> {
        let sessions = self.list_local_sessions(".jsonl");
        find_latest_session(sessions.filter(|file| file.header.id.starts_with(prefix)))
    }

    /// `SessionManager.list`.
    fn list_local_sessions(&self, suffix: &str) -> impl Iterator<Item = SessionFile> {
        list_sessions(&self.session_dir, suffix)
            .filter(|file| !self.is_shared_dir || file.header.cwd == *self.resolver.cwd)
    }

    /// Pi would ask whether to fork such a session, and exit with 0 at the end of its input.
    fn reject_foreign_session(&self, prefix: &str) -> Result<()> {
        // `SessionManager.listAll`.
        let dirs = match self.is_shared_dir {
            true => vec![self.session_dir.clone()],
            false => session::list_project_dirs(&self.agent_dir),
        };
        let mut sessions = dirs.iter().flat_map(|dir| list_sessions(dir, ".jsonl"));
        sessions.find(|file| file.header.id.starts_with(prefix)).map_or(Ok(()), |file| {
            Err(Error::JobSessionInOtherProject { id: prefix.into(), cwd: file.header.cwd.into() })
        })
    }

    fn locate_by_path(&self, path: &AbsolutePath) -> Result<JobStore> {
        let (dir, basename) = path.split_basename().ok_or_else(|| Error::InvalidArgument {
            name: "--session".into(),
            expected: "a file",
        })?;
        let (id, cwd) = match session::read_header(path) {
            Some(header) => (get_stable_id(path, &header.id).to_owned(), header.cwd),
            None => (basename.to_owned(), self.resolver.cwd.to_string()),
        };
        Ok(JobStore { dir, id, cwd })
    }
}

/// Returns a job id for a session that is the same in every attempt. Pi's own file names start with
/// the creation time, and a file that the caller names gets a new `session_id` until it is saved.
pub fn get_stable_id<'a>(session_file: &'a str, session_id: &'a str) -> &'a str {
    let basename = session_file.rsplit_once('/').map_or(session_file, |(_, basename)| basename);
    if basename.ends_with(&format!("_{session_id}.jsonl")) { session_id } else { basename }
}

/// Returns the session id for a new job. `previous` is the record of the last job with `job_id`,
/// whose conversation the new job must not continue.
pub fn derive_session_id(job_id: &str, previous: Option<&Record>) -> String {
    if previous.is_none()
        && session::is_valid_session_id(job_id)
        && !job_id.contains(DERIVED_ID_INFIX)
    {
        return job_id.to_owned();
    }
    let words: Vec<&str> = job_id.split(|it: char| !it.is_ascii_alphanumeric()).collect();
    let mut readable = words.join("-");
    readable.truncate(MAX_READABLE_LENGTH);
    let salt = previous.map(|record| record.started_at.to_string()).unwrap_or_default();
    let id = format!("{readable}{DERIVED_ID_INFIX}{}", hash_for_name(&[job_id, &salt]));
    // A session id starts with a letter or a digit.
    match id.starts_with(|it: char| it.is_ascii_alphanumeric()) {
        true => id,
        false => format!("0{id}"),
    }
}

fn read_session_dir(settings_file: AbsolutePath) -> Option<String> {
    let content = read::read_file(&settings_file).ok()??;
    let settings = Settings::parse(settings_file, content).ok()?;
    Some(settings.document.get_root().get_member("sessionDir")?.as_str()?.into())
}
