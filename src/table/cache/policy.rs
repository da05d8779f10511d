//! Which records one shard's cache holds: S3-FIFO, a segment at a time.
//!
//! A new record joins the small queue, which gets a tenth of the memory once the main queue needs the rest. If it is hit
//! before it leaves, it moves to the main queue, where each hit (up to three) earns it another pass. So a scan only
//! ever passes through the small queue. The ghosts remember records that left the small queue with no hit, and such a
//! record goes straight to the main queue if it is read again.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use super::arena::{Arena, BUCKET_SLOTS, Fingerprint, Queue, SEGMENT_WORDS_MAX, Slot, WORDS_MAX, entry_words};

/// On average. With more, too many records would find their bucket full.
const RECORDS_PER_BUCKET: usize = 5;
/// A cache has about this many segments, unless they would be smaller than a page or larger than the limit.
const SEGMENTS: usize = 64;
/// Bounds the work of one insertion. If all of these segments are still in use, the record is not cached.
const EVICTED_SEGMENTS_MAX: usize = 4;

/// Why a record is offered to the cache. Only one that was requested may evict others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Requested,
    /// It was popular before the edge last started.
    Popular,
    /// It is only a guess, to fill memory that would be empty.
    Guessed,
}

/// Entries that were added one after another.
#[derive(Clone, Copy)]
struct Segment {
    start: usize,
    end: usize,
}

/// An entry that a slot points to.
struct LiveEntry {
    fingerprint: Fingerprint,
    position: usize,
    slot: Slot,
    words: usize,
}

pub struct Policy {
    pub arena: Arc<Arena>,
    /// The segments of each `Queue`, oldest first.
    queues: [VecDeque<Segment>; 2],
    /// The starts of the unused segments that are resident, and of those that are not.
    spare: Vec<usize>,
    released: Vec<usize>,
    segment_words: usize,
    segments: usize,
    /// How many segments the queues may have. One more is needed while a segment is evicted.
    segments_max: usize,
    ghosts: Box<[u16]>,
    /// The size of the buckets and the ghosts.
    fixed_bytes: usize,
    pub records: usize,
    /// Since the caller last took this count.
    pub evictions: u64,
}

impl Policy {
    /// A cache of `bytes`, for records of about `record_bytes`. It can later grow by a quarter.
    pub fn new(bytes: usize, record_bytes: usize) -> io::Result<Self> {
        let page_words = rustix::param::page_size() / 8;
        let segment_words = (bytes / 8 / SEGMENTS / page_words * page_words).clamp(page_words, SEGMENT_WORDS_MAX);
        // A record also needs a header, padding, its share of a bucket, and a ghost.
        let records = (bytes / (record_bytes + 24)).max(1);
        let buckets = records.div_ceil(RECORDS_PER_BUCKET);
        let slot_words = (buckets * BUCKET_SLOTS).next_multiple_of(page_words);
        let segments = ((bytes + bytes / 4) / 8).min(WORDS_MAX - slot_words) / segment_words;

        let mut policy = Self {
            arena: Arc::new(Arena::new(buckets, slot_words + segments * segment_words)?),
            queues: Default::default(),
            spare: Vec::new(),
            released: (0..segments).rev().map(|number| slot_words + number * segment_words).collect(),
            segment_words,
            segments,
            segments_max: 0,
            ghosts: vec![0; records].into(),
            fixed_bytes: slot_words * 8 + records * 2,
            records: 0,
            evictions: 0,
        };
        policy.set_limit(bytes);
        Ok(policy)
    }

    /// To apply a lower limit, call `shrink` afterwards.
    pub fn set_limit(&mut self, bytes: usize) {
        let affordable = bytes.saturating_sub(self.fixed_bytes) / (self.segment_words * 8);
        self.segments_max = affordable.min(self.segments).saturating_sub(1);
    }

    /// Takes one step towards the limit. Returns whether more steps remain.
    pub fn shrink(&mut self) -> bool {
        let is_over = self.segments_in_use() > self.segments_max;
        if is_over {
            self.evict_segment();
        }
        while self.segments - self.released.len() > self.segments_max + 1
            && let Some(start) = self.spare.pop()
        {
            self.arena.release(start..start + self.segment_words);
            self.released.push(start);
        }
        is_over
    }

    pub fn resident_bytes(&self) -> usize {
        self.fixed_bytes + (self.segments - self.released.len()) * self.segment_words * 8
    }

    pub fn free_bytes(&self) -> usize {
        self.segments_max.saturating_sub(self.segments_in_use()) * self.segment_words * 8
    }

    /// Returns whether the record is now cached.
    pub fn insert(&mut self, fingerprint: Fingerprint, record: &[u8], origin: Origin) -> bool {
        if self.arena.find(fingerprint).is_some() {
            return true;
        }

        let (place, ghost) = self.ghost_of(fingerprint);
        let queue = match origin {
            Origin::Requested if self.ghosts[place] == ghost => Queue::Main,
            Origin::Popular => Queue::Main,
            Origin::Requested | Origin::Guessed => Queue::Small,
        };
        self.add(fingerprint, record, 0, queue, origin)
    }

    /// Stores a new version of a record, only if the old one is cached.
    pub fn replace(&mut self, fingerprint: Fingerprint, record: &[u8]) {
        if let Some(old) = self.remove(fingerprint) {
            self.add(fingerprint, record, old.hits(), old.queue(), Origin::Requested);
        }
    }

