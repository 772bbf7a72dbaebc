//! Parses the command line, and converts clap's errors to this package's one-line format.

use std::ffi::OsString;

use clap::Parser;
use clap::error::ErrorKind;
use pi_retry_control_core::error::{Error, Result};
use pi_retry_control_core::escape::escape_text;

/// Parses `args`. For `--help`, prints the help and exits with status 0.
pub fn parse_args<Cli: Parser>(args: &[OsString], is_run: bool) -> Result<Cli> {
    let error = match Cli::try_parse_from(args) {
        Ok(cli) => return Ok(cli),
        Err(error) if error.kind() == ErrorKind::DisplayHelp => error.exit(),
        Err(error) => error,
    };
    // clap quotes arguments verbatim, so the message comes from a parse of the escaped arguments.
    let escaped_error = Cli::try_parse_from(args.iter().map(escape_text)).err();
    let is_pi_argument = is_run && error.kind() == ErrorKind::UnknownArgument;
    let message = escaped_error.filter(|other| other.kind() == error.kind()).unwrap_or(error);
    let message = message.to_string();

    let mut lines = message.lines().map(str::trim);
    let problem: Vec<_> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
    let suggestion = lines.find_map(|line| line.strip_prefix("tip: ")?.split_once("similar"));
    let hint = match suggestion.and_then(|(_, tip)| tip.split_once(": ")) {
        Some((_, names)) => Some(format!("did you mean {names}? Otherwise")),
        None => is_pi_argument.then(|| "put Pi's arguments after --, or".to_owned()),
    };
    Err(create_usage_error(problem.join(" ").trim_start_matches("error: "), hint))
}

/// `hint` precedes the reference to `--help` in the fix.
pub fn create_usage_error(problem: &str, hint: Option<String>) -> Error {
    let hint = hint.map(|hint| hint + " ").unwrap_or_default();
    Error::Usage { problem: problem.into(), fix: hint + "see pi-retry-control --help" }
}
