//! Describes the position and cause of a JSON syntax error, without quoting the document.

use serde::de::IgnoredAny;

pub fn describe_error(document: &[u8]) -> String {
    let Err(error) = serde_json::from_slice::<IgnoredAny>(document) else {
        return "is not a JSON object".to_owned();
    };
    let line = error.line();
    let lines = document.split_inclusive(|&byte| byte == b'\n');
    let line_start: usize = lines.take(line - 1).map(<[u8]>::len).sum();
    let consumed = &document[..line_start + error.column()];
    let cause = match consumed {
        _ if error.is_eof() => "the text ends too soon".to_owned(),
        [.., b'/' | b'#'] => "a comment".to_owned(),
        [.., b'\''] => "a single quote".to_owned(),
        [before @ .., b'}' | b']'] if before.trim_ascii_end().ends_with(b",") => {
            "a trailing comma".to_owned()
        }
        // serde_json takes a syntax error's text from a fixed list, and appends the position.
        _ => error.to_string().split(" at line ").take(1).collect(),
    };
    let column = String::from_utf8_lossy(&consumed[line_start..]).chars().count().max(1);
    format!("is not valid JSON at line {line}, column {column}: {cause}")
}
