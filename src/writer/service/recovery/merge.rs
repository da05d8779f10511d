//! Merging an edge's copy of a link into the database's. No I/O.
//!
//! Whichever side changed later wins, separately for the link's state, destination, password, click limit and other
//! options. So a change made after the restore stays, and does not also bring back the other columns as the backup had
//! them. A password or a click limit is removed only if the link then leads where the copy does.

use crate::link::time::Time;
use crate::link::{LinkOptions, PasswordHash};
use crate::wire::Guard;
use crate::writer::model::LinkContent;
use crate::writer::store::{ChangeTimes, GroupTimes};

/// A link as an edge has it.
pub struct EdgeCopy {
    pub content: LinkContent,
    pub knows_owner: bool,
    pub history: History,
    /// If present, `content` lacks the link's URLs and password until `fill_in_hidden` is called.
    pub guard: Option<Guard>,
}

#[derive(Clone, Copy)]
pub enum History {
    NeverEdited,
    EditedAt(Time),
    /// The copy came from a 0.1.0 writer, so it has no times.
    AtRevision(u64),
}

/// What 0.1.0 did is dated by its revision, read as milliseconds since 1970. That keeps its order, and puts it before
/// every real time, all of which are after this one in 2001.
const REVISION_TIMES_END_MS: i64 = 1_000_000_000_000;

fn revision_time(rev: u64) -> Time {
    Time::from_unix_ms(rev.min(REVISION_TIMES_END_MS as u64 - 1) as i64).expect("it is between 1970 and 2001")
}

impl EdgeCopy {
    /// Erases `stored` if this copy is of another link: one that an admin has given its code to since the backup.
    /// Otherwise the new link would get the old one's title and tags, and if it is guarded, even its destination.
    pub fn erase_if_replaced(&self, stored: &mut LinkContent, times: ChangeTimes) {
        let is_younger = self.content.created_at > stored.created_at.max(times.latest);
        if is_younger && matches!(self.history, History::EditedAt(_)) {
            stored.erase();
            (stored.created_at, stored.is_alias, stored.maker) = (self.content.created_at, self.content.is_alias, None);
        }
    }

    /// Takes what an edge does not hold of a guarded link from the `stored` link. If that lacks the password or a
    /// destination, this disables the copy and returns true.
    pub fn fill_in_hidden(&mut self, stored: Option<(&LinkContent, ChangeTimes)>) -> bool {
        let Some(guard) = self.guard else { return false };
        let copy = &mut self.content;
        (copy.options.max_clicks, copy.clicks_used) = (guard.max_clicks, guard.clicks_used);
        copy.options.password_hash = guard.password_fingerprint.map(|_| PasswordHash::unmatchable());
        let Some((stored, times)) = stored.filter(|(stored, _)| stored.long_url.is_some()) else {
            copy.disabled = true;
            return true;
        };

        let LinkOptions { rules, split, expired_url, password_hash, .. } = stored.options.clone();
        (copy.options.rules, copy.options.split, copy.options.expired_url) = (rules, split, expired_url);
        copy.long_url.clone_from(&stored.long_url);

        let groups = times.groups.unwrap_or(GroupTimes::all(times.latest));
        let mut is_incomplete = guard.long_url_changed_at_ms > Some(groups.long_url.unix_ms() as u64);
        if password_hash.as_ref().map(PasswordHash::fingerprint) == guard.password_fingerprint {
            copy.options.password_hash = password_hash;
        } else if let (Some(_), History::EditedAt(time)) = (guard.password_fingerprint, self.history) {
            is_incomplete |= time > groups.password;
        }
        if let History::EditedAt(time) = self.history {
            is_incomplete |=
                time > groups.options && Guard::routing_fingerprint_of(&copy.options) != guard.routing_fingerprint;
        }
        copy.disabled |= is_incomplete;
        is_incomplete
    }

    /// The times to store if the database lacks the link.
    pub fn times(&self) -> ChangeTimes {
        let dated = |time| ChangeTimes { latest: time, groups: Some(GroupTimes::all(time)), rev: 0 };
        match self.history {
            History::NeverEdited => dated(self.content.created_at.min(Time::now())),
            History::EditedAt(time) => dated(time),
            History::AtRevision(rev) => dated(revision_time(rev)),
        }
    }

