//! The control thread. It starts and stops the parts of the edge that may wait: replication, the proxy, the click
//! pipeline and the admin port. Each part has its own queue and connections, so a flood in one starves no other.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Context;
use futures_util::FutureExt;
use futures_util::future::{join, join_all, try_join_all};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::blocking::blocking;
use super::certificates::{CertificateFollower, CertificateStatus};
use super::clicks::{Collector, Shipper, SpoolWriter, WriterClock};
use super::config::Config;
use super::events::{EventRecorder, SinkFollower, Sinks};
use super::replication::{Replica, bounded, follower, maintenance, rebuilder};
use super::serving::Sockets;
use super::shared::{ProxyRequest, RunState, Shared};
use super::threads::block_control_signals;
use super::writers::{EdgeKey, Writers};
use super::{admin, handover, proxy};
use crate::clicks::Spool;
use crate::config::Cores;
use crate::table::{OpenTable, Quota, discard_popularity};
use crate::telemetry::trace::Tracer;
use crate::tls::CertificateFiles;
use crate::wire::clicks::BatchKind;

/// How long a stopping edge tries to deliver its clicks. What is left stays in the spool for its next start.
const LAST_DELIVERY_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
    upgrade: Signal,
}

impl Signals {
    pub fn listen() -> std::io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            upgrade: signal(SignalKind::user_defined2())?,
        })
    }

    /// Waits for SIGTERM or SIGINT.
    async fn stop(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

pub struct Control {
    shared: Arc<Shared>,
    replica: Arc<Replica>,
    collector: Collector,
    /// For totals, and for details.
    shippers: [Arc<Shipper>; 2],
    sinks: Arc<Sinks>,
    tasks: JoinSet<()>,
}

impl Control {
    pub fn start(
        config: &Config,
        cores: &Cores,
        shared: Arc<Shared>,
        opened: OpenTable,
        certificate_files: CertificateFiles,
        proxy_queue: mpsc::Receiver<ProxyRequest>,
        admin: Option<&OwnedFd>,
    ) -> anyhow::Result<Self> {
        let key = EdgeKey::load(&config.key)?;
        let writers = Writers::new(&config.writers, key.clone())?;
        let name = format!("{} {}", rustix::system::uname().nodename().to_string_lossy(), config.settings.listen[0]);
        let id = super::identity::claim(&config.data_dir, opened.manifest.get())?;
        let quota = config.settings.table_bytes_max.map(|bytes| Quota::open(&config.data_dir.table(), bytes));
        if quota.is_none() {
            discard_popularity(&config.data_dir.table());
        }
        let replica = Arc::new(Replica::new(opened, quota, cores, id.clone(), name, shared.clone())?);

        let spool_writer = |kind: BatchKind, name: &str| {
            let dir = config.data_dir.spool().join(name);
            let (spool, appender) = Spool::open(&dir, kind, config.settings.spool_bytes_max / 2)
                .with_context(|| format!("cannot open the click spool in {}", dir.display()))?;
            let shipper = Arc::new(Shipper::new(spool, writers.with_own_connections()?, shared.clone()));
            anyhow::Ok(SpoolWriter { appender, shipper })
        };
        let (totals, details) =
            (spool_writer(BatchKind::Totals, "totals")?, spool_writer(BatchKind::Details, "details")?);
        let shippers = [totals.shipper.clone(), details.shipper.clone()];
        let clock = Arc::new(WriterClock::default());
        let events_dir = config.data_dir.spool().join("events");
        let sinks = Arc::new(Sinks::open(shared.clone(), events_dir, config.settings.event_spool_bytes_max)?);
        let events = EventRecorder::new(shared.clone(), sinks.clone());
        let collector =
            Collector::start(shared.clone(), totals, details, events, clock.clone(), replica.quota.clone())?;

        let mut tasks = JoinSet::new();
        tasks.spawn(shared.tls.maintain(certificate_files));
        let certificates = Arc::new(CertificateStatus::default());
        if !config.tls.tls_listen.is_empty() {
            let has_files = !config.tls.tls_cert.is_empty();
            let follower = CertificateFollower::load(&config.data_dir, &shared.tls, has_files, certificates.clone());
            tasks.spawn(follower.run(writers.with_own_connections()?));
        }
        tasks.spawn(SinkFollower::new(sinks.clone(), writers.with_own_preference()?, id).run());
        tasks.spawn(clock.follow(writers.with_own_connections()?));
        if let Some(listener) = admin {
            let listener = tokio::net::TcpListener::from_std(listener.try_clone()?.into())?;
            tasks.spawn(admin::serve(
                listener,
                admin::Metrics {
                    shared: shared.clone(),
                    replica: replica.clone(),
                    shippers: shippers.clone(),
                    sinks: sinks.clone(),
                    key,
                    certificates,
                },
            ));
        }
        tasks.spawn(proxy::run(
            proxy_queue,
            writers.with_own_connections()?,
            Tracer::start(config.common.otlp_endpoint.as_ref(), "carom-edge")?,
            shared.clone(),
        ));
        if replica.quota.is_none() {
            tasks.spawn(rebuilder::run(writers.with_own_connections()?, replica.clone()));
        }
        if replica.is_bounded() {
            bounded::start(&mut tasks, writers, replica.clone(), shared.clone())?;
        } else {
            tasks.spawn(follower::run(writers, replica.clone(), shared.clone()));
        }
        tasks.spawn(maintenance::checkpoint_and_compact(replica.clone()));
        tasks.spawn(maintenance::prefault_and_scrub(replica.clone()));
        for shipper in &shippers {
            tasks.spawn(shipper.clone().ship());
            tasks.spawn(shipper.clone().compact());
        }

        let (new_replica, new_sinks) = (replica.clone(), sinks.clone());
        tasks.spawn(async move {
            new_replica.until_synced().await;
            new_sinks.until_synced().await;
            tracing::info!("the edge is ready");
            let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
        });
        Ok(Self { shared, replica, collector, shippers, sinks, tasks })
    }

    /// Runs until a signal, and then stops each part after the parts that feed it. Returns the sockets if this is an
    /// upgrade.
    pub async fn run(
        mut self,
        config: &Config,
        mut signals: Signals,
        loops: Vec<JoinHandle<Sockets>>,
        has_tls: bool,
    ) -> anyhow::Result<Option<Sockets>> {
        let is_upgrade = self.until_signal(config, &mut signals).await;
        if is_upgrade {
            tracing::info!("upgrading to {}", config.binary.display());
            // Neither a TLS session nor a proxied request that is in flight can be handed over, so those end first.
            // The steps that can take long come before the one in which new TLS connections wait.
            if has_tls {
                self.take_step(RunState::ClosingTls).await;
            }
            self.take_step(RunState::ProxyPaused).await;
            if has_tls {
                self.take_step(RunState::TlsPaused).await;
            }
        }
        self.shared.enter(if is_upgrade { RunState::Freezing } else { RunState::Draining });

        let collector = self.collector;
        let sockets = blocking(move || {
            let mut all = Sockets::default();
            for thread in loops {
                let Sockets { listeners, tls_listeners, connections } = thread.join().expect("no thread panics");
                all.listeners.extend(listeners);
                all.tls_listeners.extend(tls_listeners);
                all.connections.extend(connections);
            }
            collector.stop();
            all
        })
        .await;
        if is_upgrade {
            // The table and the spool are safe to leave at any moment, and the page cache keeps what is not synced.
            block_control_signals();
            // A signal to stop that has arrived during the upgrade is raised again, for the new binary.
            if signals.stop().now_or_never().is_some() {
                rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::TERM)?;
            }
            return Ok(Some(sockets));
        }

        let delivered = join_all(self.shippers.iter().map(|shipper| shipper.until_delivered_or_refused()));
        let delivered = join(delivered, self.sinks.until_delivered_or_failing());
        let _ = tokio::time::timeout(LAST_DELIVERY_TIMEOUT, delivered).await;
        self.tasks.shutdown().await;
        try_join_all(self.shippers.iter().map(|shipper| shipper.close())).await?;
        self.replica.close().await?;
        let sinks = self.sinks;
        blocking(move || sinks.sync()).await.context("cannot sync the event spools").map(|()| None)
    }

    /// Enters `run_state`, and waits until every loop has done what it asks.
    async fn take_step(&self, run_state: RunState) {
        self.shared.enter(run_state);
        while self.shared.loops_pending.load(Ordering::SeqCst) > 0 {
            sleep(Duration::from_millis(1)).await;
        }
    }

    /// Waits for a signal to stop, or for SIGUSR2 with a new binary that passes its check. Returns true for an upgrade.
    async fn until_signal(&self, config: &Config, signals: &mut Signals) -> bool {
        loop {
            let Signals { terminate, interrupt, upgrade } = signals;
            let warns_balancer = tokio::select! {
                _ = terminate.recv() => true,
                _ = interrupt.recv() => false,
                _ = upgrade.recv() => {
                    match handover::check(&config.binary).await {
                        Ok(()) => return true,
                        Err(error) => tracing::error!("cannot upgrade to {}, so the current binary keeps running: {error:#}", config.binary.display()),
                    }
                    continue;
                }
            };
            if warns_balancer {
                self.shared.enter(RunState::Unready);
                let _ = tokio::time::timeout(config.common.drain_delay, signals.stop()).await;
            }
            return false;
        }
    }
}
