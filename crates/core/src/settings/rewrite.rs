//! Rewrites the operator's entries so that they select the same files from the seat.
//!
//! Pi compares paths as text. From a seat, a file in the operator's dir has two paths, one through
//! the seat's symlink and one direct, and Pi enables or disables each separately.

use super::Settings;
use super::entries::{Entry, Location};
use super::patterns::{Pattern, PatternRewrite, Relocation};
use crate::error::{Error, MAX_FILE_SIZE, Result};
use crate::node::json::{self, Edit, Span, Value};
use crate::node::path::{AbsolutePath, get_first_segment};
use crate::node::{self, file_url};
use crate::pi::{self, List};

/// Visits each entry once. Edits that depend on later entries are deferred to [`Rewriter::finish_rewrite`].
pub struct Rewriter<'a> {
    settings: &'a Settings,
    relocation: &'a Relocation<'a>,
    edits: Vec<Edit>,
    /// The number of bytes that `edits` add to the file.
    added_byte_count: usize,
    /// True if a pattern or a filter can disable a file. Only then do its two paths differ in
    /// effect.
    is_selective: bool,
    /// Entries with a direct path into the operator's dir, each with its path relative to that dir.
    direct_entries: Vec<(List, Span, String)>,
    lists: [ListReferences; List::ALL.len()],
    /// Packages that contain the agent dir, each with the error that applies if it lists files
    /// there.
    ancestor_packages: Vec<(AbsolutePath, Error)>,
}

/// How one list references the operator's files.
#[derive(Default)]
struct ListReferences {
    /// True if an entry references some of them by a direct path, and not through a symlink.
    is_direct: bool,
    /// The patterns that are relative to the agent dir, which do not match direct paths.
    relative_patterns: Vec<Span>,
}

pub struct RewriteResult {
    pub edits: Vec<Edit>,
    /// The top-level names that the rewritten entries need as symlinks.
    pub names: Vec<String>,
    pub ancestor_packages: Vec<(AbsolutePath, Error)>,
}

impl<'a> Rewriter<'a> {
    pub fn new(settings: &'a Settings, relocation: &'a Relocation<'a>) -> Self {
        Self {
            settings,
            relocation,
            edits: Vec::new(),
            added_byte_count: 0,
            is_selective: false,
            direct_entries: Vec::new(),
            lists: Default::default(),
            ancestor_packages: Vec::new(),
        }
    }

    pub fn visit_entry(&mut self, entry: &Entry, location: &Location) -> Result<()> {
        let filter_lists = entry.filters.into_iter().flatten().flatten();
        for value in filter_lists.flat_map(Value::iter_items) {
            self.rewrite_pattern(
                entry,
                value,
                &value.as_str().unwrap_or_default(),
                Some(&entry.text),
            )?;
        }
        self.is_selective |= entry.filters.is_some() || entry.is_pattern;
        if entry.is_pattern {
            self.rewrite_pattern(entry, entry.source, &entry.text, None)
        } else {
            self.rewrite_path(entry, location)
        }
    }

    pub fn finish_rewrite(mut self) -> Result<RewriteResult> {
        let relocation = self.relocation;
        let settings = self.settings;
        let mut names = Vec::new();
        let get_text =
            |span: &Span| settings.document.get_value(span.clone()).as_str().unwrap_or_default();
        for (list, span, relative) in std::mem::take(&mut self.direct_entries) {
            // A package's filter overrides auto-discovery only where both have the same path for a
            // file, so a package at the agent dir itself must resolve to the seat.
            if self.is_selective && (list == List::Packages || !relative.is_empty()) {
                self.replace_string(
                    span,
                    &[&format_literal_path(
                        format!("./{relative}"),
                        &relocation.seat.join(&relative),
                    )],
                )?;
                names.push(get_first_segment(&relative).to_owned());
            } else if !is_base_independent(&get_text(&span)) {
                let target = relocation.operator.join(&relative);
                self.replace_string(span, &[&format_literal_path(target.to_string(), &target)])?;
            }
        }
        let direct = std::mem::take(&mut self.lists).into_iter().filter(|list| list.is_direct);
        for span in direct.flat_map(|list| list.relative_patterns) {
            let text = get_text(&span);
            self.replace_string(
                span,
                &[&text, &Pattern::parse(&text).to_operator_pattern(relocation)],
            )?;
        }
        if !self.is_selective {
            self.ancestor_packages.clear();
        }
        Ok(RewriteResult { edits: self.edits, names, ancestor_packages: self.ancestor_packages })
    }

