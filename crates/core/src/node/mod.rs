//! Node's rules for paths, file URLs, JSON and text, which Pi inherits. Nothing here does I/O.

pub mod env;
pub mod file_url;
pub mod json;
pub mod path;

/// Mirrors `String.prototype.trim`, which unlike Rust's `trim` strips U+FEFF and keeps U+0085.
#[inline]
pub fn trim_whitespace(text: &str) -> &str {
    if let [first, .., last] = text.as_bytes()
        && first.is_ascii_graphic()
        && last.is_ascii_graphic()
    {
        return text;
    }
    text.trim_matches(|c: char| c == '\u{feff}' || (c.is_whitespace() && c != '\u{85}'))
}
