//! The edge's copy of every link, in 64 memory-mapped shards. Each shard has one writing thread, and any thread may
//! read it without a lock. docs/table-format.md describes the files.

mod cache;
pub mod cases;
mod disk_reader;
mod domains;
pub mod entries;
mod eviction;
mod faults;
mod files;
mod hash;
mod index;
mod inspect;
mod log;
mod maintenance;
mod manifest;
mod mapping;
mod popularity;
pub mod prefixes;
mod quota;
mod reader;
mod shard;
pub mod spellings;
#[cfg(test)]
mod tests;
mod view;
mod warming;

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;

use crate::link::LinkKey;
use crate::wire::FeedHead;
pub use cache::{CacheStats, ShardCache};
pub use disk_reader::{DiskLookup, DiskReader};
pub use domains::{DomainStore, DomainsById};
pub use eviction::Arrival;
pub use faults::survive_disk_faults;
use files::{REPLACEMENTS_DIR, ShardFiles};
pub use hash::{KeyHash, SHARDS};
pub use inspect::TableInspector;
pub use maintenance::ScrubCursor;
pub use manifest::{Checkpoint, Manifest, ManifestFile, Partial};
pub use mapping::prefetch;
pub use popularity::discard_popularity;
pub use quota::Quota;
pub use reader::{Lookup, Reader};
pub use shard::ShardWriter;
pub use view::Residency;
use view::SharedShard;
pub use warming::CacheWarmer;

/// The readable side of the table.
#[derive(Clone)]
pub struct Table {
    seed: u64,
    shards: Arc<[Arc<SharedShard>]>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    /// Tombstones included.
    pub links: usize,
    pub bytes: usize,
    /// The part of `bytes` that is indexes.
    pub index_bytes: usize,
}

/// A table and the only handles through which it can change.
pub struct OpenTable {
    pub table: Table,
    pub writers: Vec<ShardWriter>,
    pub manifest: ManifestFile,
    pub domains: DomainStore,
}

impl Table {
    /// Opens or creates the table in `dir`, which the caller must have locked against other processes.
    pub fn open(dir: &Path) -> anyhow::Result<OpenTable> {
        std::fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
        let mut manifest = ManifestFile::open(dir)?;
        let domains = DomainStore::open(dir, &mut manifest)?;
        let (seed, trust_indexes) = (manifest.get().seed, manifest.indexes_are_trusted());

        // A replacement that was half built is started again later, if it is still needed.
        let _ = std::fs::remove_dir_all(dir.join(REPLACEMENTS_DIR));

        let mut writers = Vec::with_capacity(SHARDS);
        for number in 0..SHARDS {
            let files = ShardFiles::new(dir, number, seed);
            let context = || format!("cannot open shard {number} in {}", dir.display());
            let opened = ShardWriter::open(files.clone(), manifest.get().shards[number], trust_indexes);
            let writer = match opened.with_context(context)? {
                Some(writer) => writer,
                None => {
                    // Delete the log first. Otherwise, after a crash, the damaged log could be opened with no
                    // checkpoint to show that it has lost records.
                    let _ = std::fs::remove_file(files.log());
                    manifest.update(|manifest| manifest.forget_shard(number))?;
                    ShardWriter::create(files, rand::random()).with_context(context)?
                }
            };
            if manifest.get().refilling.contains(&number) {
                writer.shared.mark_incomplete();
            }
            writers.push(writer);
        }

        let shards = writers.iter().map(|writer| writer.shared.clone()).collect();
        Ok(OpenTable { table: Self { seed, shards }, writers, manifest, domains })
    }

    /// The shards that need refilling from the feed.
    pub fn incomplete_shards(&self) -> impl Iterator<Item = usize> {
        (0..SHARDS).filter(|&shard| self.shards[shard].is_incomplete())
    }

    pub fn hash(&self, key: LinkKey) -> KeyHash {
        KeyHash::new(key, self.seed)
    }

    pub fn size(&self) -> Size {
        let mut size = Size::default();
        for shard in self.shards.iter() {
            let view = shard.view.load();
            size.links += view.index.links().saturating_sub(view.index.auxiliaries());
            let index_bytes = size_of_val(view.index.mapping().get());
            size.bytes += view.log.get().len() + index_bytes;
            size.index_bytes += index_bytes;
        }
        size
    }

    /// The newest commit whose records the table may hold.
    pub fn head(&self) -> Option<FeedHead> {
        entries::read_head(&mut self.reader())
    }

    pub fn reader(&self) -> Reader {
        Reader::new(self.seed, self.shards.clone())
    }

    pub fn disk_reader(&self) -> DiskReader {
        DiskReader::new(self.seed, self.shards.clone())
    }

    /// Whether a serving loop may read every shard through its mappings.
    pub fn is_in_memory(&self) -> bool {
        self.shards.iter().all(|shard| shard.is_in_memory())
    }

    pub fn residency(&self, shard: usize) -> Residency {
        self.shards[shard].residency()
    }

    pub fn set_residency(&self, shard: usize, residency: Residency) {
        self.shards[shard].set_residency(residency);
    }

    /// Reads in the parts of a shard that `residency` names.
    pub fn prefault(&self, shard: usize, residency: Residency) {
        let view = self.shards[shard].view.load_full();
        if residency != Residency::Nothing {
            view.index.mapping().prefault();
        }
        if residency == Residency::All {
            view.log.prefault(0..view.log.get().len());
        }
    }

    pub fn cache(&self, shard: usize) -> &ShardCache {
        &self.shards[shard].cache
    }

    /// `dir` is the table's directory.
    pub fn cache_warmer(&self, dir: &Path, shard: usize) -> CacheWarmer<'_> {
        CacheWarmer { shard: &self.shards[shard], files: ShardFiles::new(dir, shard, self.seed) }
    }

    pub fn cache_stats(&self) -> CacheStats {
        let mut total = CacheStats::default();
        for CacheStats { bytes, records, evictions } in self.shards.iter().map(|shard| shard.cache.stats()) {
            total.bytes += bytes;
            total.records += records;
            total.evictions += evictions;
        }
        total
    }
}
