//! The release test. Each check starts Pi in a temporary home, against a failing provider.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;
use std::{fs, io, thread};

use serde::Serialize;
use serde_json::json;

use super::launch::prepare_supervised;
use super::run::{RunOptions, prepare_run};
use crate::error::{Error, Result};
use crate::escape::escape_text;
use crate::fs::temp_dir::TempDir;
use crate::node::env::{Env, Variable};
use crate::pi;
use crate::release;
use crate::release::checks::{CHECKS, Check};
use crate::release::provider::FailingProvider;
use crate::release::target::TestTarget;
use crate::seat::SeatKind;
use crate::seat::id::SeatId;
use crate::subprocess::{ProcessOutput, run_with_timeout};

pub const TEST_TIMEOUT: Duration = Duration::from_secs(60);

const TEST_EXTENSION: &str = include_str!(concat!(env!("OUT_DIR"), "/test-extension.mjs"));
const OPERATOR_SETTINGS: &str = r#"{"retry":{"baseDelayMs":5,"maxRetries":3}}"#;
const SEAT_UID: &str = "00000000000000000000000000";

/// Each prompt is this text and its index, which attributes a request to its prompt.
const PROMPT_PREFIX: &str = "release-test-prompt-";

/// These keep Pi off the network.
const OFFLINE_VARIABLES: [(&str, &str); 3] =
    [("PI_OFFLINE", "1"), ("PI_TELEMETRY", "0"), ("PI_SKIP_VERSION_CHECK", "1")];

type Variables = HashMap<&'static str, String>;

impl Env for Variables {
    fn get(&self, variable: Variable) -> Result<Option<String>> {
        Ok(HashMap::get(self, variable.get_name()).cloned())
    }
}

pub struct ReleaseTest<'a> {
    pub target: &'a TestTarget,
    pub addon_path: &'a str,
    pub timeout: Duration,
}

#[derive(Serialize)]
pub struct CheckResult {
    pub name: &'static str,
    pub ok: bool,
    pub detail: String,
}

/// What one check measured.
struct Observation {
    /// The number of requests for each prompt.
    request_counts: Vec<usize>,
    are_operator_settings_changed: bool,
    output: ProcessOutput,
}

impl ReleaseTest<'_> {
    /// Runs the test and records a pass, unless a concurrent process does so first. Returns the
    /// error of recording, which does not invalidate the pass.
    pub fn run_once(&self, env: &impl Env) -> Result<Option<Error>> {
        let _lock = release::lock_records(env, self.timeout);
        if !release::needs_test(Some(&self.target.version), env)? {
            return Ok(None);
        }
        self.require_pass(&self.run_checks()?)?;
        Ok(release::record_pass(&self.target.version, env).err())
    }

    /// Runs all checks concurrently. Fails if one cannot run or times out.
    pub fn run_checks(&self) -> Result<Vec<CheckResult>> {
        let temp_dir = TempDir::create().map_err(|cause| self.wrap_error(&cause))?;
        thread::scope(|scope| {
            let spawn_check = |(index, check)| {
                let home_dir = format!("{}/{index}", temp_dir.path);
                scope.spawn(move || self.run_check(check, &home_dir))
            };
            let threads: Vec<_> = CHECKS.iter().enumerate().map(spawn_check).collect();
            threads.into_iter().map(|thread| thread.join().expect("a check panicked")).collect()
        })
    }

    pub fn require_pass(&self, results: &[CheckResult]) -> Result<()> {
        let failed_results = results.iter().filter(|result| !result.ok);
        let format_failure =
            |result: &CheckResult| format!("\"{}\" ({})", result.name, result.detail);
        let failures: Vec<_> = failed_results.map(format_failure).collect();
        if failures.is_empty() {
            return Ok(());
        }
        Err(Error::ReleaseTestFailed {
            path: self.target.get_pi_path().into(),
            version: (&self.target.version).into(),
            failures: failures.join(" and "),
        })
    }

    fn run_check(&self, check: &Check, home_dir: &str) -> Result<CheckResult> {
        let observation =
            self.observe_pi(check, home_dir).map_err(|cause| self.wrap_error(&cause))?;
        if observation.output.status.is_none() {
            return Err(Error::ReleaseTestTimeout {
                path: self.target.get_pi_path().into(),
                version: (&self.target.version).into(),
                seconds: self.timeout.as_secs(),
            });
        }
        Ok(evaluate_check(check, &observation))
    }

    fn observe_pi(&self, check: &Check, home_dir: &str) -> io::Result<Observation> {
        let provider = FailingProvider::bind()?;
        write_fixture(check, home_dir, &provider.base_url)?;
        let mut variables = self.create_variables(check, home_dir);
        let _seat_lock = self.prepare_seat(check, &mut variables).map_err(io::Error::other)?;
        let mut command = self.create_command(check, home_dir);
        command.env_clear().envs(variables);

        let settings_path = format!("{home_dir}/{}/{}", pi::DEFAULT_AGENT_DIR, pi::SETTINGS);
        let are_settings_changed =
            || !fs::read(&settings_path).is_ok_and(|bytes| bytes == OPERATOR_SETTINGS.as_bytes());
        let requests = Mutex::new(Vec::new());
        let output = provider.serve_during(
            || run_with_timeout(&mut command, self.timeout),
            |body| {
                requests.lock().unwrap().push((parse_prompt_index(body), are_settings_changed()))
            },
        )?;

        let requests = requests.into_inner().unwrap();
        let count_requests = |prompt| requests.iter().filter(|(index, _)| *index == prompt).count();
        Ok(Observation {
            request_counts: (0..=check.transitions.len()).map(count_requests).collect(),
            are_operator_settings_changed: are_settings_changed()
                || requests.iter().any(|(_, were_changed)| *were_changed),
            output,
        })
    }

    fn create_variables(&self, check: &Check, home_dir: &str) -> Variables {
        let options = json!({ "version": self.target.version, "closesGate": check.closes_gate, "resumesFailure": check.resumes_failure });
        let mut variables: Variables = self.target.env.iter().cloned().collect();
        variables.extend(OFFLINE_VARIABLES.map(|(name, value)| (name, value.to_owned())));
        variables.insert("HOME", home_dir.to_owned());
        variables.insert("TMPDIR", home_dir.to_owned());
        variables.insert("RELEASE_TEST_OPTIONS", options.to_string());
        variables
    }

    /// Launches the seat of `check`, adds its variables to `variables`, and returns its lock.
    fn prepare_seat(&self, check: &Check, variables: &mut Variables) -> Result<Option<OwnedFd>> {
        let (env_changes, lock) = match check.seat_kind {
            None => return Ok(None),
            Some(SeatKind::Supervised) => {
                let id = SeatId::new("test".to_owned(), SEAT_UID.to_owned())?;
                (prepare_supervised(&id, variables, self.addon_path)?.env_changes, None)
            }
            Some(kind) => {
                let uid = (kind == SeatKind::Pinned).then(|| SEAT_UID.to_owned());
                let addon_path = self.addon_path.to_owned();
                let options = RunOptions { name: None, uid, addon_path, job: None, retries: None };
                let prepared = prepare_run(&options, &[], variables, &mut |_| {})?;
                (prepared.env_changes, Some(prepared.lock))
            }
        };
        for (variable, value) in env_changes {
            variables.extend(value.map(|value| (variable.get_name(), value)));
        }
        Ok(lock)
    }

    fn create_command(&self, check: &Check, home_dir: &str) -> Command {
        let mut command = Command::new(&self.target.command[0]);
        command.args(&self.target.command[1..]).current_dir(format!("{home_dir}/project"));
        command.arg("--extension").arg(format!("{home_dir}/test-extension.mjs"));
        command.args(["--approve", "--model", "lab/m", "--print"]).arg(format!("{PROMPT_PREFIX}0"));
        for (transition, prompt_index) in check.transitions.iter().zip(1..) {
            command
                .arg(format!("/test-{transition}"))
                .arg(format!("{PROMPT_PREFIX}{prompt_index}"));
        }
        command
    }

    fn wrap_error(&self, cause: &io::Error) -> Error {
        Error::ReleaseTestSetup {
            version: (&self.target.version).into(),
            cause: cause.to_string().into(),
        }
    }
}

