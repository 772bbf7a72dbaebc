//! Finds a tool that has outlived a killed attempt.
//!
//! Before each tool, the gate sets [`TOOL_VARIABLE`] to a value for the session's last entry. If
//! that entry is still the last one, the tool gave no result, and a process with that value is a
//! part of it. This misses a process that clears its environment, or is outside this PID namespace.

use super::fingerprint::hash_for_name;
use super::record::Record;

pub const TOOL_VARIABLE: &str = "COTAL_PI_RETRY_CONTROL_TOOL";

pub fn get_tool_value(record: &Record, last_entry_id: &str) -> String {
    hash_for_name(&[&record.id, &record.cwd, last_entry_id])
}

/// Returns the lowest pid of a tool that started after `last_entry_id`.
pub fn find_running_tool(record: &Record, last_entry_id: &str) -> Option<u32> {
    let assignment = format!("{TOOL_VARIABLE}={}", get_tool_value(record, last_entry_id));
    std::fs::read_dir("/proc").ok()?.flatten().find_map(|entry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let environment = std::fs::read(entry.path().join("environ")).ok()?;
        environment.split(|&byte| byte == 0).any(|it| it == assignment.as_bytes()).then_some(pid)
    })
}
