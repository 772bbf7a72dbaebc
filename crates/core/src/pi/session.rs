//! Pi's session files, as `SessionManager` stores them: a header line, then one line per entry.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs::OpenOptions;
use std::io::{BufRead, BufReader, Read, Write};
use std::iter;
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::error::Result;
use crate::fs::dir::Dir;
use crate::fs::stream::{convert_io_error, open_regular_file, read_regular_file};
use crate::fs::{self, atomic};
use crate::node::path::AbsolutePath;

/// `CURRENT_SESSION_VERSION` of the pinned release. Later releases migrate older files.
const SESSION_VERSION: u32 = 3;

/// A header has little more than two paths.
const MAX_HEADER_SIZE: u64 = 64 << 10;

#[derive(Deserialize)]
pub struct Header {
    pub id: String,
    #[serde(default)]
    pub cwd: String,
}

pub struct SessionFile {
    pub path: AbsolutePath,
    pub header: Header,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry<'a> {
    pub id: String,
    parent_id: Option<String>,
    /// RFC 3339, in UTC and with milliseconds.
    #[serde(default)]
    pub timestamp: String,
    #[serde(borrow)]
    pub message: Option<&'a RawValue>,
    #[serde(default)]
    pub usage: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Message<'a> {
    pub role: String,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    pub stop_reason: Option<String>,
    pub provider: String,
    pub model: String,
    pub usage: Value,
}

#[derive(Deserialize)]
struct ContentBlock {
    r#type: String,
    /// Bytes, because the string can have a lone surrogate.
    text: Option<serde_bytes::ByteBuf>,
}

/// A user, assistant or tool result message.
pub struct ConversationEntry {
    pub id: String,
    /// Whether it is a user message that has content, which a resume marker lacks.
    pub is_prompt: bool,
}

impl<'a> Message<'a> {
    pub fn parse(message: &'a RawValue) -> Option<Self> {
        serde_json::from_str(message.get()).ok()
    }

    /// Returns each text block as Node writes it, with U+FFFD for each lone surrogate.
    pub fn get_texts(&self) -> Vec<String> {
        // serde_json encodes a lone surrogate as three bytes, of which the first is 0xED.
        let decode_chunk = |chunk: std::str::Utf8Chunk| {
            chunk.valid().to_owned() + if chunk.invalid() == [0xED] { "\u{fffd}" } else { "" }
        };
        let texts = self.parse_blocks().into_iter().filter_map(|block| block.text);
        texts.map(|bytes| bytes.utf8_chunks().map(decode_chunk).collect()).collect()
    }

    pub fn has_tool_calls(&self) -> bool {
        self.parse_blocks().iter().any(|block| block.r#type == "toolCall")
    }

    fn parse_blocks(&self) -> Vec<ContentBlock> {
        self.content
            .and_then(|content| serde_json::from_str(content.get()).ok())
            .unwrap_or_default()
    }
}

impl Entry<'_> {
    fn to_conversation_entry(&self) -> Option<ConversationEntry> {
        let Message { role, content, .. } = Message::parse(self.message?)?;
        let has_content = content.is_some_and(|content| content.get() != "[]");
        let entry =
            ConversationEntry { id: self.id.clone(), is_prompt: role == "user" && has_content };
        matches!(&*role, "user" | "assistant" | "toolResult").then_some(entry)
    }
}

/// `assertValidSessionId`.
pub fn is_valid_session_id(id: &str) -> bool {
    let is_alphanumeric = |character: char| character.is_ascii_alphanumeric();
    id.starts_with(is_alphanumeric)
        && id.ends_with(is_alphanumeric)
        && id.chars().all(|character| is_alphanumeric(character) || "._-".contains(character))
}

/// `resolveSessionPath`: whether the value of `--session` is a path and not an id.
pub fn is_session_path(value: &str) -> bool {
    value.contains(['/', '\\']) || value.ends_with(".jsonl")
}

/// Returns `None` if `path` is not a readable session. Pi's listing skips such a file too.
pub fn read_header(path: &str) -> Option<Header> {
    let file = open_regular_file(path).ok()??;
    let lines = BufReader::new(file.take(MAX_HEADER_SIZE)).split(b'\n');
    // Pi skips a line that is not JSON.
    lines.map_while(Result::ok).find_map(|line| serde_json::from_slice(&line).ok())
}

/// `listSessionsFromDir`, for the names that end with `suffix`, in no particular order. An
/// unreadable `dir` has no sessions.
pub fn list_sessions(dir: &AbsolutePath, suffix: &str) -> impl Iterator<Item = SessionFile> {
    std::fs::read_dir(&**dir).into_iter().flatten().filter_map(move |entry| {
        let name = entry.ok()?.file_name().into_string().ok().filter(|it| it.ends_with(suffix))?;
        let path = dir.join(&name);
        Some(SessionFile { header: read_header(&path)?, path })
    })
}

