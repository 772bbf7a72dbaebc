//! The parts of an error or a warning, as `doctor` and `list` report them.

use miette::Diagnostic;
use serde::Serialize;

use crate::escape::Escaped;

#[derive(Clone, PartialEq, Serialize)]
pub struct Problem {
    pub code: String,
    /// The path, variable or argument that caused it.
    pub file: String,
    pub problem: String,
    pub fix: String,
}

impl Problem {
    pub(crate) fn new(diagnostic: &dyn Diagnostic, origin: &Escaped) -> Self {
        Self {
            code: diagnostic.code().map(|code| code.to_string()).unwrap_or_default(),
            file: origin.to_string(),
            problem: diagnostic.to_string(),
            fix: diagnostic.help().map(|fix| fix.to_string()).unwrap_or_default(),
        }
    }
}
