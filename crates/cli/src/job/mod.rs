//! The job options of `run`, and the subcommands `jobs`, `show`, `resume` and `abandon`.

pub mod commands;
pub mod list;
mod options;
mod run;
pub mod show;
mod stdin;

pub use self::options::JobArgs;
pub use self::run::run_job;
