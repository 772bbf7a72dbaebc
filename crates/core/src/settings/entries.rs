//! The entries of `packages`, `extensions`, `skills`, `prompts` and `themes`, as Pi's
//! `DefaultPackageManager` reads them.

use std::borrow::Cow;
use std::fmt;

use super::Settings;
use super::patterns::Pattern;
use crate::error::{Error, Result};
use crate::node::json::{Items, Value};
use crate::node::{self, file_url, path};
use crate::pi::{self, List};

pub struct Entry<'a> {
    pub list: List,
    pub index: usize,
    /// The JSON string. For a package, it can be the `source` member of an object with `filters`.
    pub source: Value<'a>,
    pub filters: Option<[Option<Value<'a>>; 4]>,
    pub text: Cow<'a, str>,
    /// True if Pi treats `text` as a pattern. A package's source is never one.
    pub is_pattern: bool,
}

/// The location of the file or directory that an entry references.
pub enum Location<'a> {
    /// A path under this top-level name of the agent dir, or with `""` the agent dir itself.
    InAgentDir(&'a str),
    /// A relative path that starts with `..`.
    AboveAgentDir,
    /// The path after `~/`.
    Home(&'a str),
    Absolute(Cow<'a, str>),
    /// A remote package, or an extension that is built into Pi.
    NonLocal,
}

impl Settings {
    pub fn iter_entries(&self, list: List) -> Entries<'_> {
        let array = self.get_list(list).and_then(|value| match list {
            // `migrateSettings` still reads `skills: { customDirectories: [...] }`.
            List::Skills if value.is_object() => value.get_member("customDirectories"),
            _ => Some(value),
        });
        Entries { list, items: array.map(Value::iter_items), element_count: 0 }
    }
}

pub struct Entries<'a> {
    list: List,
    items: Option<Items<'a>>,
    /// The number of elements read, including those that are not valid entries.
    element_count: usize,
}

impl<'a> Iterator for Entries<'a> {
    type Item = Entry<'a>;

    // `Entry` is large: returning it from a call costs a tenth of the time for a long list.
    #[inline(always)]
    fn next(&mut self) -> Option<Entry<'a>> {
        let list = self.list;
        let items = self.items.as_mut()?;
        loop {
            let index = self.element_count;
            self.element_count += 1;
            let (source, filters) = match items.next_object(pi::PACKAGE_KEYS) {
                Some([Some(source), filters @ ..]) => (source, Some(filters)),
                Some([None, ..]) => continue,
                None => (items.next()?, None),
            };
            let Some(text) = source.as_str() else { continue };
            let is_pattern = list != List::Packages && filters.is_none() && pi::is_pattern(&text);
            return Some(Entry { list, index, source, filters, text, is_pattern });
        }
    }
}

impl Entry<'_> {
    pub fn get_pattern(&self) -> Option<Pattern<'_>> {
        self.is_pattern.then(|| Pattern::parse(&self.text))
    }

    /// Returns the text that Pi treats as a path.
    pub fn get_path(&self) -> &str {
        self.get_pattern().map_or_else(|| node::trim_whitespace(&self.text), |pattern| pattern.body)
    }

    /// Mirrors `resolvePathFromBase`, without joining the base directory.
    #[inline]
    pub fn resolve_location(&self, settings: &Settings) -> Result<Location<'_>> {
        let text = self.get_path();
        if pi::is_non_local_source(text) {
            return Ok(Location::NonLocal);
        }
        if let Some(url) = text.strip_prefix(file_url::SCHEME) {
            let path = file_url::to_path(url).map(|path| Location::Absolute(path.into()));
            return path.ok_or_else(|| Error::MalformedFileUrl {
                path: (&settings.path).into(),
                entry: self.to_string(),
            });
        }
        if let Some(rest) = pi::strip_tilde(text) {
            return Ok(Location::Home(rest));
        }
        if text.starts_with('/') {
            return Ok(Location::Absolute(text.into()));
        }
        let mut top_level_name = None;
        let mut depth = 0;
        for segment in path::split_segments(text) {
            match (segment, depth) {
                ("..", 0) if top_level_name.is_none() => return Ok(Location::AboveAgentDir),
                ("..", 0) => {
                    return Err(Error::EntryEscapesAgentDir {
                        path: (&settings.path).into(),
                        entry: self.to_string(),
                    });
                }
                ("..", _) => depth -= 1,
                (name, 0) => {
                    top_level_name = Some(name);
                    depth = 1;
                }
                _ => depth += 1,
            }
        }
        Ok(Location::InAgentDir(top_level_name.filter(|_| depth > 0).unwrap_or("")))
    }
}

/// Formats an entry by its index, since its text may be private.
impl fmt::Display for Entry<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}[{}]", self.list.get_key(), self.index)
    }
}
