//! A seat's name and uid.

use std::ops::RangeInclusive;

use crate::error::{Error, Result};
use crate::fs::NAME_MAX;
use crate::node::{self, path::AbsolutePath};

const MAX_NAME_UTF16_LENGTH: usize = 128;
const UID_LENGTHS: RangeInclusive<usize> = 26..=32;

/// A validated name and uid. Together they are one path segment, so no derived path escapes.
pub struct SeatId {
    pub name: String,
    pub uid: String,
}

impl SeatId {
    pub fn new(name: String, uid: String) -> Result<Self> {
        let is_uid_byte = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
        if !UID_LENGTHS.contains(&uid.len()) || !uid.bytes().all(is_uid_byte) {
            return Err(Error::InvalidUid { name: "lifecycleUid".into() });
        }
        let id = Self { name, uid };
        match id.validate_name() {
            Some(reason) => Err(Error::InvalidSeatName { name: "name".into(), reason }),
            None => Ok(id),
        }
    }

    /// Parses the basename of `dir`, which must have the format of [`SeatId::get_basename`].
    pub fn from_dir(dir: &AbsolutePath) -> Option<Self> {
        let (name, uid) = dir.iter_segments().last()?.rsplit_once('-')?;
        Self::new(name.to_owned(), uid.to_owned()).ok()
    }

    pub fn get_basename(&self) -> String {
        format!("{}-{}", self.name, self.uid)
    }

    pub fn get_state_file_name(&self) -> String {
        self.get_basename() + ".json"
    }

    fn validate_name(&self) -> Option<&'static str> {
        let name = &self.name;
        let violations = [
            (name.is_empty(), "is empty"),
            (
                name.encode_utf16().count() > MAX_NAME_UTF16_LENGTH,
                "is longer than 128 UTF-16 units",
            ),
            (node::trim_whitespace(name) != name, "has whitespace around it"),
            (name.contains(['\n', '\r', '\u{2028}', '\u{2029}']), "has a line break"),
            (name.contains(['/', '\\']), "has a / or a \\"),
            (name.contains('\0'), "has a NUL byte"),
            (self.get_state_file_name().len() > NAME_MAX, "is too long for a file name"),
        ];
        violations.into_iter().find_map(|(is_violated, reason)| is_violated.then_some(reason))
    }
}
