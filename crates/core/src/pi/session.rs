//! Pi's session files, as `SessionManager` stores them: a header line, then one line per entry.

use std::cmp::Reverse;
use std::fs::OpenOptions;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use crate::error::Result;
use crate::fs::dir::Dir;
use crate::fs::stream::{convert_io_error, open_regular_file};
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
pub struct MessageEntry<'a> {
    pub id: String,
    #[serde(borrow)]
    pub message: &'a RawValue,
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
    let mut line = Vec::new();
    BufReader::new(file.take(MAX_HEADER_SIZE)).read_until(b'\n', &mut line).ok()?;
    serde_json::from_slice(&line).ok()
}

/// `listSessionsFromDir`, in no particular order. An unreadable `dir` has no sessions.
pub fn list_sessions(dir: &AbsolutePath) -> impl Iterator<Item = SessionFile> {
    std::fs::read_dir(&**dir).into_iter().flatten().filter_map(|entry| {
        let name = entry.ok()?.file_name().into_string().ok()?;
        let path = Some(dir.join(&name)).filter(|path| path.ends_with(".jsonl"))?;
        Some(SessionFile { header: read_header(&path)?, path })
    })
}

/// Returns the most recently modified of `sessions`, which is the one that Pi opens.
pub fn find_latest_session(sessions: impl Iterator<Item = SessionFile>) -> Option<SessionFile> {
    sessions.min_by_key(|session| {
        Reverse(fs::stat_path(&session.path).ok().flatten().map(|stat| fs::get_mtime(&stat)))
    })
}

/// `newSession`: creates a session that has only a header, under the name that Pi would use.
pub fn create_session(dir: &Dir, id: &str, cwd: &str) -> Result<()> {
    let timestamp = format!("{:.3}", Timestamp::now());
    let name = format!("{}_{id}.jsonl", timestamp.replace([':', '.'], "-"));
    let (id, cwd) = (json!(id), json!(cwd));
    let header = format!(
        r#"{{"type":"session","version":{SESSION_VERSION},"id":{id},"timestamp":"{timestamp}","cwd":{cwd}}}"#
    );
    atomic::create_file(dir, &name, format!("{header}\n").as_bytes()).map(drop)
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

/// Iterates over the message entries in `content`, last first. Like Pi, it skips invalid lines.
pub fn iter_messages_reversed(content: &[u8]) -> impl Iterator<Item = MessageEntry<'_>> {
    content.rsplit(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok())
}
