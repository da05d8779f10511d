//! Delivering a spool to a writer. A batch is sent again until it is acknowledged. The writer recognises a batch that
//! it has already counted.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until};

use crate::clicks::Spool;
use crate::edge::blocking::blocking;
use crate::edge::shared::Shared;
use crate::edge::writers::Writers;
use crate::telemetry::ErrorThrottle;
use crate::wire::CLICKS_PATH;
use crate::wire::clicks::{Batch, BatchKind, COUNTED_BEFORE, Delivery};

/// The least time between seals. Each costs Postgres a commit.
const SEAL_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

pub struct Shipper {
    spool: Arc<Spool>,
    writers: Writers,
    shared: Arc<Shared>,
    to_ship: Notify,
    to_compact: Notify,
    /// Set after each attempt, to whether it failed.
    attempts: watch::Sender<bool>,
}

impl Shipper {
    pub fn new(spool: Arc<Spool>, writers: Writers, shared: Arc<Shared>) -> Self {
        Self {
            spool,
            writers,
            shared,
            to_ship: Notify::new(),
            to_compact: Notify::new(),
            attempts: watch::Sender::new(false),
        }
    }

    pub fn note_append(&self) {
        self.to_ship.notify_one();
        self.to_compact.notify_one();
    }

    pub async fn ship(self: Arc<Self>) {
        let [mut spool_errors, mut send_errors] = match self.spool.kind {
            BatchKind::Totals => ["use the click spool", "deliver clicks"],
            BatchKind::Details => ["use the spool of clicks' details", "deliver clicks' details"],
        }
        .map(ErrorThrottle::new);
        loop {
            let started = Instant::now();
            let shipped = spool_errors.report(self.ship_oldest(&mut send_errors).await);
            let failed = shipped.is_none();
            self.attempts.send_replace(failed);
            if failed || shipped == Some(true) && !self.shared.run_state().is_final() {
                sleep_until(started + SEAL_INTERVAL).await;
            }
            if self.spool.bytes() == 0 {
                self.to_ship.notified().await;
            }
        }
    }

    /// Delivers the oldest file. Returns whether it was a sealed file.
    async fn ship_oldest(&self, errors: &mut ErrorThrottle) -> anyhow::Result<bool> {
        let spool = self.spool.clone();
        let Some(mut file) = blocking(move || spool.seal()).await? else { return Ok(false) };
        loop {
            let next;
            (next, file) = blocking(move || (file.next_batch(), file)).await;
            let Some(batch) = next? else { break };
            while errors.report(self.send(&batch, file.delivery()).await).is_none() {
                self.attempts.send_replace(true);
                sleep(RETRY_INTERVAL).await;
            }
        }

        let (spool, was_sealed) = (self.spool.clone(), file.is_sealed());
        blocking(move || spool.discard(file)).await?;
        Ok(was_sealed)
    }

    async fn send(&self, batch: &Batch, delivery: Delivery) -> anyhow::Result<()> {
        let target = format!("{CLICKS_PATH}?{}", delivery.query());
        let reply = self.writers.post(&target, Bytes::copy_from_slice(batch.as_bytes())).await?;
        // Usually this means that an acknowledgement was lost. But a virtual machine that was restored from a snapshot
        // reuses its stream's numbers, and all its new clicks would be taken for repeats. So start a new stream.
        if reply == COUNTED_BEFORE {
            self.spool.end_stream(delivery.stream);
        }
        Ok(())
    }

    fn dropped(&self) -> (&AtomicU64, &'static str) {
        match self.spool.kind {
            BatchKind::Totals => (&self.shared.totals.dropped, "clicks"),
            BatchKind::Details => (&self.shared.details.dropped, "clicks' details"),
        }
    }

    /// Merges unsent counts while delivery is behind.
    pub async fn compact(self: Arc<Self>) {
        let (mut errors, mut reported) = (ErrorThrottle::new("merge the click spool"), 0);
        loop {
            self.to_compact.notified().await;
            let spool = self.spool.clone();
            errors.report(blocking(move || spool.compact()).await.map_err(Into::into));
            let (dropped, what) = self.dropped();
            let dropped = dropped.load(Ordering::Relaxed);
            if dropped > 2 * reported {
                tracing::warn!("{dropped} {what} have been dropped since the edge started");
                reported = dropped;
            }
        }
    }

    pub fn waiting_bytes(&self) -> u64 {
        self.spool.bytes()
    }

    pub async fn until_delivered_or_refused(&self) {
        let mut attempts = self.attempts.subscribe();
        while self.spool.bytes() > 0 && attempts.changed().await.is_ok() && !*attempts.borrow() {}
    }

    /// Makes what is left in the spool durable.
    pub async fn close(&self) -> anyhow::Result<()> {
        let spool = self.spool.clone();
        Ok(blocking(move || spool.sync()).await?)
    }
}
