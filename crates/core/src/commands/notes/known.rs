//! Detects extensions and Pi features that are known to behave differently through a symlink.

use crate::escape::escape_text;
use crate::fs::{self, exists, read};
use crate::node::path::AbsolutePath;
use crate::pi::packages::Package;
use crate::pi::{self, List};
use crate::seat::{Seat, SeatKind};
use crate::settings::Settings;
use crate::warning::Warning;

pub fn list_known_differences(
    seat: &Seat,
    settings: Option<&Settings>,
    version: Option<&str>,
) -> Vec<Warning> {
    let operator = &seat.operator;
    // In a pooled seat, extensions use the operator's dir directly.
    let extensions_use_links = seat.kind != SeatKind::Pooled;
    let packages = settings.into_iter().flat_map(|settings| settings.iter_entries(List::Packages));
    let sources: Vec<_> = packages.map(|entry| entry.text).collect();
    let memory = operator.join("agent-memory");
    let lock = operator.join("npm/package-lock.json");
    let has_memory = extensions_use_links
        && sources.iter().any(|source| is_subagents(source))
        && exists(&memory);
    let is_pending =
        sources.iter().filter_map(|source| Package::parse(source)).any(|(package, _)| {
            matches!(package, Package::Npm(_)) && package.read_installed_version(operator).is_none()
        });
    let notes = [
        has_memory.then(|| Warning::AgentMemoryLinked { path: memory.into() }),
        (is_pending && pi::is_before(version, "1.5.0"))
            .then(|| Warning::PendingInstall { path: (&lock).into() }),
        check_permission_system(operator).filter(|_| extensions_use_links),
        check_duplicate_context(operator).filter(|_| pi::is_before(version, "0.83.0")),
        check_lockfile_keys(&lock),
    ];
    notes.into_iter().flatten().collect()
}

/// @tintinweb/pi-subagents is a different package, which follows the symlink to the memory.
fn is_subagents(source: &str) -> bool {
    let mut parts = source.split([':', '/', '@']);
    parts.any(|part| part.trim_end_matches(".git") == "pi-subagents")
        && !source.contains("tintinweb")
}

fn check_permission_system(operator: &AbsolutePath) -> Option<Warning> {
    let config = operator.join("extensions/pi-permission-system/config.json");
    // The file can contain comments, so this searches its text instead of parsing it.
    let text = read::read_file(&config).ok()??;
    let compact_text: String = String::from_utf8_lossy(&text).split_whitespace().collect();
    let real_dir =
        std::fs::canonicalize(&**operator).map_or_else(|_| escape_text(operator), escape_text);
    let is_listed = |dir: &str| compact_text.contains(&format!("{dir}\""));
    let allows_external = compact_text.contains(r#""external_directory":"allow""#);
    let allows_all = !compact_text.contains("external_directory")
        && compact_text.contains(r#""permission":{"*":"allow""#);
    let lists_operator = compact_text.contains("piInfrastructureReadPaths")
        && (is_listed(&real_dir.replace(' ', "")) || is_listed("/.pi/agent"));
    if allows_external || allows_all || lists_operator {
        return None;
    }
    Some(Warning::PermissionSystem { path: config.into(), operator_dir: real_dir })
}

fn check_duplicate_context(operator: &AbsolutePath) -> Option<Warning> {
    let cwd = fs::resolve_path(".").ok()?;
    operator.strip_base_dir(&cwd)?;
    let mut files = pi::CONTEXT_FILES.into_iter().map(|name| operator.join(name));
    files.find(|file| exists(file)).map(|file| Warning::DuplicateContextFile { path: file.into() })
}

/// Before 1.5.0, Pi passes npm the seat's symlink, and npm makes each key relative to that path.
fn check_lockfile_keys(lock: &AbsolutePath) -> Option<Warning> {
    let is_seat_relative =
        |key: &String| key.starts_with("../") && key.contains("/npm/node_modules/");
    let content = read::read_optional_json(lock)?;
    let mut keys = content["packages"].as_object()?.keys();
    keys.any(is_seat_relative).then(|| Warning::StrayLockfileKeys { path: lock.into() })
}
