//! [`Store`], the handle through which the writer reaches Postgres. The other files of the store add its methods.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Context;

use super::postgres::{Connector, Pool};
use super::replica_set::Replicas;
use crate::config::Secret;

/// Each kind of work has its own share of the connections, so that a flood of one kind cannot starve the others.
#[derive(Clone)]
pub struct Store {
    /// Whatever an API or console request needs that does not take the feed's lock.
    pub(super) requests: Pool,
    /// Transactions that take the feed's lock.
    pub(super) changes: Pool,
    /// Edges that are reading the feed.
    pub(super) feed: Pool,
    /// Batches of click totals.
    pub(super) click_totals: Pool,
    /// Batches of click details, and CDN logs.
    pub(super) click_details: Pool,
    /// Folding the log of clicks.
    pub(super) click_folds: Pool,
    /// Visits to links with a password or a click limit.
    pub(super) visits: Pool,
    /// Getting events to the sinks. No connection is held while a sink is waited for.
    pub(super) events: Pool,
    /// Background jobs.
    pub(super) jobs: Pool,
    /// Exchanges of token buckets with other writers.
    pub(super) rate_limits: Pool,
    pub(super) replicas: Arc<Replicas>,
    /// Whether any sink wanted link events at the last change. It is only a hint, which saves a useless attempt.
    pub(super) wanted_link_events: Arc<AtomicBool>,
}

impl Store {
    /// Opens no connection yet. [`Store::open`] is the public way to get a store.
    pub(super) fn new(connector: &Connector) -> Self {
        Self::with_pools(|size| Pool::new(connector.clone(), size))
    }

    /// A store whose work all goes through `pool`.
    pub(super) fn on_one_pool(pool: Pool) -> Self {
        Self::with_pools(|_| pool.clone())
    }

    fn with_pools(pool: impl Fn(usize) -> Pool) -> Self {
        Self {
            requests: pool(8),
            changes: pool(4),
            feed: pool(4),
            click_totals: pool(2),
            click_details: pool(2),
            click_folds: pool(1),
            visits: pool(4),
            events: pool(3),
            jobs: pool(2),
            rate_limits: pool(1),
            replicas: Arc::default(),
            wanted_link_events: Arc::default(),
        }
    }

    /// Checks that the database accepts a connection, and changes nothing.
    pub async fn probe(url: &Secret) -> anyhow::Result<()> {
        let connector = Connector::new(url)?;
        let connection = Pool::new(connector.clone(), 1).get().await;
        connection.map(drop).with_context(|| format!("cannot use the database at {}", connector.location()))
    }
}
