//! Keeps `lastChangelogVersion` when a launch replaces a pooled seat's settings.
//!
//! An interactive Pi shows the changelog entries after that version, and then saves its own version
//! (`getChangelogForDisplay`). A reset to the operator's value would show them at every start.

use std::io::{self, IsTerminal};

use super::inspect::Plan;
use super::{Seat, pool};
use crate::error::Result;
use crate::fs::dir::Dir;
use crate::fs::read;
use crate::node::json::{self, Document};
use crate::pi;

const KEY: &str = "lastChangelogVersion";

/// Edits the settings in `plan` to have the highest version that Pi has saved in the pool.
pub fn keep_changelog_version(seat: &Seat, plan: &mut Plan) -> Result<()> {
    let stored = plan.dir.as_ref().and_then(|child| read_settings(&child.dir));
    let mut versions = Vec::from_iter(stored.clone().and_then(parse_saved_version));
    // Only Pi on a terminal shows the changelog. Other launches skip a read for each seat.
    if io::stdin().is_terminal() && io::stdout().is_terminal() {
        let pool_settings = pool::open_seats(seat)?.filter_map(|dir| read_settings(&dir));
        versions.extend(pool_settings.filter_map(parse_saved_version));
    }
    let highest = versions.into_iter().max_by_key(|version| pi::parse_version(version));
    let seeded = plan.settings.text.as_ref().or(stored.as_ref());
    if let Some(text) =
        seeded.zip(highest).and_then(|(text, version)| raise_version(text, &version))
    {
        plan.settings.text = Some(text).filter(|text| Some(text) != stored.as_ref());
    }
    Ok(())
}

fn read_settings(dir: &Dir) -> Option<Vec<u8>> {
    read::read_file_at(dir, pi::SETTINGS).ok()?
}

fn parse_saved_version(settings: Vec<u8>) -> Option<String> {
    let (document, [span]) = Document::parse(settings, [KEY], None).ok()?;
    let version = document.get_value(span?).as_str()?.into_owned();
    pi::parse_version(&version).map(|_| version)
}

/// Returns `settings` with `version`, or `None` if their version is at least as high.
fn raise_version(settings: &[u8], version: &str) -> Option<Vec<u8>> {
    let (document, [span]) = Document::parse(settings.to_vec(), [KEY], None).ok()?;
    let value = json::quote_string(version);
    let edit = match span {
        None => document.get_root().append_member(&format!("\"{KEY}\": {value}")),
        Some(span) => {
            let current = document.get_value(span.clone()).as_str().unwrap_or_default();
            pi::is_before(Some(&current), version).then_some((span, value))?
        }
    };
    Some(document.apply_edits(vec![edit]))
}
