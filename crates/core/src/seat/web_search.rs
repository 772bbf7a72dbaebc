//! pi-web-access reads its config from outside the agent dir, unless `PI_CODING_AGENT_DIR` is set.
//! A launch sets it, so the seat links `web-search.json` to the file that plain Pi would read.

use std::path::Path;

use super::Seat;
use crate::error::Result;
use crate::fs;
use crate::node::path::AbsolutePath;
use crate::pi::{self, packages::Package};

pub const FILE: &str = "web-search.json";

/// Returns the directory of the link's target, or `None` if that is the agent dir or no such file
/// exists.
pub fn find_config_dir(seat: &Seat, is_in_agent_dir: bool) -> Result<Option<&AbsolutePath>> {
    let [xdg @ .., legacy] = &seat.config_dirs[..] else { return Ok(None) };
    // pi-web-access reads the agent dir from 0.29 on, and only without XDG_CONFIG_HOME.
    let is_old_version = || {
        let installed = Package::Npm("pi-web-access").read_installed_version(&seat.operator);
        pi::is_before(installed.as_deref(), "0.29.0")
    };
    if is_in_agent_dir && xdg.is_empty() && !is_old_version() {
        return Ok(None);
    }
    for dir in &seat.config_dirs {
        if fs::stat_path(dir.join(FILE))?.is_some() {
            return Ok(Some(dir));
        }
    }
    // Plain Pi ignores the file in its agent dir, so a dangling symlink hides it from the seat.
    Ok(is_in_agent_dir.then_some(legacy))
}

/// Returns true if `target` is the file in a directory that [`find_config_dir`] can return.
pub fn is_in_config_dir(target: &Path) -> bool {
    ["pi", ".pi"].iter().any(|dir| target.ends_with(Path::new(dir).join(FILE)))
}
