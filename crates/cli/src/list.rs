//! The `list` subcommand.

use std::process::ExitCode;

use pi_retry_control_core::commands::list::{SeatStatus, inspect_seats, list_seats};
use pi_retry_control_core::error::{Error, Problem, Result};
use pi_retry_control_core::escape::escape_text;
use pi_retry_control_core::node::env::ProcessEnv;
use pi_retry_control_core::seat::location;
use serde::Serialize;

use crate::job::list::check_unfinished_jobs;
use crate::output::{Color, apply_color, format_timestamp, print_json, print_line, print_table};

const HEADER: [&str; 6] = ["NAME", "UID", "OPERATOR DIR", "LAST USE", "IN USE", "HEALTH"];

#[derive(clap::Args)]
pub struct ListArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SeatJson<'a> {
    name: &'a str,
    uid: &'a str,
    dir: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    operator_dir: Option<&'a str>,
    last_use: String,
    in_use: bool,
    problems: Vec<Problem>,
    healthy: bool,
}

pub fn print_seats(args: &ListArgs) -> Result<ExitCode> {
    let entries = list_seats(&ProcessEnv)?;
    let seats = inspect_seats(&entries, &ProcessEnv);
    if args.json {
        print_json(&seats.iter().map(convert_to_json).collect::<Vec<_>>());
    } else if seats.is_empty() {
        print_line(format_args!(
            "No seats in {}",
            escape_text(location::get_seat_root(&ProcessEnv)?)
        ));
    } else {
        let header = HEADER.map(String::from);
        print_table(&[header].into_iter().chain(seats.iter().map(format_row)).collect::<Vec<_>>());
    }
    if !args.json
        && let Some(warning) = check_unfinished_jobs()
    {
        let Problem { problem, fix, .. } = Problem::from(&warning);
        print_line(format_args!("\n{}; {fix}", apply_color(Color::Yellow, &problem)));
    }
    Ok(ExitCode::SUCCESS)
}

fn convert_to_json<'a>(seat: &'a SeatStatus) -> SeatJson<'a> {
    SeatJson {
        name: &seat.entry.id.name,
        uid: &seat.entry.id.uid,
        dir: &seat.entry.dir,
        operator_dir: seat.operator_dir.as_deref(),
        last_use: format_timestamp(seat.entry.last_use, 3),
        in_use: seat.is_in_use,
        problems: seat.errors.iter().map(Problem::from).collect(),
        healthy: seat.errors.is_empty(),
    }
}

fn format_row(seat: &SeatStatus) -> [String; 6] {
    let codes: Vec<_> = seat.errors.iter().map(Error::get_code).collect();
    let health = match codes.as_slice() {
        [] => apply_color(Color::Green, "ok"),
        codes => apply_color(Color::Red, &codes.join(", ")),
    };
    [
        escape_text(&seat.entry.id.name),
        seat.entry.id.uid.clone(),
        escape_text(seat.operator_dir.as_deref().unwrap_or("unknown")),
        format_timestamp(seat.entry.last_use, 0),
        if seat.is_in_use { "yes" } else { "" }.to_owned(),
        health,
    ]
}
