//! Keeps a fallback model out of a seat's settings. Early Pi releases save every model and thinking
//! level that an extension selects as the new default.

use std::collections::BTreeMap;
use std::fs::File;

use serde_json::value::RawValue;

use crate::error::{Error, Result};
use crate::fs::dir::Dir;
use crate::fs::stream::convert_io_error;
use crate::fs::{atomic, read};
use crate::node::path::AbsolutePath;
use crate::pi::{self, lock};

const KEYS: [&str; 3] = ["defaultProvider", "defaultModel", "defaultThinkingLevel"];

type Members = BTreeMap<String, Box<RawValue>>;

/// The values of [`KEYS`] before a change of model.
pub struct DefaultModel {
    dir: Dir,
    saved: Members,
    /// Keeps another run in a pinned seat from taking this run's fallback for the default.
    _lock: File,
}

impl DefaultModel {
    /// Blocks while another process has a `DefaultModel` of the same seat.
    pub fn read(seat_dir: &AbsolutePath) -> Result<Self> {
        let lock =
            File::open(&**seat_dir).map_err(|error| convert_io_error(seat_dir, "open", &error))?;
        // NFS cannot lock a directory, and a single run does not need the lock.
        let _ = lock.lock();
        let dir = Dir::create(seat_dir)?;
        let saved = lock::run_locked(&dir, || read_members(&dir))?;
        Ok(Self { dir, saved, _lock: lock })
    }

    /// Writes the values back if Pi has changed them, and keeps every other setting.
    pub fn restore(mut self) -> Result<()> {
        lock::run_locked(&self.dir, || {
            let mut members = read_members(&self.dir)?;
            let get_text = |members: &Members, key| members.get(key).map(ToString::to_string);
            if KEYS.iter().all(|&key| get_text(&members, key) == get_text(&self.saved, key)) {
                return Ok(());
            }
            for key in KEYS {
                members.remove(key);
                members.extend(self.saved.remove_entry(key));
            }
            let text = serde_json::to_vec_pretty(&members).expect("all keys are strings");
            atomic::replace_file(&self.dir, pi::SETTINGS, &text)
        })
    }
}

fn read_members(dir: &Dir) -> Result<Members> {
    let bytes = read::read_file_at(dir, pi::SETTINGS)?.unwrap_or_default();
    serde_json::from_str(&String::from_utf8_lossy(&bytes)).map_err(|_| Error::SettingsSyntax {
        path: dir.get_entry_path(pi::SETTINGS).into(),
        reason: "is not a JSON object with well-formed keys".into(),
    })
}
