//! `file://` URLs as Node reads them. The url crate accepts `%2F`, `%zz` and `%ff`; Node does not.

use std::ffi::OsStr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

pub const SCHEME: &str = "file://";

/// Mirrors `url.fileURLToPath` for the text after [`SCHEME`], except that a trailing slash is
/// dropped. Returns `None` where Node throws.
pub fn to_path(after_scheme: &str) -> Option<String> {
    let text = after_scheme.trim_end_matches(|c| c <= ' ').replace(['\t', '\n', '\r'], "");
    let mut parts = text.split(['?', '#']).next()?.split(['/', '\\']).peekable();

    // The URL standard reads `file://C:/x` as a path on every platform.
    if let Some(host) = parts.next_if(|first| !is_drive(first)) {
        let host = percent_decode_str(host).decode_utf8().ok()?;
        if !host.is_empty() && !host.eq_ignore_ascii_case("localhost") {
            return None;
        }
    }

    let mut path = String::new();
    for part in parts {
        match &*percent_decode_str(part).decode_utf8().unwrap_or_default() {
            ".." if !path.strip_prefix('/').is_some_and(is_drive) => {
                path.truncate(path.rfind('/').unwrap_or(0));
            }
            "." | ".." => {}
            _ if path.is_empty() && is_drive(part) => path = format!("/{}:", &part[..1]),
            _ => path.extend(["/", part]),
        }
    }
    if path.is_empty() {
        path.push('/');
    }

    let is_escape = |after: &str| {
        after.get(..2).is_some_and(|hex| {
            hex.bytes().all(|digit| digit.is_ascii_hexdigit()) && !hex.eq_ignore_ascii_case("2f")
        })
    };
    if !path.split('%').skip(1).all(is_escape) {
        return None;
    }
    Some(percent_decode_str(&path).decode_utf8().ok()?.into_owned())
}

/// Returns the URL of the absolute `path`, with no character that Pi trims or treats as a wildcard.
pub fn from_path(path: &str) -> String {
    format!("{SCHEME}{}", encode_path(path))
}

/// Percent-encodes every byte of `path` other than a letter, a digit, `/`, `.`, `-` and `_`.
pub fn encode_path(path: impl AsRef<OsStr>) -> String {
    const ESCAPED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
    percent_encode(path.as_ref().as_encoded_bytes(), ESCAPED).to_string()
}

fn is_drive(segment: &str) -> bool {
    matches!(segment.as_bytes(), [letter, b':' | b'|'] if letter.is_ascii_alphabetic())
}
