//! Conservative tests of what a minimatch glob might match. An uncertain case counts as a match.

use crate::node::path::get_first_segment;

pub fn is_syntax(c: char) -> bool {
    matches!(c, '*' | '?' | '[' | ']' | '{' | '}' | '(' | ')' | '\\')
}

/// Returns true if the glob `segment` might match any of `names`.
pub fn may_match<'a>(segment: &str, mut names: impl Iterator<Item = &'a str>) -> bool {
    if !segment.contains(is_syntax) {
        return names.any(|name| name == segment);
    }
    // Each further brace group multiplies the cost, so `*` replaces all but the simple prefix.
    let simple_prefix = get_simple_prefix(segment);
    let widened =
        [simple_prefix, if simple_prefix.len() < segment.len() { "*" } else { "" }].concat();
    let tail = widened.rsplit(is_syntax).next().unwrap_or_default();
    let matches = |name: &str| name.ends_with(tail) && fast_glob::glob_match(&widened, name);
    widened.starts_with('!') || names.any(matches)
}

/// Returns true if the first segment of `glob` cannot match `..`, the root or several levels.
pub fn starts_at_a_name(glob: &str) -> bool {
    let is_name = |text: &str| text.starts_with(char::is_alphanumeric);
    if is_name(glob) {
        return true;
    }
    match parse_brace_group(glob) {
        Some(alternatives) => alternatives.split(',').all(is_name),
        None => {
            let head = get_first_segment(glob);
            head != "**" && !head.contains(['[', '{', '(', '\\'])
        }
    }
}

/// Returns the longest prefix of `segment` with only literal text, `*` and one simple `{a,b}`.
fn get_simple_prefix(segment: &str) -> &str {
    let find_literal_end = |from: usize| {
        let other = segment[from..].find(|c| c != '*' && is_syntax(c));
        other.map_or(segment.len(), |length| from + length)
    };
    let first = find_literal_end(0);
    let end = parse_brace_group(&segment[first..])
        .map_or(first, |inner| find_literal_end(first + inner.len() + 2));
    // The character before a parenthesis belongs to it, as in `@(a|b)`.
    let has_operator = segment[end..].starts_with('(') && segment[..end].ends_with(['@', '+', '!']);
    &segment[..end - usize::from(has_operator)]
}

/// Returns the content of the `{a,b}` at the start of `text`, if it has only literal text and `*`.
fn parse_brace_group(text: &str) -> Option<&str> {
    let (inner, _) = text.strip_prefix('{')?.split_once('}')?;
    (inner.contains(',') && !inner.contains(|c| c != '*' && is_syntax(c))).then_some(inner)
}
