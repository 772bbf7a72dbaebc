//! The part of an attempt that precedes Pi: it locks the job, applies the state table, and builds
//! Pi's arguments.

use std::ffi::OsString;
use std::iter;

use super::arguments::{CHECKPOINT, JobArguments};
use super::attempt::{Attempt, Continuation, InputAction, Plan};
use super::fingerprint::Fingerprint;
use super::index::JobIndex;
use super::locator::{SessionLocator, derive_session_id};
use super::migration::migrate_record;
use super::record::{JobInput, Prompt, Status};
use super::state::{Decision, Input, State, decide, get_unfinished_state};
use super::store::{JobLock, JobStore, is_same_dir};
use super::tools::find_running_tool;
use super::view::Job;
use crate::error::{Error, Result};
use crate::node::env::Env;
use crate::pi::arguments::PathResolver;
use crate::pi::session::{self, NewSession};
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
        let job = Job { record: record.clone().unwrap_or_default(), store };
        let status = record.as_ref().map(|record| record.status);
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
                }
                self.start_job(lock?, record.map(|_| job), stdin.unwrap_or_default())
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
        let difference =
            job.record.fingerprint.find_difference(self.arguments, stdin, self.resolver);
        difference.map_or(Input::Equal, Input::Different)
    }

    /// `buildInitialMessage`. Returns `None` if the text depends on a file. Pi skips an empty one.
    fn get_first_text(&self, stdin: &str) -> Option<String> {
        let is_empty = |name: &String| {
            std::fs::metadata(&*self.resolver.resolve(name)).is_ok_and(|file| file.len() == 0)
        };
        let JobArguments { files, prompts, .. } = self.arguments;
        files.iter().all(is_empty).then(|| format!("{stdin}{}", prompts[0]))
    }

    /// `previous` is the job whose record the new one replaces.
    fn start_job(&self, lock: JobLock, previous: Option<Job>, stdin: &str) -> Result<Action> {
        let JobArguments { prompts, files, session, session_id, .. } = self.arguments;
        let store = lock.store.clone();
        let mut fingerprint = Fingerprint::new(prompts, Some(stdin), files);
        fingerprint.update_file_hashes(self.resolver);
        let mut record = store.create_record(fingerprint, prompts.len());
        record.turnless_commands = Some(Vec::new());

        let first_text = self.get_first_text(stdin);
        let first_index = usize::from(first_text.as_deref() == Some(""));
        record.current_prompt.index = first_index;
        // With a file, the text starts with the standard input or else with a `<file>` tag.
        let first_command = first_text.as_deref().unwrap_or(stdin).strip_prefix('/');
        let first_command = first_command.and_then(|text| text.split(' ').next()).map(String::from);
        let first_prompt = first_text.map(Prompt::from);
        let input = JobInput { prompts: prompts.clone(), first_prompt, ..JobInput::default() };

        let previous_record = previous.as_ref().map(|job| &job.record);
        let own_id = self.options.id.as_ref().map(|id| derive_session_id(id, previous_record));
        let is_missing = match (&own_id, session_id) {
            (Some(id), _) => self.locator.find_session_by_name(id).is_none(),
            (None, Some(id)) => self.locator.find_session(id).is_none(),
            (None, None) => false,
        };
        let session_flag = match (own_id.as_ref().or(session_id.as_ref()), session) {
            (Some(id), _) => ["--session-id", id],
            (None, session) => ["--session", session.as_deref().unwrap_or_default()],
        };
        let mut plan = self.create_plan(Job { store, record }, input, first_index);
        plan.announced_command = first_command;
        // Later releases print a warning if they have to create the session.
        if is_missing {
            let path = self.locator.session_dir.join(&session::create_file_name(session_flag[1]));
            plan.new_session = NewSession::create(&path, &plan.record.cwd)?;
        }
        let messages: Vec<&str> =
            iter::once(&*prompts[0]).chain(add_checkpoints(&prompts[1..])).collect();
        let pi_args = self.arguments.format_for_pi(session_flag, files, &messages);
        let attempt = Attempt::new(plan, lock);
        Ok(Action::StartPi(PreparedAttempt { attempt, pi_args, is_first: true }.into()))
    }

    /// Pi gets the commands to repeat, a checkpoint in place of the current prompt, and the prompts
    /// that remain.
    fn continue_job(
        &self,
        lock: JobLock,
        mut job: Job,
        input: JobInput,
        state: State,
        last_entry_id: Option<String>,
    ) -> Result<Action> {
        // An earlier release did not record which of the commands started a turn.
        let earlier_indexes = 0..job.record.current_prompt.index;
        let commands = earlier_indexes.filter(|&index| input.get_command_name(index).is_some());
        job.record.turnless_commands.get_or_insert_with(|| commands.collect());
        let record = &job.record;
        if let Some(pid) = last_entry_id.as_ref().and_then(|id| find_running_tool(record, id)) {
            return Err(Error::JobToolRunning { id: (&record.id).into(), pid });
        }
        let repeated_commands = self.select_repeated_commands(&job, &input)?;
        let current = record.current_prompt.clone();
        let prompt = input.get_prompt(current.index);
        // Pi runs a command only if it is an argument.
        let is_argument =
            state == State::Unsent && prompt.text.starts_with('/') && current.is_command;
        let mut remaining: Vec<String> =
            is_argument.then(|| prompt.text.clone()).into_iter().collect();
        remaining.extend_from_slice(&input.prompts[current.index + 1..]);
        let action = match state {
            _ if is_argument => InputAction::Skip,
            State::Unsent => InputAction::Send(prompt),
            _ => InputAction::ContinueTurn {
                replay: (!current.is_command).then_some(prompt),
                previous_entry_id: current.previous_entry_id,
            },
        };

        let session_file = job.get_session_file();
        session::terminate_last_line(&session_file)?;
        let (number, count) = (current.index + 1, record.prompt_count);
        self.log(&job, &format!("continuing at prompt {number} of {count}"));
        let mut plan = self.create_plan(job, input, current.index + usize::from(!is_argument));
        plan.continuation = Some(Continuation { action, last_entry_id });
        plan.new_session = NewSession::create(&session_file, &plan.record.cwd)?;

        let mut messages: Vec<&str> = repeated_commands.iter().map(String::as_str).collect();
        messages.extend(iter::once(CHECKPOINT).chain(add_checkpoints(&remaining)));
        let pi_args = self.arguments.format_for_pi(["--session", &session_file], &[], &messages);
        let attempt = Attempt::new(plan, lock);
        Ok(Action::StartPi(PreparedAttempt { attempt, pi_args, is_first: false }.into()))
    }

    /// A command that started no turn has changed either something outside Pi, which must not happen
    /// twice, or Pi's memory, which a new process lacks. Only the caller knows which.
    fn select_repeated_commands(&self, job: &Job, input: &JobInput) -> Result<Vec<String>> {
        let record = &job.record;
        let is_command = |index: &usize| input.get_command_name(*index).is_some();
        let indexes = record.turnless_commands.clone().unwrap_or_default();
        match self.options.earlier_commands {
            _ if indexes.is_empty() => Ok(Vec::new()),
            Some(EarlierCommands::Skip) => Ok(Vec::new()),
            Some(EarlierCommands::Repeat) if !indexes.iter().all(is_command) => {
                Err(job.create_session_error("its first command had files, which are not recorded"))
            }
            Some(EarlierCommands::Repeat) => {
                Ok(indexes.into_iter().map(|index| input.get_prompt(index).text).collect())
            }
            None => {
                let format_name = |index| match input.get_command_name(index) {
                    Some(name) => format!("/{name}"),
                    None => "the command on standard input".to_owned(),
                };
                let names: Vec<String> = indexes.into_iter().map(format_name).collect();
                Err(Error::JobEarlierCommands {
                    id: (&record.id).into(),
                    names: names.join(", ").into(),
                })
            }
        }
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
