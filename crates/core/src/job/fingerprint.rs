//! The hashes that identify a job's prompts, standard input and `@file` arguments.

use std::io::{BufRead, BufReader};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::arguments::JobArguments;
use crate::fs::stream::open_regular_file;
use crate::node::path::AbsolutePath;
use crate::pi;

/// The hash of a file that does not exist or cannot be read.
const UNREADABLE_FILE_HASH: &str = "unreadable";

#[derive(Clone, Serialize, Deserialize)]
pub struct Fingerprint {
    pub prompts: String,
    /// `None` if an earlier release did not record it.
    pub stdin: Option<String>,
    pub files: Vec<FileFingerprint>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FileFingerprint {
    pub name: String,
    /// The hash when the last attempt ended. `None` while it runs, and after it was killed.
    pub hash: Option<String>,
}

/// The part of an attempt that differs from the job.
#[derive(Clone, Debug, PartialEq)]
pub enum Difference {
    Prompts,
    Stdin,
    FileNames,
    FileContent(String),
}

impl Fingerprint {
    pub fn new(prompts: &[String], stdin: Option<&str>, files: &[String]) -> Self {
        Self {
            prompts: hash_texts(prompts),
            stdin: stdin.map(|text| hash_texts(&[text])),
            files: files
                .iter()
                .map(|name| FileFingerprint { name: name.clone(), hash: None })
                .collect(),
        }
    }

    /// Compares an attempt with the job. An attempt can omit the standard input and the files, or
    /// everything; `stdin` is then empty.
    pub fn find_difference(
        &self,
        arguments: &JobArguments,
        stdin: &str,
        resolver: &PathResolver,
    ) -> Option<Difference> {
        if !arguments.is_empty_attempt(stdin) && hash_texts(&arguments.prompts) != self.prompts {
            return Some(Difference::Prompts);
        }
        if !stdin.is_empty()
            && self.stdin.as_ref().is_some_and(|hash| *hash != hash_texts(&[stdin]))
        {
            return Some(Difference::Stdin);
        }
        if arguments.files.is_empty() {
            return None;
        }
        if !self.files.iter().map(|file| &file.name).eq(&arguments.files) {
            return Some(Difference::FileNames);
        }
        let changed_file = self.files.iter().find(|file| {
            file.hash.as_ref().is_some_and(|hash| *hash != hash_file(&resolver.resolve(&file.name)))
        });
        changed_file.map(|file| Difference::FileContent(file.name.clone()))
    }

    pub fn clear_file_hashes(&mut self) {
        self.files.iter_mut().for_each(|file| file.hash = None);
    }

    pub fn update_file_hashes(&mut self, resolver: &PathResolver) {
        for file in &mut self.files {
            file.hash = Some(hash_file(&resolver.resolve(&file.name)));
        }
    }
}

/// Resolves the paths on Pi's command line.
#[derive(Clone)]
pub struct PathResolver {
    pub cwd: AbsolutePath,
    pub home_dir: Option<AbsolutePath>,
}

impl PathResolver {
    /// `resolvePath`.
    pub fn resolve(&self, path: &str) -> AbsolutePath {
        match (pi::strip_tilde(path), &self.home_dir) {
            (Some(relative_path), Some(home_dir)) => home_dir.join(relative_path),
            _ => AbsolutePath::new(path).unwrap_or_else(|| self.cwd.join(path)),
        }
    }

    /// Returns the standard input in `prefix`, where `processFileArguments` appended `files` to it.
    pub fn extract_stdin<'a>(&self, prefix: &'a str, files: &[String]) -> &'a str {
        let tags = files.iter().map(|name| format!("<file name=\"{}\">", &*self.resolve(name)));
        &prefix[..tags.filter_map(|tag| prefix.find(&tag)).min().unwrap_or(prefix.len())]
    }
}

/// Returns the SHA-256 of `texts`, each after its length, in hexadecimal.
pub fn hash_texts(texts: &[impl AsRef<str>]) -> String {
    let mut hasher = Sha256::new();
    for text in texts.iter().map(AsRef::as_ref) {
        hasher.update((text.len() as u64).to_le_bytes());
        hasher.update(text);
    }
    format_digest(hasher)
}

fn hash_file(path: &str) -> String {
    let read_and_hash = || {
        let mut reader = BufReader::new(open_regular_file(path).ok()??);
        let mut hasher = Sha256::new();
        while let chunk @ [_, ..] = reader.fill_buf().ok()? {
            hasher.update(chunk);
            let byte_count = chunk.len();
            reader.consume(byte_count);
        }
        Some(format_digest(hasher))
    };
    read_and_hash().unwrap_or_else(|| UNREADABLE_FILE_HASH.to_owned())
}

fn format_digest(hasher: Sha256) -> String {
    hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;

    use super::*;
    use crate::pi::arguments::parse_arguments;

    fn create_resolver(cwd: &str) -> PathResolver {
        PathResolver { cwd: AbsolutePath::new(cwd).unwrap(), home_dir: AbsolutePath::new("/home") }
    }

    fn parse_words(line: &str) -> JobArguments {
        let args: Vec<OsString> = line.split_whitespace().map(OsString::from).collect();
        JobArguments::new(&parse_arguments(&args))
    }

    #[test]
    fn an_attempt_can_omit_input_but_not_change_it() {
        let job = parse_words("@task a b");
        let fingerprint = Fingerprint::new(&job.prompts, Some("diff"), &job.files);
        for (line, stdin, expected) in [
            ("@task a b", "diff", None),
            ("--model other a b", "", None),
            ("", "", None),
            ("@task ab", "diff", Some(Difference::Prompts)),
            ("@task a", "diff", Some(Difference::Prompts)),
            ("", "diff", Some(Difference::Prompts)),
            ("@task a b", "other", Some(Difference::Stdin)),
            ("@other a b", "diff", Some(Difference::FileNames)),
            ("@task @other a b", "diff", Some(Difference::FileNames)),
        ] {
            let difference =
                fingerprint.find_difference(&parse_words(line), stdin, &create_resolver("/"));
            assert_eq!(difference, expected, "{line:?} with {stdin:?}");
        }
    }

    #[test]
    fn a_file_is_compared_only_while_its_hash_is_recorded() {
        let dir = tempfile::tempdir().unwrap();
        let resolver = create_resolver(dir.path().to_str().unwrap());
        let job = parse_words("@task a");
        let mut fingerprint = Fingerprint::new(&job.prompts, None, &job.files);
        std::fs::write(dir.path().join("task"), "old").unwrap();
        fingerprint.update_file_hashes(&resolver);
        assert_eq!(fingerprint.find_difference(&job, "any", &resolver), None);

        std::fs::write(dir.path().join("task"), "new").unwrap();
        let expected = Difference::FileContent("task".into());
        assert_eq!(fingerprint.find_difference(&job, "", &resolver), Some(expected));
        fingerprint.clear_file_hashes();
        assert_eq!(fingerprint.find_difference(&job, "", &resolver), None);
    }

    #[test]
    fn stdin_ends_at_the_tag_of_a_given_file() {
        let files = ["empty".to_owned(), "~/task".to_owned()];
        let prefix = r#"diff <file name="x"><file name="/home/task">text</file>"#;
        assert_eq!(create_resolver("/").extract_stdin(prefix, &files), r#"diff <file name="x">"#);
        assert_eq!(create_resolver("/").extract_stdin(prefix, &[]), prefix);
    }
}
