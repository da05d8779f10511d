//! Appends the clicks that edges and CDN logs report to the log. It changes no row that another batch changes, so any
//! number of writers can do so at once.

use std::collections::{HashMap, HashSet};

use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::dedup;
use super::dedup::LinkClicks;
use super::format::{ClickCounts, Entry, LogKind, Subject};
use super::log::LogWriter;
use crate::link::CODE_BYTES_MAX;
use crate::link::time::Time;
use crate::wire::api::CountedHits;
use crate::wire::clicks::{Batch, BatchKind, Delivery, Detail, hour_of, partition_of};
use crate::wire::event::EventType;
use crate::writer::model::{LinkId, NewEvent, QueuedVisitor, StoredLink};
use crate::writer::store::events::enqueue::enqueue;
use crate::writer::store::events::subscribers::subscribers;
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Connection, StoreError};

/// A cache hit from a CDN's log.
pub struct CacheHit<'a> {
    /// A hash of the log up to this hit. It identifies the hits that have already been counted.
    pub mark: i32,
    pub link: Option<LinkId>,
    /// For the statistics.
    pub detail: Option<Detail<'a>>,
    /// These two are for the hit's event. The traits are as a `Detail` has them.
    pub at: Time,
    pub traits: Option<&'a str>,
}

impl CacheHit<'_> {
    /// The event's id comes from the hit's place in its log, so it is the same whenever that log is sent.
    fn event(&self, run_id: &[u8], index: usize, link: &StoredLink) -> NewEvent {
        let mut new = NewEvent::new(EventType::Clicked, &link.id(), &link.content);
        new.event.id = xxh3_128_with_seed(run_id, ((index as u64) << 32) | u64::from(self.mark as u32));
        new.event.time = self.at;
        let traits = self.traits.unwrap_or_default().into();
        new.event.visitor = Some(QueuedVisitor { traits, is_bot: self.traits == Some("") });
        new
    }
}

/// Clicks on one link: a total, or those that have one detail.
struct NewClicks<'a> {
    domain: i32,
    code: &'a str,
    detail: Option<Detail<'a>>,
    clicks: i64,
}

