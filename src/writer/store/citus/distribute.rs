//! Moves the tables that `large_tables` lists to Citus's workers, one at a time, while writers go on using them.
//!
//! Citus's own catalog is the only record of progress, so a run can be interrupted and repeated at any point.

use std::time::Duration;

use anyhow::Context;
use tokio::time::sleep;
use tokio_postgres::error::SqlState;

use super::cluster;
use crate::config::Secret;
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Connection, Connector, Param, Pool, StoreError};
use crate::writer::store::rows::column;

/// The advisory lock of whichever statement is converting a table. Postgres finishes that statement even if its client
/// has gone, so the statement takes the lock itself.
const DISTRIBUTE_LOCK: i64 = i64::from_be_bytes(*b"caromdst");
/// Every read of the feed visits every shard, so there are only enough for the cluster to grow fourfold.
const SHARDS_PER_WORKER: u32 = 4;
/// A table this small is copied in a moment, so writes simply wait.
const SMALL_TABLE_ROWS_MAX: u32 = 500;
/// Every request queues behind a statement that waits to lock a whole table, so such a statement soon gives way.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '500ms'";
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

/// What is happening to a table.
pub enum Progress {
    /// Another run is converting a table.
    WaitingForCopy,
    /// Another transaction, such as a dump, is using the table.
    WaitingForLock,
    Copying {
        /// An estimate, with its indexes. Never less than `copied_bytes`.
        table_bytes: u64,
        copied_bytes: u64,
    },
    Distributed {
        shards: u32,
    },
    /// It was distributed before this run began.
    AlreadyDistributed {
        shards: u32,
    },
}

struct LargeTable {
    name: String,
    column: String,
}

pub struct Distributor {
    /// One connection converts a table, and the other watches.
    pool: Pool,
    pub workers: u32,
}

impl Distributor {
    /// Checks the cluster, and only then brings the schema up to date.
    pub async fn open(url: &Secret) -> anyhow::Result<Self> {
        let connector = Connector::new(url)?;
        let pool = Pool::new(connector.clone(), 2);
        let mut connection =
            pool.get().await.with_context(|| format!("cannot use the database at {}", connector.location()))?;
        // Citus takes 30 s to give up on a worker, and then names it.
        connection.disable_timeout();

        let workers = cluster::check(&mut connection).await?;
        Store::open(url).await?;
        cluster::allow_recovery(&mut connection).await?;
        Ok(Self { pool, workers })
    }

    /// `shards` applies only to a table that has no distributed table to be colocated with.
    pub async fn run(&self, shards: Option<u32>, report: impl Fn(&str, Progress)) -> anyhow::Result<()> {
        let shards = shards.unwrap_or(self.workers * SHARDS_PER_WORKER);
        let mut connection = self.pool.get().await?;
        connection.disable_timeout();

        let rows = connection.query("SELECT name, distribution_column FROM large_tables ORDER BY name", &[]).await?;
        let tables = column(&rows, |row| LargeTable { name: row.get(0), column: row.get(1) });

        let mut remaining = Vec::new();
        for table in &tables {
            if let Some(shards) = table.shards(&mut connection).await? {
                report(&table.name, Progress::AlreadyDistributed { shards });
                continue;
            }
            if !table.is_small(&mut connection).await? {
                cluster::check_logical_replication(&mut connection).await?;
            }
            remaining.push(table);
        }

        // A transaction that writes both on the coordinator and on one worker is atomic only if Citus manages the
        // coordinator's table. That matters for each large table while it waits for its turn.
        for name in ["two_phase_commit"].into_iter().chain(tables.iter().map(|table| table.name.as_str())) {
            let handed_over = hand_over(&mut connection, name, |progress| report(name, progress)).await;
            handed_over.with_context(|| format!("cannot hand the table {name} to Citus"))?;
        }

        for table in remaining {
            let report = |progress| report(&table.name, progress);
            let shards = self.distribute(&mut connection, table, shards, report).await.with_context(|| {
                format!("cannot distribute {}; Carom keeps working, and this command can be run again", table.name)
            })?;
            report(Progress::Distributed { shards });
        }
        Ok(())
    }

    /// Returns how many shards the table has.
    async fn distribute(
        &self,
        connection: &mut Connection,
        table: &LargeTable,
        shards: u32,
        report: impl Fn(Progress),
    ) -> anyhow::Result<u32> {
        loop {
            if let Some(shards) = table.shards(connection).await? {
                return Ok(shards);
            }

            let converted = if table.is_small(connection).await? {
                table.convert_at_once(connection, shards).await
            } else {
                // The table may have grown since `run` checked.
                cluster::check_logical_replication(connection).await?;
                tokio::select! {
                    converted = table.convert_in_use(connection, shards) => converted,
                    never = self.watch(table, &report) => match never {},
                }
            };

            match converted {
                Ok(true) => continue,
                Ok(false) => report(Progress::WaitingForCopy),
                Err(error) if connection.roll_back().await.is_err() => return Err(error.into()),
                Err(error) if is_lock_conflict(&error) => report(Progress::WaitingForLock),
                // Another run may have finished the table just before this one took the lock.
                Err(error) => return table.shards(connection).await?.ok_or(error.into()),
            }
            sleep(PROGRESS_INTERVAL).await;
        }
    }

