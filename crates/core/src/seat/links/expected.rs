//! The links that a seat is expected to have.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};

use super::{Link, LinkKind};
use crate::error::Result;
use crate::pi;
use crate::seat::{Seat, names, web_search};

/// `operator_names` are the entries of the operator's dir, and `referenced_names` are the top-level
/// names that the seat's settings use.
pub fn list_expected_links<'a>(
    seat: &'a Seat,
    operator_names: Vec<OsString>,
    referenced_names: &BTreeSet<String>,
) -> Result<Vec<Link<'a>>> {
    let create_link = |name, kind| Link { target_dir: &seat.operator, name, kind };
    let is_optional = |name: &str| {
        !names::is_required(name) && !names::is_seat_local(name) && !referenced_names.contains(name)
    };
    let mut links = Vec::with_capacity(names::iter_required().count() + operator_names.len());
    let later_files = pi::LATER_FILES.map(OsStr::new);
    let others = operator_names.into_iter().filter(|name| !later_files.contains(&name.as_os_str()));
    for name in later_files.map(Cow::Borrowed).into_iter().chain(others.map(Cow::Owned)) {
        if is_optional(&name.to_string_lossy()) {
            links.push(create_link(name, LinkKind::Optional));
        }
    }
    for name in referenced_names {
        links.push(create_link(OsString::from(name).into(), LinkKind::Referenced));
    }

    let index = links.iter().position(|link| *link.name == *web_search::FILE);
    let agent_dir = index.map(|index| links.swap_remove(index).target_dir);
    if let Some(target_dir) = web_search::find_config_dir(seat, agent_dir.is_some())?.or(agent_dir)
    {
        let name = OsStr::new(web_search::FILE).into();
        links.push(Link { target_dir, name, kind: LinkKind::Referenced });
    }

    // These are repaired last. If the operator's dir has moved, only the old `sessions` link
    // identifies the other old links, and it must still exist after a launch that was killed.
    for name in names::iter_required() {
        links.push(create_link(OsStr::new(name).into(), LinkKind::Required));
    }
    Ok(links)
}