/// Adds up neighbours that have the same link and hour, and appends the sums to the log. Edges sort what they send.
async fn append(connection: &mut Connection, all: &[NewClicks<'_>]) -> Result<(), StoreError> {
    let (mut totals, mut details) = (LogWriter::new(LogKind::Totals), LogWriter::new(LogKind::Details));
    let mut sum = ClickCounts::default();

    let hour = |new: &NewClicks| new.detail.map(|detail| detail.hour);
    for same in all.chunk_by(|a, b| (a.code, a.domain, hour(a)) == (b.code, b.domain, hour(b))) {
        let NewClicks { domain, code, .. } = same[0];
        let (subject, partition) = (&Subject::Link { domain, code }.key(), partition_of(code.as_bytes()));
        match hour(&same[0]) {
            None => {
                let clicks = same.iter().fold(0, |sum: i64, new| sum.saturating_add(new.clicks));
                totals.push(partition, Entry::Total { subject, clicks });
            }
            Some(hour) => {
                for new in same {
                    sum.add_detail(new.detail.expect("it has an hour"), new.clicks);
                }
                details.push(partition, Entry::Counts { subject, day: hour / 24, counts: &sum.take_encoded() });
            }
        }
    }
    totals.append(connection).await?;
    details.append(connection).await
}

impl Store {
    /// Counts a run of hits from a CDN's log. If an earlier run with this id began with the same hits, those are
    /// skipped, so a log that has grown can be sent again.
    pub async fn add_cdn_hits(&self, id: &[u8], hits: &[CacheHit<'_>]) -> Result<CountedHits, StoreError> {
        let ids: HashSet<LinkId> = hits.iter().filter_map(|hit| hit.link.clone()).collect();
        let links = self.links(&Vec::from_iter(ids)).await?;
        let known: HashMap<LinkId, &StoredLink> =
            links.iter().filter(|link| !link.content.deleted).map(|link| (link.id(), link)).collect();
        let marks: Vec<i32> = hits.iter().map(|hit| hit.mark).collect();

        let mut connection = self.click_details.get().await?;
        connection.begin(&format!("SELECT pg_advisory_xact_lock({})", xxhash_rust::xxh3::xxh3_64(id) >> 1)).await?;
        let earlier = connection
            .query("UPDATE cdn_log_runs SET counted_at = now() WHERE id = $1 RETURNING marks", &[&id])
            .await?;
        let common_prefix_len =
            |run: Vec<i32>| run.iter().zip(&marks).take_while(|(theirs, ours)| theirs == ours).count();
        let already_counted = earlier.iter().map(|row| common_prefix_len(row.get(0))).max().unwrap_or(0);

        let wants_events = subscribers(&mut connection)
            .await?
            .iter()
            .any(|subscriber| subscriber.events.contains(&EventType::Clicked));

        let (mut clicks, mut events, mut counted) = (Vec::new(), Vec::new(), 0);
        for (index, hit) in hits.iter().enumerate().skip(already_counted) {
            let Some(&link) = hit.link.as_ref().and_then(|link| known.get(link)) else { continue };
            events.extend(wants_events.then(|| hit.event(id, index, link)));
            let (domain, code) = (link.domain.0 as i32, link.code.as_str());
            clicks.push(NewClicks { domain, code, detail: None, clicks: 1 });
            clicks.extend(hit.detail.map(|detail| NewClicks { domain, code, detail: Some(detail), clicks: 1 }));
            counted += 1;
        }
        clicks.sort_by_key(|new| (new.code, new.domain, new.detail.map(|detail| detail.hour)));

        if already_counted < hits.len() {
            connection.query("INSERT INTO cdn_log_runs (id, marks) VALUES ($1, $2)", &[&id, &marks]).await?;
            append(&mut connection, &clicks).await?;
            enqueue(&mut connection, events).await?;
        }
        connection.commit("").await?;
        Ok(CountedHits {
            counted,
            already_counted: already_counted as u64,
            unknown: (hits.len() - already_counted) as u64 - counted,
        })
    }

    /// Adds the clicks of a batch that have not been counted before, and returns their number. `None` means that the
    /// whole batch was a duplicate.
    pub async fn add_clicks(&self, batch: &Batch, delivery: &Delivery) -> Result<Option<u64>, StoreError> {
        let mut connection =
            if batch.kind() == BatchKind::Totals { &self.click_totals } else { &self.click_details }.get().await?;
        connection.begin("").await?;
        let Some(entries) = dedup::claim(&mut connection, batch, delivery).await? else {
            return connection.commit("").await.map(|()| None);
        };

        let now = Time::now();
        let (hours_behind, this_hour) = (delivery.hours_behind(batch, now), hour_of(now.unix_ms()));
        let (mut clicks, mut added) = (Vec::with_capacity(entries.len()), 0_u64);
        for LinkClicks { link, detail, clicks: count } in entries {
            // A code that Postgres refused would stop every later fold of its partition.
            let Ok(code) = str::from_utf8(link.code) else { continue };
            if code.len() > CODE_BYTES_MAX || code.contains('\0') {
                continue;
            }

            // An edge's clock may be wrong, so never store a click in a future hour.
            let corrected = |hour: i32| (i64::from(hour) + hours_behind).clamp(0, this_hour.into()) as i32;
            let detail = detail.map(|detail| Detail { hour: corrected(detail.hour), ..detail });
            clicks.push(NewClicks {
                domain: link.domain.0 as i32,
                code,
                detail,
                clicks: count.try_into().unwrap_or(i64::MAX),
            });
            added = added.saturating_add(count);
        }
        append(&mut connection, &clicks).await?;
        connection.commit("").await.map(|()| Some(added))
    }
}
