//! Parses the command line, and converts clap's errors to this package's one-line format.

use std::error::Error as _;
use std::ffi::OsString;

use clap::Parser;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use pi_retry_control_core::error::{Error, Result};

/// Parses `args`. For `--help`, prints the help and exits with status 0.
pub fn parse_args<Cli: Parser>(args: &[OsString], is_run: bool) -> Result<Cli> {
    Cli::try_parse_from(args).map_err(|error| match error.kind() {
        ErrorKind::DisplayHelp => error.exit(),
        _ => create_usage_error(&describe_problem(&error), create_hint(&error, is_run)),
    })
}

/// `hint` precedes the reference to `--help` in the fix.
pub fn create_usage_error(problem: &str, hint: Option<String>) -> Error {
    let hint = hint.map(|hint| hint + " ").unwrap_or_default();
    Error::Usage { problem: problem.into(), fix: hint + "see pi-retry-control --help" }
}

fn describe_problem(error: &clap::Error) -> String {
    let get_context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let argument = get_context(ContextKind::InvalidArg);
    let value = get_context(ContextKind::InvalidValue);
    match error.kind() {
        ErrorKind::UnknownArgument => format!("unexpected argument '{argument}' found"),
        ErrorKind::InvalidSubcommand => {
            format!("unrecognized subcommand '{}'", get_context(ContextKind::InvalidSubcommand))
        }
        ErrorKind::MissingRequiredArgument => format!("{argument} is required"),
        ErrorKind::InvalidValue if value.is_empty() => {
            format!("a value is required for '{argument}'")
        }
        ErrorKind::InvalidValue => {
            let valid_values = get_context(ContextKind::ValidValue);
            format!("invalid value '{value}' for '{argument}': expected one of {valid_values}")
        }
        ErrorKind::ValueValidation => {
            let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
            format!("invalid value '{value}' for '{argument}'{cause}")
        }
        ErrorKind::TooManyValues => format!("unexpected value '{value}' for '{argument}'"),
        ErrorKind::ArgumentConflict => match get_context(ContextKind::PriorArg).as_str() {
            "" => format!("'{argument}' cannot be used with other arguments"),
            other => format!("'{argument}' cannot be used with '{other}'"),
        },
        kind => kind.to_string(),
    }
}

fn create_hint(error: &clap::Error, is_run: bool) -> Option<String> {
    let kinds =
        [ContextKind::SuggestedArg, ContextKind::SuggestedSubcommand, ContextKind::SuggestedValue];
    if let Some(suggestion) = kinds.into_iter().find_map(|kind| error.get(kind)) {
        let names = match suggestion {
            ContextValue::Strings(names) => names.join("' or '"),
            name => name.to_string(),
        };
        return Some(format!("did you mean '{names}'? Otherwise"));
    }
    let is_pi_argument = is_run && error.kind() == ErrorKind::UnknownArgument;
    is_pi_argument.then(|| "put Pi's arguments after --, or".to_owned())
}
