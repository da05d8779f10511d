//! A link as it is stored.

use super::key::OwnerId;
use super::maker::Maker;
use crate::link::time::{DAY_MS, Time};
use crate::link::{Code, DomainId, LinkOptions, NO_DESTINATION};
use crate::wire::api::{LinkState, RESTORABLE_DAYS};

pub type LinkId = (DomainId, Code);

/// Everything that is stored about a link, except its domain and code.
#[derive(Clone, Debug, PartialEq)]
pub struct LinkContent {
    pub owner: OwnerId,
    /// `None` if the link is from 0.1.0, was recovered from an edge, or is erased. No edit changes it.
    pub maker: Option<Maker>,
    pub is_alias: bool,
    /// `None` in a tombstone.
    pub long_url: Option<String>,
    pub options: LinkOptions,
    pub created_at: Time,
    pub title: Option<String>,
    pub tags: Vec<String>,
    pub disabled: bool,
    /// An admin has disabled or deleted the link, so its owner cannot undo that.
    pub locked: bool,
    pub blocked: bool,
    /// Visitors get a warning page until an admin has reviewed the link.
    pub warned: bool,
    pub deleted: bool,
    pub imported_clicks: u64,
    /// How much of `max_clicks` is used. Visits add to it at any time, so storing a lower number changes nothing.
    pub clicks_used: u64,
}

#[derive(Clone, Debug)]
pub struct StoredLink {
    pub domain: DomainId,
    pub code: Code,
    pub content: LinkContent,
    /// The clicks that Carom has counted itself, which excludes imported ones. Counting them takes another read, so
    /// this is 0 unless the link comes from a list, an export, `reuse` or `Store::with_clicks`.
    pub clicks: u64,
    /// Whether anything but its imported total has changed since the link was first stored, here or before an export.
    pub is_edited: bool,
    /// When the link was deleted, if it was deleted as it was read from the database.
    pub deleted_at: Option<Time>,
}

impl LinkContent {
    /// Whether only a tombstone is left.
    pub fn is_erased(&self) -> bool {
        self.deleted && self.long_url.is_none()
    }

    /// Leaves a tombstone. It stays a prefix, so that the paths below it are never given to another owner.
    pub fn erase(&mut self) {
        let LinkOptions { redirect_status, forward_query, forward_path, .. } = self.options;
        self.options = LinkOptions { redirect_status, forward_query, forward_path, ..LinkOptions::default() };
        (self.deleted, self.long_url, self.title, self.tags, self.imported_clicks) = (true, None, None, Vec::new(), 0);
    }

    /// A link that is stopped keeps `warned`, in case it is opened again.
    pub fn shows_warning(&self) -> bool {
        self.warned && !(self.disabled || self.blocked || self.deleted)
    }

    pub fn is_used_up(&self) -> bool {
        self.options.max_clicks.is_some_and(|limit| self.clicks_used >= limit)
    }

    /// Every URL that the link can lead to, with the name of the field that has it.
    pub fn destinations(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let long_url = self.long_url.as_deref().map(|url| ("long_url", url));
        long_url.into_iter().chain(self.options.urls()).filter(|(_, url)| *url != NO_DESTINATION)
    }

    pub fn state(&self, now: Time) -> LinkState {
        match self {
            Self { deleted: true, .. } => LinkState::Deleted,
            Self { blocked: true, .. } => LinkState::Blocked,
            Self { disabled: true, .. } => LinkState::Disabled,
            Self { options, .. } if options.has_expired(now) || self.is_used_up() => LinkState::Expired,
            Self { options, .. } if !options.has_started(now) => LinkState::Scheduled,
            _ => LinkState::Active,
        }
    }
}

impl StoredLink {
    pub fn new(domain: DomainId, code: Code, content: LinkContent) -> Self {
        Self { domain, code, content, clicks: 0, is_edited: false, deleted_at: None }
    }

    /// When a deleted link will be erased. `None` if it is live, or has been erased.
    pub fn restorable_until(&self) -> Option<Time> {
        let deleted_at = self.deleted_at.filter(|_| self.content.deleted && !self.content.is_erased())?;
        Time::from_unix_ms(deleted_at.unix_ms() + RESTORABLE_DAYS * DAY_MS).ok()
    }

    /// Call this after a change. If that has given the link a limit, its clicks so far count as used.
    pub fn count_clicks_as_used(&mut self, had_limit: bool) {
        if !had_limit && self.content.options.max_clicks.is_some() {
            self.content.clicks_used = self.content.clicks_used.max(self.clicks + self.content.imported_clicks);
        }
    }

    pub fn id(&self) -> LinkId {
        (self.domain, self.code.clone())
    }
}
