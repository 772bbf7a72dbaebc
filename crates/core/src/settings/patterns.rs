//! Rewrites a pattern from the operator's dir for the seat, or rejects it as unportable.
//!
//! Pi matches a pattern against a file's basename, its path relative to the agent dir, and its
//! absolute path: `+` and `-` as exact text, the rest as minimatch globs. Only the agent dir's part
//! of a path differs in a seat. So a pattern is portable if it has that part literally or cannot
//! match it, and is unportable if a wildcard might match it.

use super::glob;
use crate::node::file_url;
use crate::node::path::{AbsolutePath, get_first_segment};
use crate::pi;

/// The source and destination of settings that are copied to a seat.
pub struct Relocation<'a> {
    pub operator: &'a AbsolutePath,
    pub seat: &'a AbsolutePath,
    /// The expansion of `~`, if it is known.
    pub home: Option<&'a AbsolutePath>,
    /// Returns true if the seat can have a symlink with that name.
    pub is_linkable: fn(&str) -> bool,
    /// The segments of both paths that can follow a leading `**`, which stops at a hidden
    /// directory.
    visible_names: Vec<&'a str>,
    /// True if `**` matches all segments of exactly one of the two paths.
    differs_in_visibility: bool,
}

impl<'a> Relocation<'a> {
    pub fn new(
        operator: &'a AbsolutePath,
        seat: &'a AbsolutePath,
        home: Option<&'a AbsolutePath>,
        is_linkable: fn(&str) -> bool,
    ) -> Self {
        let find_hidden_index =
            |dir: &AbsolutePath| dir.iter_segments().position(|name| name.starts_with('.'));
        // This includes the empty segment before the first slash, and the first hidden segment.
        let iter_visible_segments = |dir: &'a AbsolutePath| {
            let count = find_hidden_index(dir).map_or(usize::MAX, |index| index + 2);
            dir.as_prefix().split(['/']).take(count)
        };
        let visible_names =
            iter_visible_segments(operator).chain(iter_visible_segments(seat)).collect();
        let differs_in_visibility =
            find_hidden_index(operator).is_some() != find_hidden_index(seat).is_some();
        Self { operator, seat, home, is_linkable, visible_names, differs_in_visibility }
    }
}

#[derive(Clone, Copy)]
pub struct Pattern<'a> {
    /// `!`, `+`, `-` or nothing.
    prefix: &'a str,
    pub body: &'a str,
}

pub enum PatternRewrite {
    /// The pattern selects the same files from every agent dir.
    Unchanged,
    /// The pattern is relative to the agent dir, and selects the same files through the symlinks.
    Relative,
    /// The pattern is kept, and this equivalent for the seat's path is added after it.
    Duplicated(String),
    Replaced(String),
    Unportable,
}

impl<'a> Pattern<'a> {
    pub fn parse(text: &'a str) -> Self {
        let (prefix, body) = text.split_at(usize::from(text.starts_with(pi::PATTERN_PREFIXES)));
        Self { prefix, body }
    }

    pub fn is_glob(self) -> bool {
        self.body.contains(glob::is_syntax)
    }

    /// `package` is the source of the package that the pattern filters, or `None` in a top-level
    /// list.
    pub fn rewrite(self, relocation: &Relocation, package: Option<&str>) -> PatternRewrite {
        let body = self.get_match_text();
        let first_segment = get_first_segment(body);
        if !self.is_exact() {
            let matches_basename = first_segment.len() == body.len();
            let matches_nothing = body.starts_with("./") || body.ends_with('/');
            if matches_basename || matches_nothing {
                return PatternRewrite::Unchanged;
            }
            if body.starts_with('!') || has_inner_parent_segment(body) {
                return PatternRewrite::Unportable;
            }
        }
        // Only later Pi releases expand ~ and file: in a pattern.
        match (pi::expand_path(body, relocation.home), first_segment) {
            (Some(_), _) if body.ends_with('/') => PatternRewrite::Unchanged,
            (Some(path), _) => self.rewrite_absolute(relocation, &path, |path| self.to_url(path)),
            (_, "") => self.rewrite_absolute(relocation, body, str::to_owned),
            (_, "..") if package.is_none() => self.rewrite_parent_relative(relocation),
            (_, "..") => PatternRewrite::Unchanged,
            _ if self.is_exact() || glob::starts_at_a_name(body) => PatternRewrite::Relative,
            (_, "**") if !may_match_agent_dir_segment(body, relocation, package) => {
                PatternRewrite::Relative
            }
            _ => PatternRewrite::Unportable,
        }
    }

    /// Returns the absolute form of a [`PatternRewrite::Relative`] pattern, for files that Pi
    /// reaches by the operator's path and not through a symlink.
    pub fn to_operator_pattern(self, relocation: &Relocation) -> String {
        [self.prefix, &self.join_escaped(relocation.operator.as_prefix(), self.get_match_text())]
            .concat()
    }