/// Returns the default session directory of each project.
pub fn list_project_dirs(agent_dir: &AbsolutePath) -> Vec<AbsolutePath> {
    let sessions_dir = agent_dir.join(super::SESSIONS);
    let projects = std::fs::read_dir(&*sessions_dir).into_iter().flatten().flatten();
    projects.map(|project| sessions_dir.join(&project.file_name().to_string_lossy())).collect()
}

/// Returns the most recently modified of `sessions`, which is the one that Pi opens.
pub fn find_latest_session(sessions: impl Iterator<Item = SessionFile>) -> Option<SessionFile> {
    sessions.min_by_key(|session| {
        Reverse(fs::stat_path(&session.path).ok().flatten().map(|stat| fs::get_mtime(&stat)))
    })
}

/// Returns the name that `newSession` would give the file of the session `id`.
pub fn create_file_name(id: &str) -> String {
    format!("{}_{id}.jsonl", format!("{:.3}", Timestamp::now()).replace([':', '.'], "-"))
}

/// A session's file that was created for Pi. Pi saves no session without a conversation, so the file
/// is removed on drop unless it has one.
#[derive(Serialize, Deserialize)]
pub struct NewSession {
    pub path: String,
}

impl NewSession {
    /// Writes a header to `path`, if that is a missing file with a name from [`create_file_name`].
    pub fn create(path: &AbsolutePath, cwd: &str) -> Result<Option<Self>> {
        let Some((dir, name)) = path.split_basename() else { return Ok(None) };
        let id = name.strip_suffix(".jsonl").and_then(|stem| Some(stem.split_once("Z_")?.1));
        let Some(id) = id.filter(|id| is_valid_session_id(id) && !fs::exists(path)) else {
            return Ok(None);
        };
        let (timestamp, cwd) = (Timestamp::now(), json!(cwd));
        let header = format!(
            r#"{{"type":"session","version":{SESSION_VERSION},"id":"{id}","timestamp":"{timestamp:.3}","cwd":{cwd}}}"#
        );
        atomic::create_file(&Dir::create(&dir)?, name, format!("{header}\n").as_bytes())?;
        // If Pi exits before it loads the gate, the file remains, and `pi -c` must not prefer it.
        let _ = open_regular_file(path)?.map(|file| file.set_modified(SystemTime::UNIX_EPOCH));
        Ok(Some(Self { path: path.to_string() }))
    }
}

impl Drop for NewSession {
    fn drop(&mut self) {
        let Ok(Some(file)) = open_regular_file(&self.path) else { return };
        let may_be_conversation = |line: std::io::Result<Vec<u8>>| match line {
            Ok(line) => iter_entries(&line).any(|entry| entry.to_conversation_entry().is_some()),
            Err(_) => true,
        };
        if !BufReader::new(file).split(b'\n').any(may_be_conversation) {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

/// Appends a newline if `path` ends in a partial line. Pi 0.79.10 would append its next entry to
/// that line, and so lose the entry and the link from all later entries to the history.
pub fn terminate_last_line(path: &str) -> Result<()> {
    let Some(file) = open_regular_file(path)? else { return Ok(()) };
    let append_newline = || {
        let Some(offset) = file.metadata()?.len().checked_sub(1) else { return Ok(()) };
        let mut last_byte = [0];
        file.read_exact_at(&mut last_byte, offset)?;
        if last_byte == *b"\n" {
            return Ok(());
        }
        OpenOptions::new().append(true).open(path)?.write_all(b"\n")
    };
    append_newline().map_err(|error| convert_io_error(path, "append to", &error))
}

/// Iterates over the entries in `content`. Like Pi, it skips invalid lines.
pub fn iter_entries(content: &[u8]) -> impl DoubleEndedIterator<Item = Entry<'_>> {
    content.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok())
}

/// Returns the conversation on the branch that Pi opens, which ends at the file's last entry.
pub fn read_conversation(path: &str) -> Result<Vec<ConversationEntry>> {
    let content = read_regular_file(path)?.unwrap_or_default();
    let entries: Vec<Entry> = iter_entries(&content).collect();
    let entries_by_id: HashMap<&str, &Entry> = entries.iter().map(|it| (&*it.id, it)).collect();
    let get_parent = |entry: &&Entry| entries_by_id.get(entry.parent_id.as_deref()?).copied();
    // `take` ends a cycle in a damaged file.
    let branch = iter::successors(entries.last(), get_parent).take(entries.len());
    let mut conversation: Vec<_> = branch.filter_map(Entry::to_conversation_entry).collect();
    conversation.reverse();
    Ok(conversation)
}
