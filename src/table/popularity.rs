//! How often each link has been requested lately, whether or not the table holds it.
//!
//! This is a count-min sketch of 4-bit counters that are halved from time to time, as in TinyLFU. Its size depends only
//! on the table's limit. Threads update it without a lock, and may lose a count when they race.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::hash::{KeyHash, SHARDS};

pub const COUNT_MAX: u8 = 15;
/// A link's four counters are in one block, so that counting it costs about one cache miss.
const BLOCK_WORDS: usize = 8;
const WORD_COUNTERS: usize = 16;
/// A shard's counters are halved once this many requests have been counted for each of them.
const ADDITIONS_PER_COUNTER: usize = 2;
/// The file is read and written this many words at a time.
const CHUNK_WORDS: usize = 8192;

pub struct Popularity {
    path: PathBuf,
    /// For each shard: the number of its additions, and then its blocks.
    words: Box<[AtomicU64]>,
    /// Whether the table has been filled with the most clicked links.
    pub is_warm: AtomicBool,
}

fn path_in(table_dir: &Path) -> PathBuf {
    table_dir.join("popularity")
}

/// Deletes the counts of a table that is no longer bounded.
pub fn discard_popularity(table_dir: &Path) {
    let _ = std::fs::remove_file(path_in(table_dir));
}

impl Popularity {
    /// Continues from the saved counts, if they have the same size. Damage to them can only make eviction choose worse.
    pub fn open(table_dir: &Path, bytes: usize) -> Self {
        let blocks = (bytes / SHARDS / 8 / BLOCK_WORDS).max(1);
        let words = (0..SHARDS * (1 + blocks * BLOCK_WORDS)).map(|_| AtomicU64::new(0)).collect();
        let popularity = Self { path: path_in(table_dir), words, is_warm: AtomicBool::new(false) };
        if popularity.load().is_err() {
            discard_popularity(table_dir);
        }
        popularity
    }

    /// The size of the file: the words, and then a byte for `is_warm`.
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.words) + 1
    }

    fn load(&self) -> io::Result<()> {
        let file = File::open(&self.path)?;
        if file.metadata()?.len() != self.bytes() as u64 {
            return Err(io::ErrorKind::InvalidData.into());
        }

        let mut buffer = vec![0; CHUNK_WORDS * 8];
        for (number, words) in self.words.chunks(CHUNK_WORDS).enumerate() {
            file.read_exact_at(&mut buffer[..words.len() * 8], (number * CHUNK_WORDS * 8) as u64)?;
            for (word, bytes) in words.iter().zip(buffer.as_chunks().0) {
                word.store(u64::from_le_bytes(*bytes), Relaxed);
            }
        }
        file.read_exact_at(&mut buffer[..1], self.bytes() as u64 - 1)?;
        self.is_warm.store(buffer[0] == 1, Relaxed);
        Ok(())
    }

    /// Writes one shard's counts over the saved ones. They are not synced.
    pub fn save(&self, shard: usize) -> io::Result<()> {
        let file = File::options().write(true).create(true).truncate(false).open(&self.path)?;
        file.write_all_at(&[self.is_warm.load(Relaxed).into()], self.bytes() as u64 - 1)?;

        let words = self.of_shard(shard);
        let mut offset = shard * size_of_val(words);
        for chunk in words.chunks(CHUNK_WORDS) {
            let bytes = Vec::from_iter(chunk.iter().flat_map(|word| word.load(Relaxed).to_le_bytes()));
            file.write_all_at(&bytes, offset as u64)?;
            offset += bytes.len();
        }
        Ok(())
    }

    fn of_shard(&self, shard: usize) -> &[AtomicU64] {
        let len = self.words.len() / SHARDS;
        &self.words[shard * len..][..len]
    }

    /// Changes whenever the shard's counts do.
    pub fn additions(&self, shard: usize) -> u64 {
        self.of_shard(shard)[0].load(Relaxed)
    }

    /// The word and the shift of each of a link's counters.
    fn counters(&self, hash: KeyHash) -> [(&AtomicU64, u32); 4] {
        let words = &self.of_shard(hash.shard())[1..];
        let block = ((hash.0 >> 26 & 0xffff_ffff) * (words.len() / BLOCK_WORDS) as u64) >> 32;
        std::array::from_fn(|number| {
            let bits = (hash.0 >> (5 * number)) as usize;
            (&words[block as usize * BLOCK_WORDS + 2 * number + (bits & 1)], (bits >> 1 & 15) as u32 * 4)
        })
    }

    /// From 0 to `COUNT_MAX`. Links that share its counters can make it too high.
    pub fn count(&self, hash: KeyHash) -> u8 {
        let counts = self.counters(hash).map(|(word, shift)| (word.load(Relaxed) >> shift) as u8 & COUNT_MAX);
        counts.into_iter().fold(COUNT_MAX, u8::min)
    }

    pub fn add(&self, hash: KeyHash, requests: u64) {
        let old = u64::from(self.count(hash));
        let new = old.saturating_add(requests).min(COUNT_MAX.into());
        if new == old {
            return;
        }

        // Counters that are already higher are left alone, which keeps other links' counts closer to the truth.
        for (word, shift) in self.counters(hash) {
            let bits = word.load(Relaxed);
            word.store(bits + (new.saturating_sub(bits >> shift & 15) << shift), Relaxed);
        }
        self.of_shard(hash.shard())[0].fetch_add(new - old, Relaxed);
    }

    pub fn is_due_for_halving(&self, shard: usize) -> bool {
        self.additions(shard) >= (self.of_shard(shard).len() * WORD_COUNTERS * ADDITIONS_PER_COUNTER) as u64
    }

    /// Halves a shard's counts, so that links which were popular long ago give way.
    pub(super) fn halve(&self, shard: usize) {
        let (additions, words) = self.of_shard(shard).split_first().expect("a shard has words");
        for word in words {
            word.store(word.load(Relaxed) >> 1 & 0x7777_7777_7777_7777, Relaxed);
        }
        additions.store(0, Relaxed);
    }
}
