//! Finding damage in a shard, and replacing the shard: to compact it, to repair it, or to follow another database.
//!
//! The work is done in short steps between pages of the feed. A replacement is built in a directory of its own while
//! the old shard keeps serving. The step that copies the last record also swaps the replacement in.

use std::io;
use std::sync::atomic::Ordering;

use super::cache::ShardCache;
use super::files::{REPLACEMENTS_DIR, ShardFiles};
use super::hash::KeyHash;
use super::log::HEADER_BYTES;
use super::shard::{Replacement, ShardWriter};
use super::view::{Probe, Residency};
use crate::wire::record::Records;

const STEP_BYTES: usize = 512 * 1024;
/// A shard is compacted once replaced records take up more than a fifth of its log, and more than this.
const DEAD_BYTES_MIN: usize = 8 * 1024;

/// If an index is on the disk, each lookup is a read, so the scrub looks up only one record in this many.
const SAMPLED_RECORDS: usize = 256;

/// How far a scrub (a background check for damage) has got through a shard.
#[derive(Clone, Copy, Debug, Default)]
pub struct ScrubCursor {
    generation: u64,
    log_bytes: usize,
    slots: usize,
}

impl ShardWriter {
    /// Reads about `STEP_BYTES` of the log, and calls `visit` with each record that is still its link's latest. Returns
    /// the offset at which it stopped. A corrupt record, or one that the index cannot find, marks the shard incomplete.
    pub(super) fn walk(&self, start: usize, visit: impl FnMut(&[u8])) -> usize {
        self.walk_sample(start, 1, visit)
    }

    /// Like `walk`, but looks up and visits only one record in `one_in`. Every record's checksum is still checked.
    fn walk_sample(&self, start: usize, one_in: usize, mut visit: impl FnMut(&[u8])) -> usize {
        // If the table is larger than memory, this costs one disk read instead of one fault for each page.
        self.prefault_records(start, STEP_BYTES);
        let (log, mut offset) = (self.view.log.get(), start);
        let sampled = rand::random_range(0..one_in);
        for (number, (record, bytes)) in Records::new(&log[start..]).enumerate() {
            if number % one_in == sampled {
                match self.view.probe(KeyHash::new(record.key, self.files.seed), record.key) {
                    Probe::Found { record: stored, .. } if stored.rev == record.rev => visit(bytes),
                    Probe::Found { record: stored, .. } if stored.rev > record.rev => {}
                    _ => break,
                }
            }
            offset += bytes.len();
            if offset >= start + STEP_BYTES {
                break;
            }
        }

        if !self.shared.is_in_memory() {
            self.view.log.page_out(start..offset);
        }
        if offset < log.len().min(start + STEP_BYTES) {
            self.shared.mark_incomplete();
            return log.len();
        }
        offset
    }

    /// Checks a little more of the shard, and returns `None` at its end.
    pub fn scrub(&self, from: ScrubCursor) -> Option<ScrubCursor> {
        let generation = self.log.generation();
        let from = if from.generation == generation {
            from
        } else {
            ScrubCursor { generation, log_bytes: HEADER_BYTES, slots: 0 }
        };
        let is_index_on_disk = self.shared.residency() == Residency::Nothing;
        let next = ScrubCursor {
            generation,
            log_bytes: self.walk_sample(from.log_bytes, if is_index_on_disk { SAMPLED_RECORDS } else { 1 }, |_| {}),
            slots: from.slots + STEP_BYTES / 8,
        };

        if is_index_on_disk {
            self.view.index.mapping().prefault_words(from.slots..next.slots);
        }
        let has_header =
            super::log::generation_of(self.view.log.get(), self.files.seed, self.files.number) == Some(generation);
        if !has_header || self.view.index.has_damaged_slot(from.slots..next.slots) {
            self.shared.mark_incomplete();
        }
        (next.log_bytes < self.log.len() || next.slots < self.view.index.mapping().get().len()).then_some(next)
    }

    pub(super) fn needs_compaction(&self) -> bool {
        self.view.index.dead_bytes() > DEAD_BYTES_MIN.max(self.log.len() / 5)
    }

