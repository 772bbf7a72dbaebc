//! The environment that Pi was started with.

use crate::error::Result;
use crate::fs::read;
use crate::node::env::{Env, Variable};

/// The current environment, and for a variable that a host has already deleted, its value at `exec`.
pub struct InitialEnv<'a, E> {
    current: &'a E,
    /// The content of `/proc/self/environ`.
    initial: String,
}

impl<'a, E> InitialEnv<'a, E> {
    pub fn new(current: &'a E) -> Self {
        let bytes = read::read_file("/proc/self/environ").ok().flatten().unwrap_or_default();
        Self { current, initial: String::from_utf8_lossy(&bytes).into_owned() }
    }
}

impl<E: Env> Env for InitialEnv<'_, E> {
    fn get(&self, variable: Variable) -> Result<Option<String>> {
        let parse_value = |assignment: &str| {
            Some(assignment.strip_prefix(variable.get_name())?.strip_prefix('=')?.to_owned())
        };
        Ok(self.current.get(variable)?.or_else(|| self.initial.split('\0').find_map(parse_value)))
    }
}
