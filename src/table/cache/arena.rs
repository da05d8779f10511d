//! The memory of one shard's record cache: buckets of slots, and then segments of entries.
//!
//! An entry is a header word and an encoded record. One thread at a time writes, and it may reuse an entry's words as
//! soon as no slot points to them. So a reader copies the record out, and then checks that the slot has not changed.

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use crate::link::LinkKey;
use crate::table::hash::KeyHash;
use crate::table::mapping::{AnonymousMapping, prefetch};
use crate::wire::Record;

/// A bucket is one cache line.
pub const BUCKET_SLOTS: usize = 8;
pub const HITS_MAX: u64 = 3;
/// No entry is longer than a segment, so its length fits in `LENGTH_BITS`.
pub const SEGMENT_WORDS_MAX: usize = 1 << LENGTH_BITS;
pub const WORDS_MAX: usize = 1 << OFFSET_BITS;

const LENGTH_BITS: u32 = 14;
const FINGERPRINT_BITS: u32 = 64 - LENGTH_BITS;
const OFFSET_BITS: u32 = 34;
const HITS_SHIFT: u32 = OFFSET_BITS + 1;
const TAG_SHIFT: u32 = HITS_SHIFT + 2;

/// The 50 bits of a key's hash that follow the shard's number. The high ones pick a bucket, and the low ones are the tag.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Fingerprint(pub u64);

impl Fingerprint {
    #[inline]
    pub fn of(hash: KeyHash) -> Self {
        Self(hash.0 << 6 >> LENGTH_BITS)
    }

    /// A hash that has the key's place in its shard's index, although not the shard's number.
    pub fn partial_hash(self) -> KeyHash {
        KeyHash(self.0 << (LENGTH_BITS - 6))
    }

    /// One of `count` places.
    #[inline]
    pub fn place(self, count: usize) -> usize {
        ((u128::from(self.0) * count as u128) >> FINGERPRINT_BITS) as usize
    }
}

/// The two queues of S3-FIFO.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Queue {
    Small,
    Main,
}

/// From the top: a tag, a count of hits, the queue, and the entry's offset in words. Zero when empty.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Slot(u64);

impl Slot {
    pub const EMPTY: Self = Self(0);

    pub fn new(fingerprint: Fingerprint, hits: u64, queue: Queue, offset: usize) -> Self {
        Self(fingerprint.0 << TAG_SHIFT | hits << HITS_SHIFT | (queue as u64) << OFFSET_BITS | offset as u64)
    }

    #[inline]
    pub fn hits(self) -> u64 {
        self.0 >> HITS_SHIFT & HITS_MAX
    }

    pub fn queue(self) -> Queue {
        if self.0 >> OFFSET_BITS & 1 == 0 { Queue::Small } else { Queue::Main }
    }

    #[inline]
    pub fn offset(self) -> usize {
        self.0 as usize % WORDS_MAX
    }

    #[inline]
    fn may_hold(self, fingerprint: Fingerprint) -> bool {
        self != Self::EMPTY && self.0 >> TAG_SHIFT == fingerprint.0 << TAG_SHIFT >> TAG_SHIFT
    }

    #[inline]
    fn without_hits(self) -> Self {
        Self(self.0 & !(HITS_MAX << HITS_SHIFT))
    }
}

/// Room for a copy of the longest record. Only the part that is used becomes resident.
pub struct CopyBuffer(Vec<[u8; 8]>);

impl Default for CopyBuffer {
    fn default() -> Self {
        Self(Vec::with_capacity(SEGMENT_WORDS_MAX))
    }
}

pub struct Arena {
    memory: AnonymousMapping,
    buckets: usize,
}

impl Arena {
    /// The buckets become resident now. Each of the other words does when it is first written.
    pub(super) fn new(buckets: usize, words: usize) -> io::Result<Self> {
        let arena = Self { memory: AnonymousMapping::new(words)?, buckets };
        arena.clear_slots();
        Ok(arena)
    }

