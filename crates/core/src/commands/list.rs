//! Lists and inspects the seats under the seat root.

use std::cmp::Reverse;
use std::num::NonZero;
use std::thread;
use std::time::SystemTime;

use crate::error::{Error, Result};
use crate::fs;
use crate::fs::dir::{ChildDir, Dir};
use crate::node::env::Env;
use crate::node::path::AbsolutePath;
use crate::seat::id::SeatId;
use crate::seat::{Seat, inspect, location, run_lock};

/// Below this count, spawning a thread costs more than it saves.
const MIN_SEATS_PER_THREAD: usize = 32;

pub struct SeatEntry {
    pub id: SeatId,
    pub dir: AbsolutePath,
    /// The mtime of `dir`, which Pi's settings lock updates at every start and save.
    pub last_use: SystemTime,
}

pub struct SeatStatus<'a> {
    pub entry: &'a SeatEntry,
    /// `None` if the seat has no `sessions` symlink.
    pub operator_dir: Option<AbsolutePath>,
    pub is_in_use: bool,
    /// The errors that its next launch would fail with.
    pub errors: Vec<Error>,
}

/// Returns the seats in directory order.
pub fn list_seats(env: &impl Env) -> Result<Vec<SeatEntry>> {
    let Some(ChildDir { dir: root, .. }) = Dir::open_nofollow(&location::get_seat_root(env)?)?
    else {
        return Ok(Vec::new());
    };
    let mut entries = Vec::new();
    for basename in root.list_names()?.iter().filter_map(|name| name.to_str()) {
        let dir = root.path.join(basename);
        if let Some(id) = SeatId::from_dir(&dir)
            && let Some(stat) = root.stat_entry(basename)?
        {
            entries.push(SeatEntry { id, dir, last_use: fs::get_mtime(&stat) });
        }
    }
    Ok(entries)
}

/// Inspects `entries` on all cores, and returns the most recently used first.
pub fn inspect_seats<'a>(entries: &'a [SeatEntry], env: &(impl Env + Sync)) -> Vec<SeatStatus<'a>> {
    let thread_count = thread::available_parallelism().map_or(1, NonZero::get);
    let chunk_size = entries.len().div_ceil(thread_count).max(MIN_SEATS_PER_THREAD);
    let inspect_chunk =
        |chunk: &'a [SeatEntry]| chunk.iter().map(|entry| entry.inspect(env)).collect::<Vec<_>>();
    let mut statuses = Vec::with_capacity(entries.len());
    thread::scope(|scope| {
        let spawn_thread = |chunk| {
            (chunk, thread::Builder::new().spawn_scoped(scope, move || inspect_chunk(chunk)))
        };
        for (chunk, thread) in entries.chunks(chunk_size).map(spawn_thread).collect::<Vec<_>>() {
            statuses.extend(match thread {
                Ok(thread) => thread.join().expect("inspecting a seat panicked"),
                // The process is at its limit of threads.
                Err(_) => inspect_chunk(chunk),
            });
        }
    });
    statuses.sort_by_key(|status| Reverse(status.entry.last_use));
    statuses
}

impl SeatEntry {
    /// Returns the seat with the kind and the operator dir of its last launch.
    pub fn load_seat(&self, env: &impl Env) -> Result<Seat> {
        self.create_seat(location::read_operator_link(&self.dir), env)
    }

    fn inspect(&self, env: &impl Env) -> SeatStatus<'_> {
        let operator_dir = location::read_operator_link(&self.dir);
        let errors = match self.create_seat(operator_dir.clone(), env) {
            Ok(seat) => inspect::inspect(&seat).err().unwrap_or_default().0,
            Err(error) => vec![error],
        };
        SeatStatus {
            entry: self,
            operator_dir,
            is_in_use: run_lock::is_seat_locked_at(&self.dir),
            errors,
        }
    }

    /// `operator_dir` defaults to that of `env`.
    fn create_seat(&self, operator_dir: Option<AbsolutePath>, env: &impl Env) -> Result<Seat> {
        let operator_dir = operator_dir.map_or_else(|| location::get_operator_dir(env), Ok)?;
        Seat::from_stored_id(&self.dir, &self.id, operator_dir, env)
    }
}
