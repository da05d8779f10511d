//! One sink's spools, and what is known of its health.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::inbox::Inbox;
use super::stall::Stall;
use crate::clicks::EventSpool;
use crate::link::time::Time;
use crate::wire::event_spool::{ClickBatchWriter, DeliveryError, Receipt, SinkRoute, SpoolReport};

pub struct SinkQueue {
    pub sink: i64,
    pub spool: EventSpool,
    pub appended: Notify,
    /// Only for a sink whose filter needs a writer.
    pub inbox: Option<Arc<Inbox>>,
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
    pub fn note_attempt(&self, shipped: &anyhow::Result<Option<Receipt>>) -> bool {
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
}
