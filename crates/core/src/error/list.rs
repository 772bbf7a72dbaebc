//! Collects errors, so that `doctor` can list them all. A launch reports the first.

use super::{Error, Result};

const MAX_ERROR_COUNT: usize = 100;

#[derive(Default)]
pub struct ErrorList(pub Vec<Error>);

impl ErrorList {
    /// Returns the value of `result`, or stores its errors and returns `None`.
    pub fn collect_error<T>(&mut self, result: Result<T, impl Into<Self>>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(errors) => {
                self.add_errors(errors.into().0);
                None
            }
        }
    }

    /// Skips a duplicate, since several rules can detect the same fault.
    pub fn add_errors(&mut self, errors: impl IntoIterator<Item = Error>) {
        for error in errors {
            if !self.is_full() && !self.0.contains(&error) {
                self.0.push(error);
            }
        }
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_ERROR_COUNT
    }

    /// Returns `value` if the list is empty.
    pub fn into_result<T>(self, value: T) -> Result<T, Self> {
        if self.0.is_empty() { Ok(value) } else { Err(self) }
    }
}

impl From<Error> for ErrorList {
    fn from(error: Error) -> Self {
        Self(vec![error])
    }
}

impl From<ErrorList> for Error {
    fn from(mut errors: ErrorList) -> Self {
        errors.0.swap_remove(0)
    }
}
