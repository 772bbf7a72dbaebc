//! The file in the workspace from which a supervisor learns whether a seat quit or crashed.

use rustix::fs::AtFlags;

use crate::error::{Error, Result};
use crate::fs::dir::{ChildDir, Dir};
use crate::fs::{self, atomic, read};
use crate::node::json;
use crate::node::path::AbsolutePath;
use crate::seat::id::SeatId;

/// Removes the last launch's state, and returns the path for the next one's.
pub fn reset(workspace_root: &AbsolutePath, id: &SeatId) -> Result<AbsolutePath> {
    let state = open_state_dir(workspace_root)?;
    let name = id.get_state_file_name();
    let file = state.dir.path.join(&name);
    if let Some(stat) = state.dir.stat_entry(&name)? {
        read::check_regular_file(&stat, &file, "delete")?;
    }
    state.make_private()?;
    state.dir.remove_entry(&name, AtFlags::empty())?;
    Ok(file)
}

/// Records that the seat ended on purpose, so that it is not restarted into the same failure.
pub fn write_quit(file: &str, session_id: &str) -> Result<()> {
    let file = fs::resolve_path(file)?;
    let (parent, name) = file.split_basename().ok_or_else(|| Error::UnsafeFile {
        path: (&file).into(),
        operation: "replace",
        reason: "a directory",
    })?;
    let is_in_workspace = parent.ends_with("/.cotal/pi-sessions");
    let dir = if is_in_workspace {
        open_state_dir(&parent.join("../.."))?.dir
    } else {
        Dir::create(&parent)?
    };
    let id = json::quote_string(session_id);
    let line = format!("{{\"version\":1,\"sessionId\":{id},\"status\":\"quit\"}}\n");
    atomic::replace_file(&dir, name, line.as_bytes())
}

/// The workspace is shared with other tools, so neither directory in it may be a link.
fn open_state_dir(workspace_root: &AbsolutePath) -> Result<ChildDir> {
    let cotal = Dir::create(workspace_root)?.create_child(".cotal")?;
    cotal.dir.create_child("pi-sessions")
}
