//! Reading records that are not in memory, and offering them to the record cache. Everything here may block.
//!
//! The kernel is first told of every read in a batch, so the disk works on all of them at once. Each record is then
//! read with `pread`, which costs less than a page fault and reports a failure as an error.

use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::cache::{CopyBuffer, Origin};
use super::hash::KeyHash;
use super::view::{Probe, Residency, SharedShard, View};
use crate::link::LinkKey;
use crate::wire::Record;

/// A record's length is not known until it is read. Most records fit the first of these, and all fit the last.
pub(super) const READ_BYTES: [usize; 4] = [320, 2 << 10, 16 << 10, 128 << 10];

/// Like `Lookup`, with the record encoded.
#[derive(Debug, PartialEq, Eq)]
pub enum DiskLookup<'a> {
    Found(&'a [u8]),
    Missing,
    Damaged,
}

pub struct DiskReader {
    seed: u64,
    shards: Arc<[Arc<SharedShard>]>,
    read_buffer: Vec<u8>,
    copy_buffer: CopyBuffer,
}

impl DiskReader {
    pub(super) fn new(seed: u64, shards: Arc<[Arc<SharedShard>]>) -> Self {
        Self { seed, shards, read_buffer: Vec::new(), copy_buffer: CopyBuffer::default() }
    }

    /// Starts the disk reads that a `lookup` of each of `keys` will need.
    pub fn start_reads<'a>(&self, keys: impl Iterator<Item = LinkKey<'a>>) {
        let hashes: Vec<KeyHash> = keys.map(|key| KeyHash::new(key, self.seed)).collect();
        for &hash in &hashes {
            let shard = &self.shards[hash.shard()];
            if shard.residency() == Residency::Nothing {
                shard.view.load().index.start_reading(hash);
            }
        }
        for &hash in &hashes {
            let view = self.shards[hash.shard()].view.load();
            if let Some(offset) = view.index.offsets(hash).next() {
                view.start_reading(offset..offset + READ_BYTES[0]);
            }
        }
    }

    /// What the table holds for `key` now. Damage or a failed read marks the shard for repair.
    pub fn lookup(&mut self, key: LinkKey) -> DiskLookup<'_> {
        let hash = KeyHash::new(key, self.seed);
        let shard = &*self.shards[hash.shard()];
        // The previous batch may have read it, while this request was on its way.
        if let Some(arena) = &*shard.cache.arena.load()
            && let Some((_, bytes)) = arena.read(hash, key, &mut self.copy_buffer)
        {
            return DiskLookup::Found(bytes);
        }

        // Read the flag before the view, because a repair publishes its new view before it clears the flag.
        let is_incomplete = shard.is_incomplete();
        let view = shard.view.load_full();
        let (mut is_damaged, mut reached_end) = (false, false);
        for (_, slot) in view.index.probe(hash) {
            reached_end = slot.is_empty();
            if reached_end {
                break;
            }
            is_damaged |= slot.is_damaged();
            if slot.is_damaged() || !slot.may_hold(hash) {
                continue;
            }

            match read_record(&view, slot.offset(), &mut self.read_buffer) {
                Ok(Some((record, _))) if record.key != key => {}
                Ok(Some((record, bytes))) => {
                    if has_lost_edits(shard, hash, key) {
                        return DiskLookup::Damaged;
                    }
                    let len = bytes.len();
                    if offer(shard, &view, hash, (record, bytes), slot.offset(), Origin::Requested) {
                        view.forget_pages(slot.offset()..slot.offset() + len.max(READ_BYTES[0]));
                    }
                    return DiskLookup::Found(&self.read_buffer[..len]);
                }
                Ok(None) => is_damaged = true,
                Err(error) => {
                    if !is_incomplete {
                        tracing::error!("cannot read shard {}, so it counts as damaged: {error}", hash.shard());
                    }
                    is_damaged = true;
                }
            }
        }

        if is_damaged || !reached_end {
            // Damage in a log that has since been replaced needs no repair.
            if shard.view.load().has_same_log(&view) {
                shard.mark_incomplete();
            }
            return DiskLookup::Damaged;
        }
        if is_incomplete { DiskLookup::Damaged } else { DiskLookup::Missing }
    }
}

/// The record at `offset` and its encoding, or `None` if there is no valid record there.
pub(super) fn read_record<'a>(
    view: &View,
    offset: usize,
    buffer: &'a mut Vec<u8>,
) -> io::Result<Option<(Record<'a>, &'a [u8])>> {
    for wanted in READ_BYTES {
        buffer.resize(wanted, 0);
        let read = read_until_end(view, offset..offset + wanted, buffer)?;
        if Record::decode(&buffer[..read]).is_some() || read < wanted {
            buffer.truncate(read);
            break;
        }
    }
    Ok(Record::decode(buffer).map(|(record, len)| (record, &buffer[..len])))
}

/// Reads `range` of the log, or as much of it as there is. Returns the number of bytes read.
fn read_until_end(view: &View, range: Range<usize>, buffer: &mut [u8]) -> io::Result<usize> {
    let mut read = 0;
    while read < range.len() {
        match view.file.read_at(&mut buffer[read..], (range.start + read) as u64)? {
            0 => break,
            more => read += more,
        }
    }
    Ok(read)
}

/// Offers the cache a record that was read at `offset` of the log of `view`. Returns whether it is now cached.
pub(super) fn offer(
    shard: &SharedShard,
    view: &View,
    hash: KeyHash,
    (record, bytes): (Record, &[u8]),
    offset: usize,
    origin: Origin,
) -> bool {
    shard.cache.offer(hash, bytes, origin, || {
        let now = shard.view.load();
        now.has_same_log(view)
            && now.index.offsets(hash).any(|held| held == offset)
            && !has_lost_edits(shard, hash, record.key)
    })
}

/// The shard's writer reads through the mapping, and cannot index an edit of a record that is damaged there. A later
/// `pread` of that record might still succeed, and must not bring back the old version.
fn has_lost_edits(shard: &SharedShard, hash: KeyHash, key: LinkKey) -> bool {
    shard.is_incomplete() && matches!(shard.view.load().probe(hash, key), Probe::Damaged)
}
