//! A job's first attempt, which gives Pi the caller's input.

use std::iter;

use super::{Action, JobCommand, PreparedAttempt, add_checkpoints};
use crate::error::Result;
use crate::job::arguments::JobArguments;
use crate::job::attempt::Attempt;
use crate::job::fingerprint::Fingerprint;
use crate::job::locator::derive_session_id;
use crate::job::record::{JobInput, Prompt, Record};
use crate::job::store::JobLock;
use crate::job::view::Job;
use crate::pi::session::{self, NewSession};

impl JobCommand<'_> {
    /// `previous` is the record that the new job replaces.
    pub(super) fn start_job(
        &self,
        lock: JobLock,
        previous: Option<&Record>,
        stdin: &str,
    ) -> Result<Action> {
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

        let own_id = self.options.id.as_ref().map(|id| derive_session_id(id, previous));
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
}
