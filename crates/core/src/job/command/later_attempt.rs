//! A later attempt, which gives Pi the recorded session and only what remains to be sent.

use std::iter;

use super::{Action, EarlierCommands, JobCommand, PreparedAttempt, add_checkpoints};
use crate::error::{Error, Result};
use crate::job::arguments::CHECKPOINT;
use crate::job::attempt::{Attempt, Continuation, InputAction};
use crate::job::record::JobInput;
use crate::job::state::State;
use crate::job::store::JobLock;
use crate::job::tools::find_running_tool;
use crate::job::view::Job;
use crate::pi::session::{self, NewSession};

impl JobCommand<'_> {
    /// Pi gets the commands to repeat, a checkpoint in place of the current prompt, and the prompts
    /// that remain.
    pub(super) fn continue_job(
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
}
