//! The `verify` subcommand.

use std::process::ExitCode;

use pi_retry_control_core::commands::verify::{CheckResult, ReleaseTest, TEST_TIMEOUT};
use pi_retry_control_core::error::{Error, Problem, Result};
use pi_retry_control_core::escape::escape_text;
use pi_retry_control_core::node::env::ProcessEnv;
use pi_retry_control_core::pi::program::find_program;
use pi_retry_control_core::release::{self, wrapper};
use serde::Serialize;

use crate::addon::find_addon;
use crate::launch::PiArg;
use crate::output::{Color, apply_color, print_json, print_line, print_table};

#[derive(clap::Args)]
pub struct VerifyArgs {
    #[command(flatten)]
    pi: PiArg,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ReportJson<'a> {
    ok: bool,
    pi: &'a str,
    pi_version: &'a str,
    #[serde(rename = "facts")]
    checks: &'a [CheckResult],
}

/// Tests a Pi release, even if it is listed or has a recorded pass.
pub fn verify_release(args: &VerifyArgs) -> Result<ExitCode> {
    let addon_path = find_addon()?;
    let program = find_program(&args.pi.path)?;
    let probe = wrapper::probe_wrapper(&program, &addon_path, wrapper::is_location_variable)?;
    let target = probe.get_test_target()?;
    // This fails for a release that is too old to be accepted.
    release::needs_test(Some(&target.version), &ProcessEnv)?;

    let test = ReleaseTest { target: &target, addon_path: &addon_path, timeout: TEST_TIMEOUT };
    let checks = test.run_checks()?;
    let result = test.require_pass(&checks).and_then(|()| {
        release::record_pass(&target.version, &ProcessEnv).map_err(|error| {
            let Problem { problem, fix, .. } = Problem::from(&error);
            Error::PassNotRecorded { version: (&target.version).into(), cause: problem, fix }
        })
    });

    if args.json {
        let pi = &probe.path.to_string_lossy();
        let pi_version = &target.version;
        print_json(&ReportJson { ok: result.is_ok(), pi, pi_version, checks: &checks });
    } else {
        let (version, path) = (escape_text(&target.version), escape_text(&probe.path));
        print_line(format_args!("Pi {version} at {path}\n"));
        print_table(&checks.into_iter().map(format_row).collect::<Vec<_>>());
    }
    result.map(|()| ExitCode::SUCCESS)
}

fn format_row(check: CheckResult) -> [String; 3] {
    let status =
        if check.ok { apply_color(Color::Green, "ok  ") } else { apply_color(Color::Red, "FAIL") };
    [check.name.to_owned(), status, check.detail]
}
