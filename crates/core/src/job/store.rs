//! A job's files: its record, its input and its lock.

use std::fs::File;
use std::time::Duration;

use jiff::Timestamp;
use rustix::fs::{AtFlags, fstat};
use serde::Serialize;

use super::fingerprint::{Fingerprint, hash_for_name, hash_texts};
use super::record::{JobInput, RECORD_VERSION, Record};
use crate::error::{Error, Result};
use crate::fs::dir::Dir;
use crate::fs::flock::{self, LockMode};
use crate::fs::stream::read_regular_file;
use crate::fs::{self, atomic};
use crate::node::path::AbsolutePath;
use crate::poll::poll_for_value;

/// `jobs` tests a lock by acquiring it briefly, so one conflict does not prove a running attempt.
const LOCK_TIMEOUT: Duration = Duration::from_millis(200);

pub const RECORD: &str = "json";
pub const INPUT: &str = "input.json";
pub const LOCK: &str = "lock";

#[derive(Clone)]
pub struct JobStore {
    /// The session directory.
    pub dir: AbsolutePath,
    pub id: String,
    pub cwd: String,
}

/// Excludes other attempts until it is dropped, or the processes that have `file` exit.
pub struct JobLock {
    pub store: JobStore,
    /// `None` in a Pi whose wrapper has the lock.
    pub file: Option<File>,
}

impl Drop for JobLock {
    fn drop(&mut self) {
        // A remaining file is harmless: only the `flock` on it excludes an attempt.
        let _ = self.store.remove_file(LOCK);
    }
}

impl JobStore {
    /// Returns the record of a job that has had no attempt.
    pub fn create_record(&self, fingerprint: Fingerprint, prompt_count: usize) -> Record {
        Record {
            version: RECORD_VERSION,
            id: self.id.clone(),
            cwd: self.cwd.clone(),
            launch_dir: self.cwd.clone(),
            started_at: Timestamp::now(),
            fingerprint,
            prompt_count,
            ..Record::default()
        }
    }

    /// Returns `session_file` in the form that a record stores, which survives a move of `dir`.
    /// Pi can reach `dir` through any seat, so the paths are compared by inode.
    pub fn get_stored_path(&self, session_file: &str) -> String {
        let (dir, name) = session_file.rsplit_once('/').unwrap_or_default();
        if is_same_dir(dir, &self.dir) {
            return name.to_owned();
        }
        let real_dir = std::fs::canonicalize(dir).unwrap_or_else(|_| dir.into());
        format!("{}/{name}", real_dir.display())
    }

    pub fn resolve_stored_path(&self, stored_path: &str) -> AbsolutePath {
        AbsolutePath::new(stored_path).unwrap_or_else(|| self.dir.join(stored_path))
    }

    pub fn acquire_lock(&self) -> Result<JobLock> {
        let dir = Dir::create(&self.dir)?;
        let name = self.get_file_name(LOCK);
        let fd = poll_for_value(LOCK_TIMEOUT, || {
            let Some(fd) = flock::acquire_lock(&dir, &name, LockMode::Exclusive)? else {
                return Ok::<_, Error>(None);
            };
            // The previous owner unlinks the file, and a lock on that inode excludes nobody.
            let locked = dir.run_syscall("inspect", &name, || fstat(&fd))?;
            Ok(dir.stat_entry(&name)?.filter(|named| fs::is_same_file(named, &locked)).map(|_| fd))
        })?;
        let fd = fd.ok_or_else(|| Error::JobBusy { id: (&self.id).into() })?;
        Ok(JobLock { store: self.clone(), file: Some(fd.into()) })
    }

    pub fn is_locked(&self) -> Result<bool> {
        let Some(dir) = Dir::open(&self.dir)? else { return Ok(false) };
        flock::is_locked(&dir, &self.get_file_name(LOCK))
    }

    pub fn read_record(&self) -> Result<Option<Record>> {
        read_record_file(&self.get_path(RECORD))
    }

    pub fn read_input(&self, record: &Record) -> Result<JobInput> {
        let path = self.get_path(INPUT);
        read_regular_file(&path)?
            .and_then(|content| serde_json::from_slice::<JobInput>(&content).ok())
            .filter(|input| hash_texts(&input.prompts) == record.fingerprint.prompts)
            .ok_or_else(|| Error::JobRecordInvalid {
                path: path.into(),
                record_path: self.get_path(RECORD).into(),
            })
    }

    pub fn write_record(&self, record: &mut Record) -> Result<()> {
        record.updated_at = Timestamp::now();
        self.write_json(RECORD, record)
    }

    pub fn write_json(&self, extension: &str, value: &impl Serialize) -> Result<()> {
        let content = serde_json::to_vec(value).expect("all map keys are strings");
        atomic::replace_file(&Dir::create(&self.dir)?, &self.get_file_name(extension), &content)
    }

    pub fn remove_file(&self, extension: &str) -> Result<()> {
        let Some(dir) = Dir::open(&self.dir)? else { return Ok(()) };
        dir.remove_entry(self.get_file_name(extension), AtFlags::empty())
    }

    pub fn get_path(&self, extension: &str) -> AbsolutePath {
        self.dir.join(&self.get_file_name(extension))
    }

    pub fn get_file_name(&self, extension: &str) -> String {
        format!(".job-{}.{extension}", hash_for_name(&[&self.id, &self.cwd]))
    }
}

pub fn read_record_file(path: &str) -> Result<Option<Record>> {
    let Some(content) = read_regular_file(path)? else { return Ok(None) };
    let is_valid = |record: &Record| {
        record.version == RECORD_VERSION && record.current_prompt.index < record.prompt_count
    };
    let record = serde_json::from_slice(&content).ok().filter(is_valid);
    record
        .map(Some)
        .ok_or_else(|| Error::JobRecordInvalid { path: path.into(), record_path: path.into() })
}

pub fn is_same_dir(a: &str, b: &str) -> bool {
    matches!((fs::stat_path(a), fs::stat_path(b)), (Ok(Some(a)), Ok(Some(b))) if fs::is_same_file(&a, &b))
}
