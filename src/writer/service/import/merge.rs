//! Merging a line into the link that already has its code. No I/O.

use std::collections::{HashMap, HashSet};

use super::completion;
use crate::link::OptionsChange;
use crate::link::time::Time;
use crate::wire::api::{ImportOutcome, Imported, Line, LinkField, LinkState};
use crate::writer::model::{LinkContent, LinkId, StoredLink};

/// A valid line, with a record of which fields it left out.
pub struct ValidatedLine {
    pub index: usize,
    pub link: StoredLink,
    /// The fields that an overwrite leaves as they are.
    pub keep: Vec<LinkField>,
    /// The options that an overwrite sets.
    pub options_change: OptionsChange,
    /// The line says `locked`. That locks a link which is disabled already, even if the line does not disable it.
    pub locks: bool,
    /// The link leads to one of our hosts.
    pub may_loop: bool,
    pub has_created_at: bool,
    pub has_owner: bool,
    pub has_clicks_used: bool,
    /// The click count is from another installation, and so may replace an earlier imported count.
    pub has_foreign_clicks: bool,
}

pub fn not_imported(outcome: ImportOutcome, detail: impl Into<String>) -> Imported {
    Imported { detail: Some(detail.into()), ..outcome.into() }
}

pub fn differs_only_in_total(before: &LinkContent, after: &LinkContent) -> bool {
    *before == LinkContent { imported_clicks: before.imported_clicks, ..after.clone() }
}

fn is_placeholder(link: &LinkContent) -> bool {
    link.disabled && !link.locked && link.long_url.is_none() && link.title.as_deref() == Some(Line::PLACEHOLDER_TITLE)
}

impl ValidatedLine {
    /// Applies this line to the link that already has the code, and returns the outcome.
    fn merge_into(&self, stored: &mut StoredLink, overwrite: bool) -> Imported {
        let (existing, is_edited) = (&mut stored.content, stored.is_edited);
        let (new, now) = (&self.link.content, Time::now());
        if existing.deleted {
            if new.deleted || matches!(new.state(now), LinkState::Disabled | LinkState::Expired) {
                return ImportOutcome::Unchanged.into();
            }
            let why = "a link with this code was deleted here, and an import does not bring it back";
            return not_imported(ImportOutcome::Conflict, why);
        }
        if is_placeholder(new) {
            return ImportOutcome::Unchanged.into();
        }
        if is_placeholder(existing) && new.long_url.is_some() {
            *existing = new.clone();
            return ImportOutcome::Updated.into();
        }
        if !overwrite
            && let Some(what) =
                self.conflict(existing, now).or_else(|| completion::conflict(existing, is_edited, &new.options))
        {
            return not_imported(ImportOutcome::Conflict, format!("{what}; --overwrite replaces it"));
        }

        let mut merged = if overwrite { self.overwritten(existing) } else { existing.clone() };
        if !overwrite {
            completion::complete(&mut merged.options, &new.options);
            completion::complete_times(&mut merged, is_edited, &new.options);
        }
        let mut detail = None;
        if merged.disabled && !new.disabled && completion::gains_restriction(&existing.options, &merged.options) {
            merged.disabled = is_edited || existing.locked || existing.blocked;
            detail = merged.disabled.then(|| completion::STAYS_DISABLED.into());
        }

        if merged.options.expires_before_start() {
            return not_imported(ImportOutcome::Refused, "the link would expire before it starts; give both times");
        }
        if let Err(error) = merged.options.check(merged.long_url.as_deref()) {
            return not_imported(ImportOutcome::Refused, format!("{}: {}", error.field, error.cause));
        }
        if self.has_foreign_clicks && !merged.deleted {
            merged.imported_clicks = new.imported_clicks;
        }
        if merged.options.max_clicks.is_some() {
            // Further clicks at the source add to those that were used here, unless the line gives the whole number.
            let further =
                if self.has_clicks_used { 0 } else { merged.imported_clicks.saturating_sub(existing.imported_clicks) };
            merged.clicks_used = new.clicks_used.max(existing.clicks_used + further);
        }
        if merged == *existing {
            return ImportOutcome::Unchanged.into();
        }
        *existing = merged;
        Imported { detail, ..ImportOutcome::Updated.into() }
    }

