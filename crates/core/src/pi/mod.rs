//! Pi's constants and rules. Each names the code that it mirrors; `npm run contract` checks them.

pub mod arguments;
pub mod lock;
pub mod migrations;
pub mod packages;
pub mod program;
pub mod session;

use crate::fs::read;
use crate::node::file_url;
use crate::node::path::AbsolutePath;

pub const PACKAGE: &str = "@earendil-works/pi-coding-agent";
pub const VERSION: &str = "0.79.10";

/// `getAgentDir`, relative to the home directory.
pub const DEFAULT_AGENT_DIR: &str = ".pi/agent";

/// `FileSettingsStorage`.
pub const SETTINGS: &str = "settings.json";
pub const PROJECT_SETTINGS: &str = ".pi/settings.json";
pub const LOCK: &str = "settings.json.lock";

pub const SESSIONS: &str = "sessions";

/// Files in the agent dir that Pi reads, or creates on first use.
pub const FILES: [&str; 6] =
    ["auth.json", "models.json", "trust.json", "keybindings.json", "SYSTEM.md", "APPEND_SYSTEM.md"];

/// `loadContextFileFromDir`.
pub const CONTEXT_FILES: [&str; 4] = ["AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD"];

/// Directories in the agent dir that Pi reads, or creates on first use.
pub const DIRS: [&str; 10] =
    [SESSIONS, "extensions", "skills", "prompts", "themes", "tools", "bin", "npm", "git", "tmp"];

/// Files that releases after [`VERSION`] create on first use. They can contain credentials.
pub const LATER_FILES: [&str; 3] = ["mcp.json", "mcp-auth.json", "models-store.json"];

/// `migrateAuthToAuthJson` copies this file's credentials, then renames it.
pub const LEGACY_OAUTH: &str = "oauth.json";
/// `migrateCommandsToPrompts` renames the first to the second, unless the second exists.
pub const LEGACY_COMMANDS: &str = "commands";
pub const PROMPTS: &str = "prompts";

/// The settings that `DefaultPackageManager.resolve` reads as lists of paths and patterns.
#[derive(Clone, Copy, PartialEq)]
pub enum List {
    Packages,
    Extensions,
    Skills,
    Prompts,
    Themes,
}

impl List {
    pub const ALL: [Self; 5] =
        [Self::Packages, Self::Extensions, Self::Skills, Self::Prompts, Self::Themes];

    pub const fn get_key(self) -> &'static str {
        ["packages", "extensions", "skills", "prompts", "themes"][self as usize]
    }
}

/// A package written as an object: its source, then its filters.
pub const PACKAGE_KEYS: [&str; 5] = ["source", "extensions", "skills", "prompts", "themes"];

/// The directories between the agent dir and a package that Pi installed.
pub const PACKAGE_DIRS: [&str; 3] = ["npm", "node_modules", "git"];

/// The negation of `isLocalPath`, and the `builtin:` extensions of later releases.
pub fn is_non_local_source(entry: &str) -> bool {
    let schemes = ["npm:", "git:", "github:", "http:", "https:", "ssh:", "builtin:"];
    schemes.iter().any(|scheme| entry.starts_with(scheme))
}

/// minimatch's `assertValidPattern`.
pub const MAX_PATTERN_LENGTH: usize = 64 << 10;

/// `isOverridePattern`: exclude by glob, include by exact path, exclude by exact path.
pub const PATTERN_PREFIXES: [char; 3] = ['!', '+', '-'];

/// `isPattern`.
pub fn is_pattern(entry: &str) -> bool {
    entry.starts_with(PATTERN_PREFIXES) || has_wildcard(entry)
}

/// `hasGlobPattern`.
pub fn has_wildcard(entry: &str) -> bool {
    memchr::memchr2(b'*', b'?', entry.as_bytes()).is_some()
}

/// Returns the path after `~`, if `normalizePath` would expand it.
pub fn strip_tilde(path: &str) -> Option<&str> {
    let rest = path.strip_prefix('~')?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}

/// Mirrors `normalizePath`. Returns `None` unless `path` is a valid `file:` URL, or starts with `~`
/// and `home` is known.
pub fn expand_path(path: &str, home: Option<&AbsolutePath>) -> Option<String> {
    match strip_tilde(path) {
        Some(rest) => Some(home?.join(rest).into()),
        None => file_url::to_path(path.strip_prefix(file_url::SCHEME)?),
    }
}

/// `getDefaultSessionDirPath`.
pub fn get_default_session_dir(agent_dir: &AbsolutePath, cwd: &AbsolutePath) -> String {
    [agent_dir.as_prefix(), "/sessions/-", &cwd.replace(['/', '\\', ':'], "-"), "--"].concat()
}

/// Mirrors `findNearestTrustEntry`. Returns true if `trust.json` rejects the current directory.
pub fn is_cwd_untrusted(agent_dir: &AbsolutePath) -> bool {
    let Some(stored) = read::read_optional_json(&agent_dir.join("trust.json")) else {
        return false;
    };
    let Ok(cwd) = std::env::current_dir() else { return false };
    let nearest = cwd.ancestors().find_map(|dir| stored[dir.to_str()?].as_bool());
    nearest == Some(false)
}

pub fn is_before(version: Option<&str>, later: &str) -> bool {
    version.is_some_and(|version| parse_version(version) < parse_version(later))
}

/// Returns the numeric components of `version`. A pre-release counts as its release.
pub fn parse_version(version: &str) -> Option<Vec<u64>> {
    let is_plain = version.chars().all(|c| c.is_ascii_alphanumeric() || ".+-".contains(c));
    let numbers = version.split(['-', '+']).next().filter(|_| is_plain)?;
    numbers.split('.').map(|number| number.parse().ok()).collect()
}
