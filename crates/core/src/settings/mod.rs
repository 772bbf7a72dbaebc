//! A parsed settings file: its retry setting and its entries. This module does no I/O.

pub mod entries;
mod glob;
pub mod patterns;
pub mod rewrite;

use crate::error::{Error, MAX_FILE_SIZE, Result};
use crate::node::json::{Document, Edit, Span, Value};
use crate::node::path::AbsolutePath;
use crate::pi::List;

/// The top-level keys that a rule reads: those of [`List`], then three more. The rest of a file is
/// only validated.
const KEYS: [&str; 8] =
    ["packages", "extensions", "skills", "prompts", "themes", "retry", "sessionDir", "apiKeys"];

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Returns true if `file` has only whitespace after an optional byte order mark.
pub fn is_blank(file: &[u8]) -> bool {
    file.strip_prefix(BYTE_ORDER_MARK).unwrap_or(file).trim_ascii().is_empty()
}

pub struct Settings {
    pub path: AbsolutePath,
    /// True if the file starts with a byte order mark, which `document` omits.
    pub has_bom: bool,
    pub document: Document,
    lists: [Option<Span>; List::ALL.len()],
    retry: Option<Span>,
    pub has_session_dir: bool,
    pub has_api_keys: bool,
}

impl Settings {
    pub fn parse(path: AbsolutePath, text: Vec<u8>) -> Result<Self> {
        Self::parse_with_known_array(path, text, None)
    }

    /// Like [`Settings::parse`], but faster if `text` contains `known_array` from another document.
    pub fn parse_with_known_array(
        path: AbsolutePath,
        mut text: Vec<u8>,
        known_array: Option<Value>,
    ) -> Result<Self> {
        let has_bom = text.starts_with(BYTE_ORDER_MARK);
        if has_bom {
            text.drain(..BYTE_ORDER_MARK.len());
        }
        let (document, [lists @ .., retry, session_dir, api_keys]) =
            Document::parse(text, KEYS, known_array)
                .map_err(|reason| Error::SettingsSyntax { path: (&path).into(), reason })?;
        Ok(Self {
            path,
            has_bom,
            document,
            lists,
            retry,
            has_session_dir: session_dir.is_some(),
            has_api_keys: api_keys.is_some(),
        })
    }

    pub fn get_list(&self, list: List) -> Option<Value<'_>> {
        Some(self.document.get_value(self.lists[list as usize].clone()?))
    }

    pub fn get_retry(&self) -> Option<Value<'_>> {
        Some(self.document.get_value(self.retry.clone()?))
    }

    /// For a global file, returns true if Pi's `getRetryEnabled` returns false.
    pub fn turns_retry_off(&self) -> bool {
        self.get_retry().and_then(|retry| retry.get_member("enabled")).is_some_and(Value::is_false)
    }

    /// For a project file, returns true if `deepMergeSettings` drops the seat's `enabled: false`.
    pub fn overrides_retry(&self) -> bool {
        self.get_retry().is_some_and(|retry| {
            !retry.is_object()
                || retry.get_member("enabled").is_some_and(|enabled| !enabled.is_false())
        })
    }

    /// Returns the text for a seat: with `edits` applied, without a byte order mark, and with
    /// `retry.enabled` set to false by the smallest edit.
    pub fn render_with_retry_off(&self, mut edits: Vec<Edit>) -> Result<Vec<u8>> {
        edits.push(match self.get_retry() {
            None => self.document.get_root().append_member(r#""retry": { "enabled": false }"#),
            Some(retry) if !retry.is_object() => {
                (retry.get_span(), r#"{ "enabled": false }"#.into())
            }
            Some(retry) => match retry.get_member("enabled") {
                None => retry.append_member(r#""enabled": false"#),
                Some(enabled) => (enabled.get_span(), "false".into()),
            },
        });
        let text = self.document.apply_edits(edits);
        if text.len() > MAX_FILE_SIZE {
            Err(Error::FileTooLarge { path: (&self.path).into() })
        } else {
            Ok(text)
        }
    }
}
