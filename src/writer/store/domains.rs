//! Reading and writing domains and their settings.

use std::collections::{HashMap, HashSet};

use serde_json::json;
use tokio_postgres::Row;

use super::edges::IS_LIVE;
use super::pools::Store;
use super::postgres::{Connection, Param, StoreError};
use super::rows::{column, optional_time};
use super::transaction::FeedTransaction;
use crate::link::time::Time;
use crate::link::{Domain, DomainId, RedirectStatus};
use crate::wire::api::{AuditSubject, DomainSettings, Target};
use crate::writer::model::{Actor, AuditChange, StoredDomain};

const PAGE_DOMAINS_MAX: i64 = 2000;
/// A page ends with the domain that takes the total size of its URLs and files past this.
const PAGE_BYTES_TARGET: i64 = 2 << 20;

/// Domains in the order of their revisions.
pub struct DomainPage {
    pub domains: Vec<StoredDomain>,
    pub has_more: bool,
}

impl DomainPage {
    /// The last domain's revision, or 0 if the page is empty.
    pub fn last_rev(&self) -> i64 {
        self.domains.last().map_or(0, |stored| stored.rev)
    }
}

/// What a writer polls to learn which of its cached domains are out of date.
#[derive(Clone, Debug, Default)]
pub struct DomainsVersion {
    /// The highest revision of any domain.
    pub rev: i64,
    pub not_ready: HashSet<DomainId>,
    /// The database no longer has the commit that was its newest at the previous poll, as after a restore. Any domain
    /// may then have changed.
    pub is_other_history: bool,
    head_rev: i64,
    head_nonce: i64,
}

/// Which of a domain's redirect targets should be blocked. It applies only if the domain is still at `seen_rev`.
pub struct BlockedTargets {
    pub id: DomainId,
    pub seen_rev: i64,
    pub root: bool,
    pub not_found: bool,
    /// The normalised form of each target, if it differs from the stored one.
    pub root_url: Option<String>,
    pub not_found_url: Option<String>,
}

pub fn domain_of(row: &Row) -> Domain {
    let status = |column| {
        let number: Option<i16> = row.get(column);
        number.map(|number| i64::from(number).try_into().expect("the column has a check"))
    };
    let mut domain = Domain {
        id: DomainId(row.get::<_, i32>("id") as u32),
        host: row.get("host"),
        removed: row.get("removed"),
        root_url: row.get("root_url"),
        not_found_url: row.get("not_found_url"),
        keep_path: row.get("keep_path"),
        ignore_case: row.get("ignore_case"),
        robots_txt: row.get("robots_txt"),
        root_status: status("root_status"),
        not_found_status: status("not_found_status"),
        not_found_html: row.get("not_found_html"),
        gone_html: row.get("gone_html"),
        apple_app_site_association: row.get("apple_app_site_association"),
        assetlinks_json: row.get("assetlinks_json"),
        changed_at_ms: optional_time(row, "changed_at").map_or(0, Time::unix_ms),
        blocked_root_url: None,
        blocked_not_found_url: None,
    };

    if row.get("root_blocked") {
        domain.blocked_root_url = domain.root_url.take();
    }
    if row.get("not_found_blocked") {
        domain.blocked_not_found_url = domain.not_found_url.take();
    }
    domain
}