    fn rewrite_pattern(
        &mut self,
        entry: &Entry,
        value: Value,
        text: &str,
        package: Option<&str>,
    ) -> Result<()> {
        if text.len() > pi::MAX_PATTERN_LENGTH {
            return Err(Error::PatternTooLong {
                path: (&self.settings.path).into(),
                entry: entry.to_string(),
            });
        }
        match Pattern::parse(text).rewrite(self.relocation, package) {
            PatternRewrite::Relative if package.is_none() => {
                self.lists[entry.list as usize].relative_patterns.push(value.get_span());
                Ok(())
            }
            PatternRewrite::Unchanged | PatternRewrite::Relative => Ok(()),
            PatternRewrite::Duplicated(equivalent) => {
                self.replace_string(value.get_span(), &[text, &equivalent])
            }
            PatternRewrite::Replaced(new) => self.replace_string(value.get_span(), &[&new]),
            PatternRewrite::Unportable => Err(Error::UnportablePattern {
                path: (&self.settings.path).into(),
                entry: entry.to_string(),
            }),
        }
    }

    fn rewrite_path(&mut self, entry: &Entry, location: &Location) -> Result<()> {
        let relocation = self.relocation;
        let target = match location {
            Location::InAgentDir(name) if (relocation.is_linkable)(name) => None,
            Location::InAgentDir(_) | Location::AboveAgentDir => {
                Some(relocation.operator.join(entry.get_path()))
            }
            Location::Home(rest) => relocation.home.map(|home| home.join(rest)),
            Location::Absolute(path) => AbsolutePath::new(path),
            Location::NonLocal => None,
        };
        let Some(target) = target else { return Ok(()) };
        let inner = relocation.operator.strip_base_dir(&target);
        let is_ancestor = inner.is_none() && target.strip_base_dir(relocation.operator).is_some();
        let is_linked =
            inner.is_some_and(|inner| (relocation.is_linkable)(get_first_segment(inner)));
        self.lists[entry.list as usize].is_direct |= is_ancestor || (inner.is_some() && !is_linked);
        if is_ancestor
            && entry.list == List::Packages
            && self.ancestor_packages.iter().all(|(dir, _)| *dir != target)
        {
            self.ancestor_packages.push((
                target.clone(),
                Error::PackageContainsAgentDir {
                    path: (&self.settings.path).into(),
                    entry: entry.to_string(),
                },
            ));
        }
        match inner {
            Some(inner) if is_linked || inner.is_empty() => {
                self.direct_entries.push((entry.list, entry.source.get_span(), inner.to_owned()));
                Ok(())
            }
            _ if is_base_independent(entry.get_path()) => Ok(()),
            _ => self.replace_string(
                entry.source.get_span(),
                &[&format_literal_path(target.to_string(), &target)],
            ),
        }
    }

    /// Replaces the string at `span` with one or more `texts`.
    fn replace_string(&mut self, span: Span, texts: &[&str]) -> Result<()> {
        let text = texts.iter().map(|text| json::quote_string(text)).collect::<Vec<_>>().join(", ");
        self.added_byte_count += text.len().saturating_sub(span.len());
        if self.added_byte_count > MAX_FILE_SIZE {
            return Err(Error::FileTooLarge { path: (&self.settings.path).into() });
        }
        self.edits.push((span, text));
        Ok(())
    }
}

/// Returns true if `path` resolves to the same file from every agent dir.
fn is_base_independent(path: &str) -> bool {
    let path = node::trim_whitespace(path);
    path.starts_with('/') || path.starts_with(file_url::SCHEME) || pi::strip_tilde(path).is_some()
}

/// Returns `text`, or the URL of `absolute` if Pi would trim `text` or treat it as a pattern.
fn format_literal_path(text: String, absolute: &AbsolutePath) -> String {
    if pi::has_wildcard(&text) || node::trim_whitespace(&text) != text {
        file_url::from_path(absolute)
    } else {
        text
    }
}
