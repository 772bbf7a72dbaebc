//! A job's command line, and the checkpoints that `run` adds to Pi's prompts.

use std::ffi::OsString;

use crate::error::{Error, Result};
use crate::pi::arguments::{
    Flag, Positional, find_pi_command, has_prefix, parse_arguments, take_agent_dir,
};

/// A prompt that the gate consumes. Pi runs an extension's `/command` without an `input` event, so
/// the gate can stop before one, or record it, only at the event of a checkpoint that precedes it.
pub const CHECKPOINT: &str = "[pi-retry-control checkpoint]";

const SESSION_FLAGS: [&str; 2] = ["--session-id", "--session"];

/// With one of these, a later attempt could open a different session.
const UNSTABLE_SESSION_FLAGS: [&str; 6] =
    ["--continue", "-c", "--resume", "-r", "--no-session", "--fork"];

/// Inserts a [`CHECKPOINT`] before each prompt that can be a command, except the first prompt:
/// `session_start` precedes that one, and Pi prepends the standard input to it.
pub fn insert_checkpoints(args: &mut Vec<OsString>) {
    // The arguments of a subcommand, as in `install /path`, are not prompts.
    let mut command_args = args.clone();
    if take_agent_dir(&mut command_args).is_ok() && find_pi_command(&command_args).is_some() {
        return;
    }
    let later_prompts = parse_arguments(args).prompts.into_iter().skip(1);
    let commands = later_prompts.filter(|prompt| has_prefix(prompt.text, "/"));
    let indexes: Vec<usize> = commands.map(|prompt| prompt.argument_index).collect();
    for index in indexes.into_iter().rev() {
        args.insert(index, CHECKPOINT.into());
    }
}

/// Pi's arguments by kind, decoded as Node decodes them.
#[derive(Default)]
pub struct JobArguments {
    /// Each flag and its value, without those that name the session.
    pub flags: Vec<Vec<String>>,
    /// The values of `--session-id` and `--session`.
    pub session_id: Option<String>,
    pub session: Option<String>,
    /// The names of the `@file` arguments.
    pub files: Vec<String>,
    /// If the caller gave none, this has one empty prompt.
    pub prompts: Vec<String>,
}

impl JobArguments {
    pub fn new(args: &[OsString]) -> Self {
        let parsed = parse_arguments(args);
        let decode = |text: &std::ffi::OsStr| text.to_string_lossy().into_owned();
        let decode_all = |list: &[Positional]| list.iter().map(|item| decode(item.text)).collect();
        let decode_flag =
            |flag: &Flag| [flag.name].into_iter().chain(flag.value).map(decode).collect();
        let is_kept = |flag: &&Flag| {
            !["-p", "--print"].iter().chain(&SESSION_FLAGS).any(|name| flag.name == *name)
        };
        let [session_id, session] =
            SESSION_FLAGS.map(|name| parsed.get_flag_value(name).map(decode));
        let mut prompts: Vec<String> = decode_all(&parsed.prompts);
        if prompts.is_empty() {
            prompts.push(String::new());
        }
        Self {
            flags: parsed.flags.iter().filter(is_kept).map(decode_flag).collect(),
            session_id,
            session,
            files: decode_all(&parsed.files),
            prompts,
        }
    }

    /// Returns the value of the last flag called `name`.
    pub fn get_flag_value(&self, name: &str) -> Option<&str> {
        Some(self.flags.iter().rfind(|flag| flag[0] == name)?.get(1)?)
    }

    pub fn is_json_mode(&self) -> bool {
        self.get_flag_value("--mode") == Some("json")
    }

    pub fn names_session(&self) -> bool {
        self.session_id.is_some() || self.session.is_some()
    }

    /// Fails unless Pi can run in print or JSON mode, and in the same session in every attempt.
    /// `option` enabled the job.
    pub fn check_repeatable(&self, option: &str) -> Result<()> {
        let is_unstable = self.flags.iter().any(|flag| UNSTABLE_SESSION_FLAGS.contains(&&*flag[0]));
        if is_unstable || (self.session_id.is_some() && self.session.is_some()) {
            return Err(Error::JobSessionRequired { option: option.into() });
        }
        if self.get_flag_value("--mode") == Some("rpc") {
            return Err(Error::JobInRpcMode { option: option.into() });
        }
        Ok(())
    }

    /// Returns a command line with these flags and `session_flag`, which sends `files` and `prompts`.
    pub fn format_for_pi(
        &self,
        session_flag: [&str; 2],
        files: &[String],
        prompts: &[&str],
    ) -> Vec<OsString> {
        let mut args: Vec<OsString> = session_flag.map(OsString::from).into();
        args.extend(self.flags.iter().flatten().map(OsString::from));
        args.extend(files.iter().map(|name| format!("@{name}").into()));
        // A prompt with front matter must directly follow `-p`. The caller can have given any other
        // prompt with a leading hyphen only after `--`, which the pinned Pi lacks.
        if prompts.iter().any(|prompt| prompt.starts_with('-') && !prompt.starts_with("---")) {
            args.extend(["-p", "--"].iter().chain(prompts).map(OsString::from));
        } else {
            args.extend(prompts.iter().flat_map(|prompt| ["-p".into(), prompt.into()]));
        }
        args
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In `line`, `^` stands for [`CHECKPOINT`].
    fn split_words(line: &str) -> Vec<OsString> {
        line.split_whitespace().map(|word| word.replace('^', CHECKPOINT).into()).collect()
    }

    #[test]
    fn a_checkpoint_precedes_each_later_command() {
        for (line, expected) in [
            ("-p /a b /c /d", "-p /a b ^ /c ^ /d"),
            ("a --session /x --flag /y @/z", "a --session /x --flag /y @/z"),
            ("--agent-dir /x install /y", "--agent-dir /x install /y"),
        ] {
            let mut args = split_words(line);
            insert_checkpoints(&mut args);
            assert_eq!(args, split_words(expected));
        }
    }

    #[test]
    fn no_prompt_becomes_a_flag_or_its_value() {
        for (line, expected) in [
            ("@x --flag @y a -p ---b", "--session s --flag -p a -p ---b"),
            ("--session-id x --model m -- a -b", "--session s --model m -p -- a -b"),
        ] {
            let arguments = JobArguments::new(&split_words(line));
            let prompts: Vec<&str> = arguments.prompts.iter().map(String::as_str).collect();
            let args = arguments.format_for_pi(["--session", "s"], &[], &prompts);
            assert_eq!(args, split_words(expected));
        }
    }
}
