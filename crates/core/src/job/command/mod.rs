//! The part of an attempt that precedes Pi: it locks the job, applies the state table, and builds
//! Pi's arguments.

mod first_attempt;
mod later_attempt;

use std::ffi::OsString;

use super::arguments::{CHECKPOINT, JobArguments};
use super::attempt::{Attempt, Plan};
use super::index::JobIndex;
use super::locator::SessionLocator;
use super::migration::migrate_record;
use super::record::{JobInput, Status};
use super::state::{Decision, Input, State, decide, get_unfinished_state};
use super::store::{JobStore, RECORD, is_same_dir};
use super::view::Job;
use crate::error::{Error, Result};
use crate::node::env::Env;
use crate::pi::arguments::PathResolver;
use crate::pi::session;
use crate::{fs, node};

/// What a later attempt does with an extension's command that an earlier one ran without a turn.
#[derive(Clone, Copy, PartialEq)]
pub enum EarlierCommands {
    Skip,
    Repeat,
}

#[derive(Default)]
pub struct JobOptions {
    /// The id of a job that has its own session. Without it, Pi's arguments name the session.
    pub id: Option<String>,
    pub retains_result: bool,
    pub earlier_commands: Option<EarlierCommands>,
    /// These two are only recorded.
    pub run_options: Vec<String>,
    pub resume_options: Vec<String>,
}

pub enum Action {
    /// There is neither a job nor anything to send.
    RunWithoutJob,
    PrintAnswer(Box<Job>),
    StartPi(Box<PreparedAttempt>),
}

pub struct PreparedAttempt {
    pub attempt: Attempt,
    pub pi_args: Vec<OsString>,
    /// Only a job's first attempt gives Pi the standard input.
    pub is_first: bool,
}

pub struct JobCommand<'a> {
    arguments: &'a JobArguments,
    options: JobOptions,
    resolver: &'a PathResolver,
    locator: SessionLocator<'a>,
    index: JobIndex,
    /// Writes a line about the job with this id.
    log_notice: fn(&str, &str),
}

impl<'a> JobCommand<'a> {
    pub fn new(
        arguments: &'a JobArguments,
        options: JobOptions,
        resolver: &'a PathResolver,
        log_notice: fn(&str, &str),
        env: &impl Env,
    ) -> Result<Self> {
        let locator = SessionLocator::new(arguments, resolver, env)?;
        Ok(Self { arguments, options, resolver, locator, index: JobIndex::open(env)?, log_notice })
    }

    /// Decides for `run`.
    pub fn prepare_run(&self, stdin: &[u8]) -> Result<Action> {
        let store = self.locator.locate_store(self.options.id.as_deref(), &self.index)?;
        // `readPipedStdin` decodes and trims it.
        self.prepare_action(store, Some(node::trim_whitespace(&String::from_utf8_lossy(stdin))))
    }

    /// Decides for `resume`.
    pub fn prepare_resume(&self, job: Job) -> Result<Action> {
        self.prepare_action(job.store, None)
    }

    /// `stdin` is `None` for `resume`.
    fn prepare_action(&self, store: JobStore, stdin: Option<&str>) -> Result<Action> {
        // A saved answer needs no lock, which a Pi that does not exit can still have.
        let lock = store.acquire_lock();
        let mut record = store.read_record()?;
        if record.is_none() && lock.is_ok() {
            record = migrate_record(&store, self.arguments, stdin, &self.locator, self.resolver)?;
        }
        let status = record.as_ref().map(|record| record.status);
        // No input equals that of the default record, which stands for an absent job.
        let live_record = record.clone().filter(|record| record.status != Status::Abandoned);
        let job = Job { record: live_record.unwrap_or_default(), store };
        if let Err(error) = &lock
            && status != Some(Status::Done)
        {
            return Err(error.clone());
        }
        // A restored cache has a record and no link, and a rejection names `resume` and `abandon`.
        let _ = self.index.update_links(&job.store, status);

        let (mut input, mut conversation) = Default::default();
        let state = match status {
            None | Some(Status::Abandoned) => State::Absent,
            Some(Status::Done) => State::Done { retains_result: job.record.retains_result },
            Some(Status::Unfinished) => {
                input = job.store.read_input(&job.record)?;
                conversation = session::read_conversation(&job.get_session_file())?;
                get_unfinished_state(&job.record, &input, &conversation)
            }
        };
        match decide(state, self.compare_input(&job, &input, state, stdin)) {
            Decision::RunWithoutJob => Ok(Action::RunWithoutJob),
            Decision::PrintAnswer => Ok(Action::PrintAnswer(job.into())),
            Decision::StartJob => {
                if let State::Lost(problem) = state {
                    self.log(&job, &format!("{problem}, so this attempt starts a new job"));
                    // Its record must never be read with the new job's input.
                    job.store.remove_file(RECORD)?;
                }
                self.start_job(lock?, record.as_ref(), stdin.unwrap_or_default())
            }
            Decision::ContinueJob => {
                let last_entry_id = conversation.pop().map(|entry| entry.id);
                self.continue_job(lock?, job, input, state, last_entry_id)
            }
            Decision::RejectSession(problem) => Err(job.create_session_error(problem)),
            Decision::RejectInput(difference) => Err(Error::JobInputMismatch {
                id: (&job.record.id).into(),
                difference: difference.into(),
                resume_command: job.format_command("resume", &self.options.resume_options),
                abandon_command: job.format_command("abandon", &[]),
            }),
        }
    }

