//! Conditions that do not fail a launch: the notes of `doctor`, and the reports of a migration.

use miette::Diagnostic;

use crate::error::{Error, Problem};
use crate::escape::Escaped;

/// The attributes have the same meaning as on [`crate::error::Error`].
#[derive(Clone, Debug, PartialEq, thiserror::Error, Diagnostic)]
pub enum Warning {
    /// The Pi release is not listed, and has no recorded test result.
    #[error("\"{path}\" is Pi {version}, which has yet to be tested here")]
    #[diagnostic(
        code(UNTESTED_RELEASE),
        help("run pi-retry-control verify, or let the next launch do it")
    )]
    UntestedRelease { path: Escaped, version: Escaped },

    /// Jobs are unfinished. `path` is the directory of the one that was updated last.
    #[error(
        "{job_count} {} unfinished, most recently in \"{path}\"",
        if *.job_count == 1 { "job is" } else { "jobs are" }
    )]
    #[diagnostic(code(UNFINISHED_JOBS), help("run pi-retry-control jobs, then resume or abandon"))]
    UnfinishedJobs { path: Escaped, job_count: usize },

    /// An entry in the seat has the same name as one of the operator's.
    #[error("\"{path}\" is the seat's own, and hides \"{operator_path}\"")]
    #[diagnostic(
        code(HIDDEN_ENTRY),
        help("move it out of the seat, and the next launch links the operator's")
    )]
    HiddenEntry { path: Escaped, operator_path: Escaped },

    /// A launch has moved entries from pooled seats to the operator's dir at `path`.
    #[error(
        "moved what extensions had stored in pooled seats to \"{path}\" (entries: {entry_count})"
    )]
    #[diagnostic(code(MIGRATED), help("{fix}"))]
    EntriesMigrated { path: Escaped, entry_count: usize, fix: String },

    /// A run of 0.3.0 or 0.4.0 has the pooled seat at `path` locked.
    #[error(
        "a run of an older release is using \"{path}\", so this run does not see what extensions \
         have stored in pooled seats"
    )]
    #[diagnostic(code(MIGRATION_PENDING), help("let that run end, and the next run moves it"))]
    MigrationDeferred { path: Escaped },

    /// A system call of a migration failed.
    #[error("an entry stays in its pooled seat, where extensions do not see it: {problem}")]
    #[diagnostic(code(MIGRATION_PENDING), help("{fix}"))]
    MigrationFailed { path: Escaped, problem: String, fix: String },

    /// The seat's settings differ from the operator's.
    #[error("\"{path}\" differs from the operator's in {keys}")]
    #[diagnostic(
        code(OTHER_SETTINGS),
        help("to take the operator's settings again, remove that file while the seat is stopped")
    )]
    SettingsDiffer { path: Escaped, keys: String },

    /// pi-subagents rejects a symlinked `agent-memory`.
    #[error(
        "\"{path}\" is a link in a seat, so pi-subagents gives its agents no user memory there"
    )]
    #[diagnostic(
        code(AGENT_MEMORY),
        help(
            "use scope: project in the agent's file, and move its notes to .pi/agent-memory in \
              the project"
        )
    )]
    AgentMemoryLinked { path: Escaped },

    /// Pi before 1.5.0 would install a package through the seat's `npm` symlink.
    #[error(
        "\"{path}\" gets stray keys if a seat installs the packages that are listed and missing"
    )]
    #[diagnostic(
        code(NPM_LOCK),
        help("start the operator's own Pi once first, or use Pi 1.5.0 or later")
    )]
    PendingInstall { path: Escaped },

    /// Such an install has already rewritten `npm/package-lock.json`.
    #[error(
        "\"{path}\" has stray keys from an install in a seat, so it no longer pins any version"
    )]
    #[diagnostic(
        code(NPM_LOCK),
        help(
            "delete it and node_modules/.package-lock.json beside it, run npm install \
              --legacy-peer-deps there, and install packages with the operator's own Pi"
        )
    )]
    StrayLockfileKeys { path: Escaped },

    /// pi-permission-system classifies the operator's skills as external.
    #[error(
        "\"{path}\" makes the operator's own skills an external directory when a seat reads them"
    )]
    #[diagnostic(
        code(PERMISSION_SYSTEM),
        help("add \"piInfrastructureReadPaths\": [\"{operator_dir}\"] to that file")
    )]
    PermissionSystem { path: Escaped, operator_dir: String },

    /// Pi before 0.83.0 loads a context file through both of its paths.
    #[error(
        "\"{path}\" is in a seat's prompt twice, because the current directory is in the agent \
         dir"
    )]
    #[diagnostic(
        code(CONTEXT_TWICE),
        help("start from another directory, or use Pi 0.83.0 or later")
    )]
    DuplicateContextFile { path: Escaped },
}

impl Warning {
    pub fn from_migration_error(error: &Error) -> Self {
        let Problem { file, problem, fix, .. } = error.into();
        Self::MigrationFailed { path: file.into(), problem, fix }
    }
}

impl From<&Warning> for Problem {
    fn from(warning: &Warning) -> Self {
        let path = match warning {
            Warning::UntestedRelease { path, .. }
            | Warning::UnfinishedJobs { path, .. }
            | Warning::HiddenEntry { path, .. }
            | Warning::EntriesMigrated { path, .. }
            | Warning::MigrationDeferred { path }
            | Warning::MigrationFailed { path, .. }
            | Warning::SettingsDiffer { path, .. }
            | Warning::AgentMemoryLinked { path }
            | Warning::PendingInstall { path }
            | Warning::StrayLockfileKeys { path }
            | Warning::PermissionSystem { path, .. }
            | Warning::DuplicateContextFile { path } => path,
        };
        Self::new(warning, path)
    }
}
