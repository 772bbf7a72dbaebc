//! What a caller asks for, one file each.

pub mod check;
pub mod default_model;
pub mod doctor;
mod failures_file;
mod initial_env;
pub mod launch;
pub mod launch_state;
pub mod list;
pub mod notes;
pub mod prompt_file;
pub mod run;
pub mod session_state;
pub mod verify;
