//! Storing fetched links and pages of the feed in a bounded table. The caller holds the lock on the `FeedState`.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures_util::future::join_all;

use super::evictor::Evictor;
use crate::edge::replication::replica::{ByShard, Replica};
use crate::table::{Arrival, DomainsById, Partial, SHARDS, ShardWriter};
use crate::telemetry::ErrorThrottle;
use crate::wire::Cursor;
use crate::wire::feed::PageHeader;

const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// A page of the feed whose domains have been stored.
pub struct Changes {
    pub header: PageHeader,
    pub by_shard: ByShard,
    pub arrival: Arrival,
    /// When the read began.
    pub read_at: Instant,
}

pub struct Storage {
    pub replica: Arc<Replica>,
    /// `None` if the edge has no limit any more, and its table is being replaced by a whole one.
    pub evictor: Option<Arc<Evictor>>,
    errors: Mutex<ErrorThrottle>,
}

impl Storage {
    pub fn new(replica: Arc<Replica>, evictor: Option<Arc<Evictor>>) -> Self {
        Self { replica, evictor, errors: Mutex::new(ErrorThrottle::new("write the table")) }
    }

    /// Stores links that were fetched since the last page was read, and then the next page, which has any later edit of
    /// them. A page that cannot be stored leaves the cursor where it was, and so is read again. Returns false then.
    pub async fn store(&self, fetched: ByShard, changes: Option<Changes>) -> bool {
        let stored = self.store_in_order(fetched, changes).await;
        let repaired = self.repair().await;
        let is_stored = stored.is_ok();
        if self.errors.lock().expect("no thread panics").report(stored.and(repaired)).is_none() {
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
        is_stored
    }

    async fn store_in_order(&self, fetched: ByShard, changes: Option<Changes>) -> anyhow::Result<()> {
        self.replica.mark_partial().await?;
        if !fetched.is_empty() {
            self.store_records(fetched, Arrival::Fetched).await?;
            self.replica.request_checkpoint();
        }

        let Some(Changes { header, by_shard, arrival, read_at }) = changes else { return Ok(()) };
        self.store_records(by_shard, arrival).await?;
        self.replica.change_progress(|progress| {
            progress.cursor = header.cursor;
            progress.feed_format = progress.feed_format.min(header.format);
            if let Some(page) = header.bounded {
                progress.partial = Some(Partial { entries_after: page.entries_after });
            }
            progress.synced |= !header.has_more_domains;
        });
        if header.complete {
            self.replica.set_fresh(read_at);
        }
        Ok(())
    }

    async fn store_records(&self, by_shard: ByShard, arrival: Arrival) -> anyhow::Result<()> {
        let Some(evictor) = &self.evictor else { return self.replica.write(by_shard, ShardWriter::store_edits).await };

        let store_in_shard = async |shard: usize, records: Vec<u8>| {
            let quota = evictor.quota.clone();
            let store = move |writer: &mut ShardWriter| writer.store_within(&quota, &records, arrival);
            (shard, self.replica.workers.run(shard, store).await)
        };
        let results = join_all(by_shard.into_iter().map(|(shard, records)| store_in_shard(shard, records))).await;

        for (shard, waiting) in results {
            let mut waiting = waiting?;
            while !waiting.is_empty() {
                let bytes_before = waiting.len();
                evictor.evict(shard, waiting.clone()).await.context("cannot make room for edits")?;
                waiting = store_in_shard(shard, waiting).await.1?;
                ensure!(waiting.len() < bytes_before, "an eviction has made no room in shard {shard}");
            }
            if evictor.quota.is_due_for_eviction(shard) {
                evictor.wake();
            }
        }
        Ok(())
    }

    /// Empties the damaged shards. Their links are fetched when they are next requested, and the entries are read again.
    async fn repair(&self) -> anyhow::Result<()> {
        let Some(evictor) = self.evictor.as_ref().filter(|evictor| evictor.is_following()) else { return Ok(()) };
        let damaged = Vec::from_iter(self.replica.table().incomplete_shards());
        if damaged.is_empty() {
            return Ok(());
        }

        tracing::error!("the shards {damaged:?} are damaged, so they are emptied; their links will be fetched again");
        self.replica.mark_partial().await?;
        self.replica.change_progress(|progress| progress.partial = Some(Partial::WITHOUT_ENTRIES));
        self.replica.checkpoint().await?;
        evictor.clear(damaged.into_iter()).await
    }

    /// Moves the cursor to 0, so that the next read starts at the head. The table is served until then.
    pub async fn forget_cursor(&self) -> anyhow::Result<()> {
        self.replica.mark_partial().await?;
        self.replica.change_progress(|progress| {
            (progress.cursor, progress.partial) = (Cursor::default(), Some(Partial::WITHOUT_ENTRIES));
        });
        Ok(())
    }

    /// Starts an empty table at the head of the feed. `header` is the answer to a read from cursor 0.
    pub async fn start_at_head(&self, header: &PageHeader, domains: DomainsById) -> anyhow::Result<()> {
        let evictor = self.evictor.as_ref().expect("an edge with no limit starts from the feed's beginning");
        // After a crash, a saved cursor of 0 brings the edge back here, whatever the shards hold.
        self.forget_cursor().await?;
        self.replica.checkpoint().await?;

        evictor.clear(0..SHARDS).await?;
        self.replica.replace_domains(domains).await?;
        evictor.quota.popularity.is_warm.store(false, Relaxed);
        self.replica.change_progress(|progress| {
            (progress.cursor, progress.feed_format, progress.synced) = (header.cursor, header.format, true);
        });
        self.replica.checkpoint().await
    }
}
