//! What the scorer reads and remembers: changed links, their bursts of clicks, and the sites that they lead to.
//!
//! Several writers may do the same step at once. Only `add_burst_clicks` adds to what is stored, and each writer passes
//! it clicks that no other has.

use std::collections::HashMap;

use tokio_postgres::Row;

use super::cases;
use crate::link::time::Time;
use crate::link::{Code, DomainId};
use crate::scoring::{BURST_WINDOW_MINUTES, NEW_LINK_HOURS, NEW_SITE_DAYS};
use crate::writer::model::{LinkId, Maker, OwnerId, Reporter, ReviewCase, StoredLink};
use crate::writer::store::ids::{IS_IN_ID_SET, IdSet};
use crate::writer::store::links::paging::DESTINATION_BYTES;
use crate::writer::store::links::read::id_of;
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::StoreError;
use crate::writer::store::rows::{column, time_of};

/// A page is a range of revisions, so its cost has a bound even where the planner has no statistics.
const PAGE_REVISIONS: i64 = 1000;
/// Postgres may have to decompress a longer destination to find its host.
const GROUPED_URL_BYTES_MAX: usize = 1500;
const DELETED_ROWS_MAX: usize = 5000;
const REPORT_AGE_MAX_DAYS: i64 = 90;
/// A site is new again once nobody has made a link to it for this long.
const SITE_AGE_MAX_DAYS: i64 = 400;

/// When a link got its destinations. `routing` has no time of its own, so a change to any option counts for it.
const LINKED_AT: &str = "coalesce(
    greatest(long_url_changed_at, CASE WHEN routing IS NOT NULL THEN options_changed_at END), least(created_at, changed_at))";

pub struct ScoredLink {
    pub link: StoredLink,
    /// When it got its destinations.
    pub linked_at: Time,
}

fn scored_link(row: &Row) -> ScoredLink {
    ScoredLink { link: StoredLink::read(row), linked_at: time_of(row.get("linked_at")) }
}

/// Just enough of a link to tell whether it needs scoring.
pub struct ChangedLink {
    pub rev: i64,
    pub created_at: Time,
    pub destination_bytes: usize,
    /// Only for a key holder's link that is as it was made, and has one destination.
    pub maker_and_host: Option<(Maker, String)>,
}

pub struct ChangedLinks {
    /// In the order of their revisions.
    pub links: Vec<ChangedLink>,
    /// Every link up to this revision is in this page or an earlier one.
    pub last_rev: i64,
    pub is_last: bool,
}

/// What is stored about some links, besides their rows.
#[derive(Default)]
pub struct LinkRecords {
    pub cases: HashMap<LinkId, ReviewCase>,
    /// Who has reported each link, and when.
    pub reporters: HashMap<LinkId, Vec<(Reporter, Time)>>,
    pub peak_clicks: HashMap<LinkId, u64>,
}

/// A hash of a registered domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SiteId(i64);

impl SiteId {
    pub fn of(site: &str) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(site.as_bytes()) as i64)
    }
}

/// One maker's first links to each site, in order.
pub type Campaigns = HashMap<(SiteId, Maker), Vec<LinkId>>;

fn encode_ids(ids: &[LinkId]) -> String {
    column(ids, |(domain, code)| format!("{}/{}", domain.0, code.as_str())).join("\n")
}

fn decode_ids(text: &str) -> Vec<LinkId> {
    let decode = |line: &str| {
        let (domain, code) = line.split_once('/')?;
        Some((DomainId(domain.parse().ok()?), Code::parse(code).ok()?))
    };
    text.split('\n').filter_map(decode).collect()
}

impl Store {
    /// The next links that have changed since they were scored. `None` if the feed has not moved.
    pub async fn links_to_score(&self) -> Result<Option<ChangedLinks>, StoreError> {
        let head = self.head().await?.rev as i64;
        let mut connection = self.jobs.get().await?;
        let after: i64 = connection.query("SELECT scored_rev FROM installation", &[]).await?[0].get(0);
        if after >= head {
            return Ok(None);
        }

        let sql = format!(
            "SELECT rev, created_at, {DESTINATION_BYTES}, maker,
                 CASE WHEN rev = seq AND owner_id <> {} AND routing IS NULL AND warned IS NOT TRUE
                     AND octet_length(long_url) <= {GROUPED_URL_BYTES_MAX} THEN
                     CASE WHEN long_url LIKE 'http%' THEN split_part(long_url, '/', 3) END END
             FROM links WHERE rev > $1 AND rev <= $2 ORDER BY rev",
            OwnerId::ANONYMOUS.0
        );
        let mut last_rev = head.min(after + PAGE_REVISIONS);
        let links = column(&connection.query(&sql, &[&after, &last_rev]).await?, |row| ChangedLink {
            rev: row.get(0),
            created_at: time_of(row.get(1)),
            destination_bytes: row.get::<_, i32>(2) as usize,
            maker_and_host: row.get::<_, Option<i64>>(3).map(Maker).zip(row.get(4)),
        });

        if links.is_empty() && last_rev < head {
            let sql = "SELECT min(rev) FROM links WHERE rev > $1";
            let next: Option<i64> = connection.query(sql, &[&last_rev]).await?[0].get(0);
            last_rev = next.map_or(head, |next| head.min(next - 1));
        }
        Ok(Some(ChangedLinks { links, last_rev, is_last: last_rev == head }))
    }