/// One page of the domains that have changed since `rev`. Revisions commit in order, so a reader that continues from
/// the page's last revision misses no change.
pub async fn page_after(connection: &mut Connection, rev: i64) -> Result<DomainPage, StoreError> {
    let sql = "SELECT * FROM (
                   SELECT *, sum(bytes) OVER (ORDER BY rev ROWS UNBOUNDED PRECEDING) AS total_bytes FROM (
                       SELECT *, coalesce(octet_length(root_url), 0) + coalesce(octet_length(not_found_url), 0)
                                 + coalesce(octet_length(robots_txt), 0) + coalesce(octet_length(not_found_html), 0)
                                 + coalesce(octet_length(gone_html), 0) + coalesce(octet_length(assetlinks_json), 0)
                                 + coalesce(octet_length(apple_app_site_association), 0) AS bytes
                       FROM domains WHERE rev > $1 ORDER BY rev LIMIT $2) AS next
               ) AS sized WHERE total_bytes - bytes < $3 ORDER BY rev";
    let rows = connection.query(sql, &[&rev, &PAGE_DOMAINS_MAX, &PAGE_BYTES_TARGET]).await?;

    let has_more = rows.len() as i64 == PAGE_DOMAINS_MAX
        || rows.last().is_some_and(|row| row.get::<_, i64>("total_bytes") >= PAGE_BYTES_TARGET);
    let domains = column(&rows, |row| StoredDomain {
        domain: domain_of(row),
        rev: row.get("rev"),
        is_ready: row.get("is_ready"),
    });
    Ok(DomainPage { domains, has_more })
}

/// The domains for a page of the feed. An edge that sends no `domains_rev` cannot page through domains, so it gets all
/// of them at once.
pub async fn for_feed(
    connection: &mut Connection,
    cursor_rev: u64,
    domains_rev: Option<u64>,
) -> Result<DomainPage, StoreError> {
    let after = cursor_rev.max(domains_rev.unwrap_or(0));
    let mut page = page_after(connection, after.try_into().unwrap_or(i64::MAX)).await?;
    while page.has_more && domains_rev.is_none() {
        let next = page_after(connection, page.last_rev()).await?;
        page.domains.extend(next.domains);
        page.has_more = next.has_more;
    }
    Ok(page)
}

impl Store {
    pub async fn domains_after(&self, rev: i64) -> Result<DomainPage, StoreError> {
        page_after(&mut self.requests.get().await?, rev).await
    }

    /// The id of each domain that has not been removed, by host.
    pub async fn domain_ids(&self) -> Result<HashMap<String, DomainId>, StoreError> {
        let rows = self.requests.query("SELECT host, id FROM domains WHERE NOT removed", &[]).await?;
        Ok(rows.iter().map(|row| (row.get(0), DomainId(row.get::<_, i32>(1) as u32))).collect())
    }

    pub async fn domains_version(&self, before: &DomainsVersion) -> Result<DomainsVersion, StoreError> {
        let sql = "SELECT (SELECT max(rev) FROM domains), ARRAY(SELECT id FROM domains WHERE NOT is_ready),
                          NOT EXISTS (SELECT FROM feed_heads WHERE rev = $1 AND nonce = $2), rev, nonce
                   FROM feed_heads ORDER BY rev DESC LIMIT 1";
        let row = self.requests.query(sql, &[&before.head_rev, &before.head_nonce]).await?.remove(0);
        Ok(DomainsVersion {
            rev: row.get(0),
            not_ready: row.get::<_, Vec<i32>>(1).into_iter().map(|id| DomainId(id as u32)).collect(),
            is_other_history: row.get(2),
            head_rev: row.get(3),
            head_nonce: row.get(4),
        })
    }

    /// Leaves `changed_at` alone, so that recovery does not mistake this for a user's edit.
    pub async fn set_blocked_targets(&self, domains: &[BlockedTargets]) -> Result<(), StoreError> {
        let sql = "UPDATE domains SET (rev, root_blocked, not_found_blocked) = (nextval('revs'), root, not_found),
                       root_url = coalesce(new_root, root_url), not_found_url = coalesce(new_not_found, not_found_url)
                   FROM unnest($1, $2, $3, $4, $5, $6) AS given (id, seen_rev, root, not_found, new_root, new_not_found)
                   WHERE (domains.id, rev) = (given.id, seen_rev)";
        let ids = column(domains, |domain| domain.id.0 as i32);
        let seen_revs = column(domains, |domain| domain.seen_rev);
        let roots = column(domains, |domain| domain.root);
        let not_founds = column(domains, |domain| domain.not_found);
        let root_urls = column(domains, |domain| domain.root_url.as_deref());
        let not_found_urls = column(domains, |domain| domain.not_found_url.as_deref());

        let mut transaction = self.begin_change().await?;
        transaction
            .connection
            .query(sql, &[&ids, &seen_revs, &roots, &not_founds, &root_urls, &not_found_urls])
            .await?;
        transaction.commit().await
    }

