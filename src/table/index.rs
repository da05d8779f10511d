//! One shard's index: linear probing over 8-byte slots. One thread writes slots, and every core reads them.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use super::files::temporary_path;
use super::hash::KeyHash;
use super::mapping::{IndexMapping, prefetch};
use crate::wire::record::ALIGNMENT;

const MAGIC: u64 = u64::from_le_bytes(*b"CAROMIX1");
const HEADER_WORDS: usize = 8;
const PAGE_WORDS: usize = 512;
const TAG_BITS: u32 = 29;
const OFFSET_BITS: u32 = 34;
/// The largest log that a slot's offset can address.
pub const LOG_BYTES_MAX: usize = ALIGNMENT << OFFSET_BITS;

/// The words of the index's header, in order.
#[derive(Clone, Copy)]
enum HeaderWord {
    Magic,
    /// The generation of the log that the slots point into.
    Generation,
    Capacity,
    /// How much of the log is indexed.
    CoveredBytes,
    Links,
    /// The size of the records that newer ones have replaced.
    DeadBytes,
    /// How many of `Links` are auxiliary records.
    Auxiliaries,
}

/// A parity bit, a tag and an offset; all zero when empty. The parity is there so that a flipped bit reads as
/// damage, and not as a link that does not exist.
#[derive(Clone, Copy)]
pub struct Slot(u64);

impl Slot {
    pub fn new(hash: KeyHash, offset: usize) -> Self {
        let bits = tag_of(hash) << OFFSET_BITS | (offset / ALIGNMENT) as u64;
        Self(bits | u64::from(bits.count_ones() & 1) << 63)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn is_damaged(self) -> bool {
        self.0.count_ones() & 1 == 1
    }

    pub fn may_hold(self, hash: KeyHash) -> bool {
        self.tag() == tag_of(hash)
    }

    pub fn offset(self) -> usize {
        (self.0 & ((1 << OFFSET_BITS) - 1)) as usize * ALIGNMENT
    }

    fn tag(self) -> u64 {
        self.0 << 1 >> (OFFSET_BITS + 1)
    }
}

fn tag_of(hash: KeyHash) -> u64 {
    hash.0 << 6 >> (64 - TAG_BITS)
}

pub struct Index(IndexMapping);

impl Index {
    /// An empty index with room for `links`, in a temporary file that `install` renames to `path`.
    pub fn create(path: &Path, generation: u64, links: usize) -> io::Result<Self> {
        // An edge must be able to start on a full disk.
        Self::create_with(IndexMapping::allocate_or_keep_in_memory, path, generation, links)
    }

    fn create_with(
        allocate: fn(&Path, usize) -> io::Result<IndexMapping>,
        path: &Path,
        generation: u64,
        links: usize,
    ) -> io::Result<Self> {
        let words = (HEADER_WORDS + links * 10 / 7 + 1).next_multiple_of(PAGE_WORDS);
        let index = Self(allocate(path, words * 8)?);
        index.0.prefault();
        index.set(HeaderWord::Generation, generation);
        index.set(HeaderWord::Capacity, (words - HEADER_WORDS) as u64);
        index.set(HeaderWord::Magic, MAGIC);
        Ok(index)
    }

    pub fn install(path: &Path) -> io::Result<()> {
        fs::rename(temporary_path(path), path)
    }

    /// Opens the index at `path`, unless it is missing, is malformed or belongs to another generation of the log.
    #[allow(unsafe_code)]
    pub fn open(path: &Path, generation: u64) -> io::Result<Option<Self>> {
        let file = match File::options().read(true).write(true).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let metadata = file.metadata()?;
        if metadata.len() < PAGE_WORDS as u64 * 8 {
            return Ok(None);
        }

        // A copied file may be sparse. If there is no room to fill its holes, `faults.rs` handles the later SIGBUS.
        if metadata.blocks() * 512 < metadata.len() {
            let _ = rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, metadata.len());
        }

        // SAFETY: only the edge that has locked the directory changes an index, and it does so through its own
        // `IndexMapping`. It repositions an index by renaming another file over it, and never shortens one.
        let index = Self(unsafe { IndexMapping::map(file) }?);
        let is_valid = index.get(HeaderWord::Magic) == MAGIC
            && index.get(HeaderWord::Generation) == generation
            && index.get(HeaderWord::Capacity) == index.slots().len() as u64
            && index.get(HeaderWord::Links) < index.get(HeaderWord::Capacity);
        Ok(is_valid.then_some(index))
    }

