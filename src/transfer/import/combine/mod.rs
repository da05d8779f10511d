//! Making rows that depend on each other into links: several rows for one path, and rows below a prefix.
//!
//! Such rows may be anywhere in a file, so one reading notes their paths, and a second sets their rows aside. Both are
//! kept in temporary files. The rows of each path are then merged, after all the file's other rows.

mod merge;
mod patterns;
mod precedence;
mod spool;

use super::format::Format;
use super::matcher::{Matcher, Route};
use super::options::ReadOptions;
use super::read::read;
use super::row::{Row, Sink};
use super::source::Source;
use patterns::Patterns;
use precedence::Prefixes;
use spool::Spool;

/// Like `read`, for a file of `rows` rows in which some have a matcher.
pub fn read_combined(
    source: &Source,
    format: Format,
    options: &mut ReadOptions,
    rows: u64,
    sink: Sink,
) -> anyhow::Result<Vec<String>> {
    let (mut spool, mut prefixes, mut patterns) = (Spool::new(rows)?, Prefixes::new(rows)?, Patterns::default());
    read(source, format, options, &mut |row| {
        match row.matcher {
            Matcher::Code => {}
            Matcher::Route(route) => {
                spool.reserve(&route)?;
                prefixes.add(&route)?;
            }
            Matcher::Pattern(pattern) => patterns.add(pattern, row.line),
        }
        Ok(())
    })?;

    let notes = read(source, format, options, &mut |mut row| {
        let Some(route) = route_of(&row) else { return sink(row) };
        if route.code.is_empty() || !spool.is_reserved(&route)? {
            return sink(row);
        }
        if prefixes.overrides(&route, &mut row)? || patterns.overrides(&route, &mut row) {
            return sink(row);
        }
        prefixes.note_forwarding(&route, &row)?;
        spool.push(route, row)
    })?;

    while let Some(path) = spool.next_path()? {
        let is_below_prefix = prefixes.is_forwarded(&path.route)?;
        merge::merge(&spool, &path, is_below_prefix, sink)?;
    }
    Ok(notes)
}

fn route_of(row: &Row) -> Option<Route> {
    match (&row.matcher, row.links.as_deref()) {
        (Matcher::Route(route), _) => Some(route.clone()),
        (Matcher::Code, Ok([link])) => {
            Some(Route { domain: link.domain.clone(), code: link.short_code.clone()?, ..Route::default() })
        }
        _ => None,
    }
}
