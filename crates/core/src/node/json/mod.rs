//! Parses JSON as `JSON.parse` does, and edits it while preserving all other bytes.
//!
//! Pi ignores a file that it cannot parse, so a parser stricter than Pi's would accept a file that
//! turns retry on. `serde_json::Value` is stricter: it rejects lone surrogates, `1e999`, deep
//! nesting and invalid UTF-8. `IgnoredAny` checks only the grammar, without recursion, so values
//! are skipped with it and stored as spans.

mod plain_string;
mod syntax_error;

use std::borrow::Cow;
use std::ops::Range;

use serde::de::IgnoredAny;

use self::plain_string::parse_plain_string;

pub type Span = Range<usize>;

/// A span, and the text that replaces it.
pub type Edit = (Span, String);

/// The text of one valid JSON object. It need not be UTF-8.
pub struct Document(Vec<u8>);

/// A value, as a byte range of its document.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    document: &'a Document,
    start: usize,
    end: usize,
}

/// The remaining elements of an array, as a cursor before the next one or the closing bracket.
pub struct Items<'a>(Cursor<'a>);

/// A byte offset in a document, which advances value by value.
#[derive(Clone, Copy)]
struct Cursor<'a> {
    document: &'a Document,
    offset: usize,
    /// The text of an array that is known to be valid.
    known_array: Option<&'a [u8]>,
}

impl Document {
    /// Validates `bytes` in one pass, and returns the span of the last value for each of `keys`.
    /// The error is a description of the syntax error.
    ///
    /// `known_array` is a value of another document. If it is an array, a member with the same text
    /// is not validated again.
    pub fn parse<const N: usize>(
        bytes: Vec<u8>,
        keys: [&str; N],
        known_array: Option<Value>,
    ) -> Result<(Self, [Option<Span>; N]), String> {
        let document = Self(bytes);
        let known_array = known_array.map(Value::as_bytes).filter(|text| text.starts_with(b"["));
        let mut cursor = Cursor { document: &document, offset: 0, known_array };
        match cursor.pick_members(keys) {
            Some(members) if cursor.skip_whitespace() == document.0.len() => {
                let spans = members.map(|value| value.map(Value::get_span));
                Ok((document, spans))
            }
            _ => Err(syntax_error::describe_error(&document.0)),
        }
    }

    /// Returns `None` if `bytes` is not a JSON object.
    pub fn parse_object(bytes: Vec<u8>) -> Option<Self> {
        Some(Self::parse(bytes, [], None).ok()?.0)
    }

    pub fn get_root(&self) -> Value<'_> {
        let start = self.0.len() - self.0.trim_ascii_start().len();
        let end = self.0.trim_ascii_end().len();
        self.get_value(start..end)
    }

    /// `span` must be that of a value in this document.
    pub fn get_value(&self, Span { start, end }: Span) -> Value<'_> {
        Value { document: self, start, end }
    }

    /// Returns a copy of the text with `edits` applied. They must not overlap.
    pub fn apply_edits(&self, mut edits: Vec<Edit>) -> Vec<u8> {
        edits.sort_unstable_by_key(|(span, _)| span.start);
        let bytes = &self.0;
        let mut copied = 0;
        let added: usize = edits.iter().map(|(_, text)| text.len()).sum();
        let mut output = Vec::with_capacity(bytes.len() + added);
        for (span, text) in edits {
            output.extend_from_slice(&bytes[copied..span.start]);
            output.extend_from_slice(text.as_bytes());
            copied = span.end;
        }
        output.extend_from_slice(&bytes[copied..]);
        output
    }
}

/// Returns the length of the value at the start of `text`, or `None` if it is invalid.
fn measure_value(text: &[u8]) -> Option<usize> {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    Some(values.byte_offset())
}

/// Returns `text` as a JSON string literal.
pub fn quote_string(text: &str) -> String {
    serde_json::to_string(text).expect("any string can be written")
}

impl<'a> Value<'a> {
    pub fn get_span(self) -> Span {
        self.start..self.end
    }

