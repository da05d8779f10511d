//! Evicting from the shards, one at a time, so that the temporary files stay small.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, sleep, timeout};

use crate::edge::blocking::blocking;
use crate::edge::replication::replica::Replica;
use crate::table::{Quota, SHARDS, ShardWriter};
use crate::telemetry::ErrorThrottle;

const CHECK_INTERVAL: Duration = Duration::from_millis(250);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// After an eviction that nothing waited for, the evictor rests for as long as the shard takes at this rate, up to a
/// second. That leaves most of the core to its serving loop during an import.
const REST_BYTES_PER_SECOND: f64 = 50e6;
const REST_MAX: Duration = Duration::from_secs(1);
/// A replaced file keeps its disk space until every core has unmapped it. Such files may take this fraction of the
/// limit, or 1 MiB if that is more.
const REPLACED_PARTS: usize = 32;
const REPLACED_BYTES_MIN: usize = 1 << 20;
const UNMAP_POLL_INTERVAL: Duration = Duration::from_millis(20);
const UNMAP_TIMEOUT: Duration = Duration::from_secs(1);

/// A shard's old files, which a core may still have mapped.
struct Replaced {
    shard: usize,
    bytes: usize,
}

pub struct Evictor {
    replica: Arc<Replica>,
    pub quota: Arc<Quota>,
    /// Locked for the whole of an eviction.
    replaced: Mutex<Vec<Replaced>>,
    is_following: AtomicBool,
    wake: Notify,
}

impl Evictor {
    pub fn new(replica: Arc<Replica>, quota: Arc<Quota>) -> Self {
        Self { replica, quota, replaced: Mutex::default(), is_following: AtomicBool::new(false), wake: Notify::new() }
    }

    /// Whether the last read of the feed succeeded. Nothing is evicted otherwise: the database may have been restored,
    /// and then the table may hold the only copy of a link.
    pub fn is_following(&self) -> bool {
        self.is_following.load(Relaxed)
    }

    pub fn set_following(&self, is_following: bool) {
        self.is_following.store(is_following, Relaxed);
    }

    pub fn wake(&self) {
        self.wake.notify_one();
    }

    pub async fn run(self: Arc<Self>) {
        let mut errors = ErrorThrottle::new("evict links from the table");
        let mut checked_share = 0;
        loop {
            if checked_share != self.quota.share_bytes() {
                checked_share = self.quota.share_bytes();
                for shard in 0..SHARDS {
                    let quota = self.quota.clone();
                    self.replica.workers.run(shard, move |writer| writer.check_size(&quota, 0)).await;
                }
            }

            for shard in 0..SHARDS {
                if self.quota.popularity.is_due_for_halving(shard) {
                    let (_no_eviction, quota) = (self.replaced.lock().await, self.quota.clone());
                    blocking(move || quota.halve_counts(shard)).await;
                }
                if self.is_following() && self.quota.is_due_for_eviction(shard) {
                    let is_evicted = errors.report(self.evict(shard, Vec::new()).await).is_some();
                    let rest = Duration::from_secs_f64(checked_share as f64 / REST_BYTES_PER_SECOND);
                    sleep(if is_evicted { rest.min(REST_MAX) } else { RETRY_INTERVAL }).await;
                }
            }
            let _ = timeout(CHECK_INTERVAL, self.wake.notified()).await;
        }
    }

    /// Brings a shard down to its share, with room for the records that are `waiting`.
    pub async fn evict(&self, shard: usize, waiting: Vec<u8>) -> anyhow::Result<()> {
        let mut replaced = self.replaced.lock().await;
        self.until_unmapped(&mut replaced).await;
        self.replica.mark_partial().await?;

        let (workers, quota) = (&self.replica.workers, self.quota.clone());
        let begin = move |writer: &mut ShardWriter| (writer.disk_bytes(), writer.begin_eviction(&quota, &waiting));
        let (bytes, begun) = workers.run(shard, begin).await;
        let mut unfinished = Some(begun.with_context(|| format!("shard {shard}"))?);
        while let Some(eviction) = unfinished {
            if !self.is_following() {
                workers.run(shard, |_| eviction.abandon()).await;
                bail!("the feed cannot be read");
            }
            let quota = self.quota.clone();
            let stepped = workers.run(shard, move |writer| writer.evict(&quota, eviction)).await;
            unfinished = stepped.with_context(|| format!("shard {shard}"))?;
        }

        replaced.push(Replaced { shard, bytes });
        self.replica.request_checkpoint();
        Ok(())
    }

    /// Drops every record of these shards.
    pub async fn clear(&self, shards: impl Iterator<Item = usize>) -> anyhow::Result<()> {
        let _no_eviction = self.replaced.lock().await;
        for shard in shards {
            self.replica.workers.run(shard, ShardWriter::clear).await.with_context(|| format!("shard {shard}"))?;
        }
        self.replica.request_checkpoint();
        Ok(())
    }

    async fn until_unmapped(&self, replaced: &mut Vec<Replaced>) {
        let bytes_max = REPLACED_BYTES_MIN.max(self.quota.bytes_max / REPLACED_PARTS);
        let deadline = Instant::now() + UNMAP_TIMEOUT;
        while replaced.iter().map(|files| files.bytes).sum::<usize>() > bytes_max {
            let is_mapped = |writer: &mut ShardWriter| {
                writer.reclaim();
                writer.has_retired_views()
            };
            if self.replica.workers.run(replaced[0].shard, is_mapped).await && Instant::now() < deadline {
                sleep(UNMAP_POLL_INTERVAL).await;
            } else {
                replaced.remove(0);
            }
        }
    }
}
