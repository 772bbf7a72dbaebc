//! The configuration that an attempt records, and that `resume` restores or refuses to guess.

use std::ffi::OsString;
use std::path::Path;

use super::arguments::JobArguments;
use super::index::JobIndex;
use super::locator::SessionLocator;
use super::record::JobInput;
use super::store::is_same_dir;
use super::view::Job;
use crate::error::{Error, Result};
use crate::fs;
use crate::node::env::Env;
use crate::pi::arguments::{PathResolver, format_shell_command};

const API_KEY_FLAG: &str = "--api-key";

/// A path under one of these names a descriptor of the process that opens it.
const DESCRIPTOR_PREFIXES: [&str; 3] = ["/dev/fd/", "/dev/stdin", "/proc/"];

/// What `resume` starts Pi with, in the job's `launch_dir`.
pub struct Configuration {
    pub run_options: Vec<String>,
    pub arguments: JobArguments,
    /// `None` if it is that of the current environment, or is among the `arguments`.
    pub agent_dir: Option<String>,
}

impl JobInput {
    pub(super) fn record_flags(&mut self, arguments: &JobArguments, resolver: &PathResolver) {
        let (keys, flags): (Vec<_>, Vec<_>) =
            arguments.flags.iter().partition(|flag| split_flag(flag).0 == API_KEY_FLAG);
        let values = flags.iter().filter_map(|flag| split_flag(flag).1);
        let paths = values.filter(|value| !value.is_empty() && fs::exists(resolver.resolve(value)));
        self.flag_paths = paths.map(String::from).collect();
        self.has_api_key = !keys.is_empty();
        self.pi_args = flags.into_iter().flatten().cloned().collect();
        // `-p` distinguishes a job that had no flag from one whose flags were not recorded.
        self.pi_args.push("-p".into());
    }
}

impl Job {
    /// Fails if `resume` cannot start Pi as the last attempt did.
    pub fn read_configuration(&self, env: &impl Env) -> Result<Configuration> {
        let input = self.store.read_input(&self.record)?;
        let resolver = PathResolver::new(&self.record.launch_dir, env)?;
        let arguments = parse_recorded_arguments(&input);
        let locator = SessionLocator::new(&arguments, &resolver, env)?;
        // 0.5.0 did not record the agent dir, but another one usually has another session directory.
        let is_other_environment = input.agent_dir.is_none()
            && arguments.session.is_none()
            && !is_same_dir(&locator.session_dir, &self.store.dir);
        let problem = find_missing_configuration(&input, &resolver).or_else(|| {
            is_other_environment.then(|| "an earlier release did not record its agent dir".into())
        });
        if let Some(problem) = problem {
            return Err(Error::JobNotResumable {
                id: (&self.record.id).into(),
                problem: problem.into(),
                fix: self.format_rerun_advice(),
            });
        }
        let agent_dir = input.agent_dir.filter(|dir| *dir != *locator.agent_dir);
        Ok(Configuration { run_options: input.run_options, arguments, agent_dir })
    }

    /// Returns an instruction that continues this job, such as `run: pi-retry-control resume a`.
    pub fn read_continue_advice(&self, env: &impl Env) -> Result<String> {
        let input = self.store.read_input(&self.record)?;
        let resolver = PathResolver::new(&self.record.launch_dir, env)?;
        Ok(self.format_continue_advice(&input, &resolver, &JobIndex::open(env)?))
    }

    pub(super) fn format_continue_advice(
        &self,
        input: &JobInput,
        resolver: &PathResolver,
        index: &JobIndex,
    ) -> String {
        match find_missing_configuration(input, resolver) {
            Some(_) => self.format_rerun_advice(),
            None => format!("run: {}", self.format_resume_command(index)),
        }
    }

    fn format_rerun_advice(&self) -> String {
        if self.record.retains_result {
            return "rerun the original command".into();
        }
        let option = format_shell_command(["--job", &self.record.id].into_iter());
        format!("rerun the original command, with {option} if it names no session")
    }
}

/// Describes the first part of the last attempt's configuration that is no longer available.
fn find_missing_configuration(input: &JobInput, resolver: &PathResolver) -> Option<String> {
    if input.pi_args.is_empty() {
        return Some("an earlier release did not record Pi's flags".into());
    }
    if input.has_api_key {
        return Some(format!("it had {API_KEY_FLAG}, which is never recorded"));
    }
    let flags = parse_recorded_arguments(input).flags;
    let is_descriptor = |value: &&str| DESCRIPTOR_PREFIXES.iter().any(|it| value.starts_with(it));
    let is_missing = |path: &&str| {
        let path = resolver.resolve(path);
        let path = Path::new(&path);
        !(path.is_file() || path.is_dir() || path == "/dev/null")
    };
    let descriptor = flags.iter().filter_map(|flag| split_flag(flag).1).find(is_descriptor);
    let paths = input.flag_paths.iter().chain(&input.agent_dir);
    let path = descriptor.or_else(|| paths.map(String::as_str).find(is_missing))?;
    Some(format!("it used \"{path}\", which is gone or was a pipe"))
}

fn parse_recorded_arguments(input: &JobInput) -> JobArguments {
    JobArguments::new(&input.pi_args.iter().map(OsString::from).collect::<Vec<_>>())
}

/// Returns the name and the value of `flag`, also in the form `name=value`.
fn split_flag(flag: &[String]) -> (&str, Option<&str>) {
    match flag[0].split_once('=') {
        Some((name, value)) => (name, Some(value)),
        None => (&flag[0], flag.get(1).map(String::as_str)),
    }
}
