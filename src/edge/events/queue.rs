//! One sink's spool, and the task that ships it. A click is sent again until a writer says that the sink has it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use crate::clicks::{EventSpool, OutgoingEvents};
use crate::edge::blocking::blocking;
use crate::edge::writers::Writers;
use crate::link::time::Time;
use crate::telemetry::ErrorThrottle;
use crate::wire::event_spool::{Backoff, DeliveryError, EVENTS_PATH, Receipt, SpoolReport};

/// Small shipments are at least this far apart, so that busy edges send few and large ones.
const SHIPMENT_INTERVAL: Duration = Duration::from_millis(100);
/// With this many clicks waiting, a shipment is not small.
const BACKLOG_CLICKS: u64 = 5000;

pub struct SinkQueue {
    pub sink: i64,
    pub spool: EventSpool,
    pub appended: Notify,
    health: Mutex<Health>,
}

#[derive(Clone, Default)]
struct Health {
    is_failing: bool,
    last_error: Option<DeliveryError>,
}

impl SinkQueue {
    pub fn new(sink: i64, spool: EventSpool) -> Self {
        Self { sink, spool, appended: Notify::new(), health: Mutex::default() }
    }

    pub fn report(&self) -> SpoolReport {
        let Health { is_failing, last_error } = self.health.lock().expect("no thread panics").clone();
        SpoolReport { sink: self.sink, status: self.spool.status(), is_failing, last_error }
    }

    /// Returns whether the attempt failed.
    fn note_attempt(&self, shipped: &anyhow::Result<Option<Receipt>>) -> bool {
        let (failure, refusal) = match shipped {
            Ok(Some(receipt)) => (receipt.error.clone(), receipt.refusal.clone()),
            Ok(None) => (None, None),
            Err(error) => (Some(format!("an edge cannot ship its events: {error:#}")), None),
        };
        let mut health = self.health.lock().expect("no thread panics");
        health.is_failing = failure.is_some();
        if let Some(message) = failure.or(refusal) {
            health.last_error = Some(DeliveryError { message, at_ms: Time::now().unix_ms() });
        }
        health.is_failing
    }

    pub async fn ship(self: Arc<Self>, writers: Writers) {
        let [mut errors, mut save_errors] = ["ship events", "save an event spool's progress"].map(ErrorThrottle::new);
        let mut failures = 0;
        loop {
            let started = Instant::now();
            let shipped = self.ship_oldest(&writers, &mut save_errors).await;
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
        let receipt = self.send(writers, &outgoing).await;

        let queue = self.clone();
        let (saved, receipt) = blocking(move || {
            (queue.spool.acknowledge(&outgoing, receipt.as_ref().unwrap_or(&Receipt::default())), receipt)
        })
        .await;
        save_errors.report(saved.map_err(Into::into));
        receipt.map(Some)
    }

    async fn send(&self, writers: &Writers, outgoing: &OutgoingEvents) -> anyhow::Result<Receipt> {
        let target = format!("{EVENTS_PATH}?sink={}&from={}", self.sink, outgoing.from);
        Ok(serde_json::from_slice(&writers.post(&target, outgoing.batches.clone()).await?)?)
    }
}
