//! Escapes untrusted text, such as a path, for a message or a terminal.

use std::ffi::OsStr;
use std::fmt::{self, Display, Write};
use std::os::unix::ffi::OsStrExt;

/// Returns `text` with control characters and bidirectional overrides as `\uXXXX`, which is also
/// valid in JSON, and with bytes that are not UTF-8 as `\xXX`.
pub fn escape_text(text: impl AsRef<OsStr>) -> String {
    let mut escaped = String::new();
    for chunk in text.as_ref().as_bytes().utf8_chunks() {
        for character in chunk.valid().chars() {
            if needs_escape(character) {
                let _ = write!(escaped, "\\u{:04x}", u32::from(character));
            } else {
                escaped.push(character);
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(escaped, "\\x{byte:02x}");
        }
    }
    escaped
}

fn needs_escape(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The result of [`escape_text`]. Errors and warnings store untrusted text only in this type.
#[derive(Clone, Debug, PartialEq)]
pub struct Escaped(String);

impl<T: AsRef<OsStr>> From<T> for Escaped {
    fn from(text: T) -> Self {
        Self(escape_text(text))
    }
}

impl Display for Escaped {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
