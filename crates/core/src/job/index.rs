//! The job index: symlinks to the records of all projects.
//!
//! A link's name starts with a hash of the job's id, and its directory with the start of that hash,
//! so a lookup reads few names and no other job's record.

use std::fs::DirEntry;
use std::path::{Path, PathBuf};

use rustix::fs::AtFlags;

use super::fingerprint::hash_for_name;
use super::record::Status;
use super::store::{JobStore, RECORD, read_record_file};
use super::view::Job;
use crate::error::Result;
use crate::fs::atomic;
use crate::fs::dir::Dir;
use crate::fs::stream::convert_io_error;
use crate::node::env::Env;
use crate::node::path::AbsolutePath;
use crate::seat::location::get_state_home;

const INDEX_DIR: &str = "cotal/pi-jobs";

/// The subdirectories. An unfinished job has a link in both.
pub const ALL_JOBS: &str = "all";
pub const UNFINISHED_JOBS: &str = "unfinished";

const SHARD_NAME_LENGTH: usize = 2;

#[derive(Clone)]
pub struct JobIndex {
    pub dir: AbsolutePath,
}

impl JobIndex {
    /// Moves the links of 0.5.0, which had no subdirectories.
    pub fn open(env: &impl Env) -> Result<Self> {
        let index = Self { dir: get_state_home(env)?.join(INDEX_DIR) };
        for link in list_entries(&*index.dir) {
            if let Some(job) = read_linked_job(&link.path())
                && index.update_links(&job.store, Some(job.record.status)).is_ok()
            {
                // A link that remains is moved again by the next command.
                let _ = std::fs::remove_file(link.path());
            }
        }
        Ok(index)
    }

    /// Returns the jobs in `subdirectory`, or only those with `id`, the most recently updated first.
    /// A record that cannot be read is omitted.
    pub fn read_jobs(&self, subdirectory: &str, id: Option<&str>) -> Vec<Job> {
        let prefix = id.map(|id| hash_for_name(&[id])).unwrap_or_default();
        let dir = self.dir.join(subdirectory);
        let shards: Vec<PathBuf> = match prefix.get(..SHARD_NAME_LENGTH) {
            Some(shard) => vec![Path::new(&dir).join(shard)],
            None => list_entries(&*dir).map(|shard| shard.path()).collect(),
        };
        let mut jobs: Vec<Job> = (shards.into_iter().flat_map(list_entries))
            .filter(|link| link.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()))
            .filter_map(|link| read_linked_job(&link.path()))
            .collect();
        jobs.sort_by_key(|job| std::cmp::Reverse(job.record.updated_at));
        jobs
    }

    /// Gives the job the links for `status`, which is `None` if it has no record.
    pub fn update_links(&self, store: &JobStore, status: Option<Status>) -> Result<()> {
        // `store.dir` can lead through any seat.
        let real_dir = std::fs::canonicalize(&*store.dir)
            .map_err(|error| convert_io_error(&store.dir, "inspect", &error))?;
        let target = real_dir.join(store.get_file_name(RECORD));
        let name = format!(
            "{}-{}",
            hash_for_name(&[&store.id]),
            hash_for_name(&[&target.to_string_lossy()])
        );
        for (subdirectory, is_listed) in [
            (ALL_JOBS, matches!(status, Some(Status::Unfinished | Status::Done))),
            (UNFINISHED_JOBS, status == Some(Status::Unfinished)),
        ] {
            let shard = self.dir.join(subdirectory).join(&name[..SHARD_NAME_LENGTH]);
            match (is_listed, Path::new(&shard.join(&name)).is_symlink()) {
                (true, false) => {
                    atomic::replace_link(&Dir::create(&shard)?, name.as_ref(), &target)?
                }
                (false, true) => Dir::create(&shard)?.remove_entry(&name, AtFlags::empty())?,
                _ => {}
            }
        }
        Ok(())
    }
}

/// A directory that cannot be read has no entries.
fn list_entries(dir: impl AsRef<Path>) -> impl Iterator<Item = DirEntry> {
    std::fs::read_dir(dir).into_iter().flatten().flatten()
}

fn read_linked_job(link: &Path) -> Option<Job> {
    let record_path = AbsolutePath::new(std::fs::read_link(link).ok()?.to_str()?)?;
    let record = read_record_file(&record_path).ok()??;
    let (dir, _) = record_path.split_basename()?;
    let store = JobStore { dir, id: record.id.clone(), cwd: record.cwd.clone() };
    (record.status != Status::Abandoned).then_some(Job { store, record })
}
