//! The hashes that identify a job's prompts, standard input and `@file` arguments.

use std::io::{BufRead, BufReader};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::arguments::JobArguments;
use crate::fs::stream::open_regular_file;
use crate::pi::arguments::PathResolver;

/// The hash of a file that does not exist or cannot be read.
const UNREADABLE_FILE_HASH: &str = "unreadable";

/// The number of hexadecimal digits of a hash in a file name.
const NAME_HASH_LENGTH: usize = 32;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Fingerprint {
    pub prompts: String,
    /// `None` if an earlier release did not record it.
    pub stdin: Option<String>,
    pub files: Vec<FileFingerprint>,
}

/// An earlier release can have recorded neither hash. Any content is then accepted.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileFingerprint {
    pub name: String,
    /// The hash of the content that was sent.
    pub sent_hash: Option<String>,
    /// The hash after the job's latest tool.
    pub hash: Option<String>,
}

impl Fingerprint {
    /// Records no content of `files`.
    pub fn new(prompts: &[String], stdin: Option<&str>, files: &[String]) -> Self {
        let create_file =
            |name: &String| FileFingerprint { name: name.clone(), ..Default::default() };
        Self {
            prompts: hash_texts(prompts),
            stdin: stdin.map(|text| hash_texts(&[text])),
            files: files.iter().map(create_file).collect(),
        }
    }

    /// Describes the part of an attempt that differs from the job, as the start of a sentence that
    /// ends with "of the job". An attempt can omit the standard input and the files.
    pub fn find_difference(
        &self,
        arguments: &JobArguments,
        stdin: &str,
        resolver: &PathResolver,
    ) -> Option<String> {
        if hash_texts(&arguments.prompts) != self.prompts {
            return Some("the prompts are not those".into());
        }
        if !stdin.is_empty()
            && self.stdin.as_ref().is_some_and(|hash| *hash != hash_texts(&[stdin]))
        {
            return Some("the standard input is not that".into());
        }
        if arguments.files.is_empty() {
            return None;
        }
        if !self.files.iter().map(|file| &file.name).eq(&arguments.files) {
            return Some("the @file arguments are not those".into());
        }
        let changed_file = self.files.iter().find(|file| {
            let accepted: Vec<&String> = file.sent_hash.iter().chain(&file.hash).collect();
            !accepted.is_empty() && !accepted.contains(&&hash_file(&resolver.resolve(&file.name)))
        });
        changed_file.map(|file| format!("the content of \"{}\" is not that", file.name))
    }

    /// Returns true if the job had standard input or files, and the attempt leaves them out.
    pub fn has_omitted_input(&self, arguments: &JobArguments, stdin: &str) -> bool {
        self.stdin.as_ref().is_some_and(|hash| *hash != hash_texts(&[stdin]))
            || self.files.len() != arguments.files.len()
    }

    /// Records the current content of each file, and the first time as the content that is sent.
    /// Returns true if a hash has changed.
    pub fn update_file_hashes(&mut self, resolver: &PathResolver) -> bool {
        let mut has_changed = false;
        for file in &mut self.files {
            let hash = hash_file(&resolver.resolve(&file.name));
            file.sent_hash.get_or_insert_with(|| hash.clone());
            has_changed |= file.hash.replace(hash) != file.hash;
        }
        has_changed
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

/// Returns the start of [`hash_texts`], for a file name.
pub fn hash_for_name(texts: &[&str]) -> String {
    hash_texts(texts)[..NAME_HASH_LENGTH].to_owned()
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
