//! The clicks of a sink whose filter only a writer can apply. They wait here until a writer has said which of them match,
//! and only those go on to the sink's spool. So other links' clicks never fill that while the sink is down.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use super::queue::{SHIPMENT_INTERVAL, SinkQueue};
use super::stall::Stall;
use crate::clicks::{EventSpool, OutgoingEvents};
use crate::edge::blocking::blocking;
use crate::edge::writers::Writers;
use crate::link::time::Time;
use crate::telemetry::ErrorThrottle;
use crate::wire::event_spool::{Backoff, ClickBatch, Receipt, SpoolStatus};

/// Most of an inbox's clicks are not the sink's, so they count as waiting only once the oldest is this old.
const LATE_AFTER: Duration = Duration::from_secs(5);

pub struct Inbox {
    pub spool: EventSpool,
    pub appended: Notify,
    pub stall: Stall,
}

impl Inbox {
    pub fn new(spool: EventSpool) -> Self {
        Self { spool, appended: Notify::new(), stall: Stall::default() }
    }

    /// Adds its counts to those of the sink's spool.
    pub fn add_to(&self, status: &mut SpoolStatus) {
        let SpoolStatus { waiting, oldest_ms, dropped, .. } = self.spool.status();
        status.dropped += dropped;
        if oldest_ms.is_some_and(|ms| Time::now().unix_ms() - ms > LATE_AFTER.as_millis() as i64) {
            status.waiting += waiting;
            status.oldest_ms = status.oldest_ms.or(oldest_ms);
        }
    }

    pub async fn filter_into(self: Arc<Self>, queue: &Arc<SinkQueue>, writers: &Writers) {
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
