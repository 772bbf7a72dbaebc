//! The wrapper probe: finds the Pi behind a program, and the seat variables that reach it.
//!
//! Pi migrates the project and its agent dir before it loads any extension, but it handles
//! `--version` before it migrates. So the probe runs `--version` with a preloaded script, and
//! changes none of the user's files.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::target::TestTarget;
use crate::error::{Error, Result};
use crate::fs::temp_dir::{TempDir, get_temp_root};
use crate::node::env::{AGENT_DIR, CLI_VARIABLE, VISITED_WRAPPERS};
use crate::node::file_url::encode_path;
use crate::pi::program::{Program, find_pi_package};
use crate::pi::{self, arguments};
use crate::seat::variables::get_seat_variables;
use crate::subprocess::run_with_timeout;

/// Set during a probe. A `run` that the wrapper starts then forwards `--version` to its Pi.
const PROBE_VARIABLE: &str = "COTAL_PI_RETRY_CONTROL_PROBE";

const PROBE_SCRIPT: &str = include_str!(concat!(env!("OUT_DIR"), "/wrapper-probe.mjs"));
const PROBE_SCRIPT_NAME: &str = "wrapper-probe.mjs";
const PROBE_TIMEOUT: Duration = Duration::from_secs(90);

/// The prefixes of the two reports on stderr. Each report ends at the end of its line.
const PROCESS_REPORT_PREFIX: &str = "pi-retry-control-process:";
const FORWARDING_REPORT_PREFIX: &str = "pi-retry-control-forwarded:";

const EXTENSION_FLAGS: [&str; 5] =
    ["--offline", "--no-session", "--no-approve", "--no-extensions", "-p"];
const NO_CACHE_VARIABLES: [(&str, &str); 2] =
    [("NODE_DISABLE_COMPILE_CACHE", "1"), ("JITI_FS_CACHE", "false")];

pub struct ProbeResult {
    /// The program, or if it is a shim that calls `run`, the program that `run` starts.
    pub path: PathBuf,
    /// The output of `--version`.
    pub version: Option<String>,
    /// `None` if no Pi started, or if the wrapper dropped both the preload and the agent dir.
    report: Option<ProcessReport>,
    /// The seat variables that the wrapper changed or dropped.
    changed_variables: Vec<&'static str>,
    /// The exit status and the start of stderr.
    exit_description: String,
}

/// What `js/release/wrapper-probe.ts` reports from inside Pi.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ProcessReport {
    process_json: String,
    /// The paths that may be inside Pi's package, most reliable first.
    candidate_paths: Vec<PathBuf>,
    /// `None` on Bun.
    node_version: Option<String>,
    seat_variables: HashMap<String, String>,
}

pub fn is_probe_running() -> bool {
    std::env::var_os(PROBE_VARIABLE).is_some()
}

/// The line with which a `run` tells the probe that it starts `program`.
pub fn format_forwarding_report(program: &Program) -> String {
    format!("{FORWARDING_REPORT_PREFIX}{}", encode_path(&program.path))
}

/// Returns true for the variables that a version manager's shim needs in order to find Pi. They
/// contain no API key and no proxy.
pub fn is_location_variable(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    let last_word = name.rsplit('_').next().unwrap_or_default();
    !name.starts_with("COTAL_") && ["PATH", "HOME", "DIR", "ROOT"].contains(&last_word)
}

/// Probes `program`, which inherits the variables that `is_inherited` accepts.
pub fn probe_wrapper(
    program: &Program,
    addon_path: &str,
    is_inherited: impl Fn(&OsStr) -> bool,
) -> Result<ProbeResult> {
    let agent_dir = create_agent_dir().map_err(|cause| Error::WrapperProbeSetup {
        path: get_temp_root().into(),
        cause: cause.to_string().into(),
    })?;
    let agent_dir = agent_dir.path.as_str();
    let seat_variables: Vec<_> = get_seat_variables(agent_dir, addon_path)
        .into_iter()
        .filter_map(|(variable, value)| Some((variable.get_name(), value?)))
        .collect();
    let create_command = |path: &Path| {
        let mut command = Command::new(path::absolute(path).unwrap_or_else(|_| path.to_owned()));
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| is_inherited(name)));
        command.envs(NO_CACHE_VARIABLES).envs(seat_variables.clone());
        command.env_remove(CLI_VARIABLE.get_name());
        command
    };
    let script_path = Path::new(agent_dir).join(PROBE_SCRIPT_NAME);

    let mut command = create_command(&program.path);
    command
        .arg("--version")
        .env(PROBE_VARIABLE, "1")
        .env(VISITED_WRAPPERS.get_name(), &program.visited_wrappers);
    preload_script(&mut command, &script_path);
    let mut result = run_probe(&mut command, &program.path);

    // If the wrapper dropped the preload, the script can run as an extension instead. Only a Pi in
    // the temporary agent dir and an empty project may get that far.
    if result.report.is_none() && result.version.is_some() {
        if !was_agent_dir_opened(agent_dir) {
            return Ok(ProbeResult { changed_variables: vec![AGENT_DIR.get_name()], ..result });
        }
        let mut command = create_command(&result.path);
        command.arg("-e").arg(script_path).args(EXTENSION_FLAGS).current_dir(agent_dir);
        result = ProbeResult { version: result.version, ..run_probe(&mut command, &result.path) };
    }

    if let Some(report) = &result.report {
        for (name, expected) in seat_variables {
            if report.seat_variables.get(name).is_none_or(|actual| *actual != expected) {
                result.changed_variables.push(name);
            }
        }
    }
    Ok(result)
}

