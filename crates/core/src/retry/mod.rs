//! When a failed request may be sent again: what the provider says, and what `--retries` does.

mod body;
pub mod duration;
mod headers;
pub mod info;
pub mod kind;
pub mod log;
pub mod options;
pub mod schedule;
