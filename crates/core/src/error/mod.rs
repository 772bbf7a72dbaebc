//! Every error, with its stable code and its fix.
//!
//! A message names paths, variables and setting keys. It never contains a value from a file.

mod list;
mod problem;
pub mod status;

use std::ffi::OsStr;

pub use list::ErrorList;
use miette::Diagnostic;
pub use problem::Problem;
use rustix::io::Errno;

use crate::escape::Escaped;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The size limit of a file that is read into memory, in bytes.
pub const MAX_FILE_SIZE: usize = 8 << 20;

/// `#[error]` is the problem, `code` is listed in docs/errors.md, and `help` is the fix. Users see
/// the result of [`Error::format_message`].
#[derive(Clone, Debug, PartialEq, thiserror::Error, Diagnostic)]
pub enum Error {
    /// A function received an argument of the wrong type or value.
    #[error("{name} must be {expected}")]
    #[diagnostic(code(ERR_PI_ARGUMENT), help("correct the call"))]
    InvalidArgument { name: Escaped, expected: &'static str },

    /// The command line is invalid.
    #[error("{problem}")]
    #[diagnostic(code(ERR_PI_USAGE), help("{fix}"))]
    Usage { problem: Escaped, fix: String },

    /// A caller passed the option that 0.6.0 removed from `prepareSeat`.
    #[error("prepareSeat no longer takes {name}")]
    #[diagnostic(
        code(ERR_PI_ARGUMENT),
        help("spawn pi-retry-control run --uid UID --job ID -- with Pi's arguments instead")
    )]
    ResumeFailedRemoved { name: Escaped },

    /// The executable cannot find the addon that the gate loads.
    #[error("the native addon \"{path}\" is missing")]
    #[diagnostic(
        code(ERR_PI_ADDON_MISSING),
        help(
            "reinstall pi-retry-control; COTAL_PI_RETRY_CONTROL_ADDON, if set, must be the \
             addon's absolute path"
        )
    )]
    AddonMissing { path: Escaped },

    /// The exported function `name` panicked.
    #[error("{name} hit a bug in pi-retry-control")]
    #[diagnostic(code(ERR_PI_INTERNAL), help("please report it with the text on standard error"))]
    Panic { name: Escaped },

    /// A required environment variable is unset or blank.
    #[error("{name} is not set")]
    #[diagnostic(code(ERR_PI_ENV_UNSET), help("set it to an absolute path"))]
    VariableUnset { name: Escaped },

    /// A variable or an argument is a relative path.
    #[error("{name} is not an absolute path")]
    #[diagnostic(code(ERR_PI_PATH_RELATIVE), help("give a path that starts with /"))]
    RelativePath { name: Escaped },

    /// A variable has a path that Node cannot represent.
    #[error("{name} is not valid UTF-8, so Pi cannot open it")]
    #[diagnostic(code(ERR_PI_ENV_ENCODING), help("point it at a symlink with a UTF-8 name"))]
    VariableNotUtf8 { name: Escaped },

    /// A variable would relocate the sessions of a supervised seat.
    #[error("a managed Pi seat cannot use {name}")]
    #[diagnostic(code(ERR_PI_SESSION_DIR), help("unset it for the seat"))]
    SessionDirVariable { name: Escaped },

    /// The seat name is not one valid path segment.
    #[error("invalid name: {name} {reason}")]
    #[diagnostic(code(ERR_PI_NAME), help("choose another seat name"))]
    InvalidSeatName { name: Escaped, reason: &'static str },

    /// The launch has no lifecycle uid.
    #[error("a managed Pi seat requires {name} for its private Pi agent directory")]
    #[diagnostic(code(ERR_PI_LIFECYCLE_UID), help("pass 26 to 32 characters of a-z and 0-9"))]
    MissingUid { name: Escaped },

    /// The lifecycle uid does not match `^[a-z0-9]{26,32}$`.
    #[error("{name} is not a valid lifecycle token")]
    #[diagnostic(code(ERR_PI_LIFECYCLE_UID), help("pass 26 to 32 characters of a-z and 0-9"))]
    InvalidUid { name: Escaped },

    /// `run` received one of Pi's subcommands, such as `install`.
    #[error("a seat cannot run Pi's {name} command, which manages the operator's own setup")]
    #[diagnostic(code(ERR_PI_FLAG), help("type this instead: {command_line}"))]
    PiSubcommand { name: Escaped, command_line: String },

    /// One of Pi's flags lacks its value.
    #[error("{name} needs a value")]
    #[diagnostic(code(ERR_PI_FLAG), help("give it a directory"))]
    FlagWithoutValue { name: Escaped },

    /// No seat has this name, uid or path.
    #[error("there is no seat \"{name}\" in \"{root}\"")]
    #[diagnostic(code(ERR_PI_NO_SEAT), help("pick one from pi-retry-control list"))]
    SeatNotFound { name: Escaped, root: Escaped },

    /// No executable Pi was found.
    #[error("cannot find a Pi to run at \"{path}\" or on the PATH")]
    #[diagnostic(code(ERR_PI_NOT_FOUND), help("install Pi, or name it with --pi"))]
    PiNotFound { path: Escaped },

    /// The seat's symlinks would point into the seat.
    #[error("the operator's agent dir \"{path}\" is the seat or is inside it")]
    #[diagnostic(
        code(ERR_PI_OPERATOR_IS_SEAT),
        help("point PI_CODING_AGENT_DIR at the operator's own agent dir")
    )]
    OperatorDirInSeat { path: Escaped },

    /// A directory to write in is a symlink, a file or shared with other users.
    #[error("refusing to write under \"{path}\": it is {reason}")]
    #[diagnostic(
        code(ERR_PI_UNSAFE_PATH),
        help("put a private directory there, or choose another location")
    )]
    UnsafeDirectory { path: Escaped, reason: &'static str },

    /// A path that must be a regular file has another type.
    #[error("refusing to {operation} \"{path}\": it is {reason}")]
    #[diagnostic(code(ERR_PI_UNSAFE_PATH), help("remove it, or put a regular file there"))]
    UnsafeFile { path: Escaped, operation: &'static str, reason: &'static str },

    /// Another process removed a directory between `mkdirat` and `openat`.
    #[error("cannot open \"{path}\": it was removed as it was being created")]
    #[diagnostic(code(ERR_PI_IO), help("try again"))]
    RemovedDuringCreation { path: Escaped },

    /// A directory needs mode 0700, and another user owns it.
    #[error("cannot make \"{path}\" private: it belongs to another user")]
    #[diagnostic(code(ERR_PI_IO), help("give it to this user, or choose another location"))]
    NotOwner { path: Escaped },

    /// A system call failed. [`Error::from_errno`] selects `fix`.
    #[error("cannot {operation} \"{path}\": {errno}")]
    #[diagnostic(code(ERR_PI_IO), help("{fix}"))]
    Io { path: Escaped, operation: &'static str, errno: Errno, fix: String },

    /// The operator's `sessions` directory cannot be created.
    #[error("cannot keep sessions in \"{path}\": it is not a directory, and cannot be made one")]
    #[diagnostic(code(ERR_PI_IO), help("create it, and let this user write to it"))]
    SessionsDirUnavailable { path: Escaped },

    /// `execve` failed.
    #[error("cannot run \"{path}\": {cause}")]
    #[diagnostic(code(ERR_PI_IO), help("repair that program, or name another with --pi"))]
    ExecFailed { path: Escaped, cause: String },

    /// A file or directory has the name of a required symlink.
    #[error(
        "\"{path}\" must be a link to the operator's agent dir, but is a real file or directory"
    )]
    #[diagnostic(code(ERR_PI_LINK_BLOCKED), help("move it out of the seat"))]
    LinkBlocked { path: Escaped },

    /// Pi's settings lock was not released before the timeout.
    #[error(
        "the lock \"{path}\" was not released in time, and Pi ignores settings that it cannot \
         lock"
    )]
    #[diagnostic(code(ERR_PI_LOCK), help("launch again, or remove the lock if no Pi is using it"))]
    SettingsLockTimeout { path: Escaped },

    /// The pool's lock was not released before the timeout.
    #[error("the lock \"{path}\" was not released in time by another run")]
    #[diagnostic(code(ERR_PI_LOCK), help("try again, or resume or end that run if it is stopped"))]
    PoolLockTimeout { path: Escaped },

    /// Pi's settings lock cannot be removed with `rmdir`.
    #[error(
        "the lock \"{path}\" is {reason}, so Pi can never take it and would ignore its settings"
    )]
    #[diagnostic(code(ERR_PI_LOCK), help("remove it"))]
    InvalidSettingsLock { path: Escaped, reason: &'static str },

    /// The seat has no settings file.
    #[error("\"{path}\" is missing, which turns Pi's retry on")]
    #[diagnostic(code(ERR_PI_SETTINGS_MISSING), help("launch the seat again to restore it"))]
    SettingsMissing { path: Escaped },

    /// A file is larger than [`MAX_FILE_SIZE`].
    #[error("\"{path}\" is past the 8 MiB limit for settings, or would be in the seat")]
    #[diagnostic(code(ERR_PI_LIMIT), help("make it smaller"))]
    FileTooLarge { path: Escaped },

    /// The settings reference too many top-level names.
    #[error("the entries in \"{path}\" need more than {limit} links")]
    #[diagnostic(code(ERR_PI_LIMIT), help("group the files under fewer top-level directories"))]
    TooManyLinks { path: Escaped, limit: usize },

    /// A settings file is not one JSON object.
    #[error("\"{path}\" {reason}")]
    #[diagnostic(
        code(ERR_PI_SETTINGS_SYNTAX),
        help("make it one plain JSON object, saved as UTF-8")
    )]
    SettingsSyntax { path: Escaped, reason: String },

    /// The seat's settings start with U+FEFF, which the pinned Pi cannot parse.
    #[error("\"{path}\" starts with a byte order mark, so Pi may ignore it and retry")]
    #[diagnostic(code(ERR_PI_SETTINGS_BOM), help("launch the seat again, which removes the mark"))]
    SettingsByteOrderMark { path: Escaped },

    /// Pi's migration would copy these credentials into the seat.
    #[error("\"{path}\" contains legacy credentials ({format})")]
    #[diagnostic(
        code(ERR_PI_LEGACY_CREDENTIALS),
        help("run pi once to migrate them into auth.json, or remove them if it already has them")
    )]
    LegacyCredentials { path: Escaped, format: &'static str },

    /// Creating `prompts/` would block Pi's migration of `commands/`.
    #[error("\"{path}\" has not been renamed to prompts/ yet")]
    #[diagnostic(code(ERR_PI_LEGACY_COMMANDS), help("run pi once to migrate it"))]
    LegacyCommands { path: Escaped },

    /// A settings file would relocate the sessions of a supervised seat.
    #[error("\"{path}\" sets sessionDir, which a managed Pi seat cannot use")]
    #[diagnostic(code(ERR_PI_SESSION_DIR), help("remove that key"))]
    SessionDirSetting { path: Escaped },

    /// An entry such as `x/../../e.ts` leaves the agent dir after its first segment.
    #[error("{entry} in \"{path}\" escapes the agent dir partway through")]
    #[diagnostic(
        code(ERR_PI_ENTRY),
        help("write it as an absolute path, or with every ../ at its start")
    )]
    EntryEscapesAgentDir { path: Escaped, entry: String },

    /// A glob cannot be rewritten to select the same files from the seat.
    #[error(
        "{entry} in \"{path}\" has a pattern that might match the path of the agent dir itself, \
         so it could select other files in a seat"
    )]
    #[diagnostic(
        code(ERR_PI_ENTRY),
        help(
            "write it relative to the agent dir (extensions/old/**), or name its directories \
              without wildcards"
        )
    )]
    UnportablePattern { path: Escaped, entry: String },

    /// A package is an ancestor of the agent dir, and the settings have patterns.
    #[error(
        "{entry} in \"{path}\" is a package that may list files inside the agent dir, where a \
         seat could not apply the same patterns to them"
    )]
    #[diagnostic(
        code(ERR_PI_ENTRY),
        help("list those files in the settings instead of in its package.json, or move them")
    )]
    PackageContainsAgentDir { path: Escaped, entry: String },

    /// A pattern is longer than minimatch accepts.
    #[error("{entry} in \"{path}\" has a pattern past Pi's own limit of 65,536 characters")]
    #[diagnostic(code(ERR_PI_LIMIT), help("make it shorter"))]
    PatternTooLong { path: Escaped, entry: String },

    /// Node's `fileURLToPath` would throw on an entry.
    #[error("{entry} in \"{path}\" is a malformed file: URL")]
    #[diagnostic(code(ERR_PI_ENTRY), help("write it as an absolute path"))]
    MalformedFileUrl { path: Escaped, entry: String },

    /// The seat's settings leave retry on.
    #[error("\"{path}\" does not set retry.enabled to false")]
    #[diagnostic(code(ERR_PI_RETRY_ON), help("launch the seat again, which restores it"))]
    SeatRetryEnabled { path: Escaped },

    /// The project's settings turn retry on.
    #[error("\"{path}\" overrides the seat's retry.enabled")]
    #[diagnostic(
        code(ERR_PI_RETRY_ON),
        help(
            "remove retry from that file, or make it an object whose enabled is false or \
              absent{other_fix}"
        )
    )]
    ProjectRetryEnabled { path: Escaped, other_fix: &'static str },

    /// The Pi release is not accepted.
    #[error("the Pi version is {version}, and a managed seat needs {expected}")]
    #[diagnostic(
        code(ERR_PI_VERSION),
        help("install such a release of @earendil-works/pi-coding-agent")
    )]
    UnsupportedPiVersion { version: Escaped, expected: String },

    /// Pi runs on a Node release that this package does not support.
    #[error("Pi runs on Node {version}, and a managed seat needs Node 26 or later")]
    #[diagnostic(
        code(ERR_PI_NODE_VERSION),
        help("put Node 26 first on the PATH that Pi starts with")
    )]
    UnsupportedNodeVersion { version: Escaped },

    /// A Pi release failed checks of the release test.
    #[error("Pi {version} at \"{path}\" fails the test of {failures}")]
    #[diagnostic(
        code(ERR_PI_VERIFY),
        help("install another release of Pi, or update pi-retry-control")
    )]
    ReleaseTestFailed { path: Escaped, version: Escaped, failures: String },

    /// Pi did not exit before the timeout of the release test.
    #[error("the test of Pi {version} at \"{path}\" timed out after {seconds} s")]
    #[diagnostic(
        code(ERR_PI_VERIFY_TIMEOUT),
        help("start again, or run pi-retry-control verify when the machine is less busy")
    )]
    ReleaseTestTimeout { path: Escaped, version: Escaped, seconds: u64 },

    /// The release test could not create its files, its socket or its processes.
    #[error("the test of Pi {version} could not run: {cause}")]
    #[diagnostic(code(ERR_PI_VERIFY), help("check that TMPDIR is writable, and start again"))]
    ReleaseTestSetup { version: Escaped, cause: Escaped },

    /// `verify` could not write the record of a pass.
    #[error("Pi {version} passed, but that could not be recorded: {cause}")]
    #[diagnostic(code(ERR_PI_VERIFY), help("{fix}, then run pi-retry-control verify again"))]
    PassNotRecorded { version: Escaped, cause: String, fix: String },

    /// A host embeds a copy of Pi that has no command-line entry.
    #[error("Pi {version} is untested, and \"{path}\" has no pi command to test")]
    #[diagnostic(
        code(ERR_PI_VERIFY),
        help("run pi-retry-control verify --pi with an installed copy of that release")
    )]
    PiCommandMissing { path: Escaped, version: Escaped },

    /// `verify` could not identify the Pi that a program starts.
    #[error("\"{path}\" {cause}")]
    #[diagnostic(code(ERR_PI_VERIFY), help("give the path of Pi with --pi"))]
    TestTargetUnknown { path: Escaped, cause: Escaped },

    /// A wrapper does not pass the seat's variables to Pi.
    #[error("\"{path}\" changes or drops {variables}, so Pi would not be in the seat")]
    #[diagnostic(
        code(ERR_PI_AGENT_DIR),
        help("make it pass on PI_CODING_AGENT_DIR and every COTAL_PI_ variable, or {hint}")
    )]
    WrapperChangesVariables { path: Escaped, variables: String, hint: String },

    /// A wrapper exited without starting Pi.
    #[error("\"{path}\" did not start a Pi, and ended with {cause}")]
    #[diagnostic(code(ERR_PI_NOT_FOUND), help("repair that program"))]
    WrapperFailed { path: Escaped, cause: Escaped },

    /// The wrapper probe could not create its agent dir under `path`.
    #[error("cannot create a temporary agent dir in \"{path}\" to probe a wrapper: {cause}")]
    #[diagnostic(code(ERR_PI_IO), help("set TMPDIR to a directory that this user can write to"))]
    WrapperProbeSetup { path: Escaped, cause: Escaped },

    /// The host embeds Pi, so it can replace the settings in memory.
    #[error("{name} is not \"true\", so this host is not the Pi CLI")]
    #[diagnostic(code(ERR_PI_HOST), help("start the seat with the pi command"))]
    HostNotCli { name: Escaped },

    /// Pi's agent dir is not the seat.
    #[error("{name} differs from {seat_variable}, so Pi is not reading the seat's settings")]
    #[diagnostic(
        code(ERR_PI_AGENT_DIR),
        help(
            "set both to the seat dir; if a wrapper changes one, pi-retry-control doctor prints \
              the fix"
        )
    )]
    AgentDirMismatch { name: Escaped, seat_variable: &'static str },

    /// A supervised seat is in RPC mode.
    #[error("a managed Pi seat cannot use {name}, whose client can turn retry on")]
    #[diagnostic(code(ERR_PI_HOST), help("use interactive, print or JSON mode"))]
    RpcMode { name: Escaped },

    /// The session dir of a supervised seat is not Pi's default.
    #[error("the session dir is \"{path}\" instead of \"{expected}\"")]
    #[diagnostic(
        code(ERR_PI_SESSION_DIR),
        help("drop --session-dir and --no-session, and open a session by its id or with --fork")
    )]
    SessionDirMismatch { path: Escaped, expected: Escaped },

    /// The session file of a supervised seat is not under the seat's `sessions` symlink.
    #[error("the session dir is not under \"{sessions_dir}\": the session is at \"{path}\"")]
    #[diagnostic(
        code(ERR_PI_SESSION_DIR),
        help("drop --session-dir and --no-session, and open such a session with --fork")
    )]
    SessionOutsideSeat { path: Escaped, sessions_dir: Escaped },

    /// `option` enables a job, and Pi's flags do not select the same session in every attempt.
    #[error("{option} requires a session that every attempt opens")]
    #[diagnostic(
        code(ERR_PI_USAGE),
        help(
            "use --job, or one of --session-id and --session, and none of -c, -r, --no-session and --fork"
        )
    )]
    JobSessionRequired { option: Escaped },

    /// `option` is the job's session id, and Pi's flags name a session too.
    #[error("{option} selects the session, so Pi's arguments cannot name a session")]
    #[diagnostic(code(ERR_PI_USAGE), help("remove --session-id and --session"))]
    JobSessionConflict { option: Escaped },

    /// `option` enables a job, and Pi's flags select RPC mode.
    #[error("{option} requires print or JSON mode")]
    #[diagnostic(code(ERR_PI_USAGE), help("remove --mode rpc"))]
    JobInRpcMode { option: Escaped },

    /// A job's `id` is empty, too long or has a control character.
    #[error("\"{id}\" is not a valid job id")]
    #[diagnostic(code(ERR_PI_USAGE), help("use 1 to 200 bytes, without control characters"))]
    InvalidJobId { id: Escaped },

    /// Pi would offer to fork the session, so that each attempt would have a different one.
    #[error("the session \"{id}\" belongs to the project \"{cwd}\"")]
    #[diagnostic(code(ERR_PI_USAGE), help("run the command in that directory, or use another id"))]
    JobSessionInOtherProject { id: Escaped, cwd: Escaped },

    /// Pi has an `input` event that the job's command did not plan.
    #[error("Pi sent a prompt that is not the next one of the job \"{id}\"")]
    #[diagnostic(
        code(ERR_PI_USAGE),
        help("load the extension of each repeated command, and let no wrapper add a prompt")
    )]
    JobPromptUnexpected { id: Escaped },

    /// An attempt's prompts, standard input, `@file` arguments or agent dir are not those of the job.
    #[error("{difference} of the job \"{id}\"")]
    #[diagnostic(
        code(ERR_PI_OTHER_PROMPTS),
        help("run `{resume_command}` to use the job's own, or `{abandon_command}` to free its id")
    )]
    JobInputMismatch {
        id: Escaped,
        difference: Escaped,
        resume_command: String,
        abandon_command: String,
    },

    /// The same for a job whose command line was not recorded.
    #[error("the prompts are not those of the unfinished turn in the session \"{id}\"")]
    #[diagnostic(
        code(ERR_PI_OTHER_PROMPTS),
        help("repeat the earlier command's prompts to finish it, or give a new job a new id")
    )]
    JobPromptsUnrecorded { id: Escaped },

    /// An attempt would skip extensions' commands that started no turn.
    #[error("an earlier attempt of the job \"{id}\" ran {names}, whose effect a new Pi may lack")]
    #[diagnostic(
        code(ERR_PI_EARLIER_COMMANDS),
        help(
            "add --earlier-commands repeat if that changed only Pi's memory, or \
             --earlier-commands skip if it must not run twice"
        )
    )]
    JobEarlierCommands { id: Escaped, names: Escaped },

    /// `resume` cannot give Pi the configuration of the job's last attempt.
    #[error("resume cannot restore the configuration of the job \"{id}\": {problem}")]
    #[diagnostic(code(ERR_PI_JOB_CONFIGURATION), help("{fix}, which continues the job"))]
    JobNotResumable { id: Escaped, problem: Escaped, fix: String },

    /// Another process has the job's lock.
    #[error("another attempt of the job \"{id}\" is running")]
    #[diagnostic(
        code(ERR_PI_JOB_BUSY),
        help("wait until it has ended, or give a new job a new id")
    )]
    JobBusy { id: Escaped },

    /// A tool has outlived the attempt that started it.
    #[error("a tool of the job \"{id}\" is still running, as process {pid}")]
    #[diagnostic(
        code(ERR_PI_TOOL_RUNNING),
        help("wait until it has ended or kill it, then run the command again")
    )]
    JobToolRunning { id: Escaped, pid: u32 },

    /// The job's session does not match its record.
    #[error("the job \"{id}\" cannot continue, because {problem}")]
    #[diagnostic(
        code(ERR_PI_JOB_RECORD),
        help("give a new job a new id, or run `{abandon_command}`")
    )]
    JobSessionMismatch { id: Escaped, problem: &'static str, abandon_command: String },

    /// `path` is the job's record or its input, and cannot be parsed.
    #[error("the job's file \"{path}\" is missing, is damaged, or is from a later release")]
    #[diagnostic(
        code(ERR_PI_JOB_RECORD),
        help(
            "repair it or update pi-retry-control, or remove \"{record_path}\" to forget the job"
        )
    )]
    JobRecordInvalid { path: Escaped, record_path: Escaped },

    /// Pi would exit with status 0 although a prompt has no answer.
    #[error("Pi did not answer every prompt of the job \"{id}\"")]
    #[diagnostic(
        code(ERR_PI_JOB_UNFINISHED),
        help("run the job again, without any extension that handles its prompt or ends Pi")
    )]
    JobUnfinished { id: Escaped },

    /// No job has `id`.
    #[error("there is no job \"{id}\"")]
    #[diagnostic(code(ERR_PI_JOB_NOT_FOUND), help("run `pi-retry-control jobs --all` for the ids"))]
    JobNotFound { id: Escaped },

    /// The jobs with `id` are not in `cwd`.
    #[error("the job \"{id}\" is not in \"{cwd}\"")]
    #[diagnostic(
        code(ERR_PI_JOB_NOT_FOUND),
        help("pass --cwd with its directory, which `pi-retry-control jobs --all` shows")
    )]
    JobInOtherDirectory { id: Escaped, cwd: Escaped },

    /// Several jobs have `id`, and the current directory does not select one.
    #[error("{job_count} jobs have the id \"{id}\"")]
    #[diagnostic(
        code(ERR_PI_JOB_AMBIGUOUS),
        help("pass --cwd with the job's directory, which `pi-retry-control jobs --all` shows")
    )]
    JobAmbiguous { id: Escaped, job_count: usize },
}

