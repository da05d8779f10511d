//! Rebuilding ("refilling") shards from the start of the feed, while the old ones stay in use. Damaged shards are
//! rebuilt alone. All shards are rebuilt when the database has a different history, when the feed has a newer format,
//! and when a bounded edge has become a full one.

use std::sync::Arc;
use std::time::Duration;

use super::incoming_domains::IncomingDomains;
use super::replica::Replica;
use crate::edge::writers::{Writers, refusal_status};
use crate::table::{SHARDS, ShardWriter};
use crate::telemetry::ErrorThrottle;
use crate::wire::Cursor;
use crate::wire::feed::FeedRequest;

const CHECK_INTERVAL: Duration = Duration::from_millis(250);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

pub async fn run(writers: Writers, replica: Arc<Replica>) {
    let mut errors = ErrorThrottle::new("refill the table");
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        let is_partial = replica.progress().partial.is_some();
        let (start_over, is_outdated, is_following) = {
            let feed_state = replica.feed_state.lock().await;
            (feed_state.must_start_over, replica.is_outdated(&feed_state), feed_state.feed_format.is_some())
        };
        if is_partial && !start_over && !is_following {
            continue;
        }
        let shards: Vec<usize> = if start_over || is_outdated || is_partial {
            (0..SHARDS).collect()
        } else {
            replica.table().incomplete_shards().collect()
        };
        if shards.is_empty() {
            continue;
        }
        if start_over {
            tracing::warn!("syncing afresh from the start of the feed; the current table is served meanwhile");
        } else if is_partial {
            tracing::info!("the table was bounded; downloading every link, and fetching those that it lacks meanwhile");
        } else if is_outdated {
            tracing::info!(
                "the table is from an earlier release; reading every link again while the current table is served"
            );
        } else {
            tracing::error!(
                "the shards {shards:?} are damaged, so codes that are not found in them get 503; rebuilding them from the feed"
            );
        }
        if errors.report(refill(&writers, &replica, &shards, start_over).await).is_some() {
            tracing::info!("the table is whole again");
        } else {
            for &shard in &shards {
                replica.workers.run(shard, ShardWriter::abandon_replacement).await;
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }
}

async fn refill(writers: &Writers, replica: &Replica, shards: &[usize], start_over: bool) -> anyhow::Result<()> {
    replica.mark_open().await?;
    // Record in the manifest that the shards are incomplete, before the rebuild hides their damage.
    replica.checkpoint().await?;
    for &shard in shards {
        replica.workers.run(shard, move |writer| writer.begin_refill(!start_over)).await?;
    }
    // A repair sends the latest commit that the table has seen, so that a database which lacks that commit is noticed.
    let latest_head = replica.request().cursor.latest_head.filter(|_| !start_over);
    let mut request = FeedRequest { cursor: Cursor { rev: 0, latest_head }, is_refill: true, ..replica.request() };
    // A repair of some shards asks for no domains. A full rebuild asks for all of them, because an earlier release may
    // have stored only a part of each domain.
    let domains_rev = if shards.len() == SHARDS { 0 } else { u64::MAX };
    let mut domains = IncomingDomains { rev: domains_rev, ..IncomingDomains::default() };
    let (mut has_caught_up, mut errors) = (false, ErrorThrottle::new("read the feed for a refill"));
    let mut oldest_format = u32::MAX;
    loop {
        // Lock the follower out during the last read, so that nothing is applied to the old shards after that read.
        let feed_state = if has_caught_up { Some(replica.feed_state.lock().await) } else { None };
        request.domains_rev = Some(domains.rev);
        let page = match writers.feed(&request).await {
            Err(error) if refusal_status(&error).is_some() => return Err(error),
            page => errors.report(page),
        };
        let Some(page) = page else {
            drop(feed_state);
            tokio::time::sleep(CHECK_INTERVAL).await;
            continue;
        };
        let (mut header, by_shard) = replica.split(&page, request.cursor)?;
        oldest_format = oldest_format.min(header.format);
        replica
            .write(by_shard.into_iter().filter(|(shard, _)| shards.contains(shard)).collect(), ShardWriter::refill)
            .await?;
        domains.take(&mut header, &replica.served_domains());
        (request.cursor, has_caught_up) = (header.cursor, header.complete);
        if let Some(mut feed_state) = feed_state.filter(|_| header.complete) {
            if start_over {
                replica.finish_refill(shards, oldest_format, Some((request.cursor, domains.unstored))).await?;
                feed_state.domains = IncomingDomains::default();
            } else {
                replica.put_domains(domains.unstored).await?;
                replica.finish_refill(shards, oldest_format, None).await?;
            }
            feed_state.must_start_over &= !start_over;
            drop(feed_state);
            return replica.checkpoint().await;
        }
    }
}