impl ProbeResult {
    /// Returns the version of the Node that ran Pi, or `None` if that is unknown or Bun.
    pub fn get_node_version(&self) -> Option<&str> {
        self.report.as_ref()?.node_version.as_deref()
    }

    /// Fails unless the wrapper started Pi with all seat variables.
    pub fn check_wrapper(&self) -> Result<()> {
        let path = (&self.path).into();
        if !self.changed_variables.is_empty() {
            let variables = self.changed_variables.join(", ");
            let hint = self.format_bypass_hint();
            return Err(Error::WrapperChangesVariables { path, variables, hint });
        }
        if self.report.is_none() {
            return Err(Error::WrapperFailed { path, cause: (&self.exit_description).into() });
        }
        Ok(())
    }

    pub fn get_test_target(&self) -> Result<TestTarget> {
        if let Some(report) = &self.report
            && let Some(package) =
                report.candidate_paths.iter().find_map(|path| find_pi_package(path))
        {
            return TestTarget::new(&package, &report.process_json);
        }
        let cause = match self.changed_variables.as_slice() {
            [] => format!("did not start a Pi, and ended with {}", self.exit_description),
            names => format!("hides its Pi, since it changes or drops {}", names.join(", ")),
        };
        Err(Error::TestTargetUnknown { path: (&self.path).into(), cause: cause.into() })
    }

    fn format_bypass_hint(&self) -> String {
        let (Some(report), Ok(target)) = (&self.report, self.get_test_target()) else {
            return "give the path of the Pi that it starts with --pi".to_owned();
        };
        let agent_dir = report.seat_variables.get(AGENT_DIR.get_name());
        let agent_dir =
            agent_dir.filter(|_| self.changed_variables.contains(&AGENT_DIR.get_name()));
        let assignment = agent_dir.map(|dir| {
            format!(
                "{}={} ",
                AGENT_DIR.get_name(),
                arguments::format_shell_command([dir.as_str()].into_iter())
            )
        });
        let words = ["pi-retry-control", "run", "--pi", target.get_pi_path(), "--"];
        let command_line = arguments::format_shell_command(words.into_iter());
        format!("start Pi without it: {}{command_line}", assignment.unwrap_or_default())
    }
}

/// Creates an agent dir whose mtime is the epoch. It contains the probe script, because a sandbox
/// around Pi must give access to the agent dir.
fn create_agent_dir() -> io::Result<TempDir> {
    let dir = TempDir::create()?;
    fs::write(Path::new(&dir.path).join(pi::SETTINGS), "{}")?;
    fs::write(Path::new(&dir.path).join(PROBE_SCRIPT_NAME), PROBE_SCRIPT)?;
    File::open(&dir.path)?.set_modified(UNIX_EPOCH)?;
    Ok(dir)
}

/// Pi locks its settings even for `--version`, which updates the mtime of `agent_dir`.
fn was_agent_dir_opened(agent_dir: &str) -> bool {
    let mtime = fs::metadata(agent_dir).and_then(|metadata| metadata.modified());
    mtime.is_ok_and(|mtime| mtime != UNIX_EPOCH)
}

fn preload_script(command: &mut Command, script_path: &Path) {
    for (name, flag) in [("NODE_OPTIONS", "--import"), ("BUN_OPTIONS", "--preload")] {
        let inherited = command.get_envs().find_map(|(key, value)| value.filter(|_| key == name));
        let mut options = inherited.unwrap_or_default().to_owned();
        options.push(format!(" {flag}=file://{}", encode_path(script_path)));
        command.env(name, options);
    }
}

/// Runs `command`, whose program is `path`, and parses its output.
fn run_probe(command: &mut Command, path: &Path) -> ProbeResult {
    let (stdout, stderr, exit_description) = match run_with_timeout(command, PROBE_TIMEOUT) {
        Ok(output) => {
            let status = output.status.map_or("a timeout".to_owned(), |status| status.to_string());
            let description = format!("{status}. {}", output.get_stderr_excerpt());
            (output.stdout, output.stderr, description)
        }
        Err(error) => (String::new(), String::new(), error.to_string()),
    };
    let find_last_report = |prefix| stderr.rsplit_once(prefix)?.1.lines().next();
    let report = find_last_report(PROCESS_REPORT_PREFIX);
    ProbeResult {
        path: find_last_report(FORWARDING_REPORT_PREFIX).map_or(path.to_owned(), decode_path),
        version: stdout.lines().find(|line| pi::parse_version(line).is_some()).map(String::from),
        report: report.and_then(|json| serde_json::from_str(json).ok()),
        changed_variables: Vec::new(),
        exit_description: exit_description.trim().to_owned(),
    }
}

fn decode_path(text: &str) -> PathBuf {
    OsString::from_vec(percent_decode_str(text).collect()).into()
}
