//! Classifies the top-level names of an agent dir: required, linkable or seat-local.

use crate::fs::NAME_MAX;
use crate::fs::atomic::RESERVED_PREFIX;
use crate::pi;

/// An empty file that exists if `run` made the seat's last launch. Each live run has it locked.
pub const RUN_LOCK: &str = ".pi-retry-control-run";

/// Returns true if a seat has its own entry `name`, and no symlink to the operator's.
pub fn is_seat_local(name: &str) -> bool {
    let is_log = name.ends_with(".log") || name.contains(".log.") || name == "crashes.json";
    // Pi's `runMigrations` moves these. For hooks/ it waits for a key press.
    let is_legacy = matches!(name, pi::LEGACY_OAUTH | pi::LEGACY_COMMANDS | "hooks")
        || name.ends_with(".jsonl");
    // pi-web-access does not write its cache through a symlink.
    is_internal(name) || is_log || is_legacy || matches!(name, ".git" | "web-search-cache")
}

/// Returns true for the seat's settings, this package's files, locks and temporary files.
pub fn is_internal(name: &str) -> bool {
    name.starts_with(pi::SETTINGS)
        || name.starts_with(RESERVED_PREFIX)
        || name.ends_with(".lock")
        || name.ends_with(".tmp")
}

/// Returns true if a seat can have a symlink called `name`.
pub fn is_linkable(name: &str) -> bool {
    is_required(name)
        || ((1..=NAME_MAX).contains(&name.len()) && !name.contains('\0') && !is_seat_local(name))
}

/// Yields the names that every seat links, even if the operator has no such entry.
pub fn iter_required() -> impl Iterator<Item = &'static str> {
    pi::FILES.into_iter().chain(pi::CONTEXT_FILES).chain(pi::DIRS)
}

pub fn is_required(name: &str) -> bool {
    pi::DIRS.contains(&name) || pi::FILES.contains(&name) || pi::CONTEXT_FILES.contains(&name)
}
