//! Delivering the events that wait in the database. Each sink has a task of its own, on the writer that holds its lease.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::wire::event_spool::Backoff;
use crate::writer::error::ServiceError;
use crate::writer::metrics::SinkMetrics;
use crate::writer::model::SinkId;
use crate::writer::service::settings::SettingsCache;
use crate::writer::service::sinks::SinkRegistry;
use crate::writer::store::{Store, StoreError};

/// After a writer has died, its sinks' events wait this long for another.
const LEASE_DURATION: Duration = Duration::from_secs(5);
const LEASE_RENEWAL_INTERVAL: Duration = Duration::from_secs(1);

pub struct OutboxDispatcher {
    store: Store,
    settings: Arc<SettingsCache>,
    registry: Arc<SinkRegistry>,
    metrics: SinkMetrics,
    events_max: u32,
    /// Names this writer in a lease.
    holder: i64,
    tasks: Mutex<HashMap<SinkId, JoinHandle<()>>>,
}

impl OutboxDispatcher {
    pub fn new(
        store: Store,
        settings: Arc<SettingsCache>,
        registry: Arc<SinkRegistry>,
        metrics: SinkMetrics,
        events_max: u32,
    ) -> Self {
        Self { store, settings, registry, metrics, events_max, holder: rand::random(), tasks: Mutex::default() }
    }

    /// Starts a task for each sink whose events no writer is delivering.
    pub async fn start_deliveries(self: &Arc<Self>) -> Result<(), StoreError> {
        if self.registry.all().is_empty() {
            return Ok(());
        }
        let sinks = self.store.sinks_to_deliver().await?;

        let mut tasks = self.tasks.lock().expect("no thread panics");
        tasks.retain(|_, task| !task.is_finished());
        for sink in sinks {
            let dispatcher = self.clone();
            tasks.entry(sink).or_insert_with(|| {
                // A failed query has been logged, and the next call starts another task.
                tokio::spawn(async move { drop(dispatcher.deliver_with_lease(sink).await) })
            });
        }
        Ok(())
    }

    async fn deliver_with_lease(&self, sink: SinkId) -> Result<(), ServiceError> {
        if !self.store.lease_outbox(sink, self.holder, LEASE_DURATION).await? {
            return Ok(());
        }
        let delivered = tokio::select! {
            delivered = self.deliver_all(sink) => delivered,
            () = self.until_lease_is_lost(sink) => return Ok(()),
        };
        self.store.lease_outbox(sink, self.holder, Duration::ZERO).await?;
        delivered
    }

    async fn until_lease_is_lost(&self, sink: SinkId) {
        loop {
            sleep(LEASE_RENEWAL_INTERVAL).await;
            if !matches!(self.store.lease_outbox(sink, self.holder, LEASE_DURATION).await, Ok(true)) {
                return;
            }
        }
    }

    /// Returns when the outbox is empty, or the sink has been removed.
    async fn deliver_all(&self, id: SinkId) -> Result<(), ServiceError> {
        // A retry takes no newer events, so that it is the same request.
        let (mut failures, mut before) = (0, i64::MAX);
        loop {
            let sink = self.registry.find(id).await?;
            let page = self.store.outbox_page(id, sink.client.events_per_batch(), before).await?;
            let Some(end) = page.end else { return Ok(()) };

            let snapshot = self.settings.get_with_newest(page.events.iter().map(|event| event.domain).max()).await?;
            let events = Vec::from_iter(page.events.iter().map(|event| event.to_event(snapshot.host(event.domain))));
            match sink.client.deliver(&events).await {
                Ok(delivered) => {
                    self.store.finish_outbox_page(id, end, delivered.refused, delivered.refusal.as_deref()).await?;
                    (failures, before) = (0, i64::MAX);
                }
                Err(error) => {
                    self.store.note_outbox_failure(id, &error.message).await?;
                    sleep(Backoff::pause(failures, error.retry_after)).await;
                    (failures, before) = (failures.saturating_add(1), end);
                }
            }
        }
    }

    /// Updates the metrics, and drops the oldest events of any outbox that is over its bound. Returns whether more may
    /// be left to drop.
    pub async fn check_backlogs(&self) -> Result<bool, StoreError> {
        let (mut statuses, mut has_more) = (self.store.sink_statuses().await?, false);
        for (&sink, status) in &statuses {
            if status.waiting > u64::from(self.events_max) {
                has_more |= self.store.drop_oldest_events(sink, self.events_max.into()).await?;
            }
        }

        let mut named = Vec::new();
        for sink in self.registry.all().iter() {
            named.extend(statuses.remove(&sink.settings.id).map(|status| (sink.settings.name.clone(), status)));
        }
        self.metrics.0.store(Arc::new(named));
        Ok(has_more)
    }

    /// Returns whether more may be left.
    pub async fn delete_orphans(&self) -> Result<bool, StoreError> {
        self.store.delete_orphaned_events().await
    }
}
