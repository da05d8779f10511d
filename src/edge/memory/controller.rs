//! Turning the record cache on and off, and resizing it, as the table and the free memory change.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Context;

use super::plan::Plan;
use crate::config::memory_available_bytes;
use crate::edge::shared::Shared;
use crate::table::{Residency, SHARDS, Size};
use crate::telemetry::ErrorThrottle;

/// Tests set this in place of the memory that the table may have, which they could otherwise limit only as root.
const TEST_VARIABLE: &str = "CAROM_TEST_TABLE_MEMORY_BYTES";
const IN_MEMORY_INTERVAL: Duration = Duration::from_millis(500);
/// The cache must shrink before something else has used up the memory that was left free.
const CACHING_INTERVAL: Duration = Duration::from_millis(100);
/// The size of a record with a short code and destination.
const RECORD_BYTES_MIN: usize = 64;

/// The size of all shards' caches together.
#[derive(Clone, Copy)]
struct CacheSize {
    started_bytes: usize,
    limit_bytes: usize,
}

pub struct Controller {
    shared: Arc<Shared>,
    request_warming: mpsc::SyncSender<()>,
    fixed_room_bytes: Option<usize>,
    residency: Residency,
    cache: Option<CacheSize>,
    /// While the table is being read back into memory, how many shards have been.
    restored_shards: usize,
}

impl Controller {
    /// Decides at once whether the loops may read the table's mappings. The slow steps are left for `run`.
    pub fn new(shared: Arc<Shared>, table_dir: &Path, request_warming: mpsc::SyncSender<()>) -> anyhow::Result<Self> {
        let fixed_room_bytes = match std::env::var(TEST_VARIABLE) {
            Ok(text) => Some(text.parse().with_context(|| format!("{TEST_VARIABLE} must be a number"))?),
            // Such a table is in memory whatever its size, and its pages are not counted as available.
            Err(_) => (rustix::fs::statfs(table_dir)?.f_type == libc::TMPFS_MAGIC).then_some(usize::MAX),
        };

        let mut controller = Self {
            shared,
            request_warming,
            fixed_room_bytes,
            residency: Residency::All,
            cache: None,
            restored_shards: 0,
        };
        let (size, plan) = controller.plan();
        if plan.residency != Residency::All {
            controller.leave_memory(size, plan);
        }
        Ok(controller)
    }

    pub fn run(mut self) {
        let mut errors = ErrorThrottle::new("start the record cache");
        loop {
            let (size, plan) = self.plan();
            if plan.residency != Residency::All {
                self.leave_memory(size, plan);
                errors.report(self.size_cache(size, plan.cache_bytes));
            } else if self.residency != Residency::All {
                self.restore_shard();
                continue;
            }
            std::thread::sleep(if self.residency == Residency::All { IN_MEMORY_INTERVAL } else { CACHING_INTERVAL });
        }
    }

    fn plan(&self) -> (Size, Plan) {
        let table = &self.shared.table;
        let room_bytes =
            self.fixed_room_bytes.unwrap_or_else(|| memory_available_bytes() as usize + table.cache_stats().bytes);
        let size = table.size();
        (size, Plan::new(size, room_bytes, self.residency))
    }

    fn leave_memory(&mut self, size: Size, plan: Plan) {
        if self.residency == Residency::All {
            tracing::warn!(
                "the table ({} MB) does not fit in memory, so popular links are kept in a cache of {} MB and the others \
                 are read from the disk",
                size.bytes / 1_000_000,
                plan.cache_bytes / 1_000_000
            );
            self.shared.is_warming.store(true, Relaxed);
        }
        if self.residency != plan.residency || self.restored_shards > 0 {
            (0..SHARDS).for_each(|shard| self.shared.table.set_residency(shard, plan.residency));
            (self.residency, self.restored_shards) = (plan.residency, 0);
        }
    }

    fn size_cache(&mut self, size: Size, bytes: usize) -> anyhow::Result<()> {
        let table = &self.shared.table;
        // A cache's buckets are fixed when it starts, so they suit only sizes near that one.
        if let Some(cache) = &mut self.cache
            && (cache.started_bytes / 4..=cache.started_bytes * 2).contains(&bytes)
        {
            if bytes.abs_diff(cache.limit_bytes) > cache.limit_bytes / 32 {
                (0..SHARDS).for_each(|shard| table.cache(shard).resize(bytes / SHARDS));
                cache.limit_bytes = bytes;
            }
            return Ok(());
        }

        self.cache = None;
        let record_bytes = ((size.bytes - size.index_bytes) / size.links.max(1)).max(RECORD_BYTES_MIN);
        for shard in 0..SHARDS {
            table.cache(shard).start(bytes / SHARDS, record_bytes)?;
        }
        self.cache = Some(CacheSize { started_bytes: bytes, limit_bytes: bytes });

        // If the channel is full, a request is already waiting.
        let _ = self.request_warming.try_send(());
        Ok(())
    }

    /// Reads one more shard into memory, and lets the loops read it. The other shards keep their caches meanwhile.
    fn restore_shard(&mut self) {
        let (table, shard) = (&self.shared.table, self.restored_shards);
        table.prefault(shard, Residency::All);
        table.set_residency(shard, Residency::All);
        table.cache(shard).stop();

        (self.cache, self.restored_shards) = (None, shard + 1);
        if self.restored_shards == SHARDS {
            tracing::info!("the table fits in memory again");
            (self.residency, self.restored_shards) = (Residency::All, 0);
            self.shared.is_warming.store(false, Relaxed);
        }
    }
}
