//! The table as the control thread sees it: pages of the feed go in, and checkpoints make them durable.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures_util::future::join_all;
use tokio::sync::watch;

use super::incoming_domains::IncomingDomains;
use super::shard_workers::ShardWorkers;
use crate::config::Cores;
use crate::edge::blocking::blocking;
use crate::edge::shared::Shared;
use crate::edge::shared::domains::Domains;
use crate::edge::shared::fetch::Source;
use crate::link::Domain;
use crate::table::{
    DomainStore, DomainsById, Manifest, ManifestFile, OpenTable, Partial, Quota, SHARDS, ShardWriter, Table, cases,
    entries,
};
use crate::wire::feed::{FeedRequest, PageHeader};
use crate::wire::fetch::EdgeUsage;
use crate::wire::record::Records;
use crate::wire::{Cursor, FeedHead};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    pub cursor: Cursor,
    pub synced: bool,
    /// The oldest format of the feed that any of the table's records came in.
    pub feed_format: u32,
    /// Present if the table may lack links that its cursor covers.
    pub partial: Option<Partial>,
}

/// The follower's state. Only the task that holds its lock may apply the feed to the shards in use.
#[derive(Default)]
pub struct FeedState {
    /// The writer has said that this table cannot follow its feed, and must be rebuilt.
    pub must_start_over: bool,
    /// The format of the feed's last page, unless the last read failed.
    pub feed_format: Option<u32>,
    pub domains: IncomingDomains,
}

/// Encoded records, for each shard that has any.
pub type ByShard = Vec<(usize, Vec<u8>)>;

fn without_empty_shards(by_shard: Vec<Vec<u8>>) -> ByShard {
    by_shard.into_iter().enumerate().filter(|(_, records)| !records.is_empty()).collect()
}

pub struct Replica {
    pub workers: ShardWorkers,
    pub feed_state: Arc<tokio::sync::Mutex<FeedState>>,
    /// Present if the table has a limit.
    pub quota: Option<Arc<Quota>>,
    shared: Arc<Shared>,
    id: String,
    name: String,
    manifest: Arc<Mutex<ManifestFile>>,
    domains: Arc<Mutex<DomainStore>>,
    marked_open: tokio::sync::OnceCell<()>,
    marked_partial: tokio::sync::OnceCell<()>,
    checkpointing: tokio::sync::Mutex<()>,
    /// What has been applied, which may be ahead of the manifest.
    progress: watch::Sender<Progress>,
    /// When the last complete read of the feed began, or else when the edge started.
    fresh_at: Mutex<Instant>,
    diverged: AtomicBool,
}

impl Replica {
    pub fn new(
        OpenTable { writers, manifest, domains, .. }: OpenTable,
        quota: Option<Quota>,
        cores: &Cores,
        id: String,
        name: String,
        shared: Arc<Shared>,
    ) -> anyhow::Result<Self> {
        let Manifest { mut cursor, synced, feed_format, partial, .. } = *manifest.get();
        // After a crash the shards hold records that came later than the manifest's cursor. A database that has been
        // restored meanwhile must be asked about those too.
        let is_later = |head: &FeedHead| cursor.latest_head.is_some_and(|saved| saved.rev < head.rev);
        cursor.latest_head = shared.table.head().filter(is_later).or(cursor.latest_head);

        if let Some(quota) = &quota {
            quota.set_domain_bytes(manifest.get().domain_bytes());
        }
        Ok(Self {
            workers: ShardWorkers::start(writers, cores)?,
            feed_state: Default::default(),
            quota: quota.map(Arc::new),
            shared,
            id,
            name,
            progress: watch::Sender::new(Progress { cursor, synced, feed_format, partial }),
            manifest: Arc::new(Mutex::new(manifest)),
            domains: Arc::new(Mutex::new(domains)),
            marked_open: Default::default(),
            marked_partial: Default::default(),
            checkpointing: Default::default(),
            fresh_at: Mutex::new(Instant::now()),
            diverged: AtomicBool::new(false),
        })
    }

    pub fn table(&self) -> &Table {
        &self.shared.table
    }

    pub fn request(&self) -> FeedRequest {
        let Progress { cursor, synced, .. } = *self.progress.borrow();
        FeedRequest {
            id: self.id.clone(),
            name: self.name.clone(),
            cursor,
            is_synced: synced,
            is_refill: false,
            domains_rev: Some(0),
            bounded: None,
            usage: Some(self.usage()),
        }
    }

