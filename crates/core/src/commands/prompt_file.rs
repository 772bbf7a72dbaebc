//! Stores the raw prompt of a failed turn, which can contain a secret, outside the session file.

use rustix::fs::AtFlags;

use crate::error::Result;
use crate::fs::dir::Dir;
use crate::fs::{atomic, resolve_path};

/// Atomically replaces `file_name` in `session_dir` with a file of mode 0600, or removes it if
/// `content` is `None`.
pub fn store_prompt_file(session_dir: &str, file_name: &str, content: Option<&str>) -> Result<()> {
    let dir = Dir::create(&resolve_path(session_dir)?)?;
    match content {
        Some(content) => atomic::replace_file(&dir, file_name, content.as_bytes()),
        None => dir.remove_entry(file_name, AtFlags::empty()),
    }
}
