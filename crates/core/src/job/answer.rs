//! Prints a job's answer from its session, as print mode or JSON mode would.

use std::io::{ErrorKind, Write, stdout};
use std::os::fd::AsFd;
use std::thread::sleep;
use std::time::Duration;

use serde::Deserialize;

use super::decision::Rejection;
use super::record::Record;
use super::store::JobStore;
use crate::error::Result;
use crate::fs::stream::{convert_io_error, read_regular_file};
use crate::pi::session::iter_messages_reversed;

const WRITE_RETRY_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq)]
pub enum AnswerFormat {
    Text,
    /// The `message_end` and `agent_end` events.
    Events,
    /// The session's header line, then the events.
    HeaderAndEvents,
}

#[derive(Deserialize)]
struct Message {
    role: String,
    content: Vec<ContentBlock>,
}

#[derive(Deserialize)]
struct ContentBlock {
    #[serde(default, deserialize_with = "deserialize_text")]
    text: Option<Vec<u8>>,
}

/// Writes the entry `record.answer_entry_id` to standard output.
pub fn print_answer(store: &JobStore, record: &Record, format: AnswerFormat) -> Result<()> {
    // A job that consists of commands can have no answer.
    let Some(entry_id) = &record.answer_entry_id else { return Ok(()) };
    let content = read_regular_file(&store.get_session_path(record))?.unwrap_or_default();
    let entry = iter_messages_reversed(&content).find(|entry| entry.id == *entry_id);
    let message = entry.ok_or_else(|| Rejection::SessionBehind.into_error(record))?.message.get();

    let mut output = Vec::new();
    if format == AnswerFormat::HeaderAndEvents {
        output.extend(content.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default());
    }
    if format == AnswerFormat::Text {
        output.extend(format_text(message));
    } else {
        output.extend(format!("{{\"type\":\"message_end\",\"message\":{message}}}\n").bytes());
        output.extend(format!("{{\"type\":\"agent_end\",\"messages\":[{message}]}}\n").bytes());
    }
    write_stdout(&output).map_err(|error| convert_io_error("standard output", "write to", &error))
}

/// `runPrintMode`: one line for each text block, if `message` is the model's.
fn format_text(message: &str) -> Vec<u8> {
    let message = serde_json::from_str::<Message>(message).ok();
    let response = message.filter(|message| message.role == "assistant");
    let texts =
        response.into_iter().flat_map(|message| message.content).filter_map(|block| block.text);
    texts.flat_map(|text| text.into_iter().chain(*b"\n")).collect()
}

/// Decodes a JSON string as Node writes it, with U+FFFD for each lone surrogate.
fn deserialize_text<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Vec<u8>>, D::Error> {
    // serde_json encodes a lone surrogate as three bytes, of which the first is 0xED.
    let bytes: serde_bytes::ByteBuf = Deserialize::deserialize(deserializer)?;
    let mut text = Vec::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.extend(chunk.valid().bytes());
        if chunk.invalid() == [0xED] {
            text.extend("\u{fffd}".bytes());
        }
    }
    Ok(Some(text))
}

/// Writes without a buffer, and waits on `EAGAIN`: Node makes a pipe non-blocking.
fn write_stdout(mut bytes: &[u8]) -> std::io::Result<()> {
    let mut file = std::fs::File::from(stdout().as_fd().try_clone_to_owned()?);
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(byte_count) => bytes = &bytes[byte_count..],
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                sleep(WRITE_RETRY_INTERVAL);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