    fn compare_input(
        &self,
        job: &Job,
        input: &JobInput,
        state: State,
        stdin: Option<&str>,
    ) -> Input {
        let Some(stdin) = stdin else { return Input::Recorded };
        if let Some(agent_dir) = &input.agent_dir
            && fs::exists(agent_dir)
            && !is_same_dir(agent_dir, &self.locator.agent_dir)
        {
            return Input::Different(format!("the agent dir is not \"{agent_dir}\", that"));
        }
        let is_empty = self.arguments.prompts.len() == 1
            && self.get_first_text(stdin).is_some_and(|it| it.is_empty());
        // A script that has lost its prompts must not send the later ones of an earlier run.
        let has_later_prompts =
            matches!(state, State::Unsent | State::Started) && !job.record.is_at_last_prompt();
        if is_empty && !has_later_prompts {
            return Input::Recorded;
        }
        let fingerprint = &job.record.fingerprint;
        match fingerprint.find_difference(self.arguments, stdin, self.resolver) {
            Some(difference) => Input::Different(difference),
            None if fingerprint.has_omitted_input(self.arguments, stdin) => Input::Recorded,
            None => Input::Equal,
        }
    }

    /// `buildInitialMessage`. Returns `None` if the text depends on a file. Pi skips an empty one.
    fn get_first_text(&self, stdin: &str) -> Option<String> {
        let is_empty = |name: &String| {
            std::fs::metadata(&*self.resolver.resolve(name)).is_ok_and(|file| file.len() == 0)
        };
        let JobArguments { files, prompts, .. } = self.arguments;
        files.iter().all(is_empty).then(|| format!("{stdin}{}", prompts[0]))
    }

    /// Records this command's configuration in a plan whose next prompt is at `next_index`.
    fn create_plan(&self, mut job: Job, mut input: JobInput, next_index: usize) -> Plan {
        input.record_flags(self.arguments, self.resolver);
        input.run_options.clone_from(&self.options.run_options);
        input.agent_dir = Some(self.locator.agent_dir.to_string());
        let record = &mut job.record;
        record.launch_dir = self.resolver.cwd.to_string();
        record.retains_result |= self.options.retains_result;
        record.is_json_mode = self.arguments.is_json_mode();
        record.resume_options.clone_from(&self.options.resume_options);

        let (cwd, launch_dir) = (&job.record.cwd, &job.record.launch_dir);
        if cwd != launch_dir {
            self.log(&job, &format!("this attempt works in \"{cwd}\", the directory of its session, and not in \"{launch_dir}\""));
        }
        // A sandbox can deny access to the index, and the job does not depend on it.
        if let Err(error) = self.index.update_links(&job.store, Some(Status::Unfinished)) {
            self.log(&job, &format!("`jobs` will not list this job: {error}"));
        }
        Plan {
            continue_advice: job.format_continue_advice(&input, self.resolver, &self.index),
            index_dir: self.index.dir.to_string(),
            record: job.record,
            input,
            next_index,
            ..Plan::default()
        }
    }

    fn log(&self, job: &Job, notice: &str) {
        (self.log_notice)(&job.store.id, notice);
    }
}

/// Returns `prompts`, with a checkpoint before each that can be a command.
fn add_checkpoints(prompts: &[String]) -> impl Iterator<Item = &str> {
    prompts.iter().flat_map(|prompt| {
        prompt.starts_with('/').then_some(CHECKPOINT).into_iter().chain([prompt.as_str()])
    })
}
