//! Plans a seat's settings: repairs its stored file, or seeds one from the operator's.

use super::scan::{SettingsPlan, scan_settings};
use super::seed::{read_operator_settings, seed_settings};
use super::stored::StoredSettings;
use super::{Seat, SeatKind, packages};
use crate::error::{ErrorList, Result};
use crate::fs::dir::Dir;
use crate::fs::read;
use crate::pi;
use crate::settings::Settings;

/// `dir` is `None` if the seat does not exist yet. Writes nothing.
pub fn plan_settings(seat: &Seat, dir: Option<&Dir>) -> Result<SettingsPlan, ErrorList> {
    let Some(dir) = dir else { return seed_settings(seat) };
    if seat.kind != SeatKind::Pooled {
        return plan_stored_settings(
            seat,
            StoredSettings::read_until_stable(&dir.path, || StoredSettings::read_from_seat(dir))?,
        );
    }
    let stored_text = read::read_file_at(dir, pi::SETTINGS)?;
    let seed = seed_settings(seat)?;
    let text = if seed.text == stored_text { None } else { seed.text };
    Ok(SettingsPlan { text, is_new_file: false, referenced_names: seed.referenced_names })
}

/// Plans for a seat that is not pooled. Once it has settings, the operator's cannot fail it.
pub fn plan_stored_settings(
    seat: &Seat,
    stored: StoredSettings,
) -> Result<SettingsPlan, ErrorList> {
    let settings = match stored {
        StoredSettings::Absent => return seed_settings(seat),
        StoredSettings::Empty => {
            return Ok(SettingsPlan { is_new_file: false, ..seed_settings(seat)? });
        }
        StoredSettings::Settings(settings) => settings,
    };
    let mut errors = ErrorList::default();
    let referenced_names = scan_settings(seat, &settings, &mut errors, |_, _| Ok(()));
    let edits = packages::plan_package_edits(seat, &settings);
    let is_up_to_date = edits.is_empty() && settings.turns_retry_off() && !settings.has_bom;
    let text = if is_up_to_date {
        None
    } else {
        errors.collect_error(settings.render_with_retry_off(edits))
    };
    errors.into_result(SettingsPlan { text, is_new_file: false, referenced_names })
}

/// Returns the settings that the next launch starts from, or `None` if they cannot be read.
pub fn read_effective_settings(seat: &Seat) -> Option<Settings> {
    if seat.kind != SeatKind::Pooled
        && let Ok(Some(dir)) = Dir::open(&seat.dir)
        && let StoredSettings::Settings(settings) = StoredSettings::read_from_seat(&dir).ok()?
    {
        return Some(settings);
    }
    read_operator_settings(&seat.operator).ok()
}
