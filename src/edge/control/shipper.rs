//! Delivering a spool to a writer. A batch is sent until it is acknowledged; its id keeps it from counting twice.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::blocking;
use super::writers::{Writers, refusal};
use crate::clicks::{Batch, Kind, Spool};
use crate::edge::Shared;
use crate::protocol::CLICKS_PATH;
use crate::trouble::Trouble;

/// The least time between seals. Each costs Postgres a commit, and an id that it keeps for days.
const SEAL_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

pub struct Shipper {
    spool: Arc<Spool>,
    writers: Writers,
    shared: Arc<Shared>,
    to_ship: Notify,
    to_tidy: Notify,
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
            to_tidy: Notify::new(),
            attempts: watch::Sender::new(false),
        }
    }

    pub fn note_append(&self) {
        self.to_ship.notify_one();
        self.to_tidy.notify_one();
    }

    pub async fn ship(self: Arc<Self>) {
        let [mut spool_trouble, mut send_trouble] = match self.spool.kind {
            Kind::Totals => ["use the click spool", "deliver clicks"],
            Kind::Details => ["use the spool of clicks' details", "deliver clicks' details"],
        }
        .map(Trouble::new);
        loop {
            let started = Instant::now();
            let failed = spool_trouble.note(self.ship_oldest(&mut send_trouble).await).is_none();
            self.attempts.send_replace(failed);
            if failed || self.shared.stage().accepts() {
                sleep_until(started + SEAL_INTERVAL).await;
            }
            if self.spool.bytes() == 0 {
                self.to_ship.notified().await;
            }
        }
    }

    async fn ship_oldest(&self, trouble: &mut Trouble) -> anyhow::Result<()> {
        let spool = self.spool.clone();
        let Some(mut sealed) = blocking(move || spool.seal()).await? else { return Ok(()) };
        loop {
            let next;
            (next, sealed) = blocking(move || (sealed.next_batch(), sealed)).await;
            let Some(batch) = next? else { break };
            while trouble.note(self.send(&batch).await).is_none() {
                self.attempts.send_replace(true);
                sleep(RETRY_INTERVAL).await;
            }
        }
        let spool = self.spool.clone();
        Ok(blocking(move || spool.discard(sealed)).await?)
    }

    async fn send(&self, batch: &Batch) -> anyhow::Result<()> {
        match self.writers.post(CLICKS_PATH, Bytes::copy_from_slice(batch.as_bytes())).await {
            // It will never be taken, and must not hold up the ones behind it.
            Err(error) if refusal(&error) == Some(422) => {
                let (dropped, what) = self.dropped();
                dropped.fetch_add(batch.clicks(), Ordering::Relaxed);
                tracing::error!("dropping {} {what}: {error:#}", batch.clicks());
                Ok(())
            }
            result => result.map(drop),
        }
    }

    fn dropped(&self) -> (&AtomicU64, &'static str) {
        match self.spool.kind {
            Kind::Totals => (&self.shared.totals.dropped, "clicks"),
            Kind::Details => (&self.shared.details.dropped, "clicks' details"),
        }
    }

    /// Merges unsent counts while delivery is behind.
    pub async fn tidy(self: Arc<Self>) {
        let (mut trouble, mut reported) = (Trouble::new("merge the click spool"), 0);
        loop {
            self.to_tidy.notified().await;
            let spool = self.spool.clone();
            trouble.note(blocking(move || spool.tidy()).await.map_err(Into::into));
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
