//! Detects files in the operator's dir that Pi's `runMigrations` has not migrated yet. In a seat,
//! it would move the symlink or copy credentials into the seat.

use super::{LEGACY_COMMANDS, LEGACY_OAUTH, PROMPTS};
use crate::error::{Error, Result};
use crate::fs;
use crate::node::path::AbsolutePath;

pub fn check_oauth_migrated(agent_dir: &AbsolutePath) -> Result<()> {
    let file = agent_dir.join(LEGACY_OAUTH);
    let is_pending = fs::stat_path(&file)?.is_some();
    if is_pending {
        Err(Error::LegacyCredentials { path: file.into(), format: "OAuth tokens" })
    } else {
        Ok(())
    }
}

pub fn check_commands_migrated(agent_dir: &AbsolutePath) -> Result<()> {
    let commands = agent_dir.join(LEGACY_COMMANDS);
    let is_pending =
        fs::stat_path(&commands)?.is_some() && fs::stat_path(agent_dir.join(PROMPTS))?.is_none();
    if is_pending { Err(Error::LegacyCommands { path: commands.into() }) } else { Ok(()) }
}