impl Error {
    /// The error of a system call that performs `operation` on `path`.
    #[cold]
    pub fn from_errno(path: impl AsRef<OsStr>, operation: &'static str, errno: Errno) -> Self {
        let fix = match errno {
            Errno::ACCESS | Errno::PERM => "give this user access to it",
            Errno::NOSPC | Errno::DQUOT => "free some space",
            Errno::ROFS => "use a writable filesystem",
            Errno::NOLCK => "use a filesystem that has flock",
            Errno::NAMETOOLONG => "use a shorter name",
            Errno::MFILE | Errno::NFILE => "raise the limit on open files",
            _ => "repair that path and try again",
        };
        Self::Io { path: path.into(), operation, errno, fix: fix.to_owned() }
    }

    /// Returns `pi connector: <problem>; <fix>`.
    pub fn format_message(&self) -> String {
        let Problem { problem, fix, .. } = self.into();
        format!("pi connector: {problem}; {fix}")
    }

    pub fn get_code(&self) -> String {
        Problem::from(self).code
    }

    /// Returns the exit status, if it is the same for every command.
    pub fn get_exit_status(&self) -> Option<u8> {
        status::get_status_for_code(&self.get_code())
    }

    pub fn get_errno(&self) -> Option<Errno> {
        match self {
            Self::Io { errno, .. } => Some(*errno),
            _ => None,
        }
    }