    /// Copies out the record for `key`, and counts a hit. Returns the record and its encoding.
    #[inline]
    pub fn read<'a>(&self, hash: KeyHash, key: LinkKey, buffer: &'a mut CopyBuffer) -> Option<(Record<'a>, &'a [u8])> {
        let words = self.memory.get();
        let (position, slot) = self.find(Fingerprint::of(hash))?;
        let (_, entry_words) = self.entry(slot.offset());
        let record_words = words.get(slot.offset() + 1..slot.offset() + entry_words)?;
        buffer.0.clear();
        buffer.0.extend(record_words.iter().map(|word| word.load(Relaxed).to_ne_bytes()));

        // This pairs with the fence in `begin_entry`: if any word was overwritten, the slot's change is seen too.
        fence(Acquire);
        let now = self.slot(position);
        if now.without_hits() != slot.without_hits() {
            return None;
        }
        // The slot may have changed and changed back. The checksum catches a copy that was torn meanwhile.
        let bytes = buffer.0.as_flattened();
        let (record, len) = Record::decode(bytes).filter(|(record, _)| record.key == key)?;

        // A popular record's count stays at the limit, so its hits write nothing.
        if now.hits() < HITS_MAX {
            let _ = words[position].compare_exchange(now.0, now.0 + (1 << HITS_SHIFT), Relaxed, Relaxed);
        }
        Some((record, &bytes[..len]))
    }

    #[inline]
    pub fn prefetch_bucket(&self, hash: KeyHash) {
        prefetch(&self.memory.get()[self.bucket(Fingerprint::of(hash)).start]);
    }

    #[inline]
    pub fn prefetch_entry(&self, hash: KeyHash) {
        if let Some((_, slot)) = self.find(Fingerprint::of(hash)) {
            self.memory.get()[slot.offset()..].iter().step_by(8).take(3).for_each(prefetch);
        }
    }

    /// The positions of the slots that may hold `fingerprint`.
    #[inline]
    pub(super) fn bucket(&self, fingerprint: Fingerprint) -> Range<usize> {
        let start = fingerprint.place(self.buckets) * BUCKET_SLOTS;
        start..start + BUCKET_SLOTS
    }

    #[inline]
    pub(super) fn find(&self, fingerprint: Fingerprint) -> Option<(usize, Slot)> {
        let mut slots = self.bucket(fingerprint).map(|position| (position, self.slot(position)));
        slots.find(|(_, slot)| slot.may_hold(fingerprint))
    }

    #[inline]
    pub(super) fn slot(&self, position: usize) -> Slot {
        Slot(self.memory.get()[position].load(Acquire))
    }

    pub(super) fn store(&self, position: usize, slot: Slot) {
        self.memory.get()[position].store(slot.0, Release);
    }

    pub(super) fn clear_slots(&self) {
        (0..self.buckets * BUCKET_SLOTS).for_each(|position| self.store(position, Slot::EMPTY));
    }

    /// The fingerprint of the entry at `offset`, and its length in words, header included.
    #[inline]
    pub(super) fn entry(&self, offset: usize) -> (Fingerprint, usize) {
        let header = self.memory.get()[offset].load(Relaxed);
        (Fingerprint(header >> LENGTH_BITS), 1 + header as usize % SEGMENT_WORDS_MAX)
    }

    pub(super) fn write_entry(&self, offset: usize, fingerprint: Fingerprint, record: &[u8]) {
        let words = self.begin_entry(offset, entry_words(record));
        words[0].store(fingerprint.0 << LENGTH_BITS | (words.len() - 1) as u64, Relaxed);
        for (word, bytes) in words[1..].iter().zip(record.chunks(8)) {
            let mut padded = [0; 8];
            padded[..bytes.len()].copy_from_slice(bytes);
            word.store(u64::from_ne_bytes(padded), Relaxed);
        }
    }

    pub(super) fn copy_entry(&self, from: usize, to: usize, len: usize) {
        for (word, source) in self.begin_entry(to, len).iter().zip(&self.memory.get()[from..]) {
            word.store(source.load(Relaxed), Relaxed);
        }
    }

    fn begin_entry(&self, offset: usize, len: usize) -> &[AtomicU64] {
        fence(Release);
        &self.memory.get()[offset..offset + len]
    }

    /// Gives whole pages back to the kernel. They read as zeros afterwards.
    pub(super) fn release(&self, words: Range<usize>) {
        self.memory.release(words);
    }

    pub(super) fn release_all(&self) {
        self.release(0..self.memory.get().len());
    }
}

/// How many words the entry for an encoded record takes.
pub fn entry_words(record: &[u8]) -> usize {
    1 + record.len().div_ceil(8)
}
