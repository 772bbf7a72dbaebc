//! Converts the records that releases 0.3.0 and 0.4.0 stored as `.ID.prompts.json`.

use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rustix::fs::AtFlags;
use serde::Deserialize;

use super::arguments::JobArguments;
use super::fingerprint::Fingerprint;
use super::index::JobIndex;
use super::locator::{SessionLocator, get_stable_id};
use super::record::{CurrentPrompt, JobInput, Prompt, Record};
use super::store::{INPUT, JobStore, RECORD};
use crate::error::{Error, Result};
use crate::fs::dir::Dir;
use crate::fs::stream::read_regular_file;
use crate::fs::{self, flock};
use crate::node::env::Env;
use crate::node::path::AbsolutePath;
use crate::pi::arguments::PathResolver;
use crate::pi::session::{self, list_sessions};
use crate::seat::location::get_operator_dir_text;

const RECORD_SUFFIX: &str = ".prompts.json";

/// The bytes that `encodeURIComponent` escapes.
#[rustfmt::skip]
const URI_COMPONENT: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-').remove(b'_').remove(b'.').remove(b'!').remove(b'~')
    .remove(b'*').remove(b'\'').remove(b'(').remove(b')');

#[derive(Deserialize)]
#[serde(untagged)]
enum LegacyRecord {
    Version2(RecordVersion2),
    Version1(RecordVersion1),
}

/// The record of 0.4.0.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RecordVersion2 {
    began: Timestamp,
    prompts: Vec<String>,
    files: Vec<String>,
    open: IndexedPrompt,
    is_over: bool,
    /// The id of the session that `open` was sent in.
    session: String,
    is_saved: bool,
    after: Option<String>,
    prompts_in_turn: usize,
}

#[derive(Deserialize)]
struct IndexedPrompt {
    index: usize,
    #[serde(flatten)]
    prompt: Prompt,
}

/// The record of 0.3.0.
#[derive(Deserialize)]
struct RecordVersion1 {
    /// The texts that were sent, which exclude extensions' commands.
    prompts: Vec<String>,
    /// The suffix of the first text that was a command line argument.
    argument: String,
    /// The number of prompts in the session before the last of `prompts`.
    before: usize,
}

struct LegacyFile {
    dir: Dir,
    name: String,
    record: LegacyRecord,
}

/// Stores the job of an earlier release in the locked `store`, and returns its record.
pub fn migrate_record(
    store: &JobStore,
    arguments: &JobArguments,
    stdin: Option<&str>,
    locator: &SessionLocator,
    resolver: &PathResolver,
) -> Result<Option<Record>> {
    let named_path = store.dir.join(&store.id);
    let named_session = session::read_header(&named_path);
    let file = match (LegacyFile::read(&store.dir, &store.id)?, &named_session) {
        (Some(file), _) => Some(file),
        // 0.3.0 used the id and Pi's session directory even for a session named by its path.
        (None, Some(header)) => LegacyFile::read(&locator.session_dir, &header.id)?,
        (None, None) => None,
    };
    let Some(file) = file else { return Ok(None) };

    let mut sessions: Vec<_> = list_sessions(&store.dir, ".jsonl")
        .filter(|file| file.path == named_path || file.header.id == store.id)
        .collect();
    let has_any_session = !sessions.is_empty();
    sessions.retain(|file| file.header.cwd == store.cwd);
    let session_file = match session::find_latest_session(sessions.into_iter()) {
        Some(file) => file.path,
        // The name does not include the cwd, so the record is that of another project's session.
        None if has_any_session => return Ok(None),
        None if session::is_session_path(&store.id) => named_path,
        None => store.dir.join(&session::create_file_name(&store.id)),
    };
    let (record, input) = match &file.record {
        LegacyRecord::Version2(legacy) => legacy.convert(store, &session_file, resolver),
        LegacyRecord::Version1(legacy) => {
            legacy.convert(store, &session_file, arguments, stdin.unwrap_or_default())?
        }
    };
    file.replace_with(store, &record, &input)?;
    Ok(Some(record))
}

/// Converts and indexes the jobs of 0.4.0 in the default session directories. It had no index.
pub fn index_version_2_jobs(index: &JobIndex, env: &impl Env) -> Result<()> {
    let is_record =
        |entry: std::fs::DirEntry| entry.file_name().to_string_lossy().ends_with(RECORD_SUFFIX);
    let has_records = |dir: &&AbsolutePath| {
        std::fs::read_dir(&***dir).into_iter().flatten().flatten().any(is_record)
    };
    let dirs = session::list_project_dirs(&fs::resolve_path(&get_operator_dir_text(env)?)?);
    for dir in dirs.iter().filter(has_records) {
        for session in list_sessions(dir, ".jsonl") {
            let id = get_stable_id(&session.path, &session.header.id).to_owned();
            let store = JobStore { dir: dir.clone(), id, cwd: session.header.cwd };
            if let Ok(Some(file)) = LegacyFile::read(dir, &store.id)
                && let LegacyRecord::Version2(legacy) = &file.record
                && let Ok(_lock) = store.acquire_lock()
                && !fs::exists(store.get_path(RECORD))
            {
                let resolver = PathResolver::new(&store.cwd, env)?;
                let (record, input) = legacy.convert(&store, &session.path, &resolver);
                index.update_links(&store, Some(record.status))?;
                file.replace_with(&store, &record, &input)?;
            }
        }
    }
    Ok(())
}

