//! Converts errors and panics to JavaScript exceptions, and exports what error messages need.

use std::panic::{AssertUnwindSafe, catch_unwind};

use napi_derive::napi;

use pi_retry_control_core::error::{Error, Result};
use pi_retry_control_core::escape;

/// Incremented when a signature changes, so that another release's loader rejects this addon.
#[napi]
pub const INTERFACE: u32 = 6;

/// Replaces control characters and bidirectional overrides with `\uXXXX`, which is valid in JSON.
#[napi(catch_unwind)]
pub fn escape_text(text: String) -> String {
    escape::escape_text(text)
}

/// napi sets a thrown error's `code` from its status.
pub type ErrorCode = String;

/// Runs the `body` of the binding `name`, and throws its error with a `code`.
pub fn run_binding<T>(name: &str, body: impl FnOnce() -> Result<T>) -> napi::Result<T, ErrorCode> {
    catch_panic(name, body)
        .map_err(|error| napi::Error::new(error.get_code(), error.format_message()))
}

/// Converts a panic in `body` to `ERR_PI_INTERNAL`, for the binding `name`.
pub fn catch_panic<T>(name: &str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| Err(Error::Panic { name: name.into() }))
}

#[cfg(test)]
mod tests {
    #[test]
    fn catch_panic_returns_internal_error() {
        let error = super::catch_panic::<()>("someCall", || panic!("a bug")).unwrap_err();
        assert_eq!(error.get_code(), "ERR_PI_INTERNAL");
        assert!(error.format_message().starts_with("pi connector: someCall hit a bug"));
    }
}
