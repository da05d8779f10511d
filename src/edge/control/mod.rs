//! The side of the edge that may wait: following the feed, forwarding calls, shipping clicks and the admin port.
//! Each has its own queue and its own connections, so a flood of one starves no other.

mod admin;
mod collector;
mod follower;
mod forwarder;
mod keepers;
mod metrics;
mod replica;
mod shipper;
mod writers;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::Config;
use super::shared::{Call, Shared};
use crate::clicks::{Appender, Spool};
use crate::config::Cores;
use crate::table::Opened;
use collector::Collector;
use replica::Replica;
use shipper::Shipper;
use writers::Writers;

/// How long a stopping edge tries to deliver its clicks. What is left stays in the spool for its next start.
const LAST_DELIVERY: Duration = Duration::from_secs(3);

pub struct Control {
    shared: Arc<Shared>,
    replica: Arc<Replica>,
    collector: Collector,
    shipper: Arc<Shipper>,
    tasks: JoinSet<()>,
    signals: [Signal; 2],
}

impl Control {
    pub async fn start(
        config: &Config,
        cores: &Cores,
        shared: Arc<Shared>,
        opened: Opened,
        (spool, appender): (Arc<Spool>, Appender),
        calls: mpsc::Receiver<Call>,
    ) -> anyhow::Result<Self> {
        let signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
        let writers = Writers::new(&config.writers, &config.key)?;
        let name = format!("{} {}", rustix::system::uname().nodename().to_string_lossy(), config.settings.listen[0]);
        let replica = Arc::new(Replica::new(opened, cores, name, shared.clone())?);
        let shipper = Arc::new(Shipper::new(spool.clone(), writers.with_own_connections()?, shared.clone()));
        let collector = Collector::start(shared.clone(), appender, shipper.clone())?;
        let mut tasks = JoinSet::new();
        if let Some(address) = config.settings.admin_listen.0 {
            let metrics = metrics::Metrics { shared: shared.clone(), replica: replica.clone(), spool };
            tasks.spawn(admin::serve(admin::bind(address).await?, metrics));
        }
        tasks.spawn(forwarder::run(calls, writers.with_own_connections()?, shared.clone()));
        tasks.spawn(follower::run(writers, replica.clone(), shared.clone()));
        tasks.spawn(replica.clone().maintain());
        tasks.spawn(shipper.clone().ship());
        tasks.spawn(shipper.clone().tidy());
        Ok(Self { shared, replica, collector, shipper, tasks, signals })
    }

    /// Runs until a signal, and then stops each part after those that feed it.
    pub async fn run(mut self, loops: Vec<JoinHandle<()>>) -> anyhow::Result<()> {
        let [terminate, interrupt] = &mut self.signals;
        let announce = async {
            self.replica.until_synced().await;
            tracing::info!("the edge is ready");
            let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
            std::future::pending().await
        };
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            () = announce => {}
        }
        self.shared.draining.store(true, Ordering::Relaxed);
        self.shared.wake_cores();
        let collector = self.collector;
        blocking(move || {
            loops.into_iter().for_each(|serving| serving.join().expect("no thread panics"));
            collector.stop();
        })
        .await;
        let _ = tokio::time::timeout(LAST_DELIVERY, self.shipper.until_delivered_or_refused()).await;
        self.tasks.shutdown().await;
        self.shipper.close().await?;
        self.replica.close().await
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.expect("no thread panics")
}