impl LegacyFile {
    /// Fails if the earlier release is running the job.
    fn read(dir: &AbsolutePath, id: &str) -> Result<Option<Self>> {
        let stem = format!(".{}", utf8_percent_encode(id, URI_COMPONENT));
        let name = format!("{stem}{RECORD_SUFFIX}");
        let path = dir.join(&name);
        let Some(content) = read_regular_file(&path)? else { return Ok(None) };
        let is_valid = |record: &LegacyRecord| match record {
            LegacyRecord::Version2(record) => record.open.index < record.prompts.len(),
            LegacyRecord::Version1(record) => !record.prompts.is_empty(),
        };
        let record = serde_json::from_slice(&content).ok().filter(is_valid).ok_or_else(|| {
            Error::JobRecordInvalid { path: (&path).into(), record_path: (&path).into() }
        })?;
        let dir = Dir::create(dir)?;
        if flock::is_locked(&dir, &format!("{stem}.prompts.lock"))? {
            return Err(Error::JobBusy { id: id.into() });
        }
        Ok(Some(Self { dir, name, record }))
    }

    fn replace_with(&self, store: &JobStore, record: &Record, input: &JobInput) -> Result<()> {
        store.write_json(INPUT, input)?;
        store.write_json(RECORD, record)?;
        self.dir.remove_entry(&self.name, AtFlags::empty())
    }
}

impl RecordVersion2 {
    fn convert(
        &self,
        store: &JobStore,
        session_file: &str,
        resolver: &PathResolver,
    ) -> (Record, JobInput) {
        // 0.4.0 kept the standard input only until the second prompt was sent.
        let first_prompt = (self.open.index == 0).then(|| self.open.prompt.clone());
        let stdin = first_prompt.as_ref().and_then(|prompt| {
            let prefix = prompt.text.strip_suffix(&self.prompts[0])?;
            let Some(name) = self.files.first() else { return Some(prefix) };
            Some(prefix.split_once(&format!("<file name=\"{}\">", &*resolver.resolve(name)))?.0)
        });
        let fingerprint = Fingerprint::new(&self.prompts, stdin, &self.files);
        let mut record = store.create_record(fingerprint, self.prompts.len());
        (record.started_at, record.updated_at, record.attempt_count) = (self.began, self.began, 1);

        // A command can have replaced the session.
        let suffix = format!("_{}.jsonl", self.session);
        let other_session = list_sessions(&store.dir, &suffix).find(|_| self.session != store.id);
        record.current_prompt = CurrentPrompt {
            index: self.open.index,
            session_file: store
                .get_stored_path(other_session.as_ref().map_or(session_file, |it| &it.path)),
            previous_entry_id: self.after.clone(),
            user_message_count: self.prompts_in_turn,
            // `isSaved` referred to the whole session.
            is_saved: self.is_over || (self.is_saved && self.after.is_none()),
            ..CurrentPrompt::default()
        };
        (record, JobInput { prompts: self.prompts.clone(), first_prompt, ..JobInput::default() })
    }
}

impl RecordVersion1 {
    /// 0.3.0 did not store the command line, so the job takes the attempt's `arguments`, provided
    /// that they start with the prompts that were sent.
    fn convert(
        &self,
        store: &JobStore,
        session_file: &str,
        arguments: &JobArguments,
        stdin: &str,
    ) -> Result<(Record, JobInput)> {
        let JobArguments { prompts, files, .. } = arguments;
        let index = (self.locate_last_prompt(prompts, stdin))
            .ok_or_else(|| Error::JobPromptsUnrecorded { id: (&store.id).into() })?;
        let conversation = session::read_conversation(session_file)?;
        let prompt_offsets: Vec<usize> =
            (0..conversation.len()).filter(|&offset| conversation[offset].is_prompt).collect();
        let turn_offset = prompt_offsets.get(self.before).copied();
        let earlier_entries = &conversation[..turn_offset.unwrap_or(conversation.len())];

        let mut record = store.create_record(Fingerprint::new(prompts, None, files), prompts.len());
        (record.updated_at, record.attempt_count) = (record.started_at, 1);
        record.current_prompt = CurrentPrompt {
            index,
            session_file: store.get_stored_path(session_file),
            previous_entry_id: earlier_entries.last().map(|entry| entry.id.clone()),
            // 0.3.0 did not count the prompts that extensions queued.
            user_message_count: prompt_offsets.len().saturating_sub(self.before).max(1),
            // If the session has lost earlier prompts, this makes it disagree with the record.
            is_saved: turn_offset.is_some() || prompt_offsets.len() < self.before,
            ..CurrentPrompt::default()
        };
        let first_prompt = (index == 0).then(|| Prompt::from(self.prompts[0].clone()));
        Ok((record, JobInput { prompts: prompts.clone(), first_prompt, ..JobInput::default() }))
    }

    fn locate_last_prompt(&self, prompts: &[String], stdin: &str) -> Option<usize> {
        // 0.3.0 stored any argument that was a suffix of the first text, even the session id.
        let is_first_prompt = |text: &str| {
            text.ends_with(&prompts[0]) && (prompts[0].ends_with(&self.argument) || text == stdin)
        };
        let mut candidates = prompts.iter().enumerate();
        let mut last_index = None;
        for text in &self.prompts {
            let is_match = |index, prompt: &String| {
                if index == 0 { is_first_prompt(text) } else { prompt == text }
            };
            let is_candidate = |&(index, prompt): &(usize, &String)| {
                is_match(index, prompt) || !(prompt.starts_with('/') || prompt.is_empty())
            };
            let (index, prompt) = candidates.find(is_candidate)?;
            last_index = Some(is_match(index, prompt).then_some(index)?);
        }
        last_index
    }
}