    /// Returns a copy with room for 1.5 times `links`, and whether every slot could be copied. A slot's position
    /// depends only on its tag, so no record is read.
    pub fn grown(&self, path: &Path, links: usize) -> io::Result<(Self, bool)> {
        let grown =
            Self::create_with(IndexMapping::allocate, path, self.get(HeaderWord::Generation), links + links / 2)?;
        let mut is_complete = true;
        for slot in self.slots().iter().map(|slot| Slot(slot.load(Ordering::Relaxed))).filter(|slot| !slot.is_empty()) {
            match grown.probe_from(slot.tag()).find(|(_, slot)| slot.is_empty()) {
                Some((position, _)) if !slot.is_damaged() => grown.store(position, slot),
                _ => is_complete = false,
            }
        }

        for word in [HeaderWord::CoveredBytes, HeaderWord::Links, HeaderWord::DeadBytes, HeaderWord::Auxiliaries] {
            grown.set(word, self.get(word));
        }
        Ok((grown, is_complete))
    }

    /// Whether `links` would leave the index at most 70% full, past which probes grow long.
    pub fn has_room_for(&self, links: usize) -> bool {
        links * 10 <= self.slots().len() * 7
    }

    /// Every slot with its position, starting from the home position of `hash` and wrapping around.
    #[inline]
    pub fn probe(&self, hash: KeyHash) -> impl Iterator<Item = (usize, Slot)> {
        self.probe_from(tag_of(hash))
    }

    #[inline]
    fn probe_from(&self, tag: u64) -> impl Iterator<Item = (usize, Slot)> {
        let slots = self.slots();
        let home = self.home(tag);
        (home..slots.len()).chain(0..home).map(|position| (position, Slot(slots[position].load(Ordering::Acquire))))
    }

    #[inline]
    fn home(&self, tag: u64) -> usize {
        ((tag * self.slots().len() as u64) >> TAG_BITS) as usize
    }

    #[inline]
    pub fn prefetch(&self, hash: KeyHash) {
        prefetch(&self.slots()[self.home(tag_of(hash))]);
    }

    /// Has the kernel start reading the page with the home position of `hash`, without waiting for it.
    pub fn start_reading(&self, hash: KeyHash) {
        self.0.start_reading(HEADER_WORDS + self.home(tag_of(hash)));
    }

    /// The offsets of the records that may have `hash`.
    pub fn offsets(&self, hash: KeyHash) -> impl Iterator<Item = usize> {
        let slots = self.probe(hash).map(|(_, slot)| slot).take_while(|slot| !slot.is_empty());
        slots.filter(move |slot| slot.may_hold(hash) && !slot.is_damaged()).map(Slot::offset)
    }

    /// The offset of each link's current record, in no useful order.
    pub fn all_offsets(&self) -> impl Iterator<Item = usize> {
        self.probe_from(0).map(|(_, slot)| slot).filter(|slot| !slot.is_empty() && !slot.is_damaged()).map(Slot::offset)
    }

    pub fn store(&self, position: usize, slot: Slot) {
        // `Release`, so that a reader which finds the slot also sees the whole record.
        self.slots()[position].store(slot.0, Ordering::Release);
    }

    pub fn has_damaged_slot(&self, positions: Range<usize>) -> bool {
        self.slots()
            .iter()
            .take(positions.end)
            .skip(positions.start)
            .any(|slot| Slot(slot.load(Ordering::Relaxed)).is_damaged())
    }

    pub fn links(&self) -> usize {
        self.get(HeaderWord::Links) as usize
    }

    pub fn auxiliaries(&self) -> usize {
        self.get(HeaderWord::Auxiliaries) as usize
    }

    pub fn count_link(&self, is_auxiliary: bool) {
        self.set(HeaderWord::Links, self.get(HeaderWord::Links) + 1);
        self.set(HeaderWord::Auxiliaries, self.get(HeaderWord::Auxiliaries).saturating_add(is_auxiliary.into()));
    }

    pub fn count_dead(&self, bytes: usize) {
        self.set(HeaderWord::DeadBytes, self.get(HeaderWord::DeadBytes).saturating_add(bytes as u64));
    }

    pub fn dead_bytes(&self) -> usize {
        self.get(HeaderWord::DeadBytes) as usize
    }

    pub fn covered_bytes(&self) -> usize {
        self.get(HeaderWord::CoveredBytes) as usize
    }

    pub fn set_covered_bytes(&self, bytes: usize) {
        self.set(HeaderWord::CoveredBytes, bytes as u64);
    }

    pub fn mapping(&self) -> &IndexMapping {
        &self.0
    }

    #[inline]
    fn slots(&self) -> &[AtomicU64] {
        &self.0.get()[HEADER_WORDS..]
    }

    fn get(&self, word: HeaderWord) -> u64 {
        self.0.get()[word as usize].load(Ordering::Relaxed)
    }

    fn set(&self, word: HeaderWord, value: u64) {
        self.0.get()[word as usize].store(value, Ordering::Release);
    }
}
