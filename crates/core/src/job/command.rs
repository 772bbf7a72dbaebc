//! The part of an attempt that precedes Pi: it locates the session, and builds Pi's arguments.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use super::answer::{AnswerFormat, print_answer};
use super::arguments::{
    CHECKPOINT, JobArguments, has_session_flag, insert_checkpoints, mask_commands,
    validate_session_flags,
};
use super::decision::Rejection;
use super::fingerprint::{PathResolver, hash_texts};
use super::listing::Job;
use super::locator::SessionLocator;
use super::record::Status;
use super::session::SessionKey;
use super::store::JobStore;
use crate::error::{Error, Result};
use crate::fs;
use crate::fs::dir::Dir;
use crate::node;
use crate::node::env::Env;
use crate::node::path::AbsolutePath;
use crate::pi::arguments::{insert_flags, parse_arguments, take_agent_dir};
use crate::pi::session::{self, SessionFile, find_latest_session, list_sessions};

/// What the command passes to the gate, as JSON in a variable. `prepareSeat` passes the defaults.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobOptions {
    pub is_remembered: bool,
    pub run_options: Vec<String>,
    /// The value of `--agent-dir`, which `run` removes from Pi's arguments.
    pub agent_dir: Option<String>,
}

/// A validated command line of `run --job` or `run --resume-failed`.
pub struct JobCommand {
    /// Pi's arguments without `--agent-dir`.
    pi_args: Vec<OsString>,
    options: JobOptions,
    resolver: PathResolver,
    store: JobStore,
    /// `None` if Pi would create a session for `--session-id`.
    session_file: Option<AbsolutePath>,
}

pub struct PreparedAttempt {
    pub arguments: Vec<OsString>,
    /// The value of the variable that enables the job in the gate.
    pub job_variable: String,
}

impl JobCommand {
    /// `job_id` is the value of `--job`. `run_options` are only recorded. Writes no file.
    pub fn new(
        mut pi_args: Vec<OsString>,
        job_id: Option<&str>,
        run_options: Vec<String>,
        env: &impl Env,
    ) -> Result<Self> {
        let agent_dir = take_agent_dir(&mut pi_args)?;
        if let Some(job_id) = job_id {
            if has_session_flag(&pi_args) {
                return Err(Error::JobSessionConflict { option: "--job".into() });
            }
            insert_flags(&mut pi_args, &["--session-id", job_id]);
        }
        validate_session_flags(&pi_args, job_id.map_or("--resume-failed", |_| "--job"))?;
        insert_flags(&mut pi_args, &["-p"]);

        let resolver =
            PathResolver { cwd: fs::resolve_path(".")?, home_dir: env.get_home_dir().ok() };
        let parsed = parse_arguments(&pi_args);
        let locator = SessionLocator::new(&parsed, agent_dir.clone(), &resolver, env)?;
        let (store, session_file) = locator.locate_session(&parsed)?;
        let options = JobOptions { is_remembered: job_id.is_some(), run_options, agent_dir };
        Ok(Self { pi_args, options, resolver, store, session_file })
    }

    pub fn get_id(&self) -> &str {
        &self.store.key.id
    }

    pub fn find_job(&self) -> Result<Option<Job>> {
        Ok(self
            .store
            .read_record()?
            .and_then(|record| Job::from_record(self.store.clone(), record)))
    }

    /// Prepares the session's file, and returns what Pi must be started with.
    pub fn prepare_attempt(&self) -> Result<PreparedAttempt> {
        let _lock = self.store.acquire_lock()?;
        let SessionKey { id, cwd } = &self.store.key;
        let is_job_session = |file: &SessionFile| file.header.id == *id && file.header.cwd == *cwd;
        let session_file = self.session_file.clone().or_else(|| {
            find_latest_session(list_sessions(&self.store.dir).filter(is_job_session))
                .map(|file| file.path)
        });
        match &session_file {
            Some(path) => session::terminate_last_line(path)?,
            // Later releases print a warning if they have to create it.
            None => session::create_session(&Dir::create(&self.store.dir)?, id, cwd)?,
        }

        let mut arguments = self.pi_args.clone();
        let job_arguments = self.parse_job_arguments();
        if let Some(record) = self.store.read_record()?
            && record.status != Status::Abandoned
            && record.fingerprint.prompts == hash_texts(&job_arguments.prompts)
            && session_file.is_some_and(fs::exists)
        {
            mask_commands(&mut arguments, record.count_started_prompts());
        }
        insert_checkpoints(&mut arguments);
        if !job_arguments.has_prompts() {
            // It follows `-p` or `--`, so it cannot become the value of an extension's flag.
            arguments.push(CHECKPOINT.into());
        }
        if let Some(agent_dir) = &self.options.agent_dir {
            arguments.splice(0..0, ["--agent-dir".into(), agent_dir.into()]);
        }
        let job_variable = serde_json::to_string(&self.options).expect("all values are strings");
        Ok(PreparedAttempt { arguments, job_variable })
    }

    /// Prints the answer of `job`, which is done, if this command line and `stdin` are the job's.
    pub fn print_saved_answer(&self, job: &Job, stdin: &[u8]) -> Result<()> {
        let arguments = self.parse_job_arguments();
        // `readPipedStdin` decodes and trims it.
        let stdin = String::from_utf8_lossy(stdin);
        let stdin = self.resolver.extract_stdin(node::trim_whitespace(&stdin), &arguments.files);
        if let Some(difference) =
            job.record.fingerprint.find_difference(&arguments, stdin, &self.resolver)
        {
            return Err(Rejection::Differs(difference).into_error(&job.record));
        }
        let format =
            if arguments.is_json_mode { AnswerFormat::HeaderAndEvents } else { AnswerFormat::Text };
        print_answer(&job.store, &job.record, format)
    }

    fn parse_job_arguments(&self) -> JobArguments {
        JobArguments::new(&parse_arguments(&self.pi_args))
    }
}
