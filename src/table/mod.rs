//! The edge's copy of every link: 64 memory-mapped shards that one thread each may write and any thread may read
//! without a lock. docs/table-format.md gives the bytes.

mod index;
mod inspect;
mod log;
mod manifest;
mod mapping;
mod reader;
pub mod record;
mod shard;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anyhow::Context;
use arc_swap::ArcSwap;
use crossbeam_utils::CachePadded;

use crate::link::LinkKey;
pub use inspect::Inspection;
pub use manifest::{Checkpoint, Cursor, Head, Manifest, ManifestFile};
pub use mapping::prefetch;
pub use reader::{Lookup, Reader};
pub use record::Record;
pub use shard::ShardWriter;

pub const SHARDS: usize = 64;

/// XXH3-64 of a link's key. Its top 6 bits pick the shard and the next 29 are the index's tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyHash(pub u64);

impl KeyHash {
    fn new(key: LinkKey, seed: u64) -> Self {
        let seed = seed ^ u64::from(key.domain.0).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self(xxhash_rust::xxh3::xxh3_64_with_seed(key.code, seed))
    }

    pub fn shard(self) -> usize {
        (self.0 >> 58) as usize
    }
}

/// What a shard's writer shares with its readers.
struct Published {
    view: Arc<ArcSwap<reader::View>>,
    /// Grows whenever an answer that a core may have cached stops being right.
    changes: CachePadded<AtomicU64>,
}

/// The readable side of the table.
#[derive(Clone)]
pub struct Table {
    seed: u64,
    shards: Arc<[Arc<Published>]>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    /// Tombstones included.
    pub links: usize,
    pub bytes: usize,
}

/// A table and the only handles through which it can change.
pub struct Opened {
    pub table: Table,
    pub writers: Vec<ShardWriter>,
    pub manifest: ManifestFile,
}

impl Table {
    /// Opens or creates the table in `dir`, which the caller must have to itself.
    pub fn open(dir: &Path) -> anyhow::Result<Opened> {
        std::fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
        let mut manifest = ManifestFile::open(dir)?;
        let (seed, trust_indexes) = (manifest.get().seed, manifest.indexes_are_trusted());
        let mut writers = Vec::with_capacity(SHARDS);
        for number in 0..SHARDS {
            let context = || format!("cannot open shard {number} in {}", dir.display());
            let checkpoint = manifest.get().shards[number];
            let writer = match ShardWriter::open(dir, number, seed, checkpoint, trust_indexes).with_context(context)? {
                Some(writer) => writer,
                None => {
                    if checkpoint != Checkpoint::default() {
                        tracing::error!("shard {number} of the table is damaged; reading the feed again to refill it");
                        manifest.update(|manifest| manifest.forget_shard(number))?;
                    }
                    ShardWriter::create(dir, number, seed).with_context(context)?
                }
            };
            writers.push(writer);
        }
        let shards = writers.iter().map(ShardWriter::published).collect();
        Ok(Opened { table: Self { seed, shards }, writers, manifest })
    }

    pub fn hash(&self, key: LinkKey) -> KeyHash {
        KeyHash::new(key, self.seed)
    }

    pub fn size(&self) -> Size {
        self.shards.iter().map(|shard| shard.view.load()).fold(Size::default(), |sum, view| Size {
            links: sum.links + view.index.links(),
            bytes: sum.bytes + view.log.get().len() + size_of_val(view.index.words().get()),
        })
    }

    pub fn reader(&self) -> Reader {
        Reader::new(self.clone())
    }
}
