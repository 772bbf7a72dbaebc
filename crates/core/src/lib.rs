//! The rules and the filesystem operations of pi-retry-control, shared by the addon and the command.
//!
//! Each module imports only those after it in this list: [`commands`], [`job`], [`retry`],
//! [`release`], [`seat`], [`settings`], [`pi`], [`subprocess`], [`fs`], [`node`], [`warning`],
//! [`error`], [`escape`], [`poll`], [`processes`].

pub mod commands;
pub mod error;
pub mod escape;
pub mod fs;
pub mod job;
pub mod node;
pub mod pi;
pub mod poll;
pub mod processes;
pub mod release;
pub mod retry;
pub mod seat;
pub mod settings;
pub mod subprocess;
pub mod warning;
