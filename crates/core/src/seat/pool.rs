//! The pooled seats of one name and operator dir: a primary seat, and a numbered secondary seat for
//! each additional concurrent run.
//!
//! Each live run locks one seat, so that no other run can change its `settings.json` or block
//! Pi's lock on that file. The seats share no other state.

use std::iter;

use super::{Seat, run_lock};
use crate::error::Result;
use crate::fs::dir::Dir;
use crate::fs::listing;
use crate::node::path::AbsolutePath;

/// The length of a 128-bit hash in hexadecimal.
const UID_LENGTH: usize = 32;
/// The uids of one pool differ only in a suffix of this length, such as `n00002`.
const SUFFIX_LENGTH: usize = 6;

pub const PRIMARY_SEAT_NUMBER: usize = 1;

/// The primary seat's uid is the FNV-1a hash of `operator`, which is a stored format. A secondary
/// seat's uid ends in `seat_number`, so that the uids sort in numerical order.
pub fn get_uid(operator: &AbsolutePath, seat_number: usize) -> String {
    const OFFSET_BASIS: u128 = 0x6c62_272e_07bb_0142_62b8_2175_6295_c58d;
    const PRIME: u128 = (1 << 88) + 0x13b;
    let hash_byte = |hash: u128, byte: u8| (hash ^ u128::from(byte)).wrapping_mul(PRIME);
    let hash = format!("{:0UID_LENGTH$x}", operator.bytes().fold(OFFSET_BASIS, hash_byte));
    if seat_number == PRIMARY_SEAT_NUMBER {
        hash
    } else {
        format!("{}n{seat_number:05}", strip_uid_suffix(&hash))
    }
}

pub fn is_pooled_uid(uid: &str, operator: &AbsolutePath) -> bool {
    strip_uid_suffix(uid) == strip_uid_suffix(&get_uid(operator, PRIMARY_SEAT_NUMBER))
}

/// Returns the seat with `seat_number` in the pool of `seat`.
pub fn get_seat(seat: &Seat, seat_number: usize) -> Seat {
    let basename = get_basename(&seat.dir);
    let prefix = &basename[..basename.len() - UID_LENGTH];
    let dir = seat.dir.join(&format!("../{prefix}{}", get_uid(&seat.operator, seat_number)));
    Seat { dir, ..seat.clone() }
}

pub fn get_seat_number(seat_dir: &str) -> usize {
    let suffix = &seat_dir[strip_uid_suffix(seat_dir).len()..];
    suffix.strip_prefix('n').and_then(|digits| digits.parse().ok()).unwrap_or(PRIMARY_SEAT_NUMBER)
}

/// Returns true if `path` names a seat in the pool of `seat`. Only the basename is compared, since
/// the seat root can be reached by several paths.
pub fn contains_seat(seat: &Seat, path: &str) -> bool {
    strip_uid_suffix(get_basename(path)) == strip_uid_suffix(get_basename(&seat.dir))
}

/// Yields `requested`, then every seat of its pool in numerical order, without end.
pub fn iter_candidates(requested: &Seat) -> impl Iterator<Item = Seat> {
    let pool = (PRIMARY_SEAT_NUMBER..).map(|seat_number| get_seat(requested, seat_number));
    iter::once(requested.clone()).chain(pool)
}

/// Returns the first candidate that no run has locked.
pub fn find_free_seat(requested: &Seat) -> Seat {
    let is_free = |seat: &Seat| !run_lock::is_seat_locked_at(&seat.dir);
    iter_candidates(requested).find(is_free).expect("the candidates are unbounded")
}

/// Opens the existing seats of the pool in numerical order. A seat that cannot be opened is
/// omitted: it fails only the launch that selects it.
pub fn open_seats(seat: &Seat) -> Result<impl Iterator<Item = Dir>> {
    let root = seat.dir.join("..");
    let names = listing::list_dir(&root)?.names;
    let basenames = names.iter().filter_map(|name| name.to_str());
    let mut paths: Vec<_> =
        basenames.filter(|name| contains_seat(seat, name)).map(|name| root.join(name)).collect();
    paths.sort_by_key(|path| get_seat_number(path));
    Ok(paths.into_iter().filter_map(|path| Some(Dir::open_nofollow(&path).ok()??.dir)))
}

fn get_basename(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// `text` is a pooled seat's uid, basename or path.
fn strip_uid_suffix(text: &str) -> &str {
    text.get(..text.len().saturating_sub(SUFFIX_LENGTH)).unwrap_or_default()
}
