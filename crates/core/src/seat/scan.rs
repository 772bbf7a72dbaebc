//! Validates a seat's settings, and collects the names that they reference, in one pass.

use std::collections::BTreeSet;

use super::{Seat, SeatKind, names};
use crate::error::{Error, ErrorList, Result};
use crate::pi::List;
use crate::settings::Settings;
use crate::settings::entries::{Entry, Location};
use crate::settings::patterns::Pattern;

const MAX_LINK_COUNT: usize = 4096;

#[derive(Default)]
pub struct SettingsPlan {
    /// The content to write, or `None` if the seat's file is correct.
    pub text: Option<Vec<u8>>,
    /// True if the file does not exist. Only one of several concurrent launches can create it.
    pub is_new_file: bool,
    /// The top-level names that the entries reference, other than the required names.
    pub referenced_names: BTreeSet<String>,
}

/// Returns [`SettingsPlan::referenced_names`], and calls `visit` for each entry.
pub fn scan_settings(
    seat: &Seat,
    settings: &Settings,
    errors: &mut ErrorList,
    mut visit: impl FnMut(&Entry, &Location) -> Result<()>,
) -> BTreeSet<String> {
    if settings.has_api_keys {
        errors.add_errors([Error::LegacyCredentials {
            path: (&settings.path).into(),
            format: "apiKeys",
        }]);
    }
    if settings.has_session_dir && seat.kind == SeatKind::Supervised {
        errors.add_errors([Error::SessionDirSetting { path: (&settings.path).into() }]);
    }

    let mut referenced_names = BTreeSet::new();
    let mut scan_entry = |entry: &Entry| {
        let location = entry.resolve_location(settings)?;
        visit(entry, &location)?;
        match location {
            Location::InAgentDir(name) if !names::is_required(name) => {
                let is_glob = entry.get_pattern().is_some_and(Pattern::is_glob);
                if is_glob {
                    Ok(())
                } else {
                    add_referenced_name(&mut referenced_names, name, settings)
                }
            }
            _ => Ok(()),
        }
    };
    'lists: for kind in List::ALL {
        for entry in settings.iter_entries(kind) {
            let Err(error) = scan_entry(&entry) else { continue };
            // The scan continues after an invalid entry, and stops at an exceeded limit.
            let is_limit = matches!(
                error,
                Error::FileTooLarge { .. }
                    | Error::TooManyLinks { .. }
                    | Error::PatternTooLong { .. }
            );
            errors.add_errors([error]);
            if is_limit || errors.is_full() {
                break 'lists;
            }
        }
    }
    referenced_names
}

pub fn add_referenced_name(
    referenced_names: &mut BTreeSet<String>,
    name: &str,
    settings: &Settings,
) -> Result<()> {
    if !referenced_names.contains(name) && !names::is_required(name) && names::is_linkable(name) {
        referenced_names.insert(name.to_owned());
    }
    if referenced_names.len() > MAX_LINK_COUNT {
        return Err(Error::TooManyLinks { path: (&settings.path).into(), limit: MAX_LINK_COUNT });
    }
    Ok(())
}
