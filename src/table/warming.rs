//! Filling a shard's empty record cache: first with the links that were popular before, and then with the newest.
//!
//! The saved list of popular links only says where to look. Records come from the log, by way of the index, so a list
//! that is old or damaged can do no harm.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::ops::Range;

use super::cache::Origin;
use super::disk_reader::{READ_BYTES, offer, read_record};
use super::files::{ShardFiles, create_temporary, temporary_path};
use super::hash::KeyHash;
use super::view::{Residency, SharedShard, View};

/// How many records the disk is asked for at once. Visitors' reads wait behind these.
const BATCH_RECORDS: usize = 64;
/// Records that are closer together than this are read as one range.
const GAP_BYTES_MAX: usize = 8 * 1024;
/// No entry in the cache is smaller.
const ENTRY_BYTES_MIN: usize = 32;
/// How many links are looked up together in an index that does not fit in memory.
const INDEX_BATCH_LINKS: usize = 256;

pub struct CacheWarmer<'a> {
    pub(super) shard: &'a SharedShard,
    pub(super) files: ShardFiles,
}

impl CacheWarmer<'_> {
    /// Saves the list of the cached links that have been hit. If there is none, the last list is kept.
    pub fn save_popular(&self) -> io::Result<()> {
        let mut list = Vec::new();
        self.shard.cache.visit_popular(|hash| list.extend_from_slice(&((hash.0 >> 26) as u32).to_le_bytes()));
        if list.is_empty() {
            return Ok(());
        }

        let path = self.files.popular();
        create_temporary(&path)?.write_all(&list)?;
        fs::rename(temporary_path(&path), path)
    }

    /// Caches the links of the saved list, as far as there is room.
    pub fn load_popular(&self) -> io::Result<()> {
        let file = match File::open(self.files.popular()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            file => file?,
        };
        let mut list = Vec::new();
        file.take((self.shard.cache.free_bytes() / ENTRY_BYTES_MIN * 4) as u64).read_to_end(&mut list)?;
        let hash_of = |&bytes| KeyHash(u64::from(u32::from_le_bytes(bytes)) << 26);
        let mut hashes: Vec<KeyHash> = list.as_chunks().0.iter().map(hash_of).collect();
        hashes.sort_unstable_by_key(|hash| hash.0);

        // With the index in memory, all the records can be read in the order of the log.
        let is_index_on_disk = self.shard.residency() == Residency::Nothing;
        for batch in hashes.chunks(if is_index_on_disk { INDEX_BATCH_LINKS } else { usize::MAX }) {
            let view = self.shard.view.load_full();
            if is_index_on_disk {
                batch.iter().for_each(|&hash| view.index.start_reading(hash));
            }
            self.load(&view, batch.iter().flat_map(|&hash| view.index.offsets(hash)).collect(), Origin::Popular)?;
        }
        Ok(())
    }

    /// Fills the rest of the cache from the end of the log. This reads the whole index, so it does nothing unless the
    /// index is in memory.
    pub fn load_newest(&self) -> io::Result<()> {
        if self.shard.residency() != Residency::Index {
            return Ok(());
        }

        // An entry is a little larger than its record.
        let view = self.shard.view.load_full();
        let start = view.log.get().len().saturating_sub(self.shard.cache.free_bytes() / 16 * 15);
        self.load(&view, view.index.all_offsets().filter(|&offset| offset >= start).collect(), Origin::Guessed)
    }

    fn load(&self, view: &View, mut offsets: Vec<usize>, origin: Origin) -> io::Result<()> {
        offsets.sort_unstable();
        offsets.dedup();

        let (mut buffer, mut rest) = (Vec::new(), &offsets[..]);
        while !rest.is_empty() && self.shard.cache.free_bytes() > 0 {
            let (ranges, count) = next_ranges(rest);
            ranges.iter().for_each(|range| view.start_reading(range.clone()));
            for &offset in &rest[..count] {
                // Damage is left for the scrub to find.
                if let Some((record, bytes)) = read_record(view, offset, &mut buffer)?
                    && !record.is_auxiliary()
                {
                    let hash = KeyHash::new(record.key, self.files.seed);
                    offer(self.shard, view, hash, (record, bytes), offset, origin);
                }
            }
            ranges.into_iter().for_each(|range| view.forget_pages(range));
            rest = &rest[count..];
        }
        Ok(())
    }
}

/// The ranges of the log to read next, and how many of the sorted `offsets` they cover. Together they are about as
/// many pages as `BATCH_RECORDS` separate records would be.
fn next_ranges(offsets: &[usize]) -> (Vec<Range<usize>>, usize) {
    let (mut ranges, mut bytes, mut count) = (Vec::<Range<usize>>::new(), 0, 0);
    while count < offsets.len() && bytes < BATCH_RECORDS * 4096 {
        let (start, end) = (offsets[count], offsets[count] + READ_BYTES[0]);
        match ranges.last_mut() {
            Some(last) if start <= last.end + GAP_BYTES_MAX => bytes += end - std::mem::replace(&mut last.end, end),
            _ => {
                ranges.push(start..end);
                bytes += 4096;
            }
        }
        count += 1;
    }
    (ranges, count)
}
