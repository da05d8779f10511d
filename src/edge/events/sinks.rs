//! The sinks that the edge is recording for, and their directories.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Context;
use arc_swap::ArcSwap;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use tokio::sync::watch;
use tokio::time::sleep;

use super::queue::SinkQueue;
use crate::clicks::EventSpool;
use crate::edge::shared::Shared;
use crate::link::time::Time;
use crate::wire::event_spool::SinkRoute;

const ROUTE_FILE: &str = "route.json";
/// Longer than a click takes from a core to the recorder.
const NEW_SINK_PERIOD: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct ActiveSink {
    pub route: SinkRoute,
    pub queue: Arc<SinkQueue>,
    /// When this process heard of the sink, unless it found the sink on disk.
    added: Option<(Instant, Time)>,
}

impl ActiveSink {
    /// The cores may still hold clicks from before the sink was added. They are told by their time, but only at first,
    /// because the clock may be set back.
    pub fn first_click_ms(&self) -> i64 {
        let recently_added = self.added.filter(|(instant, _)| instant.elapsed() < NEW_SINK_PERIOD);
        recently_added.map_or(i64::MIN, |(_, time)| time.unix_ms())
    }
}

pub struct Sinks {
    shared: Arc<Shared>,
    dir: PathBuf,
    spool_bytes_max: u64,
    active: ArcSwap<Vec<ActiveSink>>,
    /// True until a new edge has asked for the sinks. Its clicks would not become events, so it is not ready.
    is_syncing: watch::Sender<bool>,
}

impl Sinks {
    /// Resumes recording for the sinks that an earlier process knew.
    pub fn open(shared: Arc<Shared>, dir: PathBuf, spool_bytes_max: u64) -> anyhow::Result<Self> {
        let is_syncing = watch::Sender::new(!shared.is_synced());
        let sinks = Self { shared, dir, spool_bytes_max, active: ArcSwap::default(), is_syncing };
        let found =
            sinks.find_stored().with_context(|| format!("cannot open the spools in {}", sinks.dir.display()))?;
        sinks.activate(found);
        Ok(sinks)
    }

    pub fn is_syncing(&self) -> bool {
        *self.is_syncing.borrow()
    }

    pub async fn until_synced(&self) {
        self.is_syncing.subscribe().wait_for(|is_syncing| !is_syncing).await.expect("the sender is in `self`");
    }

    /// Runs a poll for the sinks. Once the edge has its links, even a poll that fails ends the wait: serving matters more,
    /// and a 0.1.0 writer never answers.
    pub(super) async fn learn_from<T>(&self, poll: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        let had_links = self.shared.is_synced();
        let polled = poll.await;
        if had_links || polled.is_ok() {
            self.is_syncing.send_replace(false);
        }
        polled
    }

    fn directories(&self) -> io::Result<Vec<PathBuf>> {
        match fs::read_dir(&self.dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries?.map(|entry| Ok(entry?.path())).collect(),
        }
    }

    /// A directory with no readable route is left alone, until a writer says whether its sink still exists.
    fn find_stored(&self) -> io::Result<Vec<ActiveSink>> {
        let mut found = Vec::new();
        for dir in self.directories()? {
            let stored = fs::read(dir.join(ROUTE_FILE)).ok().and_then(|json| serde_json::from_slice(&json).ok());
            if let Some(route) = stored.filter(|route: &SinkRoute| self.dir_of(route.id) == dir) {
                found.push(ActiveSink { queue: self.open_queue(&route)?, route, added: None });
            }
        }
        Ok(found)
    }

    fn dir_of(&self, sink: i64) -> PathBuf {
        self.dir.join(format!("{sink:016x}"))
    }

    fn open_queue(&self, route: &SinkRoute) -> io::Result<Arc<SinkQueue>> {
        Ok(Arc::new(SinkQueue::open(route, &self.dir_of(route.id), self.spool_bytes_max)?))
    }

