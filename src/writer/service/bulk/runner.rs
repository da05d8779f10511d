//! Running bulk jobs. A writer runs one batch at a time, and the jobs take turns.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::link_batch::{FinishedBatch, LINKS_PER_CHARGE, LinkBatchRunner};
use super::upload_batch::import_rows;
use crate::link::Schemes;
use crate::wire::api::ImportMode;
use crate::writer::error::{ErrorKind, ServiceError};
use crate::writer::model::{BatchOutcome, BulkWork, ClaimedJob};
use crate::writer::service::abuse::Screener;
use crate::writer::service::auth::{Caller, Identity, RateLimits, RequestOrigin};
use crate::writer::service::import::Importer;
use crate::writer::service::settings::SettingsCache;
use crate::writer::store::{Store, StoreError};

/// How often an idle writer looks for a job that another writer has left, or that has waited for its rate limit.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
/// The key is checked at the start of each turn.
const TURN: Duration = Duration::from_millis(500);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// A single create waits for the batch that holds the feed's lock, so batches shrink when Postgres is busy.
const LOCK_TIME_TARGET: Duration = Duration::from_millis(20);
const SLOW_COMMIT: Duration = Duration::from_millis(20);
const PAUSE_MAX: Duration = Duration::from_millis(500);
const BATCH_LINKS_MIN: usize = 50;
const BATCH_LINKS_MAX: usize = 1000;
const FIRST_BATCH_LINKS: usize = 150;
/// A key's minute of links is spread over at least this many batches, so a job that must wait advances every few seconds.
const BATCHES_PER_RATE: u64 = 10;

fn next_size(size: usize, batch: &FinishedBatch) -> usize {
    if batch.locked.is_zero() {
        return size;
    }
    let fitting = batch.outcome.processed as f64 * LOCK_TIME_TARGET.div_duration_f64(batch.locked);
    // A batch may have been quick only because few of its links needed a change.
    (fitting as usize).min(size * 2).clamp(BATCH_LINKS_MIN, BATCH_LINKS_MAX)
}

/// Creates and the edges' reads of the feed get the lock for as long as the batch had it. A slow commit means a busy disk,
/// on which a create would wait for the next batch's commit as well as its own, so the job then waits longer.
fn pause_after(batch: &FinishedBatch) -> Duration {
    let overdue = batch.committing.saturating_sub(SLOW_COMMIT);
    (batch.locked + batch.committing + overdue * 8).min(PAUSE_MAX)
}

pub struct BulkRunner {
    pub store: Store,
    pub settings: Arc<SettingsCache>,
    pub schemes: Arc<Schemes>,
    pub screener: Arc<Screener>,
    pub limits: Arc<RateLimits>,
    pub importer: Arc<Importer>,
    pub new_job: Arc<Notify>,
}

impl BulkRunner {
    /// Gives one job its turn, or else waits a while for one.
    pub async fn take_turn(&self) -> Result<(), ServiceError> {
        let Some(mut job) = self.store.claim_job().await? else {
            let _ = timeout(IDLE_INTERVAL, self.new_job.notified()).await;
            return Ok(());
        };
        if job.is_abandoned {
            return Ok(self.store.stop_job(job.id, "it could make no progress for an hour").await?);
        }
        let Some(key) = self.store.active_key_by_id(job.key).await? else {
            return Ok(self.store.stop_job(job.id, "its key has been revoked, or has expired").await?);
        };
        let request_host = job.plan.request_host.as_ref().and_then(|host| host.parse().ok());
        let origin = RequestOrigin { address: Ipv4Addr::UNSPECIFIED.into(), request_host };
        let caller = Caller { identity: Identity::Key(key), origin };

        let Err(error) = self.run_batches(&caller, &mut job).await else {
            return Ok(self.store.release_job(job.id, Duration::ZERO, None).await?);
        };
        match error.kind {
            ErrorKind::RateLimited { retry_after_seconds } => {
                let rate = self.links_a_minute(&caller, &job).unwrap_or_default();
                let why = format!("it keeps to the key's limit of {} links a minute", indicatif::HumanCount(rate));
                Ok(self.store.release_job(job.id, Duration::from_secs(retry_after_seconds), Some(&why)).await?)
            }
            ErrorKind::Unavailable => Ok(self.store.release_job(job.id, RETRY_PAUSE, Some(&error.message)).await?),
            _ => Ok(self.store.stop_job(job.id, &error.message).await?),
        }
    }

    fn links_a_minute(&self, caller: &Caller, job: &ClaimedJob) -> Option<u64> {
        let rate = u64::from(self.limits.link_rate(caller)?.get());
        match job.plan.work {
            BulkWork::Delete => None,
            BulkWork::Import { .. } => Some(rate),
            BulkWork::Edit(_) | BulkWork::Restore => Some(rate * LINKS_PER_CHARGE),
        }
    }

    async fn run_batches(&self, caller: &Caller, job: &mut ClaimedJob) -> Result<(), ServiceError> {
        let rate_share = self.links_a_minute(caller, job).map(|rate| (rate / BATCHES_PER_RATE).max(1) as usize);
        let (started, mut size) = (Instant::now(), FIRST_BATCH_LINKS);
        // The job may name a domain that this writer has not heard of yet.
        let snapshot = self.settings.refresh().await?;

        while job.processed < job.matched && started.elapsed() < TURN {
            let wanted = rate_share.map_or(size, |share| share.min(size));
            let batch = if let BulkWork::Import { overwrite } = job.plan.work {
                self.import_batch(caller, job, wanted, overwrite).await?
            } else {
                let Self { store, schemes, screener, limits, .. } = self;
                LinkBatchRunner { store, snapshot: &snapshot, schemes, screener, limits, caller, job }
                    .run(wanted)
                    .await?
            };
            let Some(batch) = batch else { break };

            job.processed += batch.outcome.processed as u64;
            job.refused += batch.outcome.refusals.len() as u64;
            size = next_size(size, &batch);
            sleep(pause_after(&batch)).await;
        }
        Ok(())
    }

    /// If the writer stops between importing and recording, the rows are imported again, and count as unchanged.
    async fn import_batch(
        &self,
        caller: &Caller,
        job: &ClaimedJob,
        size: usize,
        overwrite: bool,
    ) -> Result<Option<FinishedBatch>, ServiceError> {
        let rows = self.store.next_uploaded_rows(job, size).await?;
        if rows.is_empty() {
            return Ok(None);
        }
        self.limits.charge_links(caller, rows.iter().filter(|row| row.link.is_ok()).count()).await?;
        let mode = ImportMode { overwrite, ..ImportMode::default() };
        let imported = import_rows(&self.importer, caller, &rows, mode).await?;

        let outcome = BatchOutcome {
            processed: rows.len(),
            changed: imported.created + imported.updated,
            changed_seqs: Vec::new(),
            refusals: imported.refusals,
        };
        let is_recorded = self.store.record_batch(job, &outcome).await?;
        Ok(is_recorded.then_some(FinishedBatch::without_lock(outcome)))
    }

    /// Returns whether more may be left.
    pub async fn delete_old_jobs(&self) -> Result<bool, StoreError> {
        self.store.delete_old_jobs().await
    }
}
