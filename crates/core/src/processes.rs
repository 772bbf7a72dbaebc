//! Searches the processes in `/proc`.

use std::io;

/// Returns the lowest pid whose initial environment has `name` set to `value`.
///
/// This misses a process of another user, or outside this PID namespace.
pub fn find_process_with_variable(name: &str, value: &str) -> io::Result<Option<u32>> {
    let assignment = format!("{name}={value}");
    Ok(std::fs::read_dir("/proc")?.flatten().find_map(|entry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let environment = std::fs::read(entry.path().join("environ")).ok()?;
        environment.split(|&byte| byte == 0).any(|it| it == assignment.as_bytes()).then_some(pid)
    }))
}