fn write_fixture(check: &Check, home_dir: &str, base_url: &str) -> io::Result<()> {
    let provider = json!({
        "baseUrl": base_url, "api": "openai-completions", "apiKey": "test", "models": [{ "id": "m" }]
    });
    let models = json!({ "providers": { "lab": provider } }).to_string();
    let home_dir = Path::new(home_dir);
    let agent_dir = home_dir.join(pi::DEFAULT_AGENT_DIR);
    fs::create_dir_all(&agent_dir)?;
    fs::create_dir_all(home_dir.join("project/.pi"))?;
    fs::write(agent_dir.join("models.json"), models)?;
    fs::write(agent_dir.join(pi::SETTINGS), OPERATOR_SETTINGS)?;
    fs::write(home_dir.join("project").join(pi::PROJECT_SETTINGS), check.project_settings)?;
    fs::write(home_dir.join("test-extension.mjs"), TEST_EXTENSION)
}

/// Returns the index of the last prompt in a request's `body`, or 0 if it has none.
fn parse_prompt_index(body: &str) -> usize {
    let digit = body.rsplit_once(PROMPT_PREFIX).and_then(|(_, rest)| rest.get(..1));
    digit.and_then(|digit| digit.parse().ok()).unwrap_or(0)
}

/// Returns the code of the gate's error line in `stderr`. A supervised seat prints no code.
fn parse_error_code(stderr: &str) -> Option<&str> {
    let line = stderr.lines().find(|line| line.starts_with("pi connector: "))?;
    let code = line.strip_suffix(')').and_then(|line| line.rsplit_once('('));
    Some(code.map_or("an error", |(_, code)| code))
}

fn evaluate_check(check: &Check, observation: &Observation) -> CheckResult {
    let Observation { request_counts, are_operator_settings_changed, output } = observation;
    let expected_count = &check.expected_request_count;
    let mut mismatches = Vec::new();

    let steps = ["start-up"].iter().chain(check.transitions).zip(request_counts);
    for (step, count) in steps.filter(|(_, count)| !expected_count.contains(count)) {
        let expected: Vec<_> = expected_count.clone().map(|count| count.to_string()).collect();
        mismatches.push(format!("expected {} after {step}, got {count}", expected.join(" or ")));
    }
    if *are_operator_settings_changed && check.seat_kind.is_some() {
        mismatches.push("the operator's settings changed".to_owned());
    }
    let error_code = parse_error_code(&output.stderr);
    if error_code != check.expected_error_code {
        let [expected, actual] =
            [check.expected_error_code, error_code].map(|code| code.unwrap_or("no error"));
        mismatches.push(format!("expected {expected}, got {actual}"));
    }

    let total_count: usize = request_counts.iter().sum();
    let mut detail = format!("{total_count} request{}", if total_count == 1 { "" } else { "s" });
    if !mismatches.is_empty() {
        detail += &format!(": {}. {}", mismatches.join(", "), output.get_stderr_excerpt());
    }
    CheckResult { name: check.name, ok: mismatches.is_empty(), detail: escape_text(detail.trim()) }
}
