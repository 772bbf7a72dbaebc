//! Finds jobs among those of all projects, for `jobs`, `show`, `resume` and `abandon`.

use super::index::{ALL_JOBS, JobIndex, UNFINISHED_JOBS};
use super::migration::index_version_2_jobs;
use super::record::Status;
use super::view::Job;
use crate::error::{Error, Result};
use crate::fs;
use crate::node::env::Env;

/// Returns the jobs, the most recently updated first.
pub fn list_jobs(includes_done: bool, env: &impl Env) -> Result<Vec<Job>> {
    let index = JobIndex::open(env)?;
    index_version_2_jobs(&index, env)?;
    if includes_done { Ok(index.read_jobs(ALL_JOBS, None)) } else { list_unfinished_jobs(env) }
}

/// Reads no session directory and no record of a finished job.
pub fn list_unfinished_jobs(env: &impl Env) -> Result<Vec<Job>> {
    let mut jobs = JobIndex::open(env)?.read_jobs(UNFINISHED_JOBS, None);
    jobs.retain(|job| job.record.status == Status::Unfinished);
    Ok(jobs)
}

/// Returns the job with `id` in `cwd`, which need not exist. Without `cwd`, it returns the job in
/// the current directory, or else the only one with that id.
pub fn find_job(id: &str, cwd: Option<&str>, env: &impl Env) -> Result<Job> {
    let index = JobIndex::open(env)?;
    let mut jobs = index.read_jobs(ALL_JOBS, Some(id));
    if jobs.is_empty() {
        index_version_2_jobs(&index, env)?;
        jobs = index.read_jobs(ALL_JOBS, Some(id));
    }
    let dir = fs::resolve_path(cwd.unwrap_or("."))?;
    // A job's directory is from `getcwd`, so it has no symlink.
    let real_dir = std::fs::canonicalize(&*dir).unwrap_or_else(|_| (&*dir).into());
    let is_in_dir = |job: &Job| {
        [&job.record.cwd, &job.record.launch_dir].into_iter().any(|path| real_dir == *path)
    };
    match (jobs.iter().position(is_in_dir), jobs.len(), cwd) {
        (Some(index), ..) => Ok(jobs.swap_remove(index)),
        (None, 0, _) => Err(Error::JobNotFound { id: id.into() }),
        (None, _, Some(_)) => Err(Error::JobInOtherDirectory { id: id.into(), cwd: dir.into() }),
        (None, 1, None) => Ok(jobs.swap_remove(0)),
        (None, job_count, None) => Err(Error::JobAmbiguous { id: id.into(), job_count }),
    }
}