    /// A bounded edge's fetches are from a writer, and a full edge's are from its disk.
    fn usage(&self) -> EdgeUsage {
        let mut usage = EdgeUsage {
            is_bounded: self.is_bounded(),
            knows_countries: self.shared.settings.knows_countries(),
            ..EdgeUsage::default()
        };
        let source = if usage.is_bounded { Source::Writer } else { Source::Disk };
        for core in &self.shared.cores {
            usage.hits += core.stats.hits();
            usage.fetches += core.stats.fetches[source as usize].requests.get();
        }

        if let Some(quota) = &self.quota {
            usage.evictions = quota.evictions();
        } else if !usage.is_bounded {
            // A link that is read from the disk is among the hits too.
            usage.hits = usage.hits.saturating_sub(usage.fetches);
            usage.evictions = self.table().cache_stats().evictions;
        }
        usage
    }

    /// Whether the table has a limit, or had one and has not been downloaded whole since.
    pub fn is_bounded(&self) -> bool {
        self.quota.is_some() || self.progress().partial.is_some()
    }

    pub fn progress(&self) -> Progress {
        *self.progress.borrow()
    }

    /// Call this only once the shards have all that the new progress covers.
    pub fn change_progress(&self, change: impl FnOnce(&mut Progress)) {
        self.progress.send_if_modified(|progress| {
            let before = *progress;
            change(progress);
            self.shared.synced.store(progress.synced, Ordering::Release);
            *progress != before
        });
    }

    /// For a change to the shards that does not move the cursor.
    pub fn request_checkpoint(&self) {
        self.progress.send_modify(|_| {});
    }

    pub fn wake_cores(&self) {
        self.shared.wake_cores();
    }

    pub fn lag(&self) -> Duration {
        self.fresh_at.lock().expect("no thread panics").elapsed()
    }

    pub fn set_fresh(&self, at: Instant) {
        *self.fresh_at.lock().expect("no thread panics") = at;
    }

    pub fn is_diverged(&self) -> bool {
        self.diverged.load(Ordering::Relaxed)
    }

    pub fn set_diverged(&self, diverged: bool) {
        self.diverged.store(diverged, Ordering::Relaxed);
    }

    pub fn subscribe(&self) -> watch::Receiver<Progress> {
        self.progress.subscribe()
    }

    pub async fn until_synced(&self) {
        self.subscribe().wait_for(|progress| progress.synced).await.expect("the sender is in `self`");
    }

    /// Whether the feed now says more about each link than the table holds.
    pub fn is_outdated(&self, feed_state: &FeedState) -> bool {
        feed_state.feed_format.is_some_and(|format| format > self.progress.borrow().feed_format)
    }

    /// Groups a page's records by shard, together with the records that the edge derives from the page. `asked` is the
    /// cursor with which the page was requested.
    pub fn split(&self, page: &[u8], asked: Cursor) -> anyhow::Result<(PageHeader, ByShard)> {
        let (header, records) = PageHeader::decode(page)?;
        let by_shard = self.group_by_shard(&header, records, asked)?;
        Ok((header, by_shard))
    }

    /// Like `split`, for a page that has been decoded.
    pub fn group_by_shard(&self, header: &PageHeader, records: &[u8], asked: Cursor) -> anyhow::Result<ByShard> {
        let (mut by_shard, mut derived) = (vec![Vec::new(); SHARDS], Vec::new());
        let mut add = |key, bytes| by_shard[self.table().hash(key).shard()].extend_from_slice(bytes);

        let mut records = Records::new(records);
        for (record, bytes) in &mut records {
            add(record.key, bytes);
            cases::encode(record.key, &mut derived);
        }
        ensure!(records.is_finished(), "a record was damaged on its way from the writer");

        for entry in &header.entries {
            ensure!(entry.name.len() < 255, "the feed has an entry whose name is too long");
            entries::encode(&entry.name, entry.rev, &serde_json::to_vec(entry)?, &mut derived);
        }
        if let Some(head) = header.cursor.latest_head.filter(|_| header.cursor != asked) {
            entries::encode_head(head, &mut derived);
        }
        Records::new(&derived).for_each(|(record, bytes)| add(record.key, bytes));

        Ok(without_empty_shards(by_shard))
    }

