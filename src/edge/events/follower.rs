//! Asking a writer which sinks take clicks, and telling it how their spools are doing.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep};

use super::sinks::Sinks;
use crate::edge::blocking::blocking;
use crate::edge::writers::Writers;
use crate::telemetry::ErrorThrottle;
use crate::wire::event_spool::{SINKS_PATH, SinkRoute, SinksRequest, SinksResponse, SpoolReport};

/// Creating a sink waits for the next poll of every edge.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How often a spool is reported while its status changes. The next constant applies while it does not.
const REPORT_INTERVAL_ACTIVE: Duration = Duration::from_millis(900);
const REPORT_INTERVAL_IDLE: Duration = Duration::from_secs(15);
/// How long the edge records for a tail while no writer answers.
const TEMPORARY_SINK_GRACE: Duration = Duration::from_secs(15);

pub struct SinkFollower {
    sinks: Arc<Sinks>,
    writers: Writers,
    edge_id: String,
    version: Option<u64>,
    answered_at: Instant,
    /// By sink, as is `shippers`.
    reported: HashMap<i64, (SpoolReport, Instant)>,
    shippers: HashMap<i64, AbortHandle>,
    tasks: JoinSet<()>,
}

impl SinkFollower {
    pub fn new(sinks: Arc<Sinks>, writers: Writers, edge_id: String) -> Self {
        Self {
            sinks,
            writers,
            edge_id,
            version: None,
            answered_at: Instant::now(),
            reported: HashMap::new(),
            shippers: HashMap::new(),
            tasks: JoinSet::new(),
        }
    }

    pub async fn run(mut self) {
        let (sinks, mut errors) = (self.sinks.clone(), ErrorThrottle::new("follow the sinks"));
        loop {
            let polled = async {
                self.update_shippers()?;
                self.end_temporary_sinks_if_unconfirmed().await?;
                self.poll().await
            };
            // The report on a new sink is sent at once, because the request that made the sink is waiting for it.
            match errors.report(sinks.learn_from(polled).await) {
                Some(true) => continue,
                Some(false) => {}
                None => sinks.active().iter().for_each(|sink| sink.queue.note_writers_down()),
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Returns whether the sinks have changed.
    async fn poll(&mut self) -> anyhow::Result<bool> {
        let mut reports = Vec::from_iter(self.sinks.active().iter().map(|sink| sink.queue.report()));
        reports.retain(|report| {
            self.reported.get(&report.sink).is_none_or(|(last, at)| {
                at.elapsed() >= if last == report { REPORT_INTERVAL_IDLE } else { REPORT_INTERVAL_ACTIVE }
            })
        });

        let request = SinksRequest { edge_id: self.edge_id.clone(), version: self.version, reports };
        let response = self.writers.post(SINKS_PATH, serde_json::to_vec(&request)?.into()).await?;
        let SinksResponse { version, routes } = serde_json::from_slice(&response)?;
        self.answered_at = Instant::now();
        self.reported.extend(request.reports.into_iter().map(|report| (report.sink, (report, self.answered_at))));

        let Some(routes) = routes else { return Ok(false) };
        self.replace(routes).await?;
        self.version = Some(version);
        Ok(true)
    }

    async fn replace(&mut self, routes: Vec<SinkRoute>) -> anyhow::Result<()> {
        self.version = None;
        let sinks = self.sinks.clone();
        let replaced = blocking(move || sinks.replace(routes)).await;
        self.update_shippers()?;
        Ok(replaced?)
    }

    async fn end_temporary_sinks_if_unconfirmed(&mut self) -> anyhow::Result<()> {
        let sinks = self.sinks.active();
        if self.answered_at.elapsed() < TEMPORARY_SINK_GRACE || sinks.iter().all(|sink| !sink.route.is_temporary) {
            return Ok(());
        }
        self.replace(sinks.iter().map(|sink| sink.route.clone()).filter(|route| !route.is_temporary).collect()).await
    }

    /// Gives each sink a shipper with connections of its own, and ends the shippers of the sinks that are gone.
    fn update_shippers(&mut self) -> anyhow::Result<()> {
        let sinks = self.sinks.active();
        for (id, shipper) in self.shippers.extract_if(|&id, _| sinks.iter().all(|sink| sink.route.id != id)) {
            shipper.abort();
            self.reported.remove(&id);
        }
        while self.tasks.try_join_next().is_some() {}

        for sink in sinks.iter() {
            if let Entry::Vacant(vacant) = self.shippers.entry(sink.route.id) {
                vacant.insert(self.tasks.spawn(sink.queue.clone().ship(self.writers.with_own_preference()?)));
            }
        }
        Ok(())
    }
}
