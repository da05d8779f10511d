//! Exporting links, a chunk at a time.

use std::sync::Arc;

use super::auth::Caller;
use super::settings::{SettingsCache, SettingsSnapshot};
use crate::link::PasswordHash;
use crate::wire::api::Line;
use crate::writer::error::ServiceError;
use crate::writer::model::StoredLink;
use crate::writer::store::{ExportPart, ExportScope, ExportedLink, ReadKind, Store};

const EXPORT_LINES_MAX: i64 = 4000;
/// Small enough that a chunk of an export can be sent to the import endpoint as it is.
const EXPORT_BYTES_TARGET: usize = 3 << 20;
/// A part that the console offers is small enough to be uploaded again: 4 MiB, with about 250 bytes of JSON a link.
const PART_LINKS_MAX: i64 = 8000;
const PART_TEXT_BYTES_TARGET: i64 = 3 << 19;

/// Writes the domains and links as JSON Lines.
pub struct Exporter {
    store: Store,
    settings: Arc<SettingsCache>,
    /// Names this installation in its exports.
    origin: String,
}

impl Exporter {
    pub fn new(store: Store, settings: Arc<SettingsCache>, origin: String) -> Self {
        Self { store, settings, origin }
    }

    /// A chunk of lines, and the cursor of the next. Links come in the order in which they were added, so an export
    /// has each link that existed when it began, once, whatever is edited meanwhile.
    ///
    /// Only an admin gets the domains, other owners' links and deleted ones.
    ///
    /// The domains come first. A negative cursor is minus the id of the next domain, and any other is the `seq` of
    /// the last link that was sent.
    pub async fn export(&self, caller: &Caller, cursor: Option<i64>) -> Result<(Vec<u8>, Option<i64>), ServiceError> {
        let mut last_seq = cursor.unwrap_or(0).max(0);
        let owner = (!caller.is_admin()).then(|| caller.owner());
        let scope = ExportScope { owner, after: last_seq, until: i64::MAX };
        let read =
            |store: Store| async move { store.export_page(scope, EXPORT_LINES_MAX, EXPORT_BYTES_TARGET as i64).await };
        let page = self.store.read_on_replica(ReadKind::Export, read).await?;
        let (snapshot, mut out, mut lines) = (self.settings.refresh().await?, Vec::new(), 0);

        if caller.is_admin() && cursor.is_none_or(|cursor| cursor < 0) {
            for domain in snapshot.domains() {
                let position = -i64::from(domain.id.0);
                if cursor.is_some_and(|cursor| position > cursor) {
                    continue;
                }
                if out.len() > EXPORT_BYTES_TARGET || lines == EXPORT_LINES_MAX {
                    return Ok((out, Some(position)));
                }
                Line::of_domain(domain).write(&mut out);
                lines += 1;
            }
        }

        for ExportedLink { seq, owner, link } in page.links {
            if out.len() > EXPORT_BYTES_TARGET || lines == EXPORT_LINES_MAX {
                return Ok((out, Some(last_seq)));
            }
            self.line_of(&snapshot, caller, link, owner).write(&mut out);
            lines += 1;
            last_seq = seq;
        }
        Ok((out, page.may_have_more.then_some(last_seq)))
    }

    /// Divides the caller's own links after `after` into parts, and returns the first `count`.
    pub async fn own_parts(
        &self,
        caller: &Caller,
        mut after: i64,
        count: usize,
    ) -> Result<Vec<ExportPart>, ServiceError> {
        let mut parts = Vec::new();
        while parts.len() < count {
            let next = self.store.export_part(caller.owner(), after, PART_LINKS_MAX, PART_TEXT_BYTES_TARGET).await?;
            let Some(part) = next else { break };
            after = part.until;
            parts.push(part);
        }
        Ok(parts)
    }

    /// The links of one of `own_parts`, which may have grown since it was measured.
    pub async fn own_part(&self, caller: &Caller, after: i64, until: i64) -> Result<Vec<Line>, ServiceError> {
        let scope = ExportScope { owner: Some(caller.owner()), after: after.max(0), until };
        let page = self.store.export_page(scope, 2 * PART_LINKS_MAX, 2 * PART_TEXT_BYTES_TARGET).await?;
        if page.may_have_more {
            return Err(ServiceError::conflict(
                "these links no longer fit in one file; go back and load the page again",
            ));
        }
        let snapshot = self.settings.refresh().await?;
        let line = |ExportedLink { link, owner, .. }| self.line_of(&snapshot, caller, link, owner);
        Ok(page.links.into_iter().map(line).collect())
    }

    fn line_of(
        &self,
        snapshot: &SettingsSnapshot,
        caller: &Caller,
        StoredLink { domain, code, mut content, clicks, .. }: StoredLink,
        owner: String,
    ) -> Line {
        // A reader must not be able to guess at passwords offline, and the link must stay protected if it is imported.
        if caller.is_reader() && content.options.password_hash.is_some() {
            content.options.password_hash = Some(PasswordHash::unmatchable());
        }
        let clicks_used = content.options.max_clicks.map(|_| content.clicks_used);
        let name = Line {
            short_code: Some(code.to_string()),
            domain: snapshot.host(domain).map(Into::into),
            created_at: Some(content.created_at),
            generated: !content.is_alias,
            deleted: content.deleted,
            owner: Some(owner),
            forward_path: content.options.forward_path,
            ..if content.deleted { Line::default() } else { Line::with_options(content.options) }
        };
        if content.deleted {
            return name;
        }
        Line {
            long_url: content.long_url,
            title: content.title,
            tags: Some(content.tags).filter(|tags| !tags.is_empty()),
            // Neither the blocklist nor the review queue is exported, so a link that is blocked or has a warning page is
            // marked disabled and locked. Otherwise it would work freely wherever it is imported.
            disabled: content.disabled || content.blocked || content.warned,
            locked: content.locked || content.blocked || content.warned,
            clicks_used,
            click_count: Some(clicks + content.imported_clicks),
            origin: Some(self.origin.clone()),
            ..name
        }
    }
}
