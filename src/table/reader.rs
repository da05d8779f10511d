//! Looking links up. Nothing here locks or allocates. Only a hit in the record cache, which may count itself, writes
//! memory that another thread writes.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arc_swap::{ArcSwap, ArcSwapOption, Cache};

use super::cache::{Arena, CopyBuffer};
use super::hash::KeyHash;
use super::mapping::prefetch;
use super::view::{Probe, SharedShard, View};
use crate::link::LinkKey;
use crate::wire::Record;

#[derive(Debug, PartialEq, Eq)]
pub enum Lookup<'a> {
    Found(Record<'a>),
    Missing,
    /// The link may exist, but the shard is damaged or has lost records.
    Damaged,
}

/// One thread's handle on the table. It keeps a shard's old mappings alive until it next reads that shard. The shard's
/// writer holds them longer still, so the cost of unmapping never falls on a reader.
pub struct Reader {
    seed: u64,
    shards: Arc<[Arc<SharedShard>]>,
    views: Vec<Cache<Arc<ArcSwap<View>>, Arc<View>>>,
    arenas: Vec<ArenaHandle>,
    copy_buffer: CopyBuffer,
}

type ArenaHandle = Cache<Arc<ArcSwapOption<Arena>>, Option<Arc<Arena>>>;

impl Reader {
    pub(super) fn new(seed: u64, shards: Arc<[Arc<SharedShard>]>) -> Self {
        let views = shards.iter().map(|shard| Cache::new(shard.view.clone())).collect();
        let arenas = shards.iter().map(|shard| Cache::new(shard.cache.arena.clone())).collect();
        Self { seed, shards, views, arenas, copy_buffer: CopyBuffer::default() }
    }

    #[inline]
    pub fn hash(&self, key: LinkKey) -> KeyHash {
        KeyHash::new(key, self.seed)
    }

    /// The shard's count of edits. Read it before a lookup: the record is current for as long as the count is the same.
    #[inline]
    pub fn changes(&self, hash: KeyHash) -> u64 {
        self.shards[hash.shard()].state.changes.load(Ordering::Acquire)
    }

    /// If this is false, `lookup` may wait for the disk, and a serving loop must use `cached` in its place.
    #[inline]
    pub fn is_in_memory(&self, hash: KeyHash) -> bool {
        self.shards[hash.shard()].is_in_memory()
    }

    /// The record for `key`, if the record cache has it.
    #[inline]
    pub fn cached(&mut self, hash: KeyHash, key: LinkKey) -> Option<Record<'_>> {
        let arena = self.arenas[hash.shard()].load().as_ref()?;
        arena.read(hash, key, &mut self.copy_buffer).map(|(record, _)| record)
    }

    #[inline]
    pub fn prefetch_slot(&mut self, hash: KeyHash) {
        if self.is_in_memory(hash) {
            self.views[hash.shard()].load().index.prefetch(hash);
        } else if let Some(arena) = self.arenas[hash.shard()].load() {
            arena.prefetch_bucket(hash);
        }
    }

    /// Reads the slot for `hash`, and prefetches the record that it points to.
    #[inline]
    pub fn prefetch_record(&mut self, hash: KeyHash) {
        if !self.is_in_memory(hash) {
            if let Some(arena) = self.arenas[hash.shard()].load() {
                arena.prefetch_entry(hash);
            }
            return;
        }

        let view = self.views[hash.shard()].load();
        let mut slots = view.index.probe(hash).map(|(_, slot)| slot).take(8).take_while(|slot| !slot.is_empty());
        if let Some(record) =
            slots.find(|slot| slot.may_hold(hash)).and_then(|slot| view.log.get().get(slot.offset()..))
        {
            record.iter().step_by(64).take(3).for_each(prefetch);
        }
    }

    /// Calls `on_result` with what the table holds for `key`.
    #[inline]
    pub fn lookup<T>(&mut self, hash: KeyHash, key: LinkKey, on_result: impl FnOnce(Lookup) -> T) -> T {
        let (cache, shard) = (&mut self.views[hash.shard()], &self.shards[hash.shard()]);
        loop {
            // Read the flag before the view, because a repair publishes its new view before it clears the flag.
            let is_incomplete = shard.is_incomplete();
            let view = cache.load();
            let seen = Arc::as_ptr(view);
            match view.probe(hash, key) {
                Probe::Found { record, .. } => return on_result(Lookup::Found(record)),
                Probe::Vacant { .. } => {
                    return on_result(if is_incomplete { Lookup::Damaged } else { Lookup::Missing });
                }
                Probe::Damaged => {}
            }
            // If the view has been replaced, the slot may only point past the end of the old mapping, so try again.
            if Arc::as_ptr(cache.load()) == seen {
                shard.mark_incomplete();
                return on_result(Lookup::Damaged);
            }
        }
    }

    /// Releases mappings that have been replaced. An idle thread must call this periodically.
    pub fn refresh(&mut self) {
        for view in &mut self.views {
            view.load();
        }
        for arena in &mut self.arenas {
            arena.load();
        }
    }
}