    /// `revs` must be ascending. A link that has changed again is left out, since a later page has it.
    pub async fn scored_revisions(&self, revs: Vec<i64>) -> Result<Vec<ScoredLink>, StoreError> {
        let (Some(first), Some(last)) = (revs.first(), revs.last()) else { return Ok(Vec::new()) };
        let sql = format!(
            "SELECT *, {LINKED_AT} AS linked_at FROM links WHERE rev BETWEEN $1 AND $2 AND rev = ANY ($3) ORDER BY rev"
        );
        Ok(column(&self.jobs.query(&sql, &[first, last, &revs]).await?, scored_link))
    }

    pub async fn advance_scoring(&self, rev: i64) -> Result<(), StoreError> {
        self.jobs.query("UPDATE installation SET scored_rev = $1 WHERE scored_rev < $1", &[&rev]).await.map(drop)
    }

    pub async fn scored_links(&self, ids: &[LinkId]) -> Result<Vec<ScoredLink>, StoreError> {
        let sql = format!("SELECT *, {LINKED_AT} AS linked_at FROM links WHERE {IS_IN_ID_SET}");
        Ok(column(&self.jobs.query(&sql, &IdSet::of(ids).params()).await?, scored_link))
    }

    pub async fn link_records(&self, ids: &[LinkId]) -> Result<LinkRecords, StoreError> {
        let mut connection = self.jobs.get().await?;
        let sql =
            format!("SELECT code, domain_id, greatest(clicks, earlier_peak) FROM click_bursts WHERE {IS_IN_ID_SET}");
        let bursts = connection.query(&sql, &IdSet::of(ids).params()).await?;
        let reporter_of = |row: &Row| (Reporter(row.get("reporter")), time_of(row.get("created_at")));
        Ok(LinkRecords {
            cases: cases::cases(&mut connection, ids).await?,
            reporters: cases::reports(&mut connection, ids, reporter_of).await?,
            peak_clicks: bursts.iter().map(|row| (id_of(row), row.get::<_, i64>(2) as u64)).collect(),
        })
    }

    /// Adds the clicks of those links that are new. Returns each of those with its clicks in the current window.
    pub async fn add_burst_clicks(&self, clicks: &HashMap<LinkId, u64>) -> Result<Vec<(LinkId, u64)>, StoreError> {
        let (ids, mut connection) = (Vec::from_iter(clicks.keys().cloned()), self.jobs.get().await?);
        // The order keeps two writers from deadlocking.
        let sql = format!(
            "SELECT code, domain_id FROM links WHERE {IS_IN_ID_SET} AND NOT deleted
                 AND {LINKED_AT} > now() - interval '{NEW_LINK_HOURS} hours' ORDER BY code, domain_id"
        );
        let new = column(&connection.query(&sql, &IdSet::of(&ids).params()).await?, id_of);
        if new.is_empty() {
            return Ok(Vec::new());
        }

        // Citus allows only immutable functions here, which subtracting one time from another is.
        let is_over =
            format!("excluded.window_start - stored.window_start >= interval '{BURST_WINDOW_MINUTES} minutes'");
        let sql = format!(
            "INSERT INTO click_bursts AS stored (code, domain_id, clicks, window_start)
             SELECT unnest($1), unnest($2), unnest($3), $4 ON CONFLICT (code, domain_id) DO UPDATE
             SET earlier_peak = greatest(stored.earlier_peak, stored.clicks),
                 clicks = excluded.clicks + CASE WHEN {is_over} THEN 0 ELSE stored.clicks END,
                 window_start = CASE WHEN {is_over} THEN excluded.window_start ELSE stored.window_start END
             RETURNING code, domain_id, clicks"
        );
        let (codes, domains) = (column(&new, |(_, code)| code.as_str()), column(&new, |(domain, _)| domain.0 as i32));
        let counts = column(&new, |id| clicks[id].min(u32::MAX.into()) as i64);
        let rows = connection.query(&sql, &[&codes, &domains, &counts, &Time::now().timestamp()]).await?;
        Ok(column(&rows, |row| (id_of(row), row.get::<_, i64>(2) as u64)))
    }