    /// Returns true for `EACCES`, `EPERM` and `EROFS`.
    pub fn is_write_denied(&self) -> bool {
        matches!(self.get_errno(), Some(Errno::ACCESS | Errno::PERM | Errno::ROFS))
    }

    /// Returns true if a file was read and is not a JSON object, as while Pi is saving it.
    pub fn is_syntax_error(&self) -> bool {
        matches!(self, Self::SettingsSyntax { .. })
    }

    /// Returns the path, variable, argument or version that caused the error.
    fn get_origin(&self) -> &Escaped {
        match self {
            Self::InvalidArgument { name, .. }
            | Self::Panic { name }
            | Self::ResumeFailedRemoved { name }
            | Self::VariableUnset { name }
            | Self::RelativePath { name }
            | Self::VariableNotUtf8 { name }
            | Self::SessionDirVariable { name }
            | Self::InvalidSeatName { name, .. }
            | Self::MissingUid { name }
            | Self::InvalidUid { name }
            | Self::PiSubcommand { name, .. }
            | Self::FlagWithoutValue { name }
            | Self::SeatNotFound { name, .. }
            | Self::HostNotCli { name }
            | Self::AgentDirMismatch { name, .. }
            | Self::RpcMode { name } => name,
            Self::Usage { problem, .. } => problem,
            Self::JobSessionRequired { option }
            | Self::JobSessionConflict { option }
            | Self::JobInRpcMode { option } => option,
            Self::InvalidJobId { id }
            | Self::JobPromptUnexpected { id }
            | Self::JobPromptsUnrecorded { id }
            | Self::JobEarlierCommands { id, .. }
            | Self::JobNotResumable { id, .. }
            | Self::JobToolRunning { id, .. }
            | Self::JobInOtherDirectory { id, .. }
            | Self::JobBusy { id }
            | Self::JobUnfinished { id }
            | Self::JobNotFound { id }
            | Self::JobSessionInOtherProject { id, .. }
            | Self::JobInputMismatch { id, .. }
            | Self::JobSessionMismatch { id, .. }
            | Self::JobAmbiguous { id, .. } => id,
            Self::PiNotFound { path }
            | Self::AddonMissing { path }
            | Self::ReleaseTestFailed { path, .. }
            | Self::ReleaseTestTimeout { path, .. }
            | Self::PiCommandMissing { path, .. }
            | Self::TestTargetUnknown { path, .. }
            | Self::WrapperChangesVariables { path, .. }
            | Self::WrapperFailed { path, .. }
            | Self::WrapperProbeSetup { path, .. }
            | Self::OperatorDirInSeat { path }
            | Self::UnsafeDirectory { path, .. }
            | Self::UnsafeFile { path, .. }
            | Self::RemovedDuringCreation { path }
            | Self::NotOwner { path }
            | Self::Io { path, .. }
            | Self::SessionsDirUnavailable { path }
            | Self::ExecFailed { path, .. }
            | Self::LinkBlocked { path }
            | Self::SettingsLockTimeout { path }
            | Self::PoolLockTimeout { path }
            | Self::InvalidSettingsLock { path, .. }
            | Self::SettingsMissing { path }
            | Self::JobRecordInvalid { path, .. }
            | Self::FileTooLarge { path }
            | Self::TooManyLinks { path, .. }
            | Self::SettingsSyntax { path, .. }
            | Self::SettingsByteOrderMark { path }
            | Self::LegacyCredentials { path, .. }
            | Self::LegacyCommands { path }
            | Self::SessionDirSetting { path }
            | Self::EntryEscapesAgentDir { path, .. }
            | Self::UnportablePattern { path, .. }
            | Self::PackageContainsAgentDir { path, .. }
            | Self::PatternTooLong { path, .. }
            | Self::MalformedFileUrl { path, .. }
            | Self::SeatRetryEnabled { path }
            | Self::ProjectRetryEnabled { path, .. }
            | Self::SessionDirMismatch { path, .. }
            | Self::SessionOutsideSeat { path, .. } => path,
            Self::UnsupportedPiVersion { version, .. }
            | Self::ReleaseTestSetup { version, .. }
            | Self::PassNotRecorded { version, .. }
            | Self::UnsupportedNodeVersion { version } => version,
        }
    }
}

impl From<&Error> for Problem {
    fn from(error: &Error) -> Self {
        Self::new(error, error.get_origin())
    }
}
