//! The notes of `doctor`: differences between a seat and the operator's Pi.

mod known;
mod resends;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

pub use resends::describe_resends;
use serde_json::Map;

use crate::escape::escape_text;
use crate::fs::exists;
use crate::pi;
use crate::seat::inspect::Plan;
use crate::seat::links::LinkState;
use crate::seat::{Seat, SeatKind, names, seed};
use crate::settings::Settings;
use crate::warning::Warning;

#[derive(Default)]
pub struct Notes {
    /// The operator's top-level names that a seat does not link.
    pub seat_local: BTreeSet<String>,
    /// Descriptions of the resends that can still occur inside one provider call.
    pub resends: Vec<String>,
    pub all: Vec<Warning>,
}

impl Notes {
    /// Skips a duplicate, since several seats can cause the same warning.
    pub fn add_warnings(&mut self, warnings: impl IntoIterator<Item = Warning>) {
        for warning in warnings {
            if !self.all.contains(&warning) {
                self.all.push(warning);
            }
        }
    }

    pub fn add_seat_local<'a>(&mut self, names: impl Iterator<Item = &'a OsString>) {
        self.seat_local.extend(names.map(escape_text).filter(|name| names::is_seat_local(name)));
        self.seat_local.insert(pi::SETTINGS.to_owned());
    }

    pub fn inspect_seat(
        &mut self,
        seat: &Seat,
        plan: Option<&Plan>,
        settings: Option<&Settings>,
        version: Option<&str>,
    ) {
        // The next launch of a pooled seat migrates such entries.
        let links = plan.filter(|_| seat.kind != SeatKind::Pooled).map(|plan| &plan.links.expected);
        for (link, state) in links.into_iter().flatten() {
            if *state == LinkState::Occupied && exists(link.get_target()) {
                self.add_warnings([Warning::HiddenEntry {
                    path: Path::new(&seat.dir).join(&link.name).into(),
                    operator_path: link.get_target().into(),
                }]);
            }
        }
        self.add_warnings(settings.and_then(|settings| compare_settings(seat, settings)));
        self.add_warnings(known::list_known_differences(seat, settings, version));
    }
}

/// Compares with a new seed, so that `retry` and rewritten entries are not reported.
fn compare_settings(seat: &Seat, settings: &Settings) -> Option<Warning> {
    seat.dir.strip_base_dir(&settings.path)?;
    let parse = |text: Vec<u8>| serde_json::from_slice::<Map<_, _>>(&text).ok();
    let stored = parse(settings.render_with_retry_off(Vec::new()).ok()?)?;
    let seed = parse(seed::seed_settings(seat).ok()?.text?)?;
    let keys: BTreeSet<_> = stored.keys().chain(seed.keys()).collect();
    let keys: Vec<_> =
        keys.into_iter().filter(|&key| stored.get(key) != seed.get(key)).map(escape_text).collect();
    (!keys.is_empty())
        .then(|| Warning::SettingsDiffer { path: (&settings.path).into(), keys: keys.join(", ") })
}
