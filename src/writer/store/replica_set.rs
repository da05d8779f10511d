//! The replicas that a writer knows, which of them are worth trying, and where its reads have gone.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use strum::{EnumCount, EnumIter, IntoEnumIterator, IntoStaticStr};
use tokio::sync::watch;

use super::postgres::{Connector, Pool, Reservation, ServerRole};
use crate::config::Secret;

/// For each of a replica's two pools for reads.
const CONNECTIONS_MAX: usize = 8;
/// How long a replica gets no reads of a kind after one has failed on it. The other kinds go on, because the cause may
/// be one caller's slow statement.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
/// How long a replica is left alone after `LATE_READS_MAX` reads in a row have waited for it in vain.
const PAUSE_WHEN_LATE: Duration = Duration::from_secs(1);
const LATE_READS_MAX: u32 = 3;

/// The reads that a replica may answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum ReadKind {
    /// The links that a bounded edge asks for.
    Fetch,
    /// A page of links for an edge that is downloading them all, or of the most clicked ones for a new bounded edge.
    Sync,
    List,
    Report,
    Export,
}

#[derive(Debug, Default)]
pub struct ReadCounts([AtomicU64; ReadKind::COUNT]);

impl ReadCounts {
    pub(super) fn add(&self, kind: ReadKind) {
        self.0[kind as usize].fetch_add(1, Relaxed);
    }

    pub fn get(&self, kind: ReadKind) -> u64 {
        self.0[kind as usize].load(Relaxed)
    }
}

/// What the monitor last found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Condition {
    Healthy,
    /// It answers, but it lags, or is not known to follow the primary.
    Unfit,
    Unreachable,
}

struct Health {
    condition: Condition,
    lag: Option<Duration>,
    /// For each kind of read.
    paused_until: [Instant; ReadKind::COUNT],
    late_reads: u32,
}

pub struct Replica {
    /// Its hosts and ports. This has no password.
    pub name: String,
    pub reads: ReadCounts,
    failures: AtomicU64,
    connector: Connector,
    for_edges: Pool,
    for_requests: Pool,
    pub(super) for_monitor: Pool,
    health: watch::Sender<Health>,
}

impl Replica {
    fn new(name: String, connector: Connector) -> Self {
        let health =
            Health { condition: Condition::Unreachable, lag: None, paused_until: [Instant::now(); _], late_reads: 0 };
        Self {
            name,
            reads: ReadCounts::default(),
            failures: AtomicU64::new(0),
            for_edges: Pool::new(connector.clone(), CONNECTIONS_MAX),
            for_requests: Pool::new(connector.clone(), CONNECTIONS_MAX),
            for_monitor: Pool::new(connector.clone(), 1),
            connector,
            health: watch::Sender::new(health),
        }
    }

    /// Whether every kind of read may go to it.
    pub fn is_usable(&self) -> bool {
        ReadKind::iter().all(|kind| self.takes(kind))
    }

    fn takes(&self, kind: ReadKind) -> bool {
        let health = self.health.borrow();
        health.condition == Condition::Healthy && health.paused_until[kind as usize] <= Instant::now()
    }

    /// `None` unless the replica answers, and follows the primary.
    pub fn lag(&self) -> Option<Duration> {
        self.health.borrow().lag
    }

    /// How many reads have failed on it.
    pub fn failures(&self) -> u64 {
        self.failures.load(Relaxed)
    }

    fn pool(&self, kind: ReadKind) -> &Pool {
        if matches!(kind, ReadKind::Fetch | ReadKind::Sync) { &self.for_edges } else { &self.for_requests }
    }

    pub(super) fn set_condition(&self, condition: Condition, lag: Option<Duration>) {
        if condition == Condition::Unreachable {
            self.connector.close_idle();
        }
        self.health.send_modify(|health| (health.condition, health.lag) = (condition, lag));
    }

    pub(super) async fn until_unreachable(&self) {
        let _ = self.health.subscribe().wait_for(|health| health.condition == Condition::Unreachable).await;
    }

    pub(super) fn note_success(&self, kind: ReadKind) {
        self.reads.add(kind);
        self.health.send_if_modified(|health| std::mem::take(&mut health.late_reads) > 0);
    }

    pub(super) fn note_late(&self) {
        self.health.send_modify(|health| {
            health.late_reads = health.late_reads.saturating_add(1);
            if health.late_reads >= LATE_READS_MAX {
                health.paused_until = health.paused_until.map(|until| until.max(Instant::now() + PAUSE_WHEN_LATE));
            }
        });
    }

    pub(super) fn note_failure(&self, kind: ReadKind, error: &anyhow::Error) {
        if self.takes(kind) {
            tracing::warn!("a read failed on the replica at {}, so the primary answers it: {error:#}", self.name);
        }
        self.failures.fetch_add(1, Relaxed);
        self.health.send_modify(|health| health.paused_until[kind as usize] = Instant::now() + PAUSE_AFTER_FAILURE);
    }
}

#[derive(Default)]
pub struct Replicas {
    pub all: Vec<Arc<Replica>>,
    /// The reads that a replica could have answered, and that went to the primary.
    pub primary_reads: ReadCounts,
    turn: AtomicUsize,
}

impl Replicas {
    /// Opens no connection.
    pub(super) fn new(urls: &[Secret]) -> anyhow::Result<Self> {
        let mut all: Vec<Arc<Replica>> = Vec::new();
        for url in urls {
            // The two options take the same URLs, and the parser's messages name the first.
            let connector = Connector::to(url, ServerRole::Standby)
                .map_err(|error| anyhow!(format!("{error:#}").replace("--database-url", "--replica-url")))?;

            // One PgBouncer may be in front of several replicas.
            let mut name = connector.location();
            if all.iter().any(|other| other.name == name) {
                name = format!("{name}#{}", all.len() + 1);
            }
            all.push(Arc::new(Replica::new(name, connector)));
        }
        Ok(Self { all, ..Self::default() })
    }

    /// The usable replicas take turns. One whose connections are all taken is passed over, so no read queues for one.
    pub(super) fn choose(&self, kind: ReadKind) -> Option<(&Replica, Reservation<'_>)> {
        let mut usable = Vec::from_iter(self.all.iter().filter(|replica| replica.takes(kind)));
        let first = self.turn.fetch_add(1, Relaxed).checked_rem(usable.len())?;
        usable.rotate_left(first);
        usable.into_iter().find_map(|replica| Some((&**replica, replica.pool(kind).try_reserve()?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_burst_or_a_failure_of_lists_takes_no_replica_from_fetches() {
        let replicas = Replicas::new(&["postgres://reader@127.0.0.1/carom".into()]).unwrap();
        let replica = &replicas.all[0];
        replica.set_condition(Condition::Healthy, None);

        let burst = Vec::from_iter((0..100).filter_map(|_| replicas.choose(ReadKind::List)));
        assert_eq!(burst.len(), CONNECTIONS_MAX);
        assert!(replicas.choose(ReadKind::Fetch).is_some());
        drop(burst);
        assert!(replicas.choose(ReadKind::List).is_some());

        replica.note_failure(ReadKind::List, &anyhow!("it did not answer in time"));
        assert!(replicas.choose(ReadKind::List).is_none());
        assert!(replicas.choose(ReadKind::Fetch).is_some());
    }
}