    /// Does one step of compaction if the shard needs it. Returns whether more steps remain.
    pub fn compact(&mut self) -> io::Result<bool> {
        if self.replacement.is_none() && self.needs_compaction() {
            self.begin_replacement(self.log.generation().wrapping_add(1), Some(HEADER_BYTES))?;
        }
        let Some(start) = self.replacement.as_ref().and_then(|replacement| replacement.copied_bytes) else {
            return Ok(false);
        };

        let mut live = Vec::new();
        let end = self.walk(start, |record| live.extend_from_slice(record));
        let mut replacement = self.replacement.take().expect("a compaction is under way");
        if self.shared.is_incomplete() {
            return Ok(false);
        }

        replacement.writer.shared.set_residency(self.shared.residency());
        replacement.writer.apply(&live).inspect_err(|_| replacement.writer.remove_files())?;
        if end == self.log.len() {
            return self.switch_to_copy(replacement.writer).map(|()| false);
        }
        self.replacement = Some(Box::new(Replacement { copied_bytes: Some(end), ..*replacement }));
        Ok(true)
    }

    /// Starts an empty replacement, to be filled from the feed.
    ///
    /// A replacement that follows another database's history gets an unrelated generation. If the edge crashes before
    /// the manifest is updated, the new log is then not mistaken for a compacted copy of this shard.
    pub fn begin_refill(&mut self, is_same_history: bool) -> io::Result<()> {
        let generation = if is_same_history { self.log.generation().wrapping_add(1) } else { rand::random() };
        self.begin_replacement(generation, None)
    }

    pub fn refill(&mut self, records: &[u8]) -> io::Result<()> {
        let writer = &mut self.replacement.as_mut().expect("a refill has begun").writer;
        writer.shared.set_residency(self.shared.residency());
        writer.apply(records)
    }

    pub fn finish_refill(&mut self) -> io::Result<()> {
        let replacement = self.replacement.take().expect("a refill has begun");
        self.switch_to(replacement.writer)?;
        self.shared.state.incomplete.store(false, Ordering::Release);
        Ok(())
    }

    /// Drops an unfinished replacement, and deletes its files.
    pub fn abandon_replacement(&mut self) {
        if let Some(replacement) = self.replacement.take() {
            replacement.writer.remove_files();
        }
    }

    pub(super) fn remove_files(&self) {
        // A file that cannot be removed now is removed at the next start.
        let _ = std::fs::remove_file(self.files.log());
        let _ = std::fs::remove_file(self.files.index());
    }

    fn begin_replacement(&mut self, generation: u64, copied_bytes: Option<usize>) -> io::Result<()> {
        let files = ShardFiles { dir: self.files.dir.join(REPLACEMENTS_DIR), ..self.files.clone() };
        std::fs::create_dir_all(&files.dir)?;
        self.replacement = Some(Box::new(Replacement { writer: Self::create(files, generation)?, copied_bytes }));
        Ok(())
    }

    /// Swaps in a replacement that may lack some of this shard's links, or have other versions of them.
    pub(super) fn switch_to(&mut self, replacement: Self) -> io::Result<()> {
        self.swap_in(replacement, ShardCache::clear)
    }

    /// Swaps in a replacement that has exactly this shard's links, so the record cache is still right.
    fn switch_to_copy(&mut self, replacement: Self) -> io::Result<()> {
        self.swap_in(replacement, |_| {})
    }

    pub(super) fn swap_in(&mut self, mut replacement: Self, update_cache: impl FnOnce(&ShardCache)) -> io::Result<()> {
        replacement.checkpoint()?;
        std::fs::rename(replacement.files.log(), self.files.log())?;
        (self.log, self.durable_bytes) = (replacement.log, replacement.durable_bytes);
        self.publish_view(replacement.view.index.clone());
        update_cache(&self.shared.cache);
        self.invalidate_caches();

        // If this fails, the old index does not match the new log, and the next start rebuilds it.
        std::fs::rename(replacement.files.index(), self.files.index())
    }
}
