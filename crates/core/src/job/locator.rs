//! Predicts the session that Pi opens for a command line, as `createSessionManager` selects it.

use super::fingerprint::PathResolver;
use super::session::{SessionKey, get_stable_id};
use super::store::JobStore;
use crate::error::{Error, Result};
use crate::fs::{self, read};
use crate::node::env::{Env, SESSION_DIR};
use crate::node::path::AbsolutePath;
use crate::pi;
use crate::pi::arguments::ParsedArguments;
use crate::pi::session::{self, SessionFile, find_latest_session, list_sessions};
use crate::seat::location::{expand_tilde_path, get_operator_dir_text};

/// A job's store, and its session's file unless Pi would create one for `--session-id`.
type LocatedSession = (JobStore, Option<AbsolutePath>);

pub struct SessionLocator<'a> {
    resolver: &'a PathResolver,
    agent_dir: AbsolutePath,
    session_dir: AbsolutePath,
    /// Whether `session_dir` is not the project's default, and can have other projects' sessions.
    is_shared_dir: bool,
}

impl<'a> SessionLocator<'a> {
    /// `agent_dir` is the value of `--agent-dir`.
    pub fn new(
        parsed: &ParsedArguments,
        agent_dir: Option<String>,
        resolver: &'a PathResolver,
        env: &impl Env,
    ) -> Result<Self> {
        let agent_dir = fs::resolve_path(&match agent_dir {
            Some(agent_dir) => expand_tilde_path(agent_dir, env)?,
            None => get_operator_dir_text(env)?,
        })?;
        let read_setting = |path: AbsolutePath| {
            Some(read::read_optional_json(&path)?["sessionDir"].as_str()?.to_owned())
        };
        let configured_dir = get_flag_text(parsed, "--session-dir")
            .filter(|dir| !dir.is_empty())
            .or(env.get_path(SESSION_DIR)?)
            .or_else(|| read_setting(resolver.cwd.join(pi::PROJECT_SETTINGS)))
            .or_else(|| read_setting(agent_dir.join(pi::SETTINGS)))
            .filter(|dir| !dir.is_empty());
        let default_dir = pi::get_default_session_dir(&agent_dir, &resolver.cwd);
        let session_dir = resolver.resolve(configured_dir.as_ref().unwrap_or(&default_dir));
        Ok(Self { resolver, agent_dir, is_shared_dir: *session_dir != default_dir, session_dir })
    }

    pub fn locate_session(&self, parsed: &ParsedArguments) -> Result<LocatedSession> {
        match get_flag_text(parsed, "--session") {
            Some(path) if session::is_session_path(&path) => {
                self.locate_by_path(self.resolver.resolve(&path))
            }
            Some(id_prefix) => self.locate_by_prefix(&id_prefix),
            None => self.locate_by_id(get_flag_text(parsed, "--session-id").unwrap_or_default()),
        }
    }

    fn locate_by_path(&self, path: AbsolutePath) -> Result<LocatedSession> {
        let (dir, basename) = path.split_basename().ok_or_else(|| Error::InvalidArgument {
            name: "--session".into(),
            expected: "a file",
        })?;
        let key = match session::read_header(&path) {
            Some(header) => SessionKey { id: get_stable_id(&path, &header.id), cwd: header.cwd },
            None => self.create_key(basename.to_owned()),
        };
        Ok((JobStore::new(dir, key), Some(path)))
    }

    fn locate_by_id(&self, id: String) -> Result<LocatedSession> {
        if !session::is_valid_session_id(&id) {
            return Err(Error::InvalidJobId { id: id.into() });
        }
        // With a record, the lookup does not depend on the number of sessions.
        let store = JobStore::new(self.session_dir.clone(), self.create_key(id.clone()));
        if let Some(record) = store.read_record()?
            && record.current_prompt.session_id == id
            && let path = store.get_session_path(&record)
            && fs::exists(&path)
        {
            return Ok((store, Some(path)));
        }
        match self.find_local_session(|candidate| candidate == id) {
            Some(file) => self.locate_by_path(file.path),
            None => Ok((store, None)),
        }
    }

    fn locate_by_prefix(&self, id_prefix: &str) -> Result<LocatedSession> {
        let local_session = self
            .find_local_session(|id| id == id_prefix)
            .or_else(|| self.find_local_session(|id| id.starts_with(id_prefix)));
        if let Some(file) = local_session {
            return self.locate_by_path(file.path);
        }
        // Pi would ask whether to fork this session, and exit with 0 at the end of its input.
        if let Some(file) = self.find_foreign_session(id_prefix) {
            return Err(Error::JobSessionInOtherProject {
                id: id_prefix.into(),
                cwd: file.header.cwd.into(),
            });
        }
        // Pi reports the missing session, unless a wrapper gives it another session directory.
        self.locate_by_path(self.session_dir.join(&format!("{id_prefix}.jsonl")))
    }

    /// `SessionManager.list`.
    fn find_local_session(&self, is_match: impl Fn(&str) -> bool) -> Option<SessionFile> {
        find_latest_session(list_sessions(&self.session_dir).filter(
            |SessionFile { header, .. }| {
                is_match(&header.id) && (!self.is_shared_dir || header.cwd == *self.resolver.cwd)
            },
        ))
    }

    /// `SessionManager.listAll`.
    fn find_foreign_session(&self, id_prefix: &str) -> Option<SessionFile> {
        let find_in_dir = |dir: &AbsolutePath| {
            list_sessions(dir).find(|file| file.header.id.starts_with(id_prefix))
        };
        if self.is_shared_dir {
            return find_in_dir(&self.session_dir);
        }
        let sessions_dir = self.agent_dir.join(pi::SESSIONS);
        let mut projects = std::fs::read_dir(&*sessions_dir).ok()?.flatten();
        projects.find_map(|project| find_in_dir(&sessions_dir.join(project.file_name().to_str()?)))
    }

    fn create_key(&self, id: String) -> SessionKey {
        SessionKey { id, cwd: self.resolver.cwd.to_string() }
    }
}

fn get_flag_text(parsed: &ParsedArguments, name: &str) -> Option<String> {
    parsed.get_flag_value(name).map(|value| value.to_string_lossy().into_owned())
}
