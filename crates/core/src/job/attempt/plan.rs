//! Passes an attempt from the command to the gate.
//!
//! The plan is the content of the lock file, and Pi inherits the lock. The record is written only
//! when Pi has started its session, so a launch that fails leaves no job.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Attempt, InputAction};
use crate::error::{Error, Result};
use crate::fs::inherited_lock::{claim_inherited_lock, duplicate_lock};
use crate::fs::stream::{convert_io_error, read_regular_file};
use crate::job::record::{JobInput, Record};
use crate::job::store::{JobLock, JobStore, LOCK};
use crate::pi::session::NewSession;
use crate::seat::variables::JOB;

#[derive(Default, Serialize, Deserialize)]
pub struct Plan {
    pub record: Record,
    pub input: JobInput,
    /// The index of the next prompt among Pi's arguments.
    pub next_index: usize,
    /// NAME if a prompt that starts with `/NAME` is current, or first, and has had no `input` event.
    pub announced_command: Option<String>,
    /// Set in a later attempt, until its first checkpoint.
    pub continuation: Option<Continuation>,
    pub new_session: Option<NewSession>,
    pub continue_advice: String,
    pub index_dir: String,
}

#[derive(Serialize, Deserialize)]
pub struct Continuation {
    pub action: InputAction,
    /// The end of the conversation for which the command chose `action`.
    pub last_entry_id: Option<String>,
}

/// The value of the job variable.
#[derive(Serialize, Deserialize)]
struct JobVariable {
    dir: String,
    id: String,
    cwd: String,
    lock_fd: RawFd,
    /// The plan's `updated_at`, which identifies it.
    time: Timestamp,
}

impl Attempt {
    /// Returns the value of the job variable, and the descriptor that Pi must inherit.
    pub fn write_plan(&mut self) -> Result<(String, OwnedFd)> {
        let JobLock { store, file } = &mut self.lock;
        let mut file = file.take().expect("the command has the lock");
        let time = Timestamp::now();
        self.plan.record.updated_at = time;
        let content = serde_json::to_vec(&self.plan).expect("all map keys are strings");
        let result = file.set_len(0).and_then(|()| file.write_all(&content));
        result.map_err(|error| convert_io_error(&store.get_path(LOCK), "write", &error))?;

        let lock = duplicate_lock(file.into());
        let JobStore { dir, id, cwd } = store.clone();
        let variable = JobVariable { dir: dir.into(), id, cwd, lock_fd: lock.as_raw_fd(), time };
        Ok((serde_json::to_string(&variable).expect("all map keys are strings"), lock))
    }

    /// Call once, as the gate loads, with the value from [`Attempt::write_plan`].
    pub fn read_plan(job_variable: &str) -> Result<Self> {
        let JobVariable { dir, id, cwd, lock_fd, time } = serde_json::from_str(job_variable)
            .map_err(|_| Error::InvalidArgument {
                name: JOB.get_name().into(),
                expected: "the JSON object that run sets",
            })?;
        let store = JobStore { dir: crate::fs::resolve_path(&dir)?, id, cwd };
        let path = store.get_path(LOCK);
        // A wrapper that closes the descriptor has either released the lock or kept it for itself.
        let lock = if claim_inherited_lock(lock_fd, &path) {
            // SAFETY: the descriptor is open, and nothing else in this process knows it.
            Some(JobLock {
                store: store.clone(),
                file: Some(unsafe { File::from_raw_fd(lock_fd) }),
            })
        } else {
            store.acquire_lock().ok()
        };
        let content = read_regular_file(&path)?.unwrap_or_default();
        match serde_json::from_slice::<Plan>(&content) {
            Ok(plan) if plan.record.updated_at == time => {
                Ok(Self::new(plan, lock.unwrap_or_else(|| JobLock { store, file: None })))
            }
            other_plan => {
                // Dropping it would remove the new session of the attempt that it belongs to.
                std::mem::forget(other_plan);
                Err(Error::JobBusy { id: store.id.into() })
            }
        }
    }
}