    /// Records that links have led to these sites since these times. Returns when each site first had a link.
    pub async fn note_sites(&self, linked_at: HashMap<SiteId, Time>) -> Result<HashMap<SiteId, Time>, StoreError> {
        if linked_at.is_empty() {
            return Ok(linked_at);
        }
        let mut connection = self.jobs.get().await?;
        let sql = "SELECT site, first_linked_at, last_linked_at > now() - interval '30 days' FROM destination_sites
                   WHERE site = ANY ($1)";
        let stored = connection.query(sql, &[&Vec::from_iter(linked_at.keys().map(|site| site.0))]).await?;

        let (mut first, mut unwritten) = (linked_at.clone(), linked_at);
        for row in &stored {
            let (site, stored_first) = (SiteId(row.get(0)), time_of(row.get(1)));
            if stored_first <= first[&site] {
                first.insert(site, stored_first);
                if row.get(2) {
                    unwritten.remove(&site);
                }
            }
        }

        if !unwritten.is_empty() {
            let mut sites = Vec::from_iter(unwritten);
            sites.sort_unstable();
            let sql = "INSERT INTO destination_sites AS stored (site, first_linked_at, last_linked_at)
                       SELECT unnest($1), unnest($2), $3 ON CONFLICT (site) DO UPDATE
                       SET first_linked_at = least(stored.first_linked_at, excluded.first_linked_at),
                           last_linked_at = excluded.last_linked_at";
            let (ids, times) = (column(&sites, |(site, _)| site.0), column(&sites, |(_, time)| time.timestamp()));
            connection.query(sql, &[&ids, &times, &Time::now().timestamp()]).await?;
        }
        Ok(first)
    }

    pub async fn campaigns(&self, keys: &[(SiteId, Maker)]) -> Result<Campaigns, StoreError> {
        if keys.is_empty() {
            return Ok(Campaigns::new());
        }
        let (sites, makers) = (column(keys, |(site, _)| site.0), column(keys, |(_, maker)| maker.0));
        let pairs = column(keys, |(site, maker)| format!("{}/{}", site.0, maker.0));
        let sql = "SELECT site, maker, links FROM campaigns
                   WHERE site = ANY ($1) AND maker = ANY ($2) AND site::text || '/' || maker::text = ANY ($3)";
        let rows = self.jobs.query(sql, &[&sites, &makers, &pairs]).await?;
        Ok(rows.iter().map(|row| ((SiteId(row.get(0)), Maker(row.get(1))), decode_ids(row.get(2)))).collect())
    }

    /// A campaign only grows, so a writer that is behind the others changes nothing.
    pub async fn put_campaigns(&self, campaigns: &Campaigns) -> Result<(), StoreError> {
        if campaigns.is_empty() {
            return Ok(());
        }
        let mut rows = Vec::from_iter(campaigns.iter().map(|((site, maker), ids)| (site.0, maker.0, encode_ids(ids))));
        rows.sort_unstable();
        let sql = "INSERT INTO campaigns AS stored (site, maker, links, started_at)
                   SELECT unnest($1), unnest($2), unnest($3), $4 ON CONFLICT (site, maker) DO UPDATE
                   SET links = excluded.links WHERE length(excluded.links) > length(stored.links)";
        let (sites, makers) = (column(&rows, |row| row.0), column(&rows, |row| row.1));
        let links = column(&rows, |row| row.2.as_str());
        self.jobs.query(sql, &[&sites, &makers, &links, &Time::now().timestamp()]).await.map(drop)
    }

    /// Deletes a batch of old rows from each table. Returns whether more may be left.
    pub async fn delete_old_evidence(&self) -> Result<bool, StoreError> {
        let mut has_more = false;
        for (table, key, time, days) in [
            ("abuse_reports", "code", "created_at", REPORT_AGE_MAX_DAYS),
            ("click_bursts", "code", "window_start", NEW_SITE_DAYS),
            ("campaigns", "site", "started_at", NEW_SITE_DAYS),
            ("destination_sites", "site", "last_linked_at", SITE_AGE_MAX_DAYS),
        ] {
            let is_old = format!("{time} < now() - interval '{days} days'");
            let sql = format!(
                "DELETE FROM {table} WHERE {is_old}
                     AND {key} = ANY (ARRAY(SELECT {key} FROM {table} WHERE {is_old} LIMIT {DELETED_ROWS_MAX})) RETURNING true"
            );
            has_more |= self.jobs.query(&sql, &[]).await?.len() >= DELETED_ROWS_MAX;
        }
        Ok(has_more)
    }
}
