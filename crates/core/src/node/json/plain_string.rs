//! The fast path for a JSON string of printable ASCII without an escape, which is nearly every
//! entry of a settings file.

/// A word in which each byte is 1.
const ONES: u64 = u64::from_ne_bytes([1; 8]);
const HIGH_BITS: u64 = ONES * 0x80;

/// Returns the content of the string at the start of `text`. Returns `None` for any other string or
/// value, and can do so for a string that ends in the last 7 bytes of `text`.
#[inline]
pub fn parse_plain_string(text: &[u8]) -> Option<&str> {
    let rest = text.strip_prefix(b"\"")?;
    let (words, _) = rest.as_chunks();
    let length = words.iter().enumerate().find_map(|(word_index, &word)| {
        Some(word_index * word.len() + find_special_byte(u64::from_le_bytes(word))?)
    })?;
    // SAFETY: every byte before the first special one is ASCII.
    (rest[length] == b'"').then(|| unsafe { str::from_utf8_unchecked(&rest[..length]) })
}

/// Returns the index of the first quote, backslash, control character or non-ASCII byte in `word`.
fn find_special_byte(word: u64) -> Option<usize> {
    // Subtracting from a smaller byte sets its high bit. The borrow affects only later bytes.
    let flag_bytes_below = |limit: u8, word: u64| word.wrapping_sub(ONES * u64::from(limit));
    let flag_bytes_equal_to = |byte: u8| flag_bytes_below(1, word ^ (ONES * u64::from(byte)));
    let flags = word
        | flag_bytes_below(b' ', word)
        | flag_bytes_equal_to(b'"')
        | flag_bytes_equal_to(b'\\');
    let flags = flags & HIGH_BITS;
    (flags != 0).then(|| flags.trailing_zeros() as usize / 8)
}

#[cfg(test)]
mod tests {
    use super::parse_plain_string;

    #[test]
    fn every_byte_at_every_index_is_classified() {
        for byte in 0..=u8::MAX {
            for index in 1..=17 {
                let mut text = *b"\"aaaaaaaaaaaaaaaaa\"       ";
                text[index] = byte;
                let expected_length = match byte {
                    b'"' => Some(index - 1),
                    b'\\' | ..b' ' | 0x80.. => None,
                    _ => Some(17),
                };
                assert_eq!(parse_plain_string(&text).map(str::len), expected_length, "{text:?}");
            }
        }
    }
}