    pub fn group_links_by_shard(&self, records: &[u8]) -> ByShard {
        let mut by_shard = vec![Vec::new(); SHARDS];
        for (record, bytes) in Records::new(records) {
            by_shard[self.table().hash(record.key).shard()].extend_from_slice(bytes);
        }
        without_empty_shards(by_shard)
    }

    /// Runs `take` on each shard's worker, with that shard's records.
    pub async fn write(
        &self,
        by_shard: ByShard,
        take: fn(&mut ShardWriter, &[u8]) -> std::io::Result<()>,
    ) -> anyhow::Result<()> {
        if !by_shard.is_empty() {
            self.mark_open().await?;
        }
        let jobs: Vec<_> = by_shard
            .into_iter()
            .map(|(shard, records)| self.workers.run(shard, move |writer| take(writer, &records)))
            .collect();
        join_all(jobs).await.into_iter().collect::<std::io::Result<()>>().context("cannot write the table")
    }

    /// Applies a page of the feed. Returns true if the table has caught up.
    pub async fn apply(&self, page: &[u8], feed_state: &mut FeedState) -> anyhow::Result<bool> {
        let (mut header, by_shard) = self.split(page, self.request().cursor)?;
        let PageHeader { cursor, complete, format, .. } = header;
        self.store_domains(&mut header, feed_state).await?;
        self.write(by_shard, ShardWriter::apply).await?;
        feed_state.feed_format = Some(format);
        let oldest_format = self.progress.borrow().feed_format.min(format);
        self.advance(cursor, complete, oldest_format);
        Ok(complete)
    }

    /// Domains are durable before their links are stored. An edge that restarted with the links and without the domain
    /// would answer its host from the default domain.
    pub async fn store_domains(&self, header: &mut PageHeader, feed_state: &mut FeedState) -> anyhow::Result<()> {
        feed_state.domains.take(header, &self.served_domains());
        if !header.has_more_domains && !feed_state.domains.unstored.is_empty() {
            self.put_domains(feed_state.domains.unstored.clone()).await?;
            feed_state.domains.unstored.clear();
        }
        Ok(())
    }

    fn advance(&self, cursor: Cursor, complete: bool, feed_format: u32) {
        self.change_progress(|progress| {
            *progress = Progress { cursor, synced: progress.synced || complete, feed_format, ..*progress };
        });
    }

    pub fn served_domains(&self) -> Arc<Domains> {
        self.shared.domains.load_full()
    }

    /// Stores the domains, and then serves them.
    pub async fn put_domains(&self, changed: DomainsById) -> anyhow::Result<()> {
        let served = self.served_domains();
        let put = move |store: &mut DomainStore, manifest: &mut ManifestFile| {
            store.put(&changed, manifest)?;
            Ok(served.with(changed.values()))
        };
        self.shared.domains.store(Arc::new(self.with_domains(put).await?));
        Ok(())
    }

    pub async fn replace_domains(&self, all: DomainsById) -> anyhow::Result<()> {
        let replace = move |store: &mut DomainStore, manifest: &mut ManifestFile| {
            store.replace_all(&all, manifest)?;
            Ok(Domains::new(all.values()))
        };
        self.shared.domains.store(Arc::new(self.with_domains(replace).await?));
        Ok(())
    }

    /// Marks as removed each domain whose id is missing from the `new` history, or has another host there. Otherwise
    /// its host could serve another domain's links while the shards are being replaced.
    async fn close_reassigned_domains(&self, new: &DomainsById) -> anyhow::Result<()> {
        let held: Vec<Arc<Domain>> = self.with_domains(|store, _| Ok(store.all().cloned().collect())).await?;
        let mut closed = DomainsById::new();
        for old in held.iter().filter(|old| new.get(&old.id).is_none_or(|new| new.host != old.host)) {
            let domain = Domain { id: old.id, host: old.host.clone(), removed: true, ..Domain::default() };
            closed.insert(old.id, Arc::new(domain));
        }
        self.put_domains(closed).await
    }

    /// Checks and repairs the domain file at index `place`. Returns false if there is no such file.
    pub async fn scrub_domains(&self, place: usize) -> anyhow::Result<bool> {
        self.with_domains(move |store, manifest| store.scrub(place, manifest)).await
    }

