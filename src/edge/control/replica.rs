//! The table as the control thread sees it: pages of the feed go in, and checkpoints make them durable.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures_util::future::join_all;
use tokio::sync::watch;

use super::blocking;
use super::keepers::Keepers;
use crate::config::Cores;
use crate::edge::Shared;
use crate::edge::domains::Domains;
use crate::link::Domain;
use crate::protocol::feed::{FeedRequest, PageHeader};
use crate::table::record::Records;
use crate::table::{Cursor, ManifestFile, Opened, SHARDS, ShardWriter, Size};
use crate::trouble::Trouble;

/// After a power cut the edge reads this much of the feed again, at most.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(5);
/// How much a keeper pre-faults before it looks for other work.
const PREFAULT_STEP_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Progress {
    cursor: Cursor,
    synced: bool,
}

pub struct Replica {
    shared: Arc<Shared>,
    id: String,
    name: String,
    keepers: Keepers,
    manifest: Arc<Mutex<ManifestFile>>,
    marked_open: tokio::sync::OnceCell<()>,
    /// What has been applied, which may be ahead of the manifest.
    progress: watch::Sender<Progress>,
    /// When the last complete read of the feed began, or else when the edge started.
    fresh_at: Mutex<Instant>,
}

impl Replica {
    pub fn new(opened: Opened, cores: &Cores, name: String, shared: Arc<Shared>) -> anyhow::Result<Self> {
        let Opened { writers, manifest, .. } = opened;
        let progress = watch::Sender::new(Progress { cursor: manifest.get().cursor, synced: manifest.get().synced });
        let keepers = Keepers::start(writers, cores)?;
        Ok(Self {
            shared,
            id: manifest.get().edge_id(),
            name,
            keepers,
            manifest: Arc::new(Mutex::new(manifest)),
            marked_open: Default::default(),
            progress,
            fresh_at: Mutex::new(Instant::now()),
        })
    }

    pub fn request(&self) -> FeedRequest {
        let Progress { cursor, synced } = *self.progress.borrow();
        FeedRequest { id: self.id.clone(), name: self.name.clone(), cursor, is_synced: synced, is_refill: false }
    }

    pub fn size(&self) -> Size {
        self.shared.table.size()
    }

    pub fn lag(&self) -> Duration {
        self.fresh_at.lock().expect("no thread panics").elapsed()
    }

    pub fn set_fresh(&self, at: Instant) {
        *self.fresh_at.lock().expect("no thread panics") = at;
    }

    pub async fn until_synced(&self) {
        self.progress.subscribe().wait_for(|progress| progress.synced).await.expect("the sender is in `self`");
    }

    /// Applies a page, and says whether it was the last.
    pub async fn apply(&self, page: &[u8]) -> anyhow::Result<bool> {
        let (header, records) = PageHeader::decode(page)?;
        let mut by_shard = vec![Vec::new(); SHARDS];
        let mut records = Records::new(records);
        for (record, bytes) in &mut records {
            by_shard[self.shared.table.hash(record.key).shard()].extend_from_slice(bytes);
        }
        ensure!(records.is_finished(), "a record was damaged on its way from the writer");
        self.apply_domains(header.domains).await?;
        let mut jobs = Vec::new();
        for (shard, records) in by_shard.into_iter().enumerate().filter(|(_, records)| !records.is_empty()) {
            self.marked_open.get_or_try_init(|| self.with_manifest(ManifestFile::mark_open)).await?;
            jobs.push(self.keepers.run(shard, move |writer| {
                writer.apply(&records).with_context(|| format!("cannot write shard {shard} of the table"))
            }));
        }
        join_all(jobs).await.into_iter().collect::<anyhow::Result<()>>()?;
        let now = Progress {
            cursor: header.cursor,
            synced: self.shared.synced.fetch_or(header.complete, Ordering::AcqRel) || header.complete,
        };
        self.progress.send_if_modified(|progress| std::mem::replace(progress, now) != now);
        Ok(header.complete)
    }

    /// Domains are durable before their links are stored. An edge that restarted with the links and without the
    /// domain would answer its host from the default domain.
    async fn apply_domains(&self, changed: Vec<Domain>) -> anyhow::Result<()> {
        if !changed.is_empty() {
            let update = move |file: &mut ManifestFile| {
                file.update(|manifest| {
                    manifest.domains.retain(|old| changed.iter().all(|new| new.id != old.id));
                    manifest.domains.extend(changed);
                    manifest.domains.sort_by_key(|domain| domain.id);
                })?;
                Ok(Domains::new(&file.get().domains))
            };
            self.shared.domains.store(Arc::new(self.with_manifest(update).await?));
        }
        Ok(())
    }

    /// Pre-faults the table, and checkpoints it whenever it has moved.
    pub async fn maintain(self: Arc<Self>) {
        let checkpoints = async {
            let (mut moved, mut trouble) = (self.progress.subscribe(), Trouble::new("checkpoint the table"));
            while moved.changed().await.is_ok() {
                if trouble.note(self.checkpoint().await).is_none() {
                    moved.mark_changed();
                }
                tokio::time::sleep(CHECKPOINT_INTERVAL).await;
                for shard in 0..SHARDS {
                    self.keepers.run(shard, ShardWriter::reclaim).await;
                }
            }
        };
        tokio::join!(checkpoints, self.prefault());
    }

    async fn prefault(&self) {
        for shard in 0..SHARDS {
            self.keepers.run(shard, |writer| writer.prefault_index()).await;
        }
        let table_bytes = self.size().bytes as u64;
        // Reading in more than fits would only push out the indexes and the links that visitors want.
        if table_bytes > crate::config::memory_limit_bytes() / 10 * 9 {
            tracing::warn!(
                "the table ({} MB) does not fit in memory, so some redirects will wait for the disk",
                table_bytes / 1_000_000
            );
            return;
        }
        for shard in 0..SHARDS {
            let mut start = 0;
            while self.keepers.run(shard, move |writer| writer.prefault_records(start, PREFAULT_STEP_BYTES)).await {
                start += PREFAULT_STEP_BYTES;
            }
        }
    }

    /// The cursor is saved only after all that it covers is durable. Shards are flushed one at a time, so a page
    /// of the feed waits for one flush at most.
    async fn checkpoint(&self) -> anyhow::Result<()> {
        let Progress { cursor, synced } = *self.progress.borrow();
        let mut shards = Vec::with_capacity(SHARDS);
        for shard in 0..SHARDS {
            shards.push(self.keepers.run(shard, ShardWriter::checkpoint).await?);
        }
        self.with_manifest(move |file| {
            file.update(|manifest| (manifest.cursor, manifest.synced, manifest.shards) = (cursor, synced, shards))
        })
        .await
    }

    /// Leaves the table so that it opens at once even after a reboot. Nothing may be applied afterwards.
    pub async fn close(&self) -> anyhow::Result<()> {
        self.checkpoint().await?;
        for shard in 0..SHARDS {
            self.keepers.run(shard, |writer| writer.sync_index()).await?;
        }
        self.with_manifest(|file| file.update(|manifest| manifest.open_in_boot = None)).await
    }

    async fn with_manifest<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut ManifestFile) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let manifest = self.manifest.clone();
        blocking(move || work(&mut manifest.lock().expect("no thread panics"))).await
    }
}
