//! What becomes of a line whose code is already in use. No I/O.

use std::collections::HashMap;

use crate::link::time::Time;
use crate::protocol::api::{Fate, Imported};
use crate::writer::store::{Content, LinkId, StoredLink};

/// A line that has passed the rules, and what it leaves unsaid.
pub struct Incoming {
    pub place: usize,
    pub link: StoredLink,
    pub has_created_at: bool,
    pub has_labels: bool,
    pub has_owner: bool,
    /// The count is from somewhere else, and so may replace an earlier imported one.
    pub has_foreign_clicks: bool,
}

pub fn not_imported(outcome: Fate, detail: impl Into<String>) -> Imported {
    Imported { detail: Some(detail.into()), ..outcome.into() }
}

impl Incoming {
    /// Changes the link that already has the code, as far as it should.
    fn settle(&self, held: &mut Content, overwrite: bool) -> Imported {
        let (new, before) = (&self.link.content, held.clone());
        let is_over = new.deleted || new.expires_at.is_some_and(|expiry| expiry <= Time::now());
        let conflict = |what: String| not_imported(Fate::Conflict, format!("{what}; --overwrite replaces it"));
        match (&held.long_url, &new.long_url) {
            _ if held.deleted && (is_over || new.disabled) => {}
            _ if held.deleted => {
                return not_imported(
                    Fate::Conflict,
                    "a link with this code was deleted here, and a code is never given out again",
                );
            }
            (_, None) if new.disabled && (held.disabled || held.blocked) => {}
            (_, None) if !overwrite => return conflict("it is gone there, and works here".into()),
            (_, None) => (held.disabled, held.locked, held.deleted) = (true, true, !new.disabled),
            (Some(ours), theirs) if !overwrite && Some(ours) != theirs.as_ref() => {
                return conflict(format!("the code already leads to {ours:.200}"));
            }
            _ if overwrite => {
                let (title, tags) = if self.has_labels {
                    (new.title.clone(), new.tags.clone())
                } else {
                    (before.title.clone(), before.tags.clone())
                };
                *held = Content {
                    owner: if self.has_owner { new.owner } else { held.owner },
                    created_at: if self.has_created_at { new.created_at } else { held.created_at },
                    is_alias: held.is_alias,
                    imported_clicks: held.imported_clicks,
                    title,
                    tags,
                    ..new.clone()
                };
            }
            _ => {}
        }
        if self.has_foreign_clicks && !held.deleted {
            held.imported_clicks = new.imported_clicks;
        }
        if *held == before { Fate::Unchanged } else { Fate::Updated }.into()
    }
}

/// Settles each line, in order, against the links that exist or that an earlier line has made.
pub fn settle_all<'a>(
    lines: impl Iterator<Item = &'a Incoming>,
    held: Vec<StoredLink>,
    overwrite: bool,
    results: &mut [Imported],
) -> Vec<StoredLink> {
    let mut held: HashMap<LinkId, (StoredLink, bool)> =
        held.into_iter().map(|link| (link.id(), (link, false))).collect();
    for line in lines {
        match held.get_mut(&line.link.id()) {
            None => drop(held.insert(line.link.id(), (line.link.clone(), false))),
            Some((link, is_changed)) => {
                results[line.place] = line.settle(&mut link.content, overwrite);
                *is_changed |= results[line.place].outcome == Fate::Updated;
            }
        }
    }
    held.into_values().filter(|(_, is_changed)| *is_changed).map(|(link, _)| link).collect()
}