    pub fn remove(&mut self, fingerprint: Fingerprint) -> Option<Slot> {
        let (position, slot) = self.arena.find(fingerprint)?;
        self.arena.store(position, Slot::EMPTY);
        self.records -= 1;
        Some(slot)
    }

    pub fn clear(&mut self) {
        self.arena.clear_slots();
        self.records = 0;
        for queue in &mut self.queues {
            self.spare.extend(queue.drain(..).map(|segment| segment.start));
        }
    }

    /// Visits the records that have been hit, in the segment at `index` of those in use. Returns false past the last.
    pub fn visit_popular(&self, index: usize, mut visit: impl FnMut(Fingerprint)) -> bool {
        let [small, main] = &self.queues;
        let Some(&(mut segment)) = main.get(index).or_else(|| small.get(index - main.len())) else { return false };
        while let Some(entry) = self.take_live_entry(&mut segment) {
            if entry.slot.hits() > 0 || entry.slot.queue() == Queue::Main {
                visit(entry.fingerprint);
            }
        }
        true
    }

    fn add(&mut self, fingerprint: Fingerprint, record: &[u8], hits: u64, queue: Queue, origin: Origin) -> bool {
        let words = entry_words(record);
        if words > self.segment_words || self.segments_max == 0 {
            return false;
        }

        let mut evictions_left = if origin == Origin::Requested { EVICTED_SEGMENTS_MAX } else { 0 };
        while !self.newest_has_room(queue, words) && self.segments_in_use() >= self.segments_max {
            if evictions_left == 0 {
                return false;
            }
            evictions_left -= 1;
            self.evict_segment();
        }

        let (position, displaced) = self.least_valuable_slot(fingerprint);
        if displaced == Slot::EMPTY {
            self.records += 1;
        } else if origin == Origin::Requested {
            self.evictions += 1;
        } else {
            return false;
        }

        let offset = self.allocate(queue, words);
        self.arena.write_entry(offset, fingerprint, record);
        self.arena.store(position, Slot::new(fingerprint, hits, queue, offset));
        true
    }

    /// An empty slot of the bucket if there is one, and otherwise the slot whose record would be evicted first.
    fn least_valuable_slot(&self, fingerprint: Fingerprint) -> (usize, Slot) {
        let slots = self.arena.bucket(fingerprint).map(|position| (position, self.arena.slot(position)));
        let value = |slot: Slot| (slot != Slot::EMPTY, slot.hits(), slot.queue() == Queue::Main);
        slots.min_by_key(|&(_, slot)| value(slot)).expect("a bucket has slots")
    }

    /// Empties the oldest segment of one queue. Its records that have been hit move to the end of the main queue.
    fn evict_segment(&mut self) {
        let [small, main] = &self.queues;
        let queue = if small.len() > self.segments_max / 10 || main.is_empty() { Queue::Small } else { Queue::Main };
        let mut segment = self.queues[queue as usize].pop_front().expect("a segment is in use");
        let start = segment.start;

        while let Some(LiveEntry { fingerprint, position, slot, words }) = self.take_live_entry(&mut segment) {
            if slot.hits() > 0 {
                let offset = self.allocate(Queue::Main, words);
                self.arena.copy_entry(slot.offset(), offset, words);
                self.arena.store(position, Slot::new(fingerprint, slot.hits() - 1, Queue::Main, offset));
                continue;
            }

            self.arena.store(position, Slot::EMPTY);
            self.records -= 1;
            self.evictions += 1;
            if queue == Queue::Small {
                let (place, ghost) = self.ghost_of(fingerprint);
                self.ghosts[place] = ghost;
            }
        }
        self.spare.push(start);
    }

    /// Moves the start of `rest` past its first entry that has not been replaced or removed, and returns that entry.
    fn take_live_entry(&self, rest: &mut Segment) -> Option<LiveEntry> {
        while rest.start < rest.end {
            let offset = rest.start;
            let (fingerprint, words) = self.arena.entry(offset);
            rest.start += words;
            if let Some((position, slot)) = self.arena.find(fingerprint)
                && slot.offset() == offset
            {
                return Some(LiveEntry { fingerprint, position, slot, words });
            }
        }
        None
    }

    /// Takes `words` at the end of a queue, and returns their offset.
    fn allocate(&mut self, queue: Queue, words: usize) -> usize {
        if !self.newest_has_room(queue, words) {
            let start = self.spare.pop().or_else(|| self.released.pop()).expect("one segment is always left unused");
            self.queues[queue as usize].push_back(Segment { start, end: start });
        }

        let newest = self.queues[queue as usize].back_mut().expect("the queue has a segment");
        newest.end += words;
        newest.end - words
    }

    fn newest_has_room(&self, queue: Queue, words: usize) -> bool {
        self.queues[queue as usize].back().is_some_and(|newest| newest.end + words <= newest.start + self.segment_words)
    }

    fn segments_in_use(&self) -> usize {
        self.queues.iter().map(VecDeque::len).sum()
    }

    /// Where the ghost of `fingerprint` belongs, and its value, which is never zero.
    fn ghost_of(&self, fingerprint: Fingerprint) -> (usize, u16) {
        (fingerprint.place(self.ghosts.len()), fingerprint.0 as u16 | 1)
    }
}
