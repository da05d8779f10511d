//! Reading the audit log as a caller may see it, and keeping it within its retention.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::auth::Caller;
use super::auth::keys::owner_name;
use super::links::LinkService;
use super::settings::{SettingsCache, SettingsSnapshot};
use crate::link::quoted;
use crate::wire::api::{AuditEntry, AuditPage, AuditQuery, AuditValues, PAGE_BYTES_MAX, PAGE_ENTRIES_MAX};
use crate::writer::error::ServiceError;
use crate::writer::model::{AuditChange, KeyId, OwnerId, StoredEntry};
use crate::writer::store::{AuditFilter, FoundEntry, Store, StoreError};

/// A page that its first scan has not filled gets this many more, of this many rows each.
const FURTHER_SCANS_MAX: usize = 8;
const SCAN_ROWS_MAX: i64 = 4096;

pub struct AuditService {
    store: Store,
    settings: Arc<SettingsCache>,
    links: Arc<LinkService>,
    retention: Duration,
}

impl AuditService {
    pub fn new(store: Store, settings: Arc<SettingsCache>, links: Arc<LinkService>, retention: Duration) -> Self {
        Self { store, settings, links, retention }
    }

    /// The time of the oldest entry that is kept.
    fn cutoff(&self) -> Timestamp {
        Timestamp::now().checked_sub(self.retention).unwrap_or_default().max(Timestamp::UNIX_EPOCH)
    }

    pub async fn list(&self, caller: &Caller, query: AuditQuery) -> Result<AuditPage, ServiceError> {
        let limit = query.limit.unwrap_or(50);
        if !(1..=PAGE_ENTRIES_MAX).contains(&limit) {
            return Err(ServiceError::field("limit", "the page size must be from 1 to 1000"));
        }
        let before = query.cursor.as_deref().map_or(Ok(i64::MAX), str::parse);
        let before = before.map_err(|_| ServiceError::field("cursor", "pass the next_cursor of the previous page"))?;

        let filter = self.filter(caller, query).await?;
        let (ids, next) = self.find(&filter, before, limit.into()).await?;
        let stored = self.store.audit_entries(ids).await?;
        let owners = self.store.owners_in(&stored).await?;

        let mut snapshot = self.settings.get();
        if !stored.iter().filter_map(|entry| entry.link.as_ref()).all(|(domain, _)| snapshot.knows(*domain)) {
            snapshot = self.settings.refresh().await?;
        }
        let entries = stored.into_iter().map(|entry| to_api_entry(entry, caller, &snapshot, &owners)).collect();
        Ok(AuditPage { entries, next_cursor: next.map(|id| id.to_string()) })
    }

    async fn filter(&self, caller: &Caller, query: AuditQuery) -> Result<AuditFilter, ServiceError> {
        let owner = match query.owner.as_deref() {
            None | Some("*") if caller.is_admin() => None,
            None => Some(caller.owner()),
            Some(name) => {
                let found = self.store.owner(&owner_name(name)?).await?;
                if !caller.is_admin() && found != Some(caller.owner()) {
                    return Err(ServiceError::forbidden("owner: only an admin can see another owner's changes"));
                }
                Some(found.ok_or_else(|| ServiceError::field("owner", format!("nobody is named {}", quoted(name))))?)
            }
        };

        let (name, mut link, mut domain) = (query.domain.as_deref(), None, None);
        if let Some(code) = &query.code {
            link = Some(self.links.locate(caller, name, code).await?.1);
        } else if name.is_some() {
            domain = Some(self.settings.get_with_domains([name]).await?.domain_of_links(name)?);
        }

        let AuditQuery { subject, action, key, .. } = query;
        Ok(AuditFilter { link, owner, domain, subject, action, key: key.map(KeyId), since: self.cutoff() })
    }

    /// The ids of a page's entries, and the cursor of the next page.
    async fn find(
        &self,
        filter: &AuditFilter,
        before: i64,
        limit: usize,
    ) -> Result<(Vec<i64>, Option<i64>), StoreError> {
        let (mut ids, mut page_bytes) = (Vec::new(), 0);
        let (mut before, mut rows_max) = (before, limit as i64 + 1);
        for _ in 0..=FURTHER_SCANS_MAX {
            let scan = self.store.scan_audit(filter, before, rows_max).await?;
            for FoundEntry { id, bytes } in scan.found {
                page_bytes += bytes;
                if ids.len() == limit || page_bytes > PAGE_BYTES_MAX && !ids.is_empty() {
                    return Ok((ids, Some(id + 1)));
                }
                ids.push(id);
            }
            let Some(stopped_at) = scan.stopped_at else { return Ok((ids, None)) };
            (before, rows_max) = (stopped_at, SCAN_ROWS_MAX);
        }
        Ok((ids, Some(before)))
    }

    /// Returns whether more may be waiting.
    pub async fn expire_entries(&self) -> Result<bool, StoreError> {
        self.store.expire_audit_entries(self.cutoff()).await
    }

    /// Returns whether more may be waiting.
    pub async fn finish_erasure(&self) -> Result<bool, StoreError> {
        self.store.finish_erasure().await
    }
}

fn to_api_entry(
    entry: StoredEntry,
    caller: &Caller,
    snapshot: &SettingsSnapshot,
    owners: &HashMap<OwnerId, String>,
) -> AuditEntry {
    let StoredEntry { id, time, actor, subject, link, name, owner, previous_owner, change } = entry;
    let AuditChange { action, mut before, mut after } = change;
    let name_of = |owner: Option<OwnerId>| owners.get(&owner?).cloned();

    if previous_owner.is_some() {
        // What else changed with a handover is the new owner's business.
        let is_former_owner = !caller.is_admin() && previous_owner == Some(caller.owner());
        for (values, owner) in [(&mut before, previous_owner), (&mut after, owner)] {
            values.take_if(|_| is_former_owner);
            values.get_or_insert_with(AuditValues::new).insert("owner".into(), name_of(owner).into());
        }
    }

    AuditEntry {
        id,
        time,
        actor,
        subject,
        action,
        name: link.as_ref().map(|(domain, code)| snapshot.short_url(*domain, code)).or(name).unwrap_or_default(),
        short_code: link.as_ref().map(|(_, code)| code.to_string()),
        domain: link.and_then(|(domain, _)| snapshot.host(domain)).map(Into::into),
        owner: name_of(owner),
        before,
        after,
    }
}
