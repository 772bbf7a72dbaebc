//! Prevents a seat's Pi from reverting the operator's changes to installed packages.
//!
//! Both use the same `npm/` and `git/`, and Pi installs each package in its settings that is
//! missing there or has another version. So a seat lists the operator's version, and omits a
//! package that the operator has neither listed nor installed.

use std::collections::HashMap;

use super::stored::StoredSettings;
use super::{Seat, seed};
use crate::fs;
use crate::node;
use crate::node::json::{self, Edit, Value};
use crate::pi::packages::Package;
use crate::pi::{self, List};
use crate::settings::{Settings, entries::Entry};

/// Returns the edits for the seat's `packages`. If the operator's settings are invalid, it uses the
/// installed versions and removes nothing.
pub fn plan_package_edits(seat: &Seat, seat_settings: &Settings) -> Vec<Edit> {
    let Some(list) = seat_settings.get_list(List::Packages) else { return Vec::new() };
    let Ok(StoredSettings::Settings(operator)) =
        StoredSettings::read_from_operator(&seat.operator, Some(list))
    else {
        return pin_installed_versions(seat, seat_settings);
    };
    if operator.get_list(List::Packages).map(Value::as_bytes) == Some(list.as_bytes()) {
        return Vec::new();
    }
    let sources: Vec<_> = operator.iter_entries(List::Packages).map(|entry| entry.text).collect();
    // Pi uses the first entry for a package.
    let by_package = sources.iter().rev().filter_map(|text| Some((Package::parse(text)?.0, text)));
    let operator_sources: HashMap<_, _> = by_package.collect();

    // A source that cannot be parsed here can be another form of a git package that it mentions.
    let mut unparsed_sources: Vec<_> = sources
        .iter()
        .filter(|text| pi::is_non_local_source(node::trim_whitespace(text)))
        .collect();
    unparsed_sources.retain(|text| Package::parse(text).is_none());
    let is_uninstalled = |package: &Package| {
        let is_missing = matches!(fs::stat_path(package.get_install_dir(&seat.operator)), Ok(None));
        let is_git = matches!(package, Package::Git { .. });
        is_missing
            && !(is_git
                && unparsed_sources.iter().any(|text| text.contains(package.get_basename())))
    };

    let mut edits = Vec::new();
    let mut removed_indices = Vec::new();
    for entry in seat_settings.iter_entries(List::Packages) {
        let Some((package, has_version)) = Package::parse(&entry.text) else { continue };
        match operator_sources.get(&package) {
            Some(source) if has_version => edits.extend(replace_source(source, &entry)),
            None if is_uninstalled(&package) => removed_indices.push(entry.index),
            _ => {}
        }
    }
    // Settings that would fail a first launch do not justify a removal.
    if !removed_indices.is_empty() && seed::seed_from_operator(seat, Ok(&operator)).is_ok() {
        edits.extend(list.remove_items(&removed_indices));
    }
    edits
}

fn pin_installed_versions(seat: &Seat, seat_settings: &Settings) -> Vec<Edit> {
    let pin_version = |entry: Entry| {
        let (package @ Package::Npm(name), true) = Package::parse(&entry.text)? else {
            return None;
        };
        replace_source(
            &format!("npm:{name}@{}", package.read_installed_version(&seat.operator)?),
            &entry,
        )
    };
    seat_settings.iter_entries(List::Packages).filter_map(pin_version).collect()
}

fn replace_source(source: &str, entry: &Entry) -> Option<Edit> {
    (source != entry.text).then(|| (entry.source.get_span(), json::quote_string(source)))
}
