//! Changing one shard, and recovering it at start. Everything here may block.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arc_swap::ArcSwap;

use super::cases::{self, CaseLists};
use super::files::ShardFiles;
use super::hash::KeyHash;
use super::index::{Index, Slot};
use super::log::{HEADER_BYTES, Log};
use super::manifest::Checkpoint;
use super::view::{Probe, SharedShard, View};
use crate::wire::record::Records;

pub struct ShardWriter {
    pub(super) files: ShardFiles,
    pub(super) log: Log,
    pub(super) view: Arc<View>,
    pub(super) shared: Arc<SharedShard>,
    /// Replaced views that a reader may still hold.
    retired: Vec<Arc<View>>,
    pub(super) durable_bytes: usize,
    /// The shard that is being built to take this one's place.
    pub(super) replacement: Option<Box<Replacement>>,
}

pub(super) struct Replacement {
    pub writer: ShardWriter,
    /// How much of the old log has been copied, if this is a compaction. `None` for a refill from the feed.
    pub copied_bytes: Option<usize>,
}

impl ShardWriter {
    pub(super) fn create(files: ShardFiles, generation: u64) -> io::Result<Self> {
        Self::create_with_room(files, generation, 0)
    }

    pub(super) fn create_with_room(files: ShardFiles, generation: u64, links: usize) -> io::Result<Self> {
        let log = Log::create(&files.log(), files.seed, files.number, generation)?;
        let index = empty_index(&files.index(), &log, links)?;
        Ok(Self::new(files, log, index, 0))
    }

    /// Opens a shard, unless it is missing or has lost records that `checkpoint` says were durable. Such a shard
    /// cannot be served even in part: what it lost may be the edit or deletion of a record that it still has.
    pub(super) fn open(files: ShardFiles, checkpoint: Checkpoint, trust_index: bool) -> io::Result<Option<Self>> {
        let Some(log) = Log::open(&files.log(), files.seed, files.number)? else { return Ok(None) };
        let Some(durable_bytes) = checkpoint.durable_bytes_of(log.generation()) else { return Ok(None) };

        let index = if trust_index { Index::open(&files.index(), log.generation())? } else { None };
        let index =
            index.filter(|index| (durable_bytes.max(HEADER_BYTES)..=log.len()).contains(&index.covered_bytes()));
        let (end, records) = log.scan(index.as_ref().map_or(HEADER_BYTES, Index::covered_bytes));
        if end < durable_bytes {
            return Ok(None);
        }

        // If the log's tail is torn, the old index may point into it, so build a new index.
        if end < log.len() && index.is_some() {
            drop((index, log));
            let reopened = Self::open(files, checkpoint, false)?;
            if let Some(writer) = &reopened {
                writer.sync_index()?;
            }
            return Ok(reopened);
        }

        let log = log.truncate(end)?;
        let is_changed = index.is_none() || records > 0;
        let index = match index {
            Some(index) => index,
            None => empty_index(&files.index(), &log, records)?,
        };
        let mut writer = Self::new(files, log, index, durable_bytes);
        writer.reserve(records)?;
        writer.index_tail();

        // The manifest may still say that the indexes are closed and durable, so the next boot would trust this index.
        if is_changed && trust_index {
            writer.sync_index()?;
        }
        Ok(Some(writer))
    }

    fn new(files: ShardFiles, log: Log, index: Index, durable_bytes: usize) -> Self {
        let view = Arc::new(View { index: Arc::new(index), log: log.mapping().clone(), file: log.file().clone() });
        let shared = Arc::new(SharedShard {
            view: Arc::new(ArcSwap::new(view.clone())),
            state: Default::default(),
            cache: Default::default(),
        });
        Self { files, log, view, shared, retired: Vec::new(), durable_bytes, replacement: None }
    }

    /// Stores those of the encoded `records` that are newer than what the shard has, so a replay changes nothing.
    pub fn apply(&mut self, records: &[u8]) -> io::Result<()> {
        let mut newer = Vec::with_capacity(records.len());
        let (mut new_links, mut lists) = (0, CaseLists::default());
        for (record, bytes) in Records::new(records) {
            let found = self.view.probe(KeyHash::new(record.key, self.files.seed), record.key);
            if cases::is_list(&record) {
                lists.add(record, if let Probe::Found { record: stored, .. } = found { Some(stored) } else { None });
                continue;
            }
            match found {
                Probe::Found { record: stored, .. } if stored.rev >= record.rev => continue,
                Probe::Found { .. } | Probe::Damaged => {}
                Probe::Vacant { .. } => new_links += 1,
            }
            newer.extend_from_slice(bytes);
        }
        new_links += lists.encode(&mut newer);

        self.reserve(new_links)?;
        self.log.append(&newer, self.shared.is_in_memory())?;
        if !Arc::ptr_eq(self.log.mapping(), &self.view.log) {
            self.publish_view(self.view.index.clone());
        }
        self.index_tail();
        self.reclaim();
        Ok(())
    }

