//! A job's command line: the rule for its session, and the markers that `run` adds to its prompts.
//!
//! Pi runs an extension's `/command` without an `input` event, so the gate can neither observe nor
//! skip it. `run` therefore puts a [`CHECKPOINT`] prompt before it, which has such an event, and
//! masks a command that has already run with the same text as a prefix.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};

use crate::error::{Error, Result};
use crate::pi::arguments::{
    ParsedArguments, find_pi_command, has_prefix, parse_arguments, remove_flags, take_agent_dir,
};

/// A prompt that the gate consumes. In a job without prompts, Pi appends it to the standard input,
/// so that there is an `input` event even if that is empty.
pub const CHECKPOINT: &str = " \t \t";

pub const SESSION_FLAGS: [&str; 2] = ["--session-id", "--session"];

/// With one of these, a later attempt could open a different session.
const UNSTABLE_SESSION_FLAGS: [&str; 4] = ["--continue", "-c", "--no-session", "--fork"];

pub fn has_session_flag(args: &[OsString]) -> bool {
    let parsed = parse_arguments(args);
    SESSION_FLAGS.iter().any(|name| parsed.get_flag_value(name).is_some())
}

/// Fails unless every attempt with `args` opens the same session. `option` enabled the job.
pub fn validate_session_flags(args: &[OsString], option: &str) -> Result<()> {
    let parsed = parse_arguments(args);
    if !has_session_flag(args) || UNSTABLE_SESSION_FLAGS.iter().any(|name| parsed.has_flag(name)) {
        return Err(Error::JobSessionRequired { option: option.into() });
    }
    if parsed.get_flag_value("--mode").is_some_and(|mode| mode == "rpc") {
        return Err(Error::JobInRpcMode { option: option.into() });
    }
    Ok(())
}

/// Inserts a [`CHECKPOINT`] before each prompt that can be a command, except the first prompt:
/// nothing precedes that one, and Pi prepends the standard input to it.
pub fn insert_checkpoints(args: &mut Vec<OsString>) {
    // The arguments of a subcommand, as in `install /path`, are not prompts.
    let mut command_args = args.clone();
    if take_agent_dir(&mut command_args).is_ok() && find_pi_command(&command_args).is_some() {
        return;
    }
    let indexes: Vec<usize> = parse_arguments(args)
        .prompts
        .array_windows()
        .filter(|[previous, prompt]| has_prefix(prompt.text, "/") && previous.text != CHECKPOINT)
        .map(|[_, prompt]| prompt.argument_index)
        .collect();
    for index in indexes.into_iter().rev() {
        args.insert(index, CHECKPOINT.into());
    }
}

/// Masks each command among the first `prompt_count` prompts, so that Pi treats it as text.
pub fn mask_commands(args: &mut [OsString], prompt_count: usize) {
    let prompts = parse_arguments(args).prompts.into_iter().take(prompt_count);
    let commands = prompts.filter(|prompt| has_prefix(prompt.text, "/"));
    for index in commands.map(|prompt| prompt.argument_index).collect::<Vec<_>>() {
        args[index] = [OsStr::new(CHECKPOINT), &args[index]].join(OsStr::new(""));
    }
}

/// Returns the arguments to record: `args` without the markers, the gate and the API key.
pub fn get_recordable_arguments(args: &[OsString]) -> Vec<String> {
    // A wrapper's own flags precede the gate, and the wrapper adds them again.
    let is_gate = |path: &OsStr| path.to_string_lossy().contains("/.pi-retry-control-");
    let flags = parse_arguments(args).flags;
    let gate =
        flags.iter().rfind(|flag| flag.name == "--extension" && flag.value.is_some_and(is_gate));
    let mut args = args[gate.map_or(0, |flag| flag.range.end)..].to_vec();
    remove_flags(&mut args, &["--api-key"]);
    let texts = args.iter().map(|argument| argument.to_string_lossy());
    texts.filter(|text| text != CHECKPOINT).map(|text| unmask_command(&text).to_owned()).collect()
}

fn unmask_command(text: &str) -> &str {
    text.strip_prefix(CHECKPOINT).filter(|command| command.starts_with('/')).unwrap_or(text)
}

/// The prompts and files on a command line, decoded as Node decodes them.
pub struct JobArguments {
    /// The prompts as the caller gave them. If there is none, this has one empty prompt.
    pub prompts: Vec<String>,
    /// The names of the `@file` arguments.
    pub files: Vec<String>,
    pub is_json_mode: bool,
    /// The indexes of the masked prompts, in ascending order.
    pub masked_indexes: Vec<usize>,
    /// For each checkpoint, the index of the prompt that follows it.
    pub checkpoint_indexes: VecDeque<usize>,
}

