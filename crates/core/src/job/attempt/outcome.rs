//! The end of an attempt: it records the outcome, or completes the job.

use super::{Attempt, SessionPosition, Stage};
use crate::error::{Error, Result, status};
use crate::fs;
use crate::job::index::JobIndex;
use crate::job::record::Status;
use crate::job::store::{INPUT, RECORD};
use crate::job::view::Job;

pub struct AttemptReport {
    /// Before the process exits, this does not include a failure of Pi's own.
    pub exit_status: u8,
    pub is_exiting: bool,
    /// Whether every turn of this attempt was answered, and no signal or error stopped it.
    pub is_answered: bool,
    /// Whether Pi has left its loop over the prompts. `process.exit` in an extension skips that.
    pub has_shut_down: bool,
    pub has_run: bool,
    pub position: SessionPosition,
}

impl Attempt {
    /// Call at Pi's shutdown, since an extension can keep the process alive, and again as it exits.
    /// Fails if it would exit with 0 and the job is not done.
    pub fn record_outcome(&mut self, report: &AttemptReport) -> Result<()> {
        self.detect_saved_turn(&report.position);
        if self.running_tool_count > 0 {
            self.update_file_hashes()?;
        }
        let is_complete = self.is_complete(report);
        let record = &mut self.plan.record;
        if is_complete {
            record.status = Status::Done;
            record.failure = None;
            record.answer_entry_id.clone_from(&report.position.last_entry_id);
        }
        let is_done = record.status == Status::Done;
        if !is_done && report.exit_status == 0 {
            if !report.is_exiting {
                return Ok(());
            }
            record.exit_status = Some(status::FAILURE);
            self.write_record()?;
            return Err(Error::JobUnfinished { id: (&self.plan.record.id).into() });
        }
        if record.exit_status.replace(report.exit_status) != record.exit_status || is_complete {
            self.write_record()?;
        }
        if is_done && report.is_exiting { self.complete_job(report) } else { Ok(()) }
    }

    /// Returns the line that tells a caller of `--retries` how to continue an unfinished job.
    pub fn get_continue_notice(&self) -> Option<String> {
        let record = &self.plan.record;
        let is_needed = record.attempt_count > 0
            && record.status != Status::Done
            && record.resume_options.iter().any(|option| option == "--retries");
        is_needed.then(|| format!("job {}: to continue, {}", record.id, self.plan.continue_advice))
    }

    /// Returns true if the last prompt has just been answered, or handled by an extension.
    fn is_complete(&self, report: &AttemptReport) -> bool {
        let record = &self.plan.record;
        let is_current_complete = match self.stage {
            Stage::InTurn => true,
            Stage::Sent if record.current_prompt.is_command => report.has_shut_down,
            // An exception, as for a missing API key, also ends Pi's loop, but with status 1.
            Stage::Sent => report.has_shut_down && report.is_exiting && report.exit_status == 0,
            Stage::Launching | Stage::Ready | Stage::Continuing => false,
        };
        record.status == Status::Unfinished
            && record.is_at_last_prompt()
            && report.is_answered
            && is_current_complete
    }

    fn complete_job(&self, report: &AttemptReport) -> Result<()> {
        let job = Job { store: self.lock.store.clone(), record: self.plan.record.clone() };
        // Print mode prints the session's last answer in any case, and JSON mode only new events.
        if job.record.is_json_mode && !report.has_run && job.record.attempt_count > 1 {
            job.print_answer_events()?;
        }
        if !job.record.retains_result && report.exit_status == 0 {
            job.store.remove_file(RECORD)?;
        }
        Ok(())
    }
}

impl Drop for Attempt {
    /// Makes the input and the index agree with the record. Neither can make the job run again, so
    /// errors are ignored.
    fn drop(&mut self) {
        let store = &self.lock.store;
        let Ok(record) = store.read_record() else { return };
        let status = record.map(|record| record.status);
        if status != Some(Status::Unfinished) {
            let _ = store.remove_file(INPUT);
        }
        if let Ok(dir) = fs::resolve_path(&self.plan.index_dir) {
            let _ = JobIndex { dir }.update_links(store, status);
        }
    }
}
