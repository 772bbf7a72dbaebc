//! Derives a seat's settings from the operator's. It writes nothing.

use super::scan::{SettingsPlan, add_referenced_name, scan_settings};
use super::stored::StoredSettings;
use super::{Seat, names};
use crate::error::{Error, ErrorList, Result};
use crate::fs::read;
use crate::node::json::{Document, Value};
use crate::node::path::{AbsolutePath, get_first_segment};
use crate::pi::{self, migrations};
use crate::settings::Settings;
use crate::settings::patterns::Relocation;
use crate::settings::rewrite::Rewriter;

pub fn seed_settings(seat: &Seat) -> Result<SettingsPlan, ErrorList> {
    seed_from_operator(seat, read_operator_settings(&seat.operator).as_ref())
}

/// Like [`seed_settings`], for a caller that has already read the operator's settings.
pub fn seed_from_operator(
    seat: &Seat,
    operator: Result<&Settings, &Error>,
) -> Result<SettingsPlan, ErrorList> {
    let mut errors = ErrorList::default();
    let seeded = operator
        .map_err(Error::clone)
        .and_then(|settings| relocate_settings(seat, settings, &mut errors));
    let plan = errors.collect_error(seeded).unwrap_or_default();
    errors.collect_error(migrations::check_oauth_migrated(&seat.operator));
    errors.collect_error(migrations::check_commands_migrated(&seat.operator));
    errors.into_result(plan)
}

pub fn read_operator_settings(dir: &AbsolutePath) -> Result<Settings> {
    match StoredSettings::read_until_stable(dir, || StoredSettings::read_from_operator(dir, None))?
    {
        StoredSettings::Settings(settings) => Ok(settings),
        StoredSettings::Absent | StoredSettings::Empty => {
            Settings::parse(dir.join(pi::SETTINGS), b"{}\n".to_vec())
        }
    }
}

fn relocate_settings(
    seat: &Seat,
    settings: &Settings,
    errors: &mut ErrorList,
) -> Result<SettingsPlan> {
    let relocation =
        Relocation::new(&seat.operator, &seat.dir, seat.home.as_ref(), names::is_linkable);
    let mut rewriter = Rewriter::new(settings, &relocation);
    let mut referenced_names = scan_settings(seat, settings, errors, |entry, location| {
        rewriter.visit_entry(entry, location)
    });
    let rewritten = rewriter.finish_rewrite()?;
    for name in &rewritten.names {
        add_referenced_name(&mut referenced_names, name, settings)?;
    }
    for (package, error) in rewritten.ancestor_packages {
        if may_list_inside(&package, &seat.operator)? {
            errors.add_errors([error]);
        }
    }
    let text = settings.render_with_retry_off(rewritten.edits)?;
    Ok(SettingsPlan { text: Some(text), is_new_file: true, referenced_names })
}

/// Returns true if the manifest of `package`, an ancestor of `agent_dir`, can list files in it.
fn may_list_inside(package: &AbsolutePath, agent_dir: &AbsolutePath) -> Result<bool> {
    let manifest = read::read_file(&package.join("package.json"))?.and_then(Document::parse_object);
    let Some(lists) = manifest.as_ref().and_then(|file| file.get_root().get_member("pi")) else {
        return Ok(false);
    };
    let agent_dir_segment = package.strip_base_dir(agent_dir).map(get_first_segment);
    let may_match_agent_dir = |entry: Value| {
        let entry = entry.as_str().unwrap_or_default();
        let target = AbsolutePath::new(&entry).unwrap_or_else(|| package.join(&entry));
        let segment = package.strip_base_dir(&target).map(get_first_segment);
        segment == agent_dir_segment
            || segment.is_some_and(|segment| segment.is_empty() || pi::has_wildcard(segment))
    };
    let lists = lists.pick_members(pi::PACKAGE_KEYS).unwrap_or_default();
    Ok(lists.into_iter().flatten().flat_map(Value::iter_items).any(may_match_agent_dir))
}