    pub fn as_bytes(self) -> &'a [u8] {
        &self.document.0[self.get_span()]
    }

    pub fn is_object(self) -> bool {
        self.as_bytes().starts_with(b"{")
    }

    pub fn is_false(self) -> bool {
        self.as_bytes() == b"false"
    }

    /// Returns the last member named `key`, if this is an object.
    pub fn get_member(self, key: &str) -> Option<Self> {
        self.pick_members([key])?[0]
    }

    /// Returns the last member for each of `keys`, if this is an object.
    pub fn pick_members<const N: usize>(self, keys: [&str; N]) -> Option<[Option<Self>; N]> {
        self.create_cursor().pick_members(keys)
    }

    /// Iterates over the elements, if this is an array.
    pub fn iter_items(self) -> Items<'a> {
        let is_array = self.as_bytes().starts_with(b"[");
        let offset = if is_array { self.start + 1 } else { self.document.0.len() };
        Items(Cursor { offset, ..self.create_cursor() })
    }

    /// Returns the text, if this is a string without lone surrogates. Invalid UTF-8 becomes U+FFFD,
    /// as in Node.
    #[inline]
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        match parse_plain_string(&self.document.0[self.start..]) {
            Some(text) => Some(text.into()),
            None => self.decode_string().map(Cow::Owned),
        }
    }

    /// Returns the edit that appends `member` to this object, indented like its first member.
    pub fn append_member(self, member: &str) -> Edit {
        let inner = &self.document.0[self.start + 1..self.end - 1];
        let offset = self.start + 1 + inner.trim_ascii_end().len();
        let text = match inner.iter().position(|byte| !byte.is_ascii_whitespace()) {
            Some(first) => format!(",{}{member}", String::from_utf8_lossy(&inner[..first])),
            None => member.to_owned(),
        };
        (offset..offset, text)
    }

    /// Returns the edits that remove the elements at the ascending `indices` from this array.
    pub fn remove_items(self, indices: &[usize]) -> Vec<Edit> {
        let items: Vec<_> = self.iter_items().collect();
        let mut edits = Vec::new();
        for (removed_before, &index) in indices.iter().enumerate() {
            let item = items[index];
            // Also removes the preceding comma, or the following one if no earlier element remains.
            let span = if index > removed_before {
                items[index - 1].end..item.end
            } else {
                item.start..items.get(index + 1).map_or(item.end, |next| next.start)
            };
            edits.push((span, String::new()));
        }
        edits
    }

    fn decode_string(self) -> Option<String> {
        let literal = Some(self.as_bytes()).filter(|text| text.starts_with(b"\""))?;
        serde_json::from_str(&String::from_utf8_lossy(literal)).ok()
    }

    fn create_cursor(self) -> Cursor<'a> {
        Cursor { document: self.document, offset: self.start, known_array: None }
    }
}

impl<'a> Items<'a> {
    /// Calls [`Value::pick_members`] on the next element and advances past it, in one pass. Does
    /// not advance if that element is not an object.
    pub fn next_object<const N: usize>(
        &mut self,
        keys: [&str; N],
    ) -> Option<[Option<Value<'a>>; N]> {
        let members = self.0.pick_members(keys)?;
        self.0.consume_byte(b',');
        Some(members)
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Value<'a>;

    #[inline]
    fn next(&mut self) -> Option<Value<'a>> {
        let value = self.0.read_value()?;
        self.0.consume_byte(b',');
        Some(value)
    }
}

impl<'a> Cursor<'a> {
    fn skip_whitespace(&mut self) -> usize {
        while let Some(b' ' | b'\t' | b'\n' | b'\r') = self.document.0.get(self.offset) {
            self.offset += 1;
        }
        self.offset
    }

    fn consume_byte(&mut self, byte: u8) -> Option<()> {
        let next = self.document.0.get(self.skip_whitespace())?;
        if *next != byte {
            return None;
        }
        self.offset += 1;
        Some(())
    }

    #[inline(always)]
    fn read_value(&mut self) -> Option<Value<'a>> {
        let start = self.skip_whitespace();
        let rest = &self.document.0[start..];
        self.offset += match parse_plain_string(rest) {
            Some(content) => content.len() + 2,
            None => self.measure_other_value(rest)?,
        };
        Some(Value { document: self.document, start, end: self.offset })
    }

    /// Returns the length of the value at the start of `rest`, or `None` if there is no valid one.
    fn measure_other_value(self, rest: &[u8]) -> Option<usize> {
        match self.known_array {
            // This ends every iteration, and serde_json would allocate an error for it.
            _ if rest.starts_with(b"]") => None,
            Some(known_array) if rest.starts_with(known_array) => Some(known_array.len()),
            _ => self.measure_string_array().or_else(|| measure_value(rest)),
        }
    }

    /// The fast path for an array of plain strings. Returns `None` for any other value.
    fn measure_string_array(mut self) -> Option<usize> {
        let start = self.offset;
        self.consume_byte(b'[')?;
        if self.consume_byte(b']').is_none() {
            loop {
                let content = parse_plain_string(&self.document.0[self.skip_whitespace()..])?;
                self.offset += content.len() + 2;
                if self.consume_byte(b',').is_none() {
                    break self.consume_byte(b']')?;
                }
            }
        }
        Some(self.offset - start)
    }

    fn pick_members<const N: usize>(&mut self, keys: [&str; N]) -> Option<[Option<Value<'a>>; N]> {
        self.consume_byte(b'{')?;
        let mut members = [None; N];
        if self.consume_byte(b'}').is_some() {
            return Some(members);
        }
        loop {
            let name = self.read_value().filter(|name| name.as_bytes().starts_with(b"\""))?;
            self.consume_byte(b':')?;
            let value = self.read_value()?;
            if let Some(name) = name.as_str()
                && let Some(index) = keys.iter().position(|key| *key == name)
            {
                members[index] = Some(value);
            }
            if self.consume_byte(b',').is_none() {
                return self.consume_byte(b'}').map(|()| members);
            }
        }
    }
}
