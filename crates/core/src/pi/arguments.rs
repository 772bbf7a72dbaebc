//! Pi's argument grammar. `npm run contract` compares [`parse_arguments`] with Pi's `parseArgs`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use crate::error::{Error, Result};
use crate::escape::escape_text;
use crate::fs;
use crate::node::env::Env;
use crate::node::path::AbsolutePath;

/// The subcommands that `main` accepts as the first argument. After a flag, each is a prompt.
const COMMANDS: [&str; 8] =
    ["install", "remove", "uninstall", "update", "list", "config", "auth", "mcp"];

const AGENT_DIR: &str = "--agent-dir";

/// These flags consume the next argument, even if it starts with `-` or `@`.
#[rustfmt::skip]
const VALUE_FLAGS: &[&str] = &[
    "--api-key", "--append-system-prompt", "--exclude-tools", "-xt", "--export", "--extension", "-e",
    "--fork", "--mode", "--model", "--models", "--name", "-n", "--prompt-template", "--provider",
    "--session", "--session-dir", "--session-id", "--skill", "--system-prompt", "--theme",
    "--thinking", "--tools", "-t", "--tui-mode", "--use-theme",
];

/// These flags have no value. Any other long flag, such as an extension's, has an optional one.
#[rustfmt::skip]
const BOOLEAN_FLAGS: &[&str] = &[
    "--approve", "--continue", "--help", "--no-approve", "--no-builtin-tools", "--no-context-files",
    "--no-extensions", "--no-mcp", "--no-prompt-templates", "--no-session", "--no-skills",
    "--no-themes", "--no-tools", "--offline", "--print", "--resume", "--verbose", "--version",
];

#[derive(Default)]
pub struct ParsedArguments<'a> {
    pub prompts: Vec<Positional<'a>>,
    /// The `@file` arguments, without the `@`.
    pub files: Vec<Positional<'a>>,
    pub flags: Vec<Flag<'a>>,
}

pub struct Positional<'a> {
    pub text: &'a OsStr,
    pub argument_index: usize,
}

pub struct Flag<'a> {
    pub name: &'a OsStr,
    pub value: Option<&'a OsStr>,
}

impl<'a> ParsedArguments<'a> {
    pub fn has_flag(&self, name: &str) -> bool {
        self.flags.iter().any(|flag| flag.name == name)
    }

    /// Returns the value of the last flag called `name`.
    pub fn get_flag_value(&self, name: &str) -> Option<&'a OsStr> {
        self.flags.iter().rfind(|flag| flag.name == name)?.value
    }

    fn add_positional(&mut self, text: &'a OsStr, argument_index: usize) {
        match text.as_bytes().strip_prefix(b"@") {
            Some(file) => {
                self.files.push(Positional { text: OsStr::from_bytes(file), argument_index })
            }
            None => self.prompts.push(Positional { text, argument_index }),
        }
    }
}

/// `parseArgs`: splits `args` into prompts, files and flags.
pub fn parse_arguments(args: &[OsString]) -> ParsedArguments<'_> {
    let mut parsed = ParsedArguments::default();
    let mut has_flags_ended = false;
    let mut remaining = args.iter().map(OsString::as_os_str).enumerate().peekable();
    while let Some((index, argument)) = remaining.next() {
        if has_flags_ended || !has_prefix(argument, "-") {
            parsed.add_positional(argument, index);
        } else if argument == "--" {
            has_flags_ended = true;
        } else {
            let value = remaining.next_if(|(_, next)| is_flag_value(argument, next));
            parsed.flags.push(Flag { name: argument, value: value.map(|(_, text)| text) });

            // A prompt can start with front matter, but only directly after this flag.
            if (argument == "-p" || argument == "--print")
                && let Some((index, text)) = remaining.next_if(|(_, next)| has_prefix(next, "---"))
            {
                parsed.add_positional(text, index);
            }
        }
    }
    parsed
}

fn is_flag_value(flag: &OsStr, next: &OsStr) -> bool {
    let flag = flag.to_string_lossy();
    let has_optional_value =
        flag.starts_with("--") && !flag.contains('=') && !BOOLEAN_FLAGS.contains(&&*flag);
    VALUE_FLAGS.contains(&&*flag)
        || (has_optional_value && !has_prefix(next, "-") && !has_prefix(next, "@"))
}

pub fn has_prefix(argument: &OsStr, prefix: &str) -> bool {
    argument.as_encoded_bytes().starts_with(prefix.as_bytes())
}

/// `takeAgentDirArg`: removes each `--agent-dir <dir>` before `--`, and returns the last `dir`.
pub fn take_agent_dir(args: &mut Vec<OsString>) -> Result<Option<String>> {
    let find_flag = |args: &[OsString]| {
        args.iter().take_while(|&argument| argument != "--").position(|flag| flag == AGENT_DIR)
    };
    let mut agent_dir = None;
    while let Some(index) = find_flag(args) {
        let value = args.get(index + 1).filter(|value| !value.is_empty());
        let value = value.ok_or_else(|| Error::FlagWithoutValue { name: AGENT_DIR.into() })?;
        let value =
            value.to_str().ok_or_else(|| Error::VariableNotUtf8 { name: AGENT_DIR.into() })?;
        agent_dir = Some(value.to_owned());
        args.drain(index..=index + 1);
    }
    Ok(agent_dir)
}

/// Returns the subcommand that `args` run, such as `install`.
pub fn find_pi_command(args: &[OsString]) -> Option<&str> {
    args.first()?.to_str().filter(|first| COMMANDS.contains(first))
}

/// Quotes `words` for a POSIX shell, with control characters escaped for display.
pub fn format_shell_command(words: impl Iterator<Item: AsRef<OsStr>>) -> String {
    let words: Vec<String> = words.map(escape_text).collect();
    shlex::try_join(words.iter().map(String::as_str)).expect("`escape_text` replaces NUL")
}

/// Resolves the paths on Pi's command line.
pub struct PathResolver {
    pub cwd: AbsolutePath,
    home_dir: Option<AbsolutePath>,
}

impl PathResolver {
    pub fn new(cwd: &str, env: &impl Env) -> Result<Self> {
        Ok(Self { cwd: fs::resolve_path(cwd)?, home_dir: env.get_home_dir().ok() })
    }

    /// `resolvePath`.
    pub fn resolve(&self, path: &str) -> AbsolutePath {
        let expanded = super::expand_path(path, self.home_dir.as_ref());
        let path = expanded.as_deref().unwrap_or(path);
        AbsolutePath::new(path).unwrap_or_else(|| self.cwd.join(path))
    }
}
