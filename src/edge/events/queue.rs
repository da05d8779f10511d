//! One sink's spool, and the task that ships it. A click is sent again until a writer says that the sink has it.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use super::inbox::Inbox;
use super::stall::Stall;
use crate::clicks::{EventSpool, OutgoingEvents};
use crate::edge::blocking::blocking;
use crate::edge::writers::Writers;
use crate::link::time::Time;
use crate::telemetry::ErrorThrottle;
use crate::wire::event_spool::{
    Backoff, ClickBatchWriter, DeliveryError, EVENTS_PATH, Receipt, SinkRoute, SpoolReport,
};

/// Small shipments are at least this far apart, so that busy edges send few and large ones.
pub const SHIPMENT_INTERVAL: Duration = Duration::from_millis(100);
/// With this many clicks waiting, a shipment is not small.
const BACKLOG_CLICKS: u64 = 5000;

pub struct SinkQueue {
    pub sink: i64,
    pub spool: EventSpool,
    pub appended: Notify,
    /// Only for a sink whose filter needs a writer.
    inbox: Option<Arc<Inbox>>,
    health: Mutex<Health>,
    stall: Stall,
}

/// What the sink has answered.
#[derive(Clone, Default)]
struct Health {
    is_failing: bool,
    last_error: Option<DeliveryError>,
}

impl SinkQueue {
    pub fn open(route: &SinkRoute, dir: &Path, bytes_max: u64) -> io::Result<Self> {
        let inbox = route.needs_inbox.then(|| EventSpool::open(&dir.join("inbox"), bytes_max)).transpose()?;
        Ok(Self {
            sink: route.id,
            spool: EventSpool::open(dir, bytes_max)?,
            appended: Notify::new(),
            inbox: inbox.map(|spool| Arc::new(Inbox::new(spool))),
            health: Mutex::default(),
            stall: Stall::default(),
        })
    }

    /// Adds new clicks.
    pub fn append(&self, batch: &mut ClickBatchWriter) -> io::Result<()> {
        let (spool, appended) =
            self.inbox.as_ref().map_or((&self.spool, &self.appended), |inbox| (&inbox.spool, &inbox.appended));
        let written = spool.append(batch);
        appended.notify_one();
        written
    }

    /// In the order in which clicks pass through them.
    pub fn spools(&self) -> impl Iterator<Item = &EventSpool> {
        self.inbox.iter().map(|inbox| &inbox.spool).chain([&self.spool])
    }

    fn stalls(&self) -> impl Iterator<Item = &Stall> {
        self.inbox.iter().map(|inbox| &inbox.stall).chain([&self.stall])
    }

    pub fn note_writers_down(&self) {
        self.stalls().for_each(Stall::note_writers_down);
    }

    /// Whether clicks are waiting, and nothing keeps them from the sink.
    pub fn is_delivering(&self) -> bool {
        let is_failing = self.health.lock().expect("no thread panics").is_failing;
        !is_failing && !self.stalls().any(Stall::is_stalled) && self.spools().any(|spool| spool.status().waiting > 0)
    }

    pub fn report(&self) -> SpoolReport {
        let Health { is_failing, last_error } = self.health.lock().expect("no thread panics").clone();
        let (mut status, stalled) = (self.spool.status(), self.stalls().find_map(Stall::lasting_error));
        if let Some(inbox) = &self.inbox {
            inbox.add_to(&mut status);
        }
        let is_failing = is_failing || stalled.is_some();
        SpoolReport { sink: self.sink, status, is_failing, last_error: stalled.or(last_error) }
    }

    /// Returns whether the attempt failed.
    fn note_attempt(&self, shipped: &anyhow::Result<Option<Receipt>>) -> bool {
        self.stall.note(shipped.as_ref().err());
        let Ok(Some(receipt)) = shipped else { return shipped.is_err() };

        let mut health = self.health.lock().expect("no thread panics");
        // A shipment of which nothing was sent to the sink says nothing about it.
        if receipt.error.is_some() || receipt.delivered + receipt.refused > 0 {
            health.is_failing = receipt.error.is_some();
        }
        if let Some(message) = receipt.error.clone().or_else(|| receipt.refusal.clone()) {
            health.last_error = Some(DeliveryError { message, at_ms: Time::now().unix_ms() });
        }
        receipt.error.is_some()
    }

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

    pub async fn send(
        &self,
        writers: &Writers,
        outgoing: &OutgoingEvents,
        filter_only: bool,
    ) -> anyhow::Result<Receipt> {
        let target = format!("{EVENTS_PATH}?sink={}&from={}&filter_only={filter_only}", self.sink, outgoing.from);
        Ok(serde_json::from_slice(&writers.post(&target, outgoing.batches.clone()).await?)?)
    }
}
