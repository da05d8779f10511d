//! One shard's record cache, as the threads that change it see it. A serving loop calls nothing here.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwapOption;

use super::arena::{Arena, Fingerprint};
use super::policy::{Origin, Policy};
use crate::table::hash::KeyHash;

#[derive(Clone, Copy, Debug, Default)]
pub struct CacheStats {
    /// The memory that is in use now.
    pub bytes: usize,
    pub records: usize,
    pub evictions: u64,
}

#[derive(Default)]
pub struct ShardCache {
    /// What readers see. `None` while the cache is off.
    pub arena: Arc<ArcSwapOption<Arena>>,
    policy: Mutex<Option<Policy>>,
    /// Replaced arenas that a reader may still hold. They are kept so that a serving loop never unmaps one.
    retired: Mutex<Vec<Arc<Arena>>>,
    bytes: AtomicUsize,
    records: AtomicUsize,
    evictions: AtomicU64,
}

impl ShardCache {
    /// Starts an empty cache of `bytes` in place of any other, for records of about `record_bytes`.
    pub fn start(&self, bytes: usize, record_bytes: usize) -> io::Result<()> {
        self.stop();
        let started = Policy::new(bytes, record_bytes)?;
        self.locked(|policy| {
            self.arena.store(Some(started.arena.clone()));
            *policy = Some(started);
        });
        Ok(())
    }

    /// Empties the cache, and gives its memory back at once.
    pub fn stop(&self) {
        let stopped = self.locked(|policy| {
            self.arena.store(None);
            policy.take()
        });

        let mut retired = self.retired.lock().expect("no thread panics");
        retired.retain(|arena| Arc::strong_count(arena) > 1);
        if let Some(Policy { arena, .. }) = stopped {
            arena.release_all();
            retired.push(arena);
        }
    }

    /// Evicts records until the cache fits in `bytes`, or lets it grow to a quarter more than it was started with.
    pub fn resize(&self, bytes: usize) {
        self.if_started(|policy| policy.set_limit(bytes));
        while self.if_started(Policy::shrink) == Some(true) {}
    }

    pub fn stats(&self) -> CacheStats {
        CacheStats {
            bytes: self.bytes.load(Relaxed),
            records: self.records.load(Relaxed),
            evictions: self.evictions.load(Relaxed),
        }
    }

    /// Offers a record that was read from the disk, and returns whether it is now cached. `is_current` is called under
    /// the lock, and must say whether the shard's index still points to the record.
    pub fn offer(&self, hash: KeyHash, record: &[u8], origin: Origin, is_current: impl FnOnce() -> bool) -> bool {
        self.if_started(|policy| is_current() && policy.insert(Fingerprint::of(hash), record, origin)) == Some(true)
    }

    /// Updates the record if it is cached. Call this after the index points to the new record.
    pub fn replace(&self, hash: KeyHash, record: &[u8]) {
        self.if_started(|policy| policy.replace(Fingerprint::of(hash), record));
    }

    pub fn remove(&self, hash: KeyHash) {
        self.if_started(|policy| policy.remove(Fingerprint::of(hash)));
    }

    pub fn clear(&self) {
        self.if_started(Policy::clear);
    }

    pub fn free_bytes(&self) -> usize {
        self.if_started(|policy| policy.free_bytes()).unwrap_or(0)
    }

    /// Visits a partial hash of each record that has been hit. The lock is held for one segment at a time, so a record
    /// that moves meanwhile may be missed or visited twice.
    pub fn visit_popular(&self, mut visit: impl FnMut(KeyHash)) {
        let (mut visit, mut index) = (|fingerprint: Fingerprint| visit(fingerprint.partial_hash()), 0);
        while self.if_started(|policy| policy.visit_popular(index, &mut visit)) == Some(true) {
            index += 1;
        }
    }

    fn if_started<T>(&self, work: impl FnOnce(&mut Policy) -> T) -> Option<T> {
        self.locked(|policy| policy.as_mut().map(work))
    }

    /// Runs `work` under the lock, and then publishes the statistics.
    fn locked<T>(&self, work: impl FnOnce(&mut Option<Policy>) -> T) -> T {
        let mut policy = self.policy.lock().expect("no thread panics");
        let result = work(&mut policy);

        self.bytes.store(policy.as_ref().map_or(0, Policy::resident_bytes), Relaxed);
        self.records.store(policy.as_ref().map_or(0, |policy| policy.records), Relaxed);
        if let Some(policy) = policy.as_mut() {
            self.evictions.fetch_add(std::mem::take(&mut policy.evictions), Relaxed);
        }
        result
    }
}
