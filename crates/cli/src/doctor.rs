//! The `doctor` subcommand.

use std::process::ExitCode;

use pi_retry_control_core::commands::doctor::{self, Diagnosis};
use pi_retry_control_core::error::{Problem, Result};
use pi_retry_control_core::escape::escape_text;
use serde::Serialize;

use crate::addon::find_addon;
use crate::job::list::check_unfinished_jobs;
use crate::launch::PiArg;
use crate::output::{Color, apply_color, print_json, print_line, print_table};

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// A seat's name, uid or directory [default: the seat that run would use]
    seat: Option<String>,

    #[command(flatten)]
    pi: PiArg,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pi_version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pi: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    operator_dir: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    seat_root: Option<String>,
    seat_dirs: Vec<String>,
    seat_local: Vec<String>,
    provider_retries: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ignored: Option<Problem>,
    notes: Vec<Problem>,
    problems: Vec<Problem>,
}

impl From<Diagnosis> for Report {
    fn from(diagnosis: Diagnosis) -> Self {
        Self {
            ok: diagnosis.problems.is_empty(),
            pi_version: diagnosis.pi_version,
            pi: diagnosis.pi_path.map(|path| path.to_string_lossy().into_owned()),
            operator_dir: diagnosis.operator_dir.map(String::from),
            seat_root: diagnosis.seat_root.map(String::from),
            seat_dirs: diagnosis.seat_dirs.into_iter().map(String::from).collect(),
            seat_local: diagnosis.notes.seat_local.into_iter().collect(),
            provider_retries: diagnosis.notes.resends,
            ignored: diagnosis.project_syntax_error.as_ref().map(Problem::from),
            notes: diagnosis.notes.all.iter().map(Problem::from).collect(),
            problems: diagnosis.problems,
        }
    }
}

pub fn print_diagnosis(args: &DoctorArgs) -> Result<ExitCode> {
    let diagnosis = doctor::diagnose_launch(args.seat.as_deref(), &args.pi.path, &find_addon()?);
    let mut report = Report::from(diagnosis);
    report.notes.extend(check_unfinished_jobs().as_ref().map(Problem::from));
    if args.json {
        print_json(&report);
    } else {
        print_summary(&report);
        print_problems(&report);
    }
    Ok(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print_summary(report: &Report) {
    let mut rows = Vec::new();
    let mut add_row = |label: &str, value: &str| rows.push([label.to_owned(), escape_text(value)]);

    let version = report.pi_version.as_deref().unwrap_or("unknown version");
    let pi = report.pi.as_ref().map(|path| format!("{version} at {path}"));
    add_row("Pi", pi.as_deref().unwrap_or("unknown"));
    let no_operator_dir = if report.seat_dirs.len() > 1 { "several" } else { "unknown" };
    add_row("Operator dir", report.operator_dir.as_deref().unwrap_or(no_operator_dir));
    add_row("Seat root", report.seat_root.as_deref().unwrap_or("unknown"));
    if report.seat_dirs.is_empty() {
        add_row("Seat", "none yet");
    }
    for (index, dir) in report.seat_dirs.iter().enumerate() {
        add_row(if index == 0 { "Seat" } else { "" }, dir);
    }
    if !report.seat_local.is_empty() {
        add_row("Seat-local", &report.seat_local.join(", "));
    }
    for (index, retries) in report.provider_retries.iter().enumerate() {
        add_row(if index == 0 { "Inner retries" } else { "" }, retries);
    }
    if let Some(ignored) = &report.ignored {
        add_row("Ignored by Pi", &ignored.problem);
    }
    print_table(&rows);
    print_line("");
}

fn print_problems(report: &Report) {
    let print_problem = |label: String, Problem { problem, fix, .. }: &Problem| {
        print_line(format_args!("{label}: {problem}\n  Fix: {fix}\n"));
    };
    for note in &report.notes {
        print_problem(apply_color(Color::Yellow, &format!("Note ({})", note.code)), note);
    }
    for problem in &report.problems {
        print_problem(apply_color(Color::Red, &problem.code), problem);
    }
    print_line(match report.problems.len() {
        0 => apply_color(Color::Green, "No problems."),
        1 => apply_color(Color::Red, "1 problem."),
        count => apply_color(Color::Red, &format!("{count} problems.")),
    });
}
