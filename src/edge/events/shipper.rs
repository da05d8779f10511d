//! The tasks that ship a sink's spools. A click is sent again until a writer says that the sink has it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::inbox::Inbox;
use super::queue::SinkQueue;
use crate::clicks::OutgoingEvents;
use crate::edge::blocking::blocking;
use crate::edge::writers::Writers;
use crate::telemetry::ErrorThrottle;
use crate::wire::event_spool::{Backoff, ClickBatch, EVENTS_PATH, Receipt};

/// Small shipments are at least this far apart, so that busy edges send few and large ones.
const SHIPMENT_INTERVAL: Duration = Duration::from_millis(100);
/// With this many clicks waiting, a shipment is not small.
const BACKLOG_CLICKS: u64 = 5000;

impl SinkQueue {
    pub async fn ship(self: Arc<Self>, writers: Writers) {
        let filter = async {
            if let Some(inbox) = self.inbox.clone() {
                inbox.filter_into(&self, &writers).await;
            }
        };
        tokio::join!(filter, self.deliver(&writers));
    }

    async fn deliver(self: &Arc<Self>, writers: &Writers) {
        let [mut errors, mut save_errors] = ["ship events", "save an event spool's progress"].map(ErrorThrottle::new);
        let mut failures = 0;
        loop {
            let started = Instant::now();
            let shipped = self.ship_oldest(writers, &mut save_errors).await;
            let has_failed = self.note_attempt(&shipped);

            let Receipt { done, retry_after_ms, .. } = match errors.report(shipped) {
                Some(None) => {
                    self.appended.notified().await;
                    continue;
                }
                receipt => receipt.flatten().unwrap_or_default(),
            };
            if done > 0 {
                failures = 0;
            }
            if has_failed {
                sleep(Backoff::pause(failures, retry_after_ms.map(Duration::from_millis))).await;
                failures = failures.saturating_add(1);
            } else if done == 0 || self.spool.status().waiting < BACKLOG_CLICKS {
                sleep_until(started + SHIPMENT_INTERVAL).await;
            }
        }
    }

    /// `None` if nothing is waiting.
    async fn ship_oldest(
        self: &Arc<Self>,
        writers: &Writers,
        save_errors: &mut ErrorThrottle,
    ) -> anyhow::Result<Option<Receipt>> {
        let queue = self.clone();
        let Some(outgoing) = blocking(move || queue.spool.read()).await? else { return Ok(None) };
        let receipt = self.send(writers, &outgoing, false).await;

        let queue = self.clone();
        let (saved, receipt) = blocking(move || {
            (queue.spool.acknowledge(&outgoing, receipt.as_ref().unwrap_or(&Receipt::default())), receipt)
        })
        .await;
        save_errors.report(saved.map_err(Into::into));
        receipt.map(Some)
    }

    async fn send(&self, writers: &Writers, outgoing: &OutgoingEvents, filter_only: bool) -> anyhow::Result<Receipt> {
        let target = format!("{EVENTS_PATH}?sink={}&from={}&filter_only={filter_only}", self.sink, outgoing.from);
        Ok(serde_json::from_slice(&writers.post(&target, outgoing.batches.clone()).await?)?)
    }
}

impl Inbox {
    async fn filter_into(self: Arc<Self>, queue: &Arc<SinkQueue>, writers: &Writers) {
        let (mut errors, mut failures) = (ErrorThrottle::new("filter events"), 0);
        loop {
            let next_at = Instant::now() + SHIPMENT_INTERVAL;
            let filtered = self.filter_oldest(queue, writers).await;
            self.stall.note(filtered.as_ref().err());

            let Some(had_clicks) = errors.report(filtered) else {
                sleep(Backoff::pause(failures, None)).await;
                failures = failures.saturating_add(1);
                continue;
            };
            failures = 0;
            if had_clicks {
                while !self.spool.has_full_segment() && timeout_at(next_at, self.appended.notified()).await.is_ok() {}
            } else {
                self.appended.notified().await;
            }
        }
    }

    /// Returns false if nothing is waiting.
    async fn filter_oldest(self: &Arc<Self>, queue: &Arc<SinkQueue>, writers: &Writers) -> anyhow::Result<bool> {
        let inbox = self.clone();
        let Some(outgoing) = blocking(move || inbox.spool.read()).await? else { return Ok(false) };
        let receipt = queue.send(writers, &outgoing, true).await;

        let (inbox, queue) = (self.clone(), queue.clone());
        blocking(move || {
            // The matches are copied first, so a crash in between repeats them and loses none.
            let copied = receipt.as_ref().map_or(Ok(()), |receipt| copy_matches(&outgoing, receipt, &queue));
            let saved = inbox.spool.acknowledge(&outgoing, receipt.as_ref().unwrap_or(&Receipt::default()));
            receipt?;
            copied.and(saved).context("cannot write to the spool")?;
            Ok(true)
        })
        .await
    }
}

/// The spool counts a batch that it cannot take as dropped.
fn copy_matches(outgoing: &OutgoingEvents, receipt: &Receipt, queue: &SinkQueue) -> std::io::Result<()> {
    let mut positions = receipt.matches.iter().map(|&index| outgoing.from + u64::from(index)).peekable();
    let (mut rest, mut result) = (&outgoing.batches[..], Ok(()));
    while positions.peek().is_some()
        && let Some(batch) = ClickBatch::take(&mut rest)
    {
        let mut matches = batch.filter(|position| positions.next_if_eq(&position).is_some());
        if matches.clicks() > 0 {
            result = result.and(queue.spool.append(&mut matches));
            queue.appended.notify_one();
        }
    }
    result
}