    fn reserve(&mut self, new_links: usize) -> io::Result<()> {
        let links = self.view.index.links() + new_links;
        if !self.view.index.has_room_for(links) {
            let (grown, is_complete) = self.view.index.grown(&self.files.index(), links)?;
            if !is_complete {
                self.shared.mark_incomplete();
            }
            Index::install(&self.files.index())?;
            self.publish_view(Arc::new(grown));
        }
        Ok(())
    }

    /// Gives a slot to each record of the log that the index does not cover yet.
    fn index_tail(&mut self) {
        let View { index, log, .. } = &*self.view;
        let (mut offset, mut is_edit) = (index.covered_bytes(), false);
        for (record, bytes) in Records::new(log.get().get(offset..).unwrap_or_default()) {
            let hash = KeyHash::new(record.key, self.files.seed);
            match self.view.probe(hash, record.key) {
                Probe::Vacant { position } => {
                    index.count_link(record.is_auxiliary());
                    index.store(position, Slot::new(hash, offset));
                    // Damage may have erased the slot of a record that is still cached.
                    self.shared.cache.replace(hash, bytes);
                }
                Probe::Found { position, record: stored, len } if stored.rev < record.rev => {
                    index.count_dead(len);
                    index.store(position, Slot::new(hash, offset));
                    self.shared.cache.replace(hash, bytes);
                    is_edit |= !record.is_auxiliary();
                }
                Probe::Found { .. } => {}
                Probe::Damaged => {
                    self.shared.mark_incomplete();
                    self.shared.cache.remove(hash);
                }
            }
            offset += bytes.len();
        }

        if offset != log.get().len() {
            self.shared.mark_incomplete();
        }
        index.set_covered_bytes(log.get().len());

        // In a damaged shard, what looks new may be an edit of a link that a core still has cached.
        if is_edit || self.shared.is_incomplete() {
            self.invalidate_caches();
        }
    }

    /// Call this after updating the slots and the record cache, so that a core which sees the new count cannot find an old record.
    pub(super) fn invalidate_caches(&self) {
        self.shared.state.changes.fetch_add(1, Ordering::Release);
    }

    pub(super) fn publish_view(&mut self, index: Arc<Index>) {
        let view = Arc::new(View { index, log: self.log.mapping().clone(), file: self.log.file().clone() });
        self.shared.view.store(view.clone());
        self.retired.push(std::mem::replace(&mut self.view, view));
    }

    /// Unmaps the replaced views that no reader holds any more.
    pub fn reclaim(&mut self) {
        self.retired.retain(|view| Arc::strong_count(view) > 1);
    }

    pub fn has_retired_views(&self) -> bool {
        !self.retired.is_empty()
    }

    /// Makes every record durable. Also returns whether the shard is known to have lost records.
    pub fn checkpoint(&mut self) -> io::Result<(Checkpoint, bool)> {
        if self.durable_bytes != self.log.len() {
            self.log.sync()?;
            self.durable_bytes = self.log.len();
        }
        Ok((Checkpoint { generation: self.log.generation(), bytes: self.durable_bytes }, self.shared.is_incomplete()))
    }

    /// Makes the index durable, so that it can be trusted after a reboot if nothing more is applied.
    pub fn sync_index(&self) -> io::Result<()> {
        self.view.index.mapping().sync()
    }

    pub fn prefault_index(&self) {
        self.view.index.mapping().prefault();
    }

    /// Pre-faults up to `bytes` of records from `start`, and returns whether more follow.
    pub fn prefault_records(&self, start: usize, bytes: usize) -> bool {
        let end = self.log.len().min(start + bytes);
        self.log.mapping().prefault(start.min(end)..end);
        end < self.log.len()
    }
}

fn empty_index(path: &Path, log: &Log, links: usize) -> io::Result<Index> {
    let index = Index::create(path, log.generation(), links)?;
    index.set_covered_bytes(HEADER_BYTES);
    Index::install(path)?;
    Ok(index)
}
