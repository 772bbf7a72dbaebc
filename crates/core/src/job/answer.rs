//! Prints a finished job's answer from its session, as print mode or JSON mode would.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, poll};
use serde_json::value::RawValue;

use super::index::JobIndex;
use super::state::MESSAGES_MISSING;
use super::store::{INPUT, RECORD};
use super::view::Job;
use crate::error::{Result, status};
use crate::fs::stream::{convert_io_error, read_regular_file};
use crate::node::env::Env;
use crate::pi::session::{Message, iter_entries};

/// A consumer of the events has counted the answer's cost in an earlier attempt.
const ZERO_USAGE: &str = r#"{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"totalTokens":0,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}}"#;

/// What a finished job prints in place of an attempt.
pub struct SavedAnswer {
    output: Vec<u8>,
    /// Whether Pi exited with 1 because the answer reached the model's output limit.
    pub is_truncated: bool,
}

impl Job {
    pub fn read_saved_answer(&self, is_json_mode: bool) -> Result<SavedAnswer> {
        let content = read_regular_file(&self.get_session_file())?.unwrap_or_default();
        let raw_message = self.find_answer(&content)?;
        if is_json_mode {
            let header = content.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
            let events = raw_message.map(format_events).unwrap_or_default();
            return Ok(SavedAnswer {
                output: [header, events.as_bytes()].concat(),
                is_truncated: false,
            });
        }
        let response = raw_message.and_then(Message::parse).filter(|it| it.role == "assistant");
        let is_truncated = self.record.exit_status == Some(status::FAILURE)
            && response.as_ref().is_some_and(|it| it.stop_reason.as_deref() == Some("length"));
        // `runPrintMode`: one line for each text block.
        let texts = response.iter().flat_map(Message::get_texts);
        Ok(SavedAnswer {
            output: texts.flat_map(|text| (text + "\n").into_bytes()).collect(),
            is_truncated,
        })
    }

    /// Prints `answer`, and then forgets a job that does not retain its result.
    pub fn print_saved_answer(&self, answer: &SavedAnswer, env: &impl Env) -> Result<()> {
        write_stdout(&answer.output)?;
        if self.record.retains_result || answer.is_truncated {
            return Ok(());
        }
        // Another attempt can have started a new job since this record was read.
        let Ok(_lock) = self.store.acquire_lock() else { return Ok(()) };
        if self.store.read_record()?.is_some_and(|it| it.started_at == self.record.started_at) {
            self.store.remove_file(RECORD)?;
            self.store.remove_file(INPUT)?;
            // A listing skips a symlink whose record is missing.
            let _ = JobIndex::open(env)?.update_links(&self.store, None);
        }
        Ok(())
    }

    pub(super) fn print_answer_events(&self) -> Result<()> {
        let content = read_regular_file(&self.get_session_file())?.unwrap_or_default();
        write_stdout(self.find_answer(&content)?.map(format_events).unwrap_or_default().as_bytes())
    }

    /// A job that consists of commands can have no answer.
    fn find_answer<'a>(&self, content: &'a [u8]) -> Result<Option<&'a RawValue>> {
        let Some(entry_id) = &self.record.answer_entry_id else { return Ok(None) };
        let entry = iter_entries(content).rfind(|entry| entry.id == *entry_id);
        Ok(entry.ok_or_else(|| self.create_session_error(MESSAGES_MISSING))?.message)
    }
}

/// Returns the `message_end` and `agent_end` events for `message`.
fn format_events(message: &RawValue) -> String {
    // The values stay raw, because a string can have a lone surrogate.
    let mut members: BTreeMap<String, &RawValue> =
        serde_json::from_str(message.get()).unwrap_or_default();
    if let Some(usage) = members.get_mut("usage") {
        *usage = serde_json::from_str(ZERO_USAGE).expect("the constant is valid JSON");
    }
    let message = serde_json::to_string(&members).expect("all map keys are strings");
    format!(
        "{{\"type\":\"message_end\",\"message\":{message}}}\n{{\"type\":\"agent_end\",\"messages\":[{message}]}}\n"
    )
}

/// Writes without a buffer, and waits on `EAGAIN`: Node makes a pipe non-blocking.
fn write_stdout(mut bytes: &[u8]) -> Result<()> {
    let mut write_all = || {
        let mut file = std::fs::File::from(io::stdout().as_fd().try_clone_to_owned()?);
        while !bytes.is_empty() {
            match file.write(bytes) {
                Ok(byte_count) => bytes = &bytes[byte_count..],
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    poll(&mut [PollFd::new(&file, PollFlags::OUT)], None)?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    };
    write_all().map_err(|error| convert_io_error("standard output", "write to", &error))
}
