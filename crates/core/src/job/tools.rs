//! Finds a tool that has outlived a killed attempt.
//!
//! Before each tool, the gate sets [`TOOL_VARIABLE`] to a value for the session's last entry. If
//! that entry is still the last one, the tool gave no result, and a process with that value is a
//! part of it. This misses a process that clears its environment.

use super::fingerprint::hash_for_name;
use super::record::Record;
use crate::processes::find_process_with_variable;

pub const TOOL_VARIABLE: &str = "COTAL_PI_RETRY_CONTROL_TOOL";

pub fn get_tool_value(record: &Record, last_entry_id: &str) -> String {
    hash_for_name(&[&record.id, &record.cwd, last_entry_id])
}

/// Returns the lowest pid of a tool that started after `last_entry_id`.
pub fn find_running_tool(record: &Record, last_entry_id: &str) -> Option<u32> {
    find_process_with_variable(TOOL_VARIABLE, &get_tool_value(record, last_entry_id)).ok()?
}
