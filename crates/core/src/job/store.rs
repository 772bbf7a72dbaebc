//! A job's files: the record, input and lock beside its session, and a symlink in the job index.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use jiff::Timestamp;
use rustix::fs::{AtFlags, fstat};
use serde::Serialize;

use super::fingerprint::hash_texts;
use super::record::{JobInput, RECORD_VERSION, Record};
use super::session::SessionKey;
use crate::error::{Error, Result};
use crate::fs::dir::Dir;
use crate::fs::flock::{self, LockMode};
use crate::fs::stream::{convert_io_error, read_regular_file};
use crate::fs::{self, atomic};
use crate::node::env::Env;
use crate::node::path::AbsolutePath;
use crate::seat::location::get_state_home;

/// The index has a symlink to each record, so that `jobs` finds sessions in any directory.
const INDEX_DIR: &str = "cotal/pi-jobs";

/// The number of hexadecimal digits of a hash in a file name.
const NAME_HASH_LENGTH: usize = 32;

/// `jobs` tests a lock by acquiring it briefly, so one conflict does not prove a running attempt.
const LOCK_RETRY_COUNT: u32 = 20;
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(10);

pub fn get_index_dir(env: &impl Env) -> Result<AbsolutePath> {
    Ok(get_state_home(env)?.join(INDEX_DIR))
}

#[derive(Clone)]
pub struct JobStore {
    /// The directory of the session's file.
    pub dir: AbsolutePath,
    pub key: SessionKey,
    /// The common prefix of the file names.
    stem: String,
}

/// Excludes other attempts until it is dropped or the process exits.
pub struct JobLock {
    dir: Dir,
    file_name: String,
    _fd: OwnedFd,
}

impl Drop for JobLock {
    fn drop(&mut self) {
        // A remaining file is harmless: only the `flock` on it has a meaning.
        let _ = self.dir.remove_entry(&self.file_name, AtFlags::empty());
    }
}

impl JobStore {
    pub fn new(dir: AbsolutePath, key: SessionKey) -> Self {
        let hash = hash_texts(&[&key.id, &key.cwd]);
        Self { dir, key, stem: format!(".job-{}", &hash[..NAME_HASH_LENGTH]) }
    }

    pub fn get_record_path(&self) -> AbsolutePath {
        self.dir.join(&self.get_file_name("json"))
    }

    /// Returns `session_file` in the form that a record stores, which survives a move of `dir`.
    pub fn get_relative_path(&self, session_file: &str) -> String {
        self.dir.strip_base_dir(session_file).unwrap_or(session_file).to_owned()
    }

    pub fn get_session_path(&self, record: &Record) -> AbsolutePath {
        let session_file = &record.current_prompt.session_file;
        AbsolutePath::new(session_file).unwrap_or_else(|| self.dir.join(session_file))
    }

    pub fn acquire_lock(&self) -> Result<JobLock> {
        let dir = Dir::create(&self.dir)?;
        let file_name = self.get_file_name("lock");
        for _ in 0..LOCK_RETRY_COUNT {
            if let Some(fd) = flock::acquire_lock(&dir, &file_name, LockMode::Exclusive)? {
                // The previous owner unlinks the file, and a lock on that inode excludes nobody.
                let locked = dir.run_syscall("inspect", &file_name, || fstat(&fd))?;
                if dir
                    .stat_entry(&file_name)?
                    .is_some_and(|named| fs::is_same_file(&named, &locked))
                {
                    return Ok(JobLock { dir, file_name, _fd: fd });
                }
            }
            sleep(LOCK_RETRY_INTERVAL);
        }
        Err(self.create_busy_error())
    }

    pub fn is_locked(&self) -> Result<bool> {
        let Some(dir) = Dir::open(&self.dir)? else { return Ok(false) };
        flock::is_locked(&dir, &self.get_file_name("lock"))
    }

    pub fn create_busy_error(&self) -> Error {
        Error::JobBusy { id: (&self.key.id).into() }
    }

    pub fn read_record(&self) -> Result<Option<Record>> {
        read_record_file(&self.get_record_path())
    }

    pub fn read_input(&self, record: &Record) -> Result<JobInput> {
        let path = self.dir.join(&self.get_file_name("input.json"));
        read_regular_file(&path)?
            .and_then(|content| serde_json::from_slice::<JobInput>(&content).ok())
            .filter(|input| hash_texts(&input.prompts) == record.fingerprint.prompts)
            .ok_or_else(|| Error::JobRecordInvalid {
                path: path.into(),
                record_path: self.get_record_path().into(),
            })
    }

    pub fn write_record(&self, record: &mut Record) -> Result<()> {
        record.updated_at = Timestamp::now();
        self.write_json("json", record)
    }

    pub fn write_input(&self, input: &JobInput) -> Result<()> {
        self.write_json("input.json", input)
    }

    pub fn remove_record(&self) -> Result<()> {
        Dir::create(&self.dir)?.remove_entry(self.get_file_name("json"), AtFlags::empty())
    }

    pub fn remove_input(&self) -> Result<()> {
        Dir::create(&self.dir)?.remove_entry(self.get_file_name("input.json"), AtFlags::empty())
    }

    pub fn add_to_index(&self, index_dir: &AbsolutePath) -> Result<()> {
        let (link_name, target) = self.get_index_link()?;
        atomic::replace_link(&Dir::create(index_dir)?, link_name.as_ref(), Path::new(&target))
    }

    pub fn remove_from_index(&self, index_dir: &AbsolutePath) -> Result<()> {
        let Some(dir) = Dir::open(index_dir)? else { return Ok(()) };
        dir.remove_entry(self.get_index_link()?.0, AtFlags::empty())
    }

    /// Returns the link's name and target. `dir` can lead through any seat, so it is canonicalized.
    fn get_index_link(&self) -> Result<(String, String)> {
        let real_dir = std::fs::canonicalize(&*self.dir)
            .map_err(|error| convert_io_error(&self.dir, "inspect", &error))?;
        let target = format!("{}/{}", real_dir.display(), self.get_file_name("json"));
        Ok((hash_texts(&[&target])[..NAME_HASH_LENGTH].to_owned(), target))
    }

    fn write_json(&self, extension: &str, value: &impl Serialize) -> Result<()> {
        let content = serde_json::to_vec(value).expect("all map keys are strings");
        atomic::replace_file(&Dir::create(&self.dir)?, &self.get_file_name(extension), &content)
    }

    fn get_file_name(&self, extension: &str) -> String {
        format!("{}.{extension}", self.stem)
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
