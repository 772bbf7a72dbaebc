//! Writes tables, JSON and log lines. Callers escape untrusted text, except in JSON.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;
use std::time::SystemTime;

use jiff::Timestamp;
use pi_retry_control_core::error::{Error, Problem};
use pi_retry_control_core::escape::escape_text;
use pi_retry_control_core::fs::stream::convert_io_error;
use pi_retry_control_core::warning::Warning;
use serde::Serialize;

/// The SGR parameter of a foreground color.
#[derive(Clone, Copy)]
pub enum Color {
    Red = 31,
    Green = 32,
    Yellow = 33,
}

static USES_COLOR: LazyLock<bool> = LazyLock::new(|| {
    let get_variable = |name| std::env::var_os(name).unwrap_or_default();
    io::stdout().is_terminal()
        && get_variable("NO_COLOR").is_empty()
        && get_variable("TERM") != "dumb"
});

/// Colors `text` if stdout is a terminal and `NO_COLOR` is unset or empty.
pub fn apply_color(color: Color, text: &str) -> String {
    if *USES_COLOR { format!("\x1b[{}m{text}\x1b[39m", color as u8) } else { text.to_owned() }
}

/// Writes a line to stdout. A write error other than `EPIPE` ends the process with status 1.
pub fn print_line(line: impl Display) {
    match io::stdout().write_all(format!("{line}\n").as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            log_line(convert_io_error("stdout", "write to", &error).format_message());
            std::process::exit(1);
        }
        _ => {}
    }
}

/// Writes a line to stderr in one `write`. A write error is ignored, as it cannot be reported.
pub fn log_line(line: impl Display) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// If `starts_pi` is set, the line ends with the error code, which distinguishes it from Pi's own.
pub fn log_error(error: &Error, starts_pi: bool) {
    let code_suffix = if starts_pi { format!(" ({})", error.get_code()) } else { String::new() };
    log_line(error.format_message() + &code_suffix);
}

pub fn log_warning(warning: Warning) {
    let Problem { problem, fix, .. } = Problem::from(&warning);
    log_line(format_args!("pi-retry-control: {problem}; {fix}"));
}

pub fn print_json(value: &impl Serialize) {
    let json = serde_json::to_string_pretty(value).expect("output types have string keys");
    // serde_json leaves C1 controls and bidirectional overrides in strings unescaped.
    let lines: Vec<_> = json.split('\n').map(escape_text).collect();
    print_line(lines.join("\n"));
}

/// Pads every column but the last to its widest cell.
pub fn print_table<const COLUMN_COUNT: usize>(rows: &[[String; COLUMN_COUNT]]) {
    let widths: [usize; COLUMN_COUNT] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let format_row = |row: &[String; COLUMN_COUNT]| {
        let Some((last_cell, cells)) = row.split_last() else { return String::new() };
        let padded_cells = cells.iter().zip(widths).map(|(cell, width)| pad_cell(cell, width));
        padded_cells.collect::<String>() + last_cell
    };
    print_line(rows.iter().map(format_row).collect::<Vec<_>>().join("\n"));
}

fn pad_cell(cell: &str, width: usize) -> String {
    cell.to_owned() + &" ".repeat(width - cell.chars().count() + 2)
}

/// Formats `time` as RFC 3339 in UTC, with `fraction_digits` digits after the seconds.
pub fn format_timestamp(time: SystemTime, fraction_digits: usize) -> String {
    format!("{:.fraction_digits$}", Timestamp::try_from(time).unwrap_or(Timestamp::MAX))
}
