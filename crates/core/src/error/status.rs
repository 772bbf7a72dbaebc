//! The exit statuses of the command, and of Pi under `run`. docs/scripts.md explains them.

pub const FAILURE: u8 = 1;
/// The command line is invalid, or a job rejected it.
pub const USAGE: u8 = 2;
/// `EX_TEMPFAIL`.
pub const TRANSIENT: u8 = 75;
/// `EX_CONFIG`, for a launch that fails. js/stderr.ts repeats it for an addon that does not load.
pub const CONFIG: u8 = 78;

/// Returns `None` if the status for an error with `code` depends on the command.
pub fn get_status_for_code(code: &str) -> Option<u8> {
    match code {
        "ERR_PI_USAGE"
        | "ERR_PI_FLAG"
        | "ERR_PI_NAME"
        | "ERR_PI_LIFECYCLE_UID"
        | "ERR_PI_OTHER_PROMPTS"
        | "ERR_PI_EARLIER_COMMANDS"
        | "ERR_PI_JOB_BUSY"
        | "ERR_PI_JOB_RECORD"
        | "ERR_PI_JOB_CONFIGURATION"
        | "ERR_PI_JOB_NOT_FOUND"
        | "ERR_PI_JOB_AMBIGUOUS" => Some(USAGE),
        "ERR_PI_TOOL_RUNNING" => Some(TRANSIENT),
        _ => None,
    }
}
