//! The `pi-retry-control` executable: argument parsing, output and `exec`.

mod addon;
mod doctor;
mod job;
mod launch;
mod list;
mod output;
mod run;
mod startup;
mod usage;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;
use pi_retry_control_core::error::{Result, status};

/// Run the Pi coding agent in a seat, where it never retries on its own.
///
/// A seat is an agent dir with a copy of your settings, retry turned off, and symlinks to the rest.
#[derive(Parser)]
#[command(
    name = "pi-retry-control",
    args_override_self = true,
    after_help = "Exit status: 0 on success, 1 on an error, 2 on a usage error. See also run --help."
)]
struct Cli {
    /// Print the version
    #[arg(short, long, exclusive = true)]
    version: bool,

    #[command(subcommand)]
    subcommand: Option<Subcommand>,
}

#[derive(clap::Subcommand)]
enum Subcommand {
    /// Start Pi in a seat. Use it in place of pi in a script
    Run(run::RunArgs),
    /// List the unfinished jobs of every project
    Jobs(job::list::JobsArgs),
    /// Print a job's state, last answer and usage
    Show(job::show::ShowArgs),
    /// Continue a job, with its recorded directory, input and configuration
    #[command(after_help = run::EXIT_STATUS_HELP)]
    Resume(job::commands::ResumeArgs),
    /// Forget jobs of this directory and free their ids. Their sessions are kept
    Abandon(job::commands::AbandonArgs),
    /// Report every problem that would keep Pi from starting in a seat from this directory
    Doctor(doctor::DoctorArgs),
    /// List the seats, most recently used first
    List(list::ListArgs),
    /// Test that a Pi release does not retry in a seat, and record a pass
    Verify(verify::VerifyArgs),
    /// Print a shell completion script
    Completions { shell: Shell },
}

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args_os().collect();
    let is_subcommand = |name| args.get(1).is_some_and(|subcommand| subcommand == name);
    let is_run = is_subcommand("run");
    let result = usage::parse_args(&args, is_run).and_then(run_subcommand);
    result.unwrap_or_else(|error| {
        let starts_pi = is_run || is_subcommand("resume");
        output::log_error(&error, starts_pi);
        let default_status = if starts_pi { status::CONFIG } else { status::FAILURE };
        error.get_exit_status().unwrap_or(default_status).into()
    })
}

fn run_subcommand(cli: Cli) -> Result<ExitCode> {
    match cli.subcommand {
        _ if cli.version => output::print_line(env!("CARGO_PKG_VERSION")),
        Some(Subcommand::Run(args)) => return run::run_pi(args),
        Some(Subcommand::Jobs(args)) => return job::list::print_jobs(&args),
        Some(Subcommand::Resume(args)) => return job::commands::resume_job(&args),
        Some(Subcommand::Abandon(args)) => return Ok(job::commands::abandon_jobs(&args)),
        Some(Subcommand::Show(args)) => return job::show::show_job(&args),
        Some(Subcommand::Doctor(args)) => return doctor::print_diagnosis(&args),
        Some(Subcommand::List(args)) => return list::print_seats(&args),
        Some(Subcommand::Verify(args)) => return verify::verify_release(&args),
        Some(Subcommand::Completions { shell }) => print_completions(shell),
        None => return Err(usage::create_usage_error("a command is required", None)),
    }
    Ok(ExitCode::SUCCESS)
}

fn print_completions(shell: Shell) {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), env!("CARGO_BIN_NAME"), &mut script);
    // For a name with hyphens, clap_complete 4.6 gives Bash `case` labels that never match.
    let script = String::from_utf8_lossy(&script)
        .replace("pi__subcmd__retry__subcmd__control", "pi__retry__control");
    output::print_line(script.trim_end());
}