    /// Whether visitors get the same from `stored` as from this copy.
    pub fn agrees_with(&self, stored: &LinkContent) -> bool {
        let is_closed = |link: &LinkContent| link.disabled || link.blocked || link.deleted;
        let copy = &self.content;
        match (is_closed(copy), is_closed(stored)) {
            (false, false) => copy.long_url == stored.long_url && copy.options == stored.options,
            (here, there) => here == there,
        }
    }

    pub fn merge_into(&self, stored: &mut LinkContent, times: &mut ChangeTimes) {
        // An earlier recovery from a 0.1.0 table had to guess what this copy knows.
        if self.knows_owner && times.groups.is_some_and(|groups| groups.state.unix_ms() < REVISION_TIMES_END_MS) {
            let LinkContent { owner, is_alias, created_at, .. } = self.content;
            (stored.owner, stored.is_alias, stored.created_at) = (owner, is_alias, created_at);
            stored.long_url = stored.long_url.take().or(self.content.long_url.clone().filter(|_| !stored.deleted));
        }

        match self.history {
            History::NeverEdited => {}
            History::EditedAt(time) => self.merge_edit(time, stored, times),
            History::AtRevision(rev) => self.merge_revision(revision_time(rev), stored, times),
        }
        stored.clicks_used = stored.clicks_used.max(self.content.clicks_used);
        // Blocking is not an edit, and has no time. The sweep opens the link again if nothing lists it any more.
        stored.blocked |= self.content.blocked && !stored.deleted && stored.long_url == self.content.long_url;
    }

    fn merge_revision(&self, time: Time, stored: &mut LinkContent, times: &mut ChangeTimes) {
        let stored_time = if times.groups.is_some() { times.latest } else { revision_time(times.rev) };
        if time <= stored_time || stored.deleted {
            return;
        }

        if self.content.long_url.is_some() {
            (stored.disabled, stored.locked) = (false, false);
            self.take_long_url(stored);
            stored.options = self.content.options.clone();
        } else if !stored.disabled && !stored.blocked {
            (stored.disabled, stored.locked) = (true, true);
        }
        *times = ChangeTimes { latest: time, groups: Some(GroupTimes::all(time)), ..*times };
    }

    fn merge_edit(&self, time: Time, stored: &mut LinkContent, times: &mut ChangeTimes) {
        let (copy, mut groups) = (&self.content, times.groups.unwrap_or(GroupTimes::all(times.latest)));

        // Disabling a link that the backup has as disabled changes no column. So any later edit keeps it closed.
        let opens =
            stored.disabled && !copy.disabled || stored.locked && !copy.locked || stored.deleted && !copy.deleted;
        let opens = opens || stored.warned && !copy.warned;
        if time > if opens && !copy.deleted { times.latest } else { groups.state } {
            (stored.locked, stored.deleted, stored.warned) = (copy.locked, copy.deleted, copy.warned);
            // An edge keeps no values of a deleted link, so the backup's may lack a later password or destination.
            // Restoring the link must not serve them before someone has looked.
            stored.disabled = copy.disabled || copy.deleted;
            if self.knows_owner {
                stored.owner = copy.owner;
            }
            groups.state = time;
        }

        // A link that was deleted after the restore takes the copy's values too, since its owner may bring it back.
        if !stored.is_erased() && !copy.deleted {
            // A guarded copy lacks its `long_url`, so only the times tell whether that is the stored one.
            let may_hide_other_url = self.guard.is_some_and(|guard| {
                groups.long_url > time || guard.long_url_changed_at_ms > Some(groups.long_url.unix_ms() as u64)
            });
            if time > groups.long_url && copy.long_url.is_some() {
                self.take_long_url(stored);
                groups.long_url = time;
            }
            if time > groups.options {
                let (password_hash, max_clicks) = (stored.options.password_hash.take(), stored.options.max_clicks);
                stored.options = LinkOptions { password_hash, max_clicks, ..copy.options.clone() };
                groups.options = time;
            }

            let may_remove_guards = !may_hide_other_url && self.leads_like(stored);
            if time > groups.password {
                if copy.options.password_hash.is_some() || may_remove_guards {
                    stored.options.password_hash.clone_from(&copy.options.password_hash);
                }
                groups.password = time;
            }
            if time > groups.max_clicks {
                if copy.options.max_clicks.is_some() || may_remove_guards {
                    stored.options.max_clicks = copy.options.max_clicks;
                }
                groups.max_clicks = time;
            }
        }
        if groups != times.groups.unwrap_or(GroupTimes::all(times.latest)) {
            *times = ChangeTimes { latest: times.latest.max(time), groups: Some(groups), ..*times };
        }
    }

