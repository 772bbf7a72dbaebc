//! Builds a record for an unfinished job that has none in the current format: release 0.3.0 or
//! 0.4.0 started it, or a run without a job flag did.

use std::collections::HashSet;
use std::ffi::OsString;

use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rustix::fs::AtFlags;
use serde::Deserialize;
use serde_json::Value;

use super::arguments::JobArguments;
use super::fingerprint::{Fingerprint, PathResolver};
use super::record::{CurrentPrompt, JobInput, PromptInput, Record};
use super::session::{SessionKey, SessionSnapshot, get_stable_id};
use super::store::JobStore;
use crate::error::{Error, Result};
use crate::fs::dir::Dir;
use crate::fs::stream::read_regular_file;
use crate::fs::{self, flock};
use crate::node::path::AbsolutePath;
use crate::pi::session::list_sessions;

const RECORD_SUFFIX: &str = ".prompts.json";

/// The bytes that `encodeURIComponent` escapes.
#[rustfmt::skip]
const URI_COMPONENT: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-').remove(b'_').remove(b'.').remove(b'!').remove(b'~')
    .remove(b'*').remove(b'\'').remove(b'(').remove(b')');

#[derive(Deserialize)]
#[serde(untagged)]
pub enum LegacyRecord {
    Version2(RecordVersion2),
    Version1(RecordVersion1),
}

/// The record of 0.4.0.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordVersion2 {
    began: Timestamp,
    prompts: Vec<String>,
    files: Vec<String>,
    open: IndexedPrompt,
    is_over: bool,
    session: String,
    is_saved: bool,
    after: Option<String>,
    prompts_in_turn: usize,
}

#[derive(Deserialize)]
struct IndexedPrompt {
    index: usize,
    text: String,
    #[serde(default)]
    images: Vec<Value>,
}

/// The record of 0.3.0.
#[derive(Deserialize)]
pub struct RecordVersion1 {
    /// The texts that were sent.
    prompts: Vec<String>,
    /// The suffix of the first text that was a command line argument.
    argument: String,
    /// The number of prompts in the session before the last of `prompts`.
    before: usize,
}

/// A record of an earlier release, and the file that has it.
pub struct LegacyFile {
    dir: AbsolutePath,
    name: String,
    pub record: LegacyRecord,
}

impl LegacyFile {
    /// Returns the legacy record of `session`. Fails if an earlier release is running that job.
    pub fn find(store: &JobStore, session: &SessionSnapshot) -> Result<Option<Self>> {
        let Some(file) = Self::read(&store.dir, &store.key.id)? else {
            // 0.3.0 used the id and Pi's session directory even for a session named by its path.
            let file =
                Self::read(&fs::resolve_path(&session.session_dir)?, &session.position.session_id)?;
            return Ok(file.filter(|file| matches!(file.record, LegacyRecord::Version1(_))));
        };
        // The name does not include the cwd, so the file can be that of another project's session.
        let is_foreign = session.conversation.is_empty()
            && list_sessions(&store.dir)
                .any(|other| other.header.id == store.key.id && other.header.cwd != store.key.cwd);
        if is_foreign {
            return Ok(None);
        }
        if file.is_locked()? { Err(store.create_busy_error()) } else { Ok(Some(file)) }
    }

    pub fn read(dir: &AbsolutePath, id: &str) -> Result<Option<Self>> {
        let name = format!(".{}{RECORD_SUFFIX}", utf8_percent_encode(id, URI_COMPONENT));
        let path = dir.join(&name);
        let Some(content) = read_regular_file(&path)? else { return Ok(None) };
        let is_valid = |record: &LegacyRecord| match record {
            LegacyRecord::Version2(record) => record.open.index < record.prompts.len(),
            LegacyRecord::Version1(record) => !record.prompts.is_empty(),
        };
        let record = serde_json::from_slice(&content).ok().filter(is_valid).ok_or_else(|| {
            Error::JobRecordInvalid { path: (&path).into(), record_path: (&path).into() }
        })?;
        Ok(Some(Self { dir: dir.clone(), name, record }))
    }

    pub fn is_locked(&self) -> Result<bool> {
        let Some(dir) = Dir::open(&self.dir)? else { return Ok(false) };
        flock::is_locked(&dir, &format!("{}lock", self.name.trim_end_matches("json")))
    }

    pub fn remove(&self) -> Result<()> {
        Dir::create(&self.dir)?.remove_entry(&self.name, AtFlags::empty())
    }
}

/// Returns the jobs of 0.4.0 in the session directory `dir`, converted in memory.
pub fn list_version_2_jobs(dir: &AbsolutePath) -> Vec<(JobStore, Record, JobInput)> {
    let parse_id = |name: OsString| {
        let encoded_id = name.to_str()?.strip_prefix('.')?.strip_suffix(RECORD_SUFFIX)?;
        Some(percent_decode_str(encoded_id).decode_utf8().ok()?.into_owned())
    };
    let entries = std::fs::read_dir(&**dir).into_iter().flatten().flatten();
    let ids: HashSet<String> = entries.filter_map(|entry| parse_id(entry.file_name())).collect();
    if ids.is_empty() {
        return Vec::new();
    }
    let jobs = list_sessions(dir).filter_map(|session| {
        let id = ids.get(&get_stable_id(&session.path, &session.header.id))?;
        let LegacyRecord::Version2(legacy) = LegacyFile::read(dir, id).ok()??.record else {
            return None;
        };
        let store =
            JobStore::new(dir.clone(), SessionKey { id: id.clone(), cwd: session.header.cwd });
        let (record, input) = legacy.migrate(&store, &session.path).ok()?;
        Some((store, record, input))
    });
    jobs.collect()
}