    pub fn active(&self) -> Arc<Vec<ActiveSink>> {
        self.active.load_full()
    }

    fn activate(&self, sinks: Vec<ActiveSink>) {
        let has_sinks = !sinks.is_empty();
        self.shared.sinks_want_addresses.store(sinks.iter().any(|sink| sink.route.includes_ip), Ordering::SeqCst);
        self.active.store(Arc::new(sinks));
        self.shared.has_sinks.store(has_sinks, Ordering::SeqCst);
    }

    /// Records for exactly these sinks from now on, and deletes every other spool. It waits for the disk. If a route
    /// cannot be saved this fails, but the edge still records for it.
    pub fn replace(&self, routes: Vec<SinkRoute>) -> io::Result<()> {
        let (old, mut new) = (self.active(), Vec::new());
        for route in routes {
            new.push(match old.iter().find(|sink| sink.route.id == route.id) {
                Some(known) => ActiveSink { route, ..known.clone() },
                None => {
                    ActiveSink { queue: self.open_queue(&route)?, route, added: Some((Instant::now(), Time::now())) }
                }
            });
        }
        self.activate(new.clone());

        for gone in old.iter().filter(|sink| new.iter().all(|kept| kept.route.id != sink.route.id)) {
            gone.queue.spools().try_for_each(EventSpool::remove)?;
        }
        for dir in self.directories()? {
            if dir.is_dir() && new.iter().all(|sink| self.dir_of(sink.route.id) != dir) {
                fs::remove_dir_all(dir)?;
            }
        }
        new.iter().filter(|sink| !sink.route.is_temporary).try_for_each(|sink| self.save(sink))
    }

    fn save(&self, sink: &ActiveSink) -> io::Result<()> {
        let (dir, json) = (self.dir_of(sink.route.id), serde_json::to_vec(&sink.route)?);
        let (path, temporary) = (dir.join(ROUTE_FILE), dir.join("route.new"));
        if fs::read(&path).is_ok_and(|saved| saved == json) {
            return Ok(());
        }

        sink.queue.spool.save_progress()?;
        fs::write(&temporary, json)?;
        File::open(&temporary)?.sync_data()?;
        fs::rename(temporary, path)?;
        dir.ancestors().take(3).try_for_each(|dir| File::open(dir)?.sync_all())
    }

    pub async fn until_delivered_or_failing(&self) {
        while self.active().iter().any(|sink| sink.queue.is_delivering()) {
            sleep(Duration::from_millis(10)).await;
        }
    }

    /// Makes what is left in the spools durable.
    pub fn sync(&self) -> io::Result<()> {
        let sinks = self.active();
        let lasting = sinks.iter().filter(|sink| !sink.route.is_temporary);
        lasting.flat_map(|sink| sink.queue.spools()).try_for_each(EventSpool::sync)
    }

    pub fn encode_metrics(&self, out: &mut DescriptorEncoder) -> std::fmt::Result {
        let sinks = self.active();
        let bytes: u64 = sinks.iter().flat_map(|sink| sink.queue.spools()).map(EventSpool::bytes).sum();
        let help = "Click events that are waiting in the spools of all sinks.";
        out.encode_descriptor("event_spool_bytes", help, None, MetricType::Gauge)?.encode_gauge(&(bytes as i64))?;
        let help = "The sinks and tails that this edge records clicks for.";
        out.encode_descriptor("event_sinks", help, None, MetricType::Gauge)?.encode_gauge(&(sinks.len() as i64))?;

        let help = "Click events that this edge has dropped, by the name of the spool's directory.";
        let mut family = out.encode_descriptor("events_dropped", help, None, MetricType::Counter)?;
        for sink in sinks.iter().filter(|sink| !sink.route.is_temporary) {
            let (labels, dropped) =
                ([("spool", format!("{:016x}", sink.route.id))], sink.queue.report().status.dropped);
            family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&dropped, None)?;
        }
        Ok(())
    }
}