    /// Whether `stored` has just the destinations that this copy has.
    fn leads_like(&self, stored: &LinkContent) -> bool {
        let copy = &self.content;
        let has_same_routing = match self.guard {
            Some(guard) => Guard::routing_fingerprint_of(&copy.options) == guard.routing_fingerprint,
            None => copy.options.routing_json() == stored.options.routing_json(),
        };
        has_same_routing && copy.long_url == stored.long_url && copy.options.forward_path == stored.options.forward_path
    }

    fn take_long_url(&self, stored: &mut LinkContent) {
        if stored.long_url != self.content.long_url {
            (stored.long_url, stored.blocked) = (self.content.long_url.clone(), self.content.blocked);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::writer::model::OwnerId;

    fn time(second: i64) -> Time {
        Time::from_unix_ms(1_800_000_000_000 + second * 1000).unwrap()
    }

    fn link(owner: i64, long_url: &str, disabled: bool) -> LinkContent {
        LinkContent {
            owner: OwnerId(owner),
            maker: None,
            is_alias: true,
            long_url: Some(long_url.into()),
            options: Default::default(),
            created_at: time(0),
            title: None,
            tags: Vec::new(),
            disabled,
            locked: false,
            blocked: false,
            warned: false,
            deleted: false,
            imported_clicks: 0,
            clicks_used: 0,
        }
    }

    fn released_copy(long_url: &str, rev: u64) -> EdgeCopy {
        EdgeCopy {
            content: link(1, long_url, false),
            knows_owner: false,
            history: History::AtRevision(rev),
            guard: None,
        }
    }

    #[test]
    fn a_copy_from_an_old_table_counts_only_if_its_revision_is_newer() {
        let mut stored = link(7, "https://a.example/backup", true);
        let mut times = ChangeTimes { latest: time(5), groups: None, rev: 50 };
        released_copy("https://a.example/older", 40).merge_into(&mut stored, &mut times);
        assert_eq!(stored, link(7, "https://a.example/backup", true));

        for (long_url, rev) in [("https://a.example/newest", 70), ("https://a.example/newer", 60)] {
            released_copy(long_url, rev).merge_into(&mut stored, &mut times);
            assert_eq!(stored, link(7, "https://a.example/newest", false));
        }
    }

    #[test]
    fn a_link_deleted_after_the_restore_stays_deleted_and_gets_the_copys_values() {
        let mut edited = link(7, "https://a.example/new", false);
        edited.options.password_hash = Some(PasswordHash::unmatchable());
        let copy =
            EdgeCopy { content: edited.clone(), knows_owner: true, history: History::EditedAt(time(5)), guard: None };

        let mut stored = LinkContent { deleted: true, ..link(7, "https://a.example/backup", false) };
        let groups = GroupTimes { state: time(9), ..GroupTimes::all(time(1)) };
        copy.merge_into(&mut stored, &mut ChangeTimes { latest: time(9), groups: Some(groups), rev: 50 });
        assert_eq!(stored, LinkContent { deleted: true, ..edited });
    }

    #[test]
    fn an_upgraded_edge_corrects_what_an_old_table_left_unknown() {
        for (history, disabled) in [(History::NeverEdited, false), (History::EditedAt(time(9)), true)] {
            let first = released_copy("https://a.example/", 40);
            let (mut stored, mut times) = (first.content.clone(), first.times());
            let second =
                EdgeCopy { content: link(7, "https://a.example/", disabled), knows_owner: true, history, guard: None };
            second.merge_into(&mut stored, &mut times);
            assert_eq!(stored, second.content);
        }
    }
}
