//! Reads a settings file that Pi may be saving, without taking Pi's lock.
//!
//! Acquiring the lock is a write, which neither the operator's dir nor an inspection permits.

use std::time::{Duration, SystemTime};

use crate::error::Result;
use crate::fs::dir::Dir;
use crate::fs::{self, read};
use crate::node::json::Value;
use crate::node::path::AbsolutePath;
use crate::pi::{self, lock};
use crate::settings::{self, Settings};

/// File timestamps use a clock that lags by up to one scheduler tick.
const CLOCK_LAG: Duration = Duration::from_millis(20);

pub enum StoredSettings {
    Absent,
    /// A file without content to preserve.
    Empty,
    Settings(Settings),
}

impl StoredSettings {
    /// Reads the seat's file once. It is `Empty` only at zero bytes, which Pi leaves if it is
    /// killed during a save.
    pub fn read_from_seat(seat: &Dir) -> Result<Self> {
        match read::read_file_at(seat, pi::SETTINGS)? {
            None => Ok(Self::Absent),
            Some(bytes) if bytes.is_empty() => Ok(Self::Empty),
            Some(bytes) => Settings::parse(seat.path.join(pi::SETTINGS), bytes).map(Self::Settings),
        }
    }

    /// Reads the operator's file once. It is `Empty` if it is blank, as for Pi. `known_array` is an array
    /// that the file probably contains, for [`Settings::parse_with_known_array`].
    pub fn read_from_operator(dir: &AbsolutePath, known_array: Option<Value>) -> Result<Self> {
        let file = dir.join(pi::SETTINGS);
        match read::read_file(&file)? {
            None => Ok(Self::Absent),
            Some(bytes) if settings::is_blank(&bytes) => Ok(Self::Empty),
            Some(bytes) => {
                Settings::parse_with_known_array(file, bytes, known_array).map(Self::Settings)
            }
        }
    }

    /// Repeats `read` while a concurrent save in `dir` can explain an empty or malformed result.
    pub fn read_until_stable(dir: &AbsolutePath, read: impl Fn() -> Result<Self>) -> Result<Self> {
        let may_be_torn = |result: &Result<Self>| match result {
            Ok(result) => matches!(result, Self::Empty),
            Err(error) => error.is_syntax_error(),
        };
        let mut result = read();
        if may_be_torn(&result)
            && let Some(dir) = Dir::open(dir)?
        {
            lock::poll_until(&dir, || {
                let since = SystemTime::now() - CLOCK_LAG;
                result = read();
                if !may_be_torn(&result) {
                    return Ok(true);
                }
                // A save that overlapped the read still has the lock, or has updated the mtime.
                let was_saving = lock::is_live(&dir)? || is_modified_since(&dir, since)?;
                Ok(!was_saving)
            })?;
        }
        result
    }
}

fn is_modified_since(dir: &Dir, since: SystemTime) -> Result<bool> {
    let stat = fs::stat_path(dir.get_entry_path(pi::SETTINGS))?;
    Ok(stat.is_some_and(|stat| (since..=SystemTime::now()).contains(&fs::get_mtime(&stat))))
}
