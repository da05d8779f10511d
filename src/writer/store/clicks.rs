//! Click counters. They have their own tables, and never take the feed's lock.

use std::collections::{BTreeMap, HashSet};

use super::connection::Connection;
use super::{LinkId, Store, StoreError, StoredLink};
use crate::clicks::Batch;
use crate::link::time::Time;
use crate::protocol::api::CountedHits;

/// An older batch is refused. Ids are kept a day longer, to allow for clocks that differ.
pub const BATCH_AGE_MAX_DAYS: i32 = 7;

/// Clicks by code and domain. Every transaction locks its rows in this one order, so none can deadlock.
type Totals<'a> = BTreeMap<(&'a str, i32), i64>;

async fn add(connection: &mut Connection, totals: Totals<'_>) -> Result<(), StoreError> {
    let ((codes, domains), clicks): ((Vec<&str>, Vec<i32>), Vec<i64>) = totals.into_iter().unzip();
    let sql = "INSERT INTO click_totals (code, domain_id, clicks) SELECT * FROM unnest($1, $2, $3)
               ON CONFLICT (code, domain_id) DO UPDATE SET clicks = click_totals.clicks + excluded.clicks";
    connection.query(sql, &[&codes, &domains, &clicks]).await.map(drop)
}

impl Store {
    /// Counts the hits that follow the longest start which this run shares with one that has been counted.
    pub async fn add_cdn_hits(&self, id: &[u8], hits: &[(i32, Option<LinkId>)]) -> Result<CountedHits, StoreError> {
        let ids: HashSet<LinkId> = hits.iter().filter_map(|(_, link)| link.clone()).collect();
        let links = self.links(&Vec::from_iter(ids)).await?;
        let known: HashSet<LinkId> = links.iter().filter(|link| !link.content.deleted).map(StoredLink::id).collect();
        let marks: Vec<i32> = hits.iter().map(|(mark, _)| *mark).collect();

        let mut connection = self.clicks.get().await?;
        connection.begin(&format!("SELECT pg_advisory_xact_lock({})", xxhash_rust::xxh3::xxh3_64(id) >> 1)).await?;
        let earlier = connection
            .query("UPDATE cdn_log_runs SET counted_at = now() WHERE id = $1 RETURNING marks", &[&id])
            .await?;
        let shared_len = |run: Vec<i32>| run.iter().zip(&marks).take_while(|(theirs, ours)| theirs == ours).count();
        let done = earlier.iter().map(|row| shared_len(row.get(0))).max().unwrap_or(0);
        let (mut totals, mut counted) = (Totals::new(), 0);
        for (domain, code) in
            hits[done..].iter().filter_map(|(_, link)| link.as_ref()).filter(|link| known.contains(link))
        {
            *totals.entry((code.as_str(), domain.0 as i32)).or_default() += 1;
            counted += 1;
        }
        if done < hits.len() {
            connection.query("INSERT INTO cdn_log_runs (id, marks) VALUES ($1, $2)", &[&id, &marks]).await?;
            add(&mut connection, totals).await?;
        }
        connection.commit("").await?;
        Ok(CountedHits { counted, already_counted: done as u64, unknown: (hits.len() - done) as u64 - counted })
    }

    /// Adds a batch's counts, unless that has been done before: its id commits with them.
    pub async fn add_clicks(&self, batch: &Batch, sealed_at: Time) -> Result<(), StoreError> {
        let mut totals = Totals::new();
        for row in batch.rows() {
            if let Some((link, _dimensions)) = row.link()
                && let Ok(code) = std::str::from_utf8(link.code)
            {
                let total = totals.entry((code, link.domain.0 as i32)).or_default();
                *total = total.saturating_add_unsigned(row.clicks);
            }
        }
        let mut connection = self.clicks.get().await?;
        connection.begin("").await?;
        let claim = "INSERT INTO click_batches (id, sealed_at) VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING true";
        if connection.query(claim, &[&batch.id(), &sealed_at.timestamp()]).await?.is_empty() {
            // The first commit may not have reached a standby, and only a commit that writes waits for one.
            connection.query("UPDATE click_batches SET sealed_at = sealed_at WHERE id = $1", &[&batch.id()]).await?;
        } else {
            add(&mut connection, totals).await?;
        }
        connection.commit("").await
    }
}