impl JobArguments {
    pub fn new(parsed: &ParsedArguments) -> Self {
        let mut arguments = Self {
            prompts: Vec::new(),
            files: parsed
                .files
                .iter()
                .map(|file| file.text.to_string_lossy().into_owned())
                .collect(),
            is_json_mode: parsed.get_flag_value("--mode").is_some_and(|mode| mode == "json"),
            masked_indexes: Vec::new(),
            checkpoint_indexes: VecDeque::new(),
        };
        for text in parsed.prompts.iter().map(|prompt| prompt.text.to_string_lossy()) {
            let index = arguments.prompts.len();
            if text == CHECKPOINT {
                arguments.checkpoint_indexes.push_back(index);
                continue;
            }
            let prompt = unmask_command(&text);
            if prompt != text {
                arguments.masked_indexes.push(index);
            }
            arguments.prompts.push(prompt.to_owned());
        }
        if arguments.prompts.is_empty() {
            arguments.prompts.push(String::new());
        }
        arguments
    }

    pub fn has_prompts(&self) -> bool {
        self.prompts.iter().any(|prompt| !prompt.is_empty())
    }

    /// Returns true if an attempt with `stdin` has no prompt, file or standard input.
    pub fn is_empty_attempt(&self, stdin: &str) -> bool {
        !self.has_prompts() && self.files.is_empty() && stdin.is_empty()
    }

    /// Returns true if Pi runs the prompt at `index` as a command, provided that one has its name.
    pub fn can_be_command(&self, index: usize) -> bool {
        self.prompts[index].starts_with('/') && self.masked_indexes.binary_search(&index).is_err()
    }

    /// Returns the index of the prompt that an `input` event with `text` belongs to. The prompts
    /// before `start_index` have been processed.
    pub fn locate_prompt(&self, start_index: usize, text: &str) -> Option<usize> {
        for (index, prompt) in self.prompts.iter().enumerate().skip(start_index) {
            if prompt == unmask_command(text) {
                return Some(index);
            }
            // Pi skips an empty first prompt.
            let can_skip_input_event =
                self.can_be_command(index) || (index == 0 && prompt.is_empty());
            if !can_skip_input_event {
                break;
            }
        }
        (start_index == 0 && text.ends_with(&self.prompts[0])).then_some(0)
    }

    /// Returns what Pi has prepended to the first prompt in `text`: the standard input, then the
    /// content of the files.
    pub fn get_first_prompt_prefix<'a>(&self, text: &'a str) -> &'a str {
        let prefix = text.strip_suffix(&self.prompts[0]).unwrap_or(text);
        let is_marked = !self.has_prompts() || self.masked_indexes.first() == Some(&0);
        prefix.strip_suffix(CHECKPOINT).filter(|_| is_marked).unwrap_or(prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pi::arguments::remove_files;

    /// In `line`, `^` stands for [`CHECKPOINT`].
    fn split_words(line: &str) -> Vec<OsString> {
        line.split_whitespace().map(|word| word.replace('^', CHECKPOINT).into()).collect()
    }

    #[test]
    fn a_checkpoint_precedes_each_later_command_once() {
        for (line, expected) in [
            ("-p /a b /c /d", "-p /a b ^ /c ^ /d"),
            ("-p /a ^ /b", "-p /a ^ /b"),
            ("a --session /x --flag /y @/z", "a --session /x --flag /y @/z"),
            ("--agent-dir /x install /y", "--agent-dir /x install /y"),
        ] {
            let mut args = split_words(line);
            insert_checkpoints(&mut args);
            assert_eq!(args, split_words(expected));
        }
    }

    #[test]
    fn only_commands_among_the_started_prompts_are_masked() {
        let mut args = split_words("--session /x /a b /a /c");
        mask_commands(&mut args, 3);
        assert_eq!(args, split_words("--session /x ^/a b ^/a /c"));
    }

    #[test]
    fn recorded_arguments_have_no_marker_wrapper_flag_or_api_key() {
        let args = split_words(
            "--offline --extension /seat/.pi-retry-control-gate-1.mjs --api-key=k --flag --api-key k ^/a ^ /b",
        );
        assert_eq!(get_recordable_arguments(&args), ["--flag", "-p", "/a", "/b"]);
    }

    #[test]
    fn removing_a_file_does_not_turn_a_prompt_into_a_flag_value() {
        let mut args = split_words("@x --flag @y a");
        remove_files(&mut args);
        assert_eq!(args, split_words("--flag -p a"));
    }

    #[test]
    fn an_input_event_belongs_to_the_next_prompt_that_can_have_one() {
        for (line, start_index, text, expected) in [
            ("a b", 0, "input a", Some(0)),
            ("a b", 0, "b", None),
            ("a b", 1, "input a", None),
            ("a a", 1, "a", Some(1)),
            ("a", 1, "a", None),
            ("/command /template b", 0, "/template", Some(1)),
            ("/command b", 0, "input/command", Some(0)),
            ("^/command b", 0, "b", None),
            ("a /command", 1, "b", None),
        ] {
            let arguments = JobArguments::new(&parse_arguments(&split_words(line)));
            assert_eq!(arguments.locate_prompt(start_index, text), expected, "{line}: {text}");
        }
    }
}
