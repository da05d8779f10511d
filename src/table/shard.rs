//! Changing one shard, and recovering it at start. Everything here may block.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arc_swap::ArcSwap;

use super::index::{Index, Slot};
use super::log::{HEADER_BYTES, Log};
use super::reader::{Probe, View};
use super::record::Records;
use super::{Checkpoint, KeyHash, Published};

pub struct ShardWriter {
    seed: u64,
    index_path: PathBuf,
    log: Log,
    view: Arc<View>,
    published: Arc<Published>,
    /// Replaced views that a reader may still hold.
    retired: Vec<Arc<View>>,
    durable_bytes: usize,
}

pub(super) fn paths(dir: &Path, number: usize) -> (PathBuf, PathBuf) {
    (dir.join(format!("{number:02}.records")), dir.join(format!("{number:02}.index")))
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the shard is damaged")
}

impl ShardWriter {
    pub(super) fn create(dir: &Path, number: usize, seed: u64) -> io::Result<Self> {
        let (log_path, index_path) = paths(dir, number);
        let log = Log::create(&log_path, seed, number)?;
        let index = empty_index(&index_path, &log, 0)?;
        Ok(Self::new(seed, index_path, log, index, 0))
    }

    /// Opens a shard, unless it is missing or has lost records that `checkpoint` says were durable. Such a shard
    /// cannot be served even in part: what it lost may be the edit or deletion of a record that it still has.
    pub(super) fn open(
        dir: &Path,
        number: usize,
        seed: u64,
        checkpoint: Checkpoint,
        trust_index: bool,
    ) -> io::Result<Option<Self>> {
        let (log_path, index_path) = paths(dir, number);
        let log = Log::open(&log_path, seed, number)?;
        let Some(log) =
            log.filter(|log| log.generation() == checkpoint.generation || checkpoint == Checkpoint::default())
        else {
            return Ok(None);
        };
        let index = if trust_index { Index::open(&index_path, log.generation())? } else { None };
        let index =
            index.filter(|index| (checkpoint.bytes.max(HEADER_BYTES)..=log.len()).contains(&index.covered_bytes()));
        let (end, records) = log.scan(index.as_ref().map_or(HEADER_BYTES, Index::covered_bytes));
        if end < checkpoint.bytes {
            return Ok(None);
        }
        let log = log.truncate(end)?;
        let is_changed = index.is_none() || records > 0;
        let index = match index {
            Some(index) => index,
            None => empty_index(&index_path, &log, records)?,
        };
        let mut writer = Self::new(seed, index_path, log, index, checkpoint.bytes);
        match writer.reserve(records).and_then(|()| writer.index_tail()) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Ok(None),
            // The manifest may say that the indexes are closed, and then the next boot will trust this one.
            Ok(()) if is_changed && trust_index => writer.sync_index().map(|()| Some(writer)),
            result => result.map(|()| Some(writer)),
        }
    }

    fn new(seed: u64, index_path: PathBuf, log: Log, index: Index, durable_bytes: usize) -> Self {
        let view = Arc::new(View { index: Arc::new(index), log: log.prefix().clone() });
        let published = Arc::new(Published { view: Arc::new(ArcSwap::new(view.clone())), changes: Default::default() });
        Self { seed, index_path, log, view, published, retired: Vec::new(), durable_bytes }
    }

    pub(super) fn published(&self) -> Arc<Published> {
        self.published.clone()
    }

    /// Stores those of the encoded `records` that are newer than what the shard has, so a replay changes nothing.
    pub fn apply(&mut self, records: &[u8]) -> io::Result<()> {
        let mut newer = Vec::with_capacity(records.len());
        let mut new_links = 0;
        for (record, bytes) in Records::new(records) {
            match self.view.probe(KeyHash::new(record.key, self.seed), record.key) {
                Probe::Found { record: held, .. } if held.rev >= record.rev => continue,
                Probe::Found { .. } => {}
                Probe::Vacant { .. } => new_links += 1,
                Probe::Damaged => return Err(damaged()),
            }
            newer.extend_from_slice(bytes);
        }
        self.reserve(new_links)?;
        self.log.append(&newer)?;
        if !Arc::ptr_eq(self.log.prefix(), &self.view.log) {
            self.swap(self.view.index.clone());
        }
        self.index_tail()
    }

    fn reserve(&mut self, new_links: usize) -> io::Result<()> {
        let links = self.view.index.links() + new_links;
        if !self.view.index.has_room_for(links) {
            let grown = self.view.index.grown(&self.index_path, links)?;
            Index::install(&self.index_path)?;
            self.swap(Arc::new(grown));
        }
        Ok(())
    }

    /// Gives a slot to each record of the log that the index does not cover yet.
    fn index_tail(&mut self) -> io::Result<()> {
        let View { index, log } = &*self.view;
        let mut offset = index.covered_bytes();
        for (record, bytes) in Records::new(&log.get()[offset..]) {
            let hash = KeyHash::new(record.key, self.seed);
            match self.view.probe(hash, record.key) {
                Probe::Vacant { position } => {
                    index.count_link();
                    index.store(position, Slot::new(hash, offset));
                }
                Probe::Found { position, record: held, len } if held.rev < record.rev => {
                    index.count_dead(len);
                    index.store(position, Slot::new(hash, offset));
                    // After the slot, so that a core that sees the new count cannot find the old record.
                    self.published.changes.fetch_add(1, Ordering::Release);
                }
                Probe::Found { .. } => {}
                Probe::Damaged => return Err(damaged()),
            }
            offset += bytes.len();
        }
        index.set_covered_bytes(offset);
        if offset == log.get().len() { Ok(()) } else { Err(damaged()) }
    }

    fn swap(&mut self, index: Arc<Index>) {
        let view = Arc::new(View { index, log: self.log.prefix().clone() });
        self.published.view.store(view.clone());
        self.retired.push(std::mem::replace(&mut self.view, view));
    }

    /// Unmaps the replaced views that no reader holds any more.
    pub fn reclaim(&mut self) {
        self.retired.retain(|view| Arc::strong_count(view) > 1);
    }

    /// Makes every record durable.
    pub fn checkpoint(&mut self) -> io::Result<Checkpoint> {
        if self.durable_bytes != self.log.len() {
            self.log.sync()?;
            self.durable_bytes = self.log.len();
        }
        Ok(Checkpoint { generation: self.log.generation(), bytes: self.durable_bytes })
    }

    /// Makes the index durable, so that it can be trusted after a reboot if nothing more is applied.
    pub fn sync_index(&self) -> io::Result<()> {
        self.view.index.words().sync()
    }

    pub fn prefault_index(&self) {
        self.view.index.words().prefault();
    }

    /// Pre-faults up to `bytes` of records from `start`, and says whether more follow.
    pub fn prefault_records(&self, start: usize, bytes: usize) -> bool {
        let end = self.log.len().min(start + bytes);
        self.log.prefix().prefault(start..end);
        end < self.log.len()
    }
}

fn empty_index(path: &Path, log: &Log, links: usize) -> io::Result<Index> {
    let index = Index::create(path, log.generation(), links)?;
    index.set_covered_bytes(HEADER_BYTES);
    Index::install(path)?;
    Ok(index)
}
