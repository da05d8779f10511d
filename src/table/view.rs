//! What a shard's writer shares with its readers, and the search that both use to find a key.

use std::fs::File;
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};

use arc_swap::ArcSwap;
use crossbeam_utils::CachePadded;
use rustix::fs::{Advice, fadvise};

use super::cache::ShardCache;
use super::hash::KeyHash;
use super::index::Index;
use super::mapping::LogMapping;
use crate::link::LinkKey;
use crate::wire::Record;

/// What of a shard is expected to be in memory. Unless it is `All`, a serving loop reads only the record cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum Residency {
    All,
    Index,
    Nothing,
}

pub(super) struct SharedShard {
    pub view: Arc<ArcSwap<View>>,
    pub state: CachePadded<ShardState>,
    pub cache: CachePadded<ShardCache>,
}

#[derive(Default)]
pub(super) struct ShardState {
    /// Increases whenever a response that a core may have cached becomes stale.
    pub changes: AtomicU64,
    /// The shard has lost records, so a miss does not prove that a link does not exist.
    pub incomplete: AtomicBool,
    residency: AtomicU8,
}

impl SharedShard {
    #[inline]
    pub fn is_in_memory(&self) -> bool {
        self.state.residency.load(Ordering::Relaxed) == Residency::All as u8
    }

    pub fn residency(&self) -> Residency {
        Residency::from_repr(self.state.residency.load(Ordering::Relaxed)).expect("only residencies are stored")
    }

    pub fn set_residency(&self, residency: Residency) {
        self.state.residency.store(residency as u8, Ordering::Relaxed);
    }

    #[inline]
    pub fn is_incomplete(&self) -> bool {
        self.state.incomplete.load(Ordering::Acquire)
    }

    #[cold]
    pub fn mark_incomplete(&self) {
        self.state.incomplete.store(true, Ordering::Release);
    }
}

/// A shard's index and log. When either moves to a new mapping, the writer publishes a new view.
pub(super) struct View {
    pub index: Arc<Index>,
    pub log: Arc<LogMapping>,
    /// The file that `log` maps.
    pub file: Arc<File>,
}

/// The result of searching a view for a key. `position` is that of a slot in the index.
pub(super) enum Probe<'a> {
    Found { position: usize, record: Record<'a>, len: usize },
    Vacant { position: usize },
    Damaged,
}

impl View {
    #[inline]
    pub fn probe(&self, hash: KeyHash, key: LinkKey) -> Probe<'_> {
        let mut passed_damage = false;
        for (position, slot) in self.index.probe(hash) {
            if slot.is_empty() {
                return if passed_damage { Probe::Damaged } else { Probe::Vacant { position } };
            }
            if slot.is_damaged() {
                passed_damage = true;
            } else if slot.may_hold(hash) {
                match self.log.get().get(slot.offset()..).and_then(Record::decode) {
                    Some((record, len)) if record.key == key => return Probe::Found { position, record, len },
                    Some(_) => {}
                    None => passed_damage = true,
                }
            }
        }
        Probe::Damaged
    }

    /// Whether an offset means the same record in both views.
    pub fn has_same_log(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.file, &other.file)
    }

    /// Has the kernel start reading `range` of the log, without waiting for it.
    pub fn start_reading(&self, range: Range<usize>) {
        self.advise(range, Advice::WillNeed);
    }

    /// Drops the log's pages that `range` touches from the page cache, so that they do not push out the indexes.
    pub fn forget_pages(&self, range: Range<usize>) {
        let page = rustix::param::page_size();
        self.advise(range.start / page * page..range.end.next_multiple_of(page), Advice::DontNeed);
    }

    fn advise(&self, range: Range<usize>, advice: Advice) {
        // Advice that is not taken only costs time.
        let _ = fadvise(&self.file, range.start as u64, NonZeroU64::new(range.len() as u64), advice);
    }
}