impl RecordVersion2 {
    pub fn migrate(&self, store: &JobStore, session_file: &str) -> Result<(Record, JobInput)> {
        // 0.4.0 kept the standard input only until the second prompt was sent.
        let first_prompt = (self.open.index == 0).then(|| PromptInput {
            text: self.open.text.clone(),
            images: self.open.images.clone(),
        });
        let resolver = PathResolver { cwd: fs::resolve_path(&store.key.cwd)?, home_dir: None };
        let stdin = first_prompt.as_ref().and_then(|prompt| {
            let prefix = prompt.text.strip_suffix(&self.prompts[0])?;
            let stdin = resolver.extract_stdin(prefix, &self.files);
            // A file whose path was relative to another directory leaves the boundary unknown.
            (self.files.is_empty() || stdin != prefix).then_some(stdin)
        });

        let fingerprint = Fingerprint::new(&self.prompts, stdin, &self.files);
        let mut record = Record::new(store.key.clone(), fingerprint, self.prompts.len());
        record.started_at = self.began;
        record.updated_at = self.began;
        record.current_prompt = CurrentPrompt {
            index: self.open.index,
            session_id: self.session.clone(),
            session_file: store.get_relative_path(session_file),
            previous_entry_id: self.after.clone(),
            user_message_count: self.prompts_in_turn,
            // `isSaved` referred to the whole session.
            is_saved: self.is_over || (self.is_saved && self.after.is_none()),
            is_complete: false,
            is_command: false,
        };

        // 0.4.0 did not store Pi's flags. A prompt with front matter must directly follow `-p`.
        let pi_args =
            self.prompts.iter().flat_map(|prompt| ["-p".to_owned(), prompt.clone()]).collect();
        let input = JobInput {
            prompts: self.prompts.clone(),
            first_prompt,
            run_options: Vec::new(),
            pi_args,
        };
        Ok((record, input))
    }
}

impl RecordVersion1 {
    /// Describes the unfinished turn of a `session` that has no record. This recognizes only the
    /// prompts that Pi saved verbatim. `first_prompt` is the attempt's, with its index.
    pub fn infer(
        session: &SessionSnapshot,
        arguments: &JobArguments,
        (first_index, first_text): (usize, &str),
    ) -> Option<Self> {
        let saved: Vec<&String> =
            session.conversation.iter().flat_map(|entry| &entry.prompt).collect();
        let before = saved.len().checked_sub(1).filter(|_| !session.is_answered)?;
        let (prompts, argument) = match saved.iter().rposition(|&text| text == first_text) {
            // The saved text has been through the `input` handlers, so it is not replayed.
            _ if !arguments.has_prompts() && first_text.is_empty() => {
                (vec![String::new()], String::new())
            }
            Some(start) => {
                let prompts = saved[start..].iter().map(|&text| text.clone()).collect();
                (prompts, arguments.prompts[first_index].clone())
            }
            None => (vec![saved[before].clone()], saved[before].clone()),
        };
        Some(Self { prompts, argument, before })
    }

    pub fn is_session_removed(&self, session: &SessionSnapshot) -> bool {
        self.before > 0 && session.conversation.is_empty()
    }

    /// 0.3.0 did not store the command line, so the job takes the attempt's `arguments`, provided
    /// that they start with the prompts that were sent.
    pub fn migrate(
        &self,
        store: &JobStore,
        session: &SessionSnapshot,
        arguments: &JobArguments,
        first_text: &str,
    ) -> Result<(Record, JobInput)> {
        let index = self
            .locate_last_prompt(arguments, first_text)
            .ok_or_else(|| Error::JobPromptsUnrecorded { id: (&store.key.id).into() })?;

        let entries = session.conversation.iter().enumerate();
        let prompt_offsets: Vec<usize> =
            entries.filter(|(_, entry)| entry.prompt.is_some()).map(|(offset, _)| offset).collect();
        let turn_offset = prompt_offsets.get(self.before).copied();
        let earlier_entries =
            &session.conversation[..turn_offset.unwrap_or(session.conversation.len())];

        let fingerprint = Fingerprint::new(&arguments.prompts, None, &arguments.files);
        let mut record = Record::new(store.key.clone(), fingerprint, arguments.prompts.len());
        record.current_prompt = CurrentPrompt {
            index,
            session_id: store.key.id.clone(),
            session_file: store.get_relative_path(&session.position.session_file),
            previous_entry_id: earlier_entries.last().map(|entry| entry.id.clone()),
            // 0.3.0 did not count the prompts that extensions queued.
            user_message_count: match session.is_answered {
                true => 1,
                false => prompt_offsets.len().saturating_sub(self.before).max(1),
            },
            // If the session has lost earlier prompts, this makes it disagree with the record.
            is_saved: turn_offset.is_some() || prompt_offsets.len() < self.before,
            is_complete: false,
            is_command: false,
        };
        let first_prompt =
            (index == 0).then(|| PromptInput { text: self.prompts[0].clone(), images: Vec::new() });
        Ok((
            record,
            JobInput { prompts: arguments.prompts.clone(), first_prompt, ..JobInput::default() },
        ))
    }

    fn locate_last_prompt(&self, arguments: &JobArguments, first_text: &str) -> Option<usize> {
        // 0.3.0 stored any argument that was a suffix of the first text, even the session id.
        let is_same_input = !arguments.has_prompts() && first_text == self.prompts[0];
        let is_same_first_prompt = is_same_input || arguments.prompts[0].ends_with(&self.argument);
        let mut next_index = 0;
        for text in &self.prompts {
            let index = arguments.locate_prompt(next_index, text);
            next_index = index.filter(|&index| index > 0 || is_same_first_prompt)? + 1;
        }
        Some(next_index - 1)
    }
}
