//! The caller's env, read one variable at a time.

use std::ffi::CStr;

use crate::error::{Error, Result};
use crate::node::path::AbsolutePath;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Variable(pub &'static CStr);

pub const HOME: Variable = Variable(c"HOME");
pub const CONFIG_HOME: Variable = Variable(c"XDG_CONFIG_HOME");
pub const STATE_HOME: Variable = Variable(c"XDG_STATE_HOME");
pub const AGENT_DIR: Variable = Variable(c"PI_CODING_AGENT_DIR");
pub const SESSION_DIR: Variable = Variable(c"PI_CODING_AGENT_SESSION_DIR");
pub const CLI_VARIABLE: Variable = Variable(c"PI_CODING_AGENT");
pub const SEAT_DIR: Variable = Variable(c"COTAL_PI_AGENT_DIR");
pub const ADDON: Variable = Variable(c"COTAL_PI_RETRY_CONTROL_ADDON");
pub const SESSION_STATE: Variable = Variable(c"COTAL_PI_SESSION_STATE");
pub const EXPECTED_SESSION: Variable = Variable(c"COTAL_PI_EXPECTED_SESSION");
pub const AWS_ATTEMPTS: Variable = Variable(c"AWS_MAX_ATTEMPTS");
pub const UNDER_RUN: Variable = Variable(c"COTAL_PI_RETRY_CONTROL_RUN");
pub const SEAT_PID: Variable = Variable(c"COTAL_PI_RETRY_CONTROL_PID");
pub const VISITED_WRAPPERS: Variable = Variable(c"COTAL_PI_RETRY_CONTROL_VISITED_WRAPPERS");

impl Variable {
    pub fn get_name(self) -> &'static str {
        self.0.to_str().unwrap_or_default()
    }
}

pub trait Env {
    fn get(&self, var: Variable) -> Result<Option<String>>;

    /// Returns the path in a variable. A blank value counts as unset.
    fn get_path(&self, var: Variable) -> Result<Option<String>> {
        match self.get(var)? {
            // Node has already replaced the invalid bytes, so the text names another directory.
            Some(value) if value.contains('\u{fffd}') => {
                Err(Error::VariableNotUtf8 { name: var.get_name().into() })
            }
            value => Ok(value.filter(|value| !super::trim_whitespace(value).is_empty())),
        }
    }

    /// Like [`Env::get_path`], but fails on a relative path.
    fn get_absolute_path(&self, var: Variable) -> Result<Option<AbsolutePath>> {
        self.get_path(var)?
            .map(|path| AbsolutePath::parse_named_path(&path, var.get_name()))
            .transpose()
    }

    fn get_home_dir(&self) -> Result<AbsolutePath> {
        self.get_absolute_path(HOME)?
            .ok_or_else(|| Error::VariableUnset { name: HOME.get_name().into() })
    }
}

/// The environment of this process. As in Node, bytes that are not UTF-8 read as U+FFFD.
pub struct ProcessEnv;

impl Env for ProcessEnv {
    fn get(&self, var: Variable) -> Result<Option<String>> {
        Ok(std::env::var_os(var.get_name()).map(|value| value.to_string_lossy().into_owned()))
    }
}
