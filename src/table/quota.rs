//! How a bounded table divides its limit among the shards, and the state of its eviction policy.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};

use super::hash::SHARDS;
use super::popularity::Popularity;

/// The popularity counts take this fraction of the limit, which is about ten counters for each link that fits.
const POPULARITY_PARTS: usize = 32;
/// A file takes whole blocks of the disk, and an index is at least one.
pub(super) const BLOCK_BYTES: usize = 4096;
/// What a link takes of an index that an eviction has built.
pub(super) const SLOT_BYTES: usize = 14;
/// A shard keeps this much even if the domains alone exceed the limit.
const SHARE_BYTES_MIN: usize = 8192;

#[derive(Default)]
pub(super) struct ShardQuota {
    /// 0, unless the shard is due for eviction. Then it is the size of the largest record that found no room, or 1.
    pub wanted_bytes: AtomicUsize,
    /// The count of the least popular link that the last eviction kept for its popularity.
    pub count_min: AtomicU8,
}

pub struct Quota {
    pub bytes_max: usize,
    pub popularity: Popularity,
    domain_bytes: AtomicUsize,
    pub(super) shards: [ShardQuota; SHARDS],
    pub(super) evictions: AtomicU64,
}

impl Quota {
    pub fn open(table_dir: &Path, bytes_max: usize) -> Self {
        Self {
            bytes_max,
            popularity: Popularity::open(table_dir, bytes_max / POPULARITY_PARTS),
            domain_bytes: AtomicUsize::new(0),
            shards: std::array::from_fn(|_| ShardQuota::default()),
            evictions: AtomicU64::new(0),
        }
    }

    /// The domains' files count towards the limit.
    pub fn set_domain_bytes(&self, bytes: usize) {
        self.domain_bytes.store(bytes, Relaxed);
    }

    /// The size to which eviction brings a shard's records and index together.
    pub fn share_bytes(&self) -> usize {
        let for_shards = self.bytes_max.saturating_sub(self.popularity.bytes() + self.domain_bytes.load(Relaxed));
        (for_shards / SHARDS).saturating_sub(BLOCK_BYTES).max(SHARE_BYTES_MIN)
    }

    /// About how many links the table holds, if their records have this size.
    pub fn links_that_fit(&self, record_bytes: usize) -> usize {
        SHARDS * (self.share_bytes() - BLOCK_BYTES) / (record_bytes + SLOT_BYTES)
    }

    pub fn is_due_for_eviction(&self, shard: usize) -> bool {
        self.shards[shard].wanted_bytes.load(Relaxed) > 0
    }

    /// How many links have been evicted since the edge started.
    pub fn evictions(&self) -> u64 {
        self.evictions.load(Relaxed)
    }

    /// Halves a shard's popularity counts. An eviction of that shard must not be under way.
    pub fn halve_counts(&self, shard: usize) {
        self.popularity.halve(shard);
        let count_min = &self.shards[shard].count_min;
        count_min.store(count_min.load(Relaxed) / 2, Relaxed);
    }
}
