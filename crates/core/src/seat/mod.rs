//! A seat: its location, its inspection, and the writes of a launch.

pub mod apply;
pub mod changelog;
pub mod gate_file;
pub mod id;
pub mod inspect;
pub mod links;
pub mod location;
pub mod migration;
pub mod names;
pub mod packages;
pub mod pool;
pub mod run_lock;
pub mod scan;
pub mod seed;
pub mod settings;
pub mod stored;
pub mod variables;
pub mod web_search;

use crate::node::path::AbsolutePath;

/// A seat, and every input of its launch other than the filesystem.
#[derive(Clone)]
pub struct Seat {
    pub dir: AbsolutePath,
    /// The operator's agent dir.
    pub operator: AbsolutePath,
    pub kind: SeatKind,
    /// True if Pi will store a session under the seat's `sessions` symlink.
    pub needs_sessions: bool,
    /// The expansion of `~` in the operator's settings.
    pub home: Option<AbsolutePath>,
    /// The directories in which extensions search for their config if the operator's Pi uses its
    /// default agent dir: `$XDG_CONFIG_HOME/pi` if that variable is set, then `~/.pi`.
    pub config_dirs: Vec<AbsolutePath>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SeatKind {
    /// Launched by the library. It keeps its first settings, its sessions must stay under its
    /// `sessions` symlink, and RPC mode is rejected.
    Supervised,
    /// Launched by `run --uid`. It keeps its first settings.
    Pinned,
    /// Launched by `run` without `--uid`. Each launch copies the operator's settings again, and the
    /// gate restores the caller's environment.
    Pooled,
}