    /// Marks as ready the domains that every live edge has applied.
    pub async fn mark_domains_ready(&self) -> Result<(), StoreError> {
        let sql = format!(
            "UPDATE domains SET is_ready = true WHERE NOT is_ready AND NOT EXISTS (SELECT FROM edges WHERE {IS_LIVE} AND edges.rev < domains.rev)"
        );
        self.requests.query(&sql, &[]).await.map(drop)
    }
}

impl FeedTransaction {
    pub async fn domains_after(&mut self, rev: i64) -> Result<DomainPage, StoreError> {
        page_after(&mut self.connection, rev).await
    }

    /// Queues a purge of all that a CDN has cached for a host that was just added or removed. An added host has no zone
    /// of its own yet, and the default domain has been serving it, so the default domain's zone is purged.
    pub async fn purge_host(&mut self, host: &str, removed: bool) -> Result<(), StoreError> {
        let sql = "INSERT INTO purges (domain_id, rev) SELECT domain_id, rev FROM cdn_zones, domains
                   WHERE host = $1 AND domain_id = CASE WHEN $2 THEN domains.id ELSE 0 END";
        self.connection.query(sql, &[&host, &removed]).await.map(drop)
    }

    /// Queues a purge of what a CDN has cached for the link at this path, which one of the domain's files now hides.
    pub async fn purge_path(&mut self, host: &str, path: &str) -> Result<(), StoreError> {
        let sql = "INSERT INTO purges (domain_id, code, rev) SELECT domain_id, $2, rev FROM cdn_zones, domains
                   WHERE host = $1 AND domain_id = domains.id";
        self.connection.query(sql, &[&host, &path]).await.map(drop)
    }

    /// Adds a domain, or replaces its settings. Adding a removed domain again brings its links back.
    pub async fn put_domain(&mut self, actor: Actor, domain: &DomainSettings, removed: bool) -> Result<(), StoreError> {
        let stored =
            self.connection.query("SELECT * FROM domains WHERE host = $1 AND NOT removed", &[&domain.host]).await?;
        let before = stored.first().map(|row| json!(DomainSettings::from(&domain_of(row))));
        let change = AuditChange::between(before, (!removed).then(|| json!(domain)));
        self.audit(actor, AuditSubject::Domain, &domain.host, change).await?;

        const COLUMNS: &str = "removed, root_url, not_found_url, keep_path, ignore_case, robots_txt, root_blocked,
            not_found_blocked, root_status, not_found_status, not_found_html, gone_html, apple_app_site_association,
            assetlinks_json";
        const VALUES: &str = "$2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15";
        let sql = &format!(
            "INSERT INTO domains (host, rev, changed_at, {COLUMNS}) VALUES ($1, nextval('revs'), clock_timestamp(), {VALUES})
             ON CONFLICT (host) DO UPDATE SET (rev, changed_at, {COLUMNS}) = (excluded.rev, excluded.changed_at, {VALUES})"
        );
        let number = |status: Option<RedirectStatus>| status.map(|status| status.number() as i16);
        let params: [&dyn Param; 15] = [
            &domain.host,
            &removed,
            &domain.root_url,
            &domain.not_found_url,
            &domain.keep_path,
            &domain.ignore_case,
            &domain.robots_txt,
            &domain.blocked.contains(&Target::RootUrl),
            &domain.blocked.contains(&Target::NotFoundUrl),
            &number(domain.root_status),
            &number(domain.not_found_status),
            &domain.not_found_html,
            &domain.gone_html,
            &domain.apple_app_site_association,
            &domain.assetlinks_json,
        ];
        self.connection.query(sql, &params).await.map(drop)
    }
}