    /// Reports the progress of a copy until it is dropped.
    async fn watch(&self, table: &LargeTable, report: &impl Fn(Progress)) -> std::convert::Infallible {
        // Citus names each shard after its table. While it is being copied, the table itself is one such shard on the
        // coordinator.
        let size = format!(
            "SELECT coalesce(sum(pg_total_relation_size(oid)), 0)::bigint FROM pg_class
             WHERE relkind = 'r' AND relname ~ '^{}(_[0-9]+)?$'",
            table.name
        );
        let sql = "SELECT coalesce(sum(result::bigint) FILTER (WHERE groupid = 0), 0)::bigint,
                          coalesce(sum(result::bigint) FILTER (WHERE groupid <> 0), 0)::bigint
                   FROM run_command_on_all_nodes($1) JOIN pg_dist_node USING (nodeid) WHERE success";
        loop {
            // The sizes cannot be read while Citus has the table locked, and that is no reason to stop the copy.
            if let Ok(rows) = self.pool.query(sql, &[&size]).await {
                let [table_bytes, copied_bytes] = [0, 1].map(|column| rows[0].get::<_, i64>(column) as u64);
                report(Progress::Copying { table_bytes: table_bytes.max(copied_bytes), copied_bytes });
            }
            sleep(PROGRESS_INTERVAL).await;
        }
    }
}

/// Lets Citus manage a table, which stays on the coordinator.
async fn hand_over(connection: &mut Connection, table: &str, report: impl Fn(Progress)) -> Result<(), StoreError> {
    let is_new = format!("NOT EXISTS (SELECT FROM pg_dist_partition WHERE logicalrelid = '{table}'::regclass)");
    let sql = format!(
        "{BEGIN}; SELECT pg_advisory_xact_lock({DISTRIBUTE_LOCK}) WHERE {is_new};
         SELECT citus_add_local_table_to_metadata('{table}') WHERE {is_new}; COMMIT"
    );
    loop {
        match connection.script(&sql).await {
            Err(error) if is_lock_conflict(&error) => connection.roll_back().await?,
            result => return result.map(drop),
        }
        report(Progress::WaitingForLock);
        sleep(PROGRESS_INTERVAL).await;
    }
}

fn is_lock_conflict(error: &StoreError) -> bool {
    let conflicts = [SqlState::LOCK_NOT_AVAILABLE, SqlState::T_R_DEADLOCK_DETECTED];
    matches!(error, StoreError::Postgres(error) if error.code().is_some_and(|code| conflicts.contains(code)))
}

impl LargeTable {
    /// `None` until the table is distributed.
    async fn shards(&self, connection: &mut Connection) -> Result<Option<u32>, StoreError> {
        let sql = "SELECT count(*) FROM pg_dist_partition JOIN pg_dist_shard USING (logicalrelid)
                   WHERE logicalrelid = $1::regclass AND partmethod = 'h'";
        let shards: i64 = connection.query(sql, &[&self.name]).await?[0].get(0);
        Ok((shards > 0).then_some(shards as u32))
    }

    async fn is_small(&self, connection: &mut Connection) -> Result<bool, StoreError> {
        let sql = format!("SELECT true FROM {} OFFSET {SMALL_TABLE_ROWS_MAX} LIMIT 1", self.name);
        Ok(connection.query(&sql, &[]).await?.is_empty())
    }

    /// Calls one of Citus's functions that distribute a table. Returns false if another run holds the lock.
    async fn call(&self, connection: &mut Connection, function: &str, shards: u32) -> Result<bool, StoreError> {
        let sql = "SELECT name FROM large_tables JOIN pg_dist_partition ON logicalrelid = name::regclass
                   WHERE distribution_column = $1 AND partmethod = 'h' LIMIT 1";
        let sibling: Option<String> = connection.query(sql, &[&self.column]).await?.first().map(|row| row.get(0));
        let shards = sibling.is_none().then_some(shards as i32);

        let sql = format!(
            "SELECT {function}($1::regclass, $2, colocate_with => $3, shard_count => $4)::text
             WHERE pg_try_advisory_xact_lock({DISTRIBUTE_LOCK})"
        );
        let params: [&dyn Param; _] = [&self.name, &self.column, &sibling.as_deref().unwrap_or("none"), &shards];
        Ok(!connection.query(&sql, &params).await?.is_empty())
    }

    /// Keeps the table locked meanwhile.
    async fn convert_at_once(&self, connection: &mut Connection, shards: u32) -> Result<bool, StoreError> {
        connection.script(BEGIN).await?;
        let is_converted = self.call(connection, "create_distributed_table", shards).await?;
        if is_converted {
            // Citus has copied the rows, and left them on the coordinator too.
            connection
                .query("SELECT truncate_local_data_after_distributing_table($1::regclass)", &[&self.name])
                .await?;
        }
        connection.script("COMMIT").await?;
        Ok(is_converted)
    }

    /// Copies the table by logical replication, and blocks writes only while the copy catches up at the end.
    async fn convert_in_use(&self, connection: &mut Connection, shards: u32) -> Result<bool, StoreError> {
        self.call(connection, "create_distributed_table_concurrently", shards).await
    }
}
