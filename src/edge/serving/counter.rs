//! A core's end of the click path: its tally, and the ring to the collector.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::clicks::Tally;
use crate::edge::shared::{Shared, TALLIES_PER_CORE};
use crate::link::LinkKey;
use crate::table::KeyHash;

pub struct Counter {
    shared: Arc<Shared>,
    core: usize,
    tally: Tally,
    /// Used last in, first out, so that a quiet edge touches few of them.
    spares: Vec<Vec<u8>>,
    dropped: u64,
}

impl Counter {
    pub fn new(shared: Arc<Shared>, core: usize) -> Self {
        Self { shared, core, tally: Tally::default(), spares: Vec::with_capacity(TALLIES_PER_CORE), dropped: 0 }
    }

    /// Adds clicks, unless the link is new to a full tally and the ring is full too.
    #[inline]
    pub fn try_add(&mut self, hash: KeyHash, link: LinkKey, clicks: u64) -> bool {
        self.tally.add(hash.0, link, clicks) || self.hand_on() && self.tally.add(hash.0, link, clicks)
    }

    #[inline]
    pub fn add_one(&mut self, hash: KeyHash, link: LinkKey) {
        self.dropped += u64::from(!self.try_add(hash, link, 1));
    }

    /// Sends the tally to the collector, and says whether it is now empty.
    #[cold]
    pub fn hand_on(&mut self) -> bool {
        if self.dropped > 0 {
            self.shared.clicks_dropped.fetch_add(std::mem::take(&mut self.dropped), Ordering::Relaxed);
        }
        if self.tally.is_empty() {
            return true;
        }
        let mailbox = &self.shared.cores[self.core];
        self.spares.extend(std::iter::from_fn(|| mailbox.empty_tallies.pop()));
        let Some(empty) = self.spares.pop() else { return false };
        mailbox.full_tallies.push(self.tally.swap(empty)).expect("the ring has a place for every tally");
        if let Some(collector) = self.shared.totals_thread.get() {
            collector.unpark();
        }
        true
    }
}
