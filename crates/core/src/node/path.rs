//! Node's path operations. Pi resolves `..` lexically, before the kernel follows any symlink.

use std::ffi::OsStr;
use std::ops::Deref;

use crate::error::{Error, Result};

/// A normalized absolute path: no `.`, `..`, doubled slash or trailing slash.
#[derive(Clone, PartialEq)]
pub struct AbsolutePath(String);

impl AbsolutePath {
    pub fn new(path: &str) -> Option<Self> {
        path.starts_with('/').then(|| Self::join_normalized("", path))
    }

    /// Fails if `path` is relative. `name` is the variable or argument that the error reports.
    pub fn parse_named_path(path: &str, name: &str) -> Result<Self> {
        Self::new(path).ok_or_else(|| Error::RelativePath { name: name.into() })
    }

    /// Mirrors `path.join`.
    pub fn join(&self, rest: &str) -> Self {
        Self::join_normalized(self.as_prefix(), rest)
    }

    /// Mirrors `path.relative`.
    pub fn get_relative_path(&self, to: &Self) -> String {
        let common_count =
            self.iter_segments().zip(to.iter_segments()).take_while(|(a, b)| a == b).count();
        let parent_segments = self.iter_segments().skip(common_count).map(|_| "..");
        parent_segments.chain(to.iter_segments().skip(common_count)).collect::<Vec<_>>().join("/")
    }

    /// Returns the parent and the basename, or `None` for `/`.
    pub fn split_basename(&self) -> Option<(Self, &str)> {
        let slash = self.as_prefix().rfind('/')?;
        Some((Self(self[..slash.max(1)].to_owned()), &self[slash + 1..]))
    }

    /// Returns `path` relative to this directory, if `path` is equal to it or inside it.
    pub fn strip_base_dir<'a>(&self, path: &'a str) -> Option<&'a str> {
        match path.strip_prefix(self.as_prefix())? {
            "" => Some(""),
            rest => rest.strip_prefix('/'),
        }
    }

    pub fn iter_segments(&self) -> impl Iterator<Item = &str> {
        self.as_prefix().split('/').skip(1)
    }

    /// Returns the text without a trailing slash, which is empty for `/`.
    pub fn as_prefix(&self) -> &str {
        self.0.strip_suffix('/').unwrap_or(&self.0)
    }

    fn join_normalized(prefix: &str, rest: &str) -> Self {
        let mut path = String::with_capacity(prefix.len() + rest.len() + 1);
        path.push_str(prefix);
        let relative = rest.strip_prefix('/').unwrap_or(rest);
        let mut segments = relative.as_bytes().split(|&byte| byte == b'/');
        // Most paths are already normal, and one copy is faster than a copy for each segment.
        if segments.all(|segment| !matches!(segment, b"" | b"." | b"..")) {
            path.push('/');
            return Self(path + relative);
        }
        for segment in split_segments(rest) {
            match segment {
                ".." => path.truncate(path.rfind('/').unwrap_or(0)),
                name => path.extend(["/", name]),
            }
        }
        if path.is_empty() {
            path.push('/');
        }
        Self(path)
    }
}

impl Deref for AbsolutePath {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl AsRef<OsStr> for AbsolutePath {
    fn as_ref(&self) -> &OsStr {
        self.0.as_ref()
    }
}

impl From<AbsolutePath> for String {
    fn from(path: AbsolutePath) -> Self {
        path.0
    }
}

/// Returns the segments of `path`, without empty ones and `.`.
pub fn split_segments(path: &str) -> impl Iterator<Item = &str> {
    path.split(['/']).filter(|segment| !matches!(*segment, "" | "."))
}

pub fn get_first_segment(path: &str) -> &str {
    &path[..path.bytes().position(|byte| byte == b'/').unwrap_or(path.len())]
}