    /// Replaces the shards in use with their rebuilt versions. If those follow a different history, `history` has its
    /// cursor and domains. `format` is the oldest feed format that their records came in.
    pub async fn finish_refill(
        &self,
        shards: &[usize],
        format: u32,
        history: Option<(Cursor, DomainsById)>,
    ) -> anyhow::Result<()> {
        let _no_checkpoint = self.checkpointing.lock().await;
        if let Some((_, new)) = &history {
            self.close_reassigned_domains(new).await?;
        }
        for &shard in shards {
            self.workers.run(shard, ShardWriter::finish_refill).await?;
        }
        if let Some((cursor, new)) = history {
            self.replace_domains(new).await?;
            self.advance(cursor, true, format);
        } else {
            let is_whole_table = shards.len() == SHARDS;
            self.progress.send_modify(|progress| {
                progress.feed_format = if is_whole_table { format } else { progress.feed_format.min(format) };
            });
        }
        if shards.len() == SHARDS {
            self.change_progress(|progress| progress.partial = None);
        }
        Ok(())
    }

    /// Must succeed before the table skips or evicts a link, so that it is never again taken for a whole one.
    pub async fn mark_partial(&self) -> anyhow::Result<()> {
        let mark = async || {
            self.mark_open().await?;
            if self.progress().partial.is_none() {
                tracing::info!("from now on the table keeps only new and popular links");
                self.change_progress(|progress| progress.partial = Some(Partial { entries_after: None }));
            }
            let (_no_checkpoint, partial) = (self.checkpointing.lock().await, self.progress().partial);
            self.with_manifest(move |file| file.update(|saved| saved.partial = saved.partial.or(partial))).await
        };
        self.marked_partial.get_or_try_init(mark).await.copied()
    }

    /// Must succeed before any shard is changed.
    pub async fn mark_open(&self) -> anyhow::Result<()> {
        let mark = |domains: &mut DomainStore, manifest: &mut ManifestFile| {
            domains.leave_version_1(manifest)?;
            manifest.mark_open()
        };
        self.marked_open.get_or_try_init(|| self.with_domains(mark)).await.copied()
    }

    /// The cursor is saved only after all that it covers is durable. Shards are flushed one at a time, so a page
    /// of the feed waits for one flush at most.
    pub async fn checkpoint(&self) -> anyhow::Result<()> {
        let _only_one = self.checkpointing.lock().await;
        let Progress { cursor, synced, feed_format, partial } = self.progress();
        let (mut shards, mut refilling) = (Vec::with_capacity(SHARDS), std::collections::BTreeSet::new());
        for shard in 0..SHARDS {
            let flush = |writer: &mut ShardWriter| {
                writer.reclaim();
                writer.checkpoint()
            };
            let (checkpoint, is_incomplete) = self.workers.run(shard, flush).await?;
            shards.push(checkpoint);
            refilling.extend(is_incomplete.then_some(shard));
        }
        self.with_manifest(move |file| {
            file.update(|saved| {
                (saved.cursor, saved.synced, saved.shards, saved.refilling) = (cursor, synced, shards, refilling);
                (saved.feed_format, saved.partial) = (feed_format, partial);
            })
        })
        .await
    }

    /// Leaves the table so that it opens at once even after a reboot. Nothing may be applied afterwards.
    pub async fn close(&self) -> anyhow::Result<()> {
        self.checkpoint().await?;
        for shard in 0..SHARDS {
            self.workers.run(shard, |writer| writer.sync_index()).await?;
            if let Some(quota) = self.quota.clone() {
                blocking(move || quota.popularity.save(shard)).await.context("cannot save the links' popularity")?;
            }
        }
        self.with_manifest(|file| file.update(|manifest| manifest.open_in_boot = None)).await
    }

    async fn with_domains<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut DomainStore, &mut ManifestFile) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let (domains, quota) = (self.domains.clone(), self.quota.clone());
        self.with_manifest(move |manifest| {
            let result = work(&mut domains.lock().expect("no thread panics"), manifest);
            if let Some(quota) = quota {
                quota.set_domain_bytes(manifest.get().domain_bytes());
            }
            result
        })
        .await
    }

    async fn with_manifest<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut ManifestFile) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let manifest = self.manifest.clone();
        blocking(move || work(&mut manifest.lock().expect("no thread panics"))).await
    }
}