    /// A difference from the stored link that is too important to pass over as "unchanged".
    fn conflict(&self, existing: &LinkContent, now: Time) -> Option<String> {
        let new = &self.link.content;
        if new.deleted {
            return Some("the link is deleted in the file, and not here".into());
        }
        if new.long_url.is_some() && new.long_url != existing.long_url {
            return Some(match &existing.long_url {
                Some(ours) => format!("the code already leads to {ours:.200}"),
                None => "the code belongs to a disabled link with no destination".into(),
            });
        }
        match (new.state(now), existing.state(now)) {
            (LinkState::Disabled, LinkState::Active | LinkState::Scheduled) => {
                Some("the link is disabled in the file, and enabled here".into())
            }
            // Used clicks are no conflict, since they are merged.
            (LinkState::Expired, LinkState::Active | LinkState::Scheduled) if new.options.has_expired(now) => {
                Some("the link has expired in the file, and not here".into())
            }
            _ => None,
        }
    }

    /// The stored link, with each field that the line sets.
    fn overwritten(&self, existing: &LinkContent) -> LinkContent {
        let (new, mut link) = (&self.link.content, existing.clone());
        if new.deleted {
            link.deleted = true;
            return link;
        }

        link.long_url = new.long_url.clone().or(link.long_url);
        if self.has_owner {
            link.owner = new.owner;
        }
        if self.has_created_at {
            link.created_at = new.created_at;
        }
        link.options.apply(self.options_change.clone());
        // A block is on a destination, and the line's have passed the blocklist. If the link keeps others, the sweep
        // decides.
        if link.blocked && !link.destinations().eq(existing.destinations()) {
            let keeps_others = link.destinations().any(|kept| !new.destinations().any(|passed| passed == kept));
            link.blocked = keeps_others;
        }
        let sets = |field| !self.keep.contains(&field);
        if sets(LinkField::Title) {
            link.title = new.title.clone();
        }
        if sets(LinkField::Tags) {
            link.tags = new.tags.clone();
        }
        if sets(LinkField::Disabled) {
            link.disabled = new.disabled;
        }
        if sets(LinkField::Locked) {
            link.locked = self.locks;
        }
        // A line of an edge's table locks a link that it closes, and leaves alone one that is closed already.
        if self.locks && self.keep.contains(&LinkField::Locked) {
            if existing.disabled || existing.blocked {
                link.disabled = existing.disabled;
            } else {
                link.locked = true;
            }
        }
        link.locked &= link.disabled;
        link
    }
}

/// Merges each line, in order, into the link that exists or that an earlier line has created. Returns the links that
/// changed.
pub fn merge_all<'a>(
    lines: impl Iterator<Item = &'a ValidatedLine>,
    existing: Vec<StoredLink>,
    overwrite: bool,
    results: &mut [Imported],
) -> Vec<StoredLink> {
    let mut links: HashMap<LinkId, StoredLink> = existing.into_iter().map(|link| (link.id(), link)).collect();
    let mut changed = HashSet::new();

    for line in lines {
        let id = line.link.id();
        let Some(link) = links.get_mut(&id) else {
            links.insert(id, line.link.clone());
            continue;
        };
        let had_limit = link.content.options.max_clicks.is_some();
        results[line.index] = line.merge_into(link, overwrite);
        link.count_clicks_as_used(had_limit);
        if results[line.index].outcome == ImportOutcome::Updated {
            changed.insert(id);
        }
    }

    links.into_iter().filter(|(id, _)| changed.contains(id)).map(|(_, link)| link).collect()
}