    fn rewrite_absolute(
        self,
        relocation: &Relocation,
        path: &str,
        format_path: impl Fn(&str) -> String,
    ) -> PatternRewrite {
        let (literal, rest) = self.split_literal_prefix(path);
        let Some(dir) = AbsolutePath::new(literal).filter(|dir| **dir == *literal) else {
            return if self.is_exact() {
                PatternRewrite::Unchanged
            } else {
                PatternRewrite::Unportable
            };
        };
        match relocation.operator.strip_base_dir(path) {
            _ if may_match_toward_agent_dir(rest, &dir, relocation) => PatternRewrite::Unportable,
            Some(inner) if relocation.operator.strip_base_dir(&dir).is_some() => {
                PatternRewrite::Duplicated(
                    [self.prefix, &format_path(&self.join_escaped(relocation.seat, inner))]
                        .concat(),
                )
            }
            _ => PatternRewrite::Unchanged,
        }
    }

    /// Makes a pattern that starts with `..` relative to the seat. An absolute path would also
    /// match in `~/.agents/skills`, which Pi resolves from another base directory.
    fn rewrite_parent_relative(self, relocation: &Relocation) -> PatternRewrite {
        let (literal, rest) = self.split_literal_prefix(self.get_match_text());
        let target = relocation.operator.join(literal);
        if relocation.operator.get_relative_path(&target) != literal {
            if literal.contains("//") && !self.is_exact() {
                return PatternRewrite::Unportable;
            }
            // `path.relative` never returns this text, so the pattern matches nothing for the
            // operator. With the prefix `././`, it matches nothing in the seat either.
            return PatternRewrite::Replaced([self.prefix, "././", self.body].concat());
        }
        if may_match_toward_agent_dir(rest, &target, relocation) {
            return PatternRewrite::Unportable;
        }
        PatternRewrite::Replaced(
            [self.prefix, &self.join_escaped(&relocation.seat.get_relative_path(&target), rest)]
                .concat(),
        )
    }

    /// The equivalent of a pattern with `~` or `file:` is a URL, so that earlier Pi releases ignore
    /// both. Without a prefix it needs an unescaped wildcard, or Pi would treat it as a path.
    fn to_url(self, path: &str) -> String {
        file_url::from_path(path) + if self.prefix.is_empty() { "#*" } else { "" }
    }

    /// Splits `path` into its leading literal segments and the remaining glob.
    fn split_literal_prefix(self, path: &str) -> (&str, &str) {
        let syntax = path.find(glob::is_syntax).filter(|_| !self.is_exact());
        match syntax.and_then(|syntax| path[..syntax].rfind('/')) {
            Some(slash) => (&path[..slash.max(1)], &path[slash + 1..]),
            None => (path, ""),
        }
    }

    /// Joins `rest` to `dir`, and escapes `dir` if the pattern is a glob.
    fn join_escaped(self, dir: &str, rest: &str) -> String {
        let mut body = String::new();
        for c in dir.chars() {
            if !self.is_exact() && glob::is_syntax(c) {
                body.push('\\');
            }
            body.push(c);
        }
        if !rest.is_empty() {
            body.push('/');
        }
        body + rest
    }

    fn is_exact(self) -> bool {
        matches!(self.prefix, "+" | "-")
    }

    /// `normalizeExactPattern` drops one leading `./`.
    fn get_match_text(self) -> &'a str {
        self.body.strip_prefix("./").filter(|_| self.is_exact()).unwrap_or(self.body)
    }
}

/// minimatch resolves `..` itself, even inside a brace group.
fn has_inner_parent_segment(glob: &str) -> bool {
    let mut rest = glob;
    while let Some(after) = rest.strip_prefix("../") {
        rest = after;
    }
    rest.as_bytes().array_windows().any(|pair| pair == b"..")
}

/// Returns true if `glob`, which is relative to `dir`, might match an ancestor of either agent dir.
fn may_match_toward_agent_dir(glob: &str, dir: &AbsolutePath, relocation: &Relocation) -> bool {
    let relative_paths = [relocation.operator, relocation.seat]
        .into_iter()
        .filter_map(|agent_dir| dir.strip_base_dir(agent_dir));
    let names = relative_paths.filter(|rest| !rest.is_empty()).map(get_first_segment);
    let head = get_first_segment(glob);
    // The last segment matches a file unless it is `**`, and minimatch drops an empty segment.
    let has_more_segments = head != glob || head.contains("**");
    has_more_segments && glob::may_match(head, names.flat_map(|name| [name, ""]))
}

/// Returns true if `glob`, which starts with `**`, might match a segment of either agent dir's
/// path.
fn may_match_agent_dir_segment(glob: &str, relocation: &Relocation, package: Option<&str>) -> bool {
    let mut rest = glob;
    while let Some(after) = rest.strip_prefix("**/").or(rest.strip_prefix('/')) {
        rest = after;
    }
    // The last segment matches a file.
    let Some((head, _)) = rest.split_once('/') else { return false };
    // A filter is relative to its package, so the package's directories occur only in the absolute
    // path.
    let package_segments = package.filter(|_| relocation.differs_in_visibility);
    let package_segments = package_segments
        .into_iter()
        .flat_map(|source| source.split(['/', ':', '@']).chain(pi::PACKAGE_DIRS));
    glob::may_match(head, relocation.visible_names.iter().copied().chain(package_segments))
}
