//! How far the primary has written, and how far a replica has replayed.

use anyhow::ensure;
use tokio_postgres::Row;

use crate::wire::FeedHead;
use crate::writer::store::postgres::{Connection, StoreError};

/// Completes a `SELECT` whose parameters are a commit's revision and nonce.
const FROM_NEWEST_HEAD: &str = "(SELECT id FROM installation) AS installation, rev, nonce,
    EXISTS (SELECT FROM feed_heads WHERE rev = $1 AND nonce = $2) AS has_commit FROM feed_heads ORDER BY rev DESC LIMIT 1";

#[derive(Clone, Copy, Debug)]
pub struct Position {
    /// The feed's newest commit. Its nonce tells one history from another, which an LSN cannot.
    pub head: FeedHead,
    /// A place in the WAL. It also covers the writes that have no revision, such as clicks.
    pub lsn: i64,
}

/// A server's position, and whether it has the commit that it was asked about.
pub struct ServerStatus {
    pub position: Position,
    pub has_commit: bool,
}

impl ServerStatus {
    fn of(row: &Row) -> Self {
        let rev = row.get::<_, i64>("rev") as u64;
        let head = FeedHead { installation: row.get("installation"), rev, nonce: row.get("nonce") };
        Self { position: Position { head, lsn: row.get("lsn") }, has_commit: row.get("has_commit") }
    }
}

async fn query(connection: &mut Connection, columns: &str, commit: Option<FeedHead>) -> Result<Row, StoreError> {
    let (rev, nonce) = commit.map_or((0, 0), |commit| (commit.rev as i64, commit.nonce));
    Ok(connection.query(&format!("SELECT {columns}, {FROM_NEWEST_HEAD}"), &[&rev, &nonce]).await?.remove(0))
}

/// The position is past every write that has been acknowledged, because each was flushed first.
pub async fn of_primary(connection: &mut Connection, commit: Option<FeedHead>) -> Result<ServerStatus, StoreError> {
    let row = query(connection, "(pg_current_wal_flush_lsn() - '0/0')::bigint AS lsn", commit).await?;
    Ok(ServerStatus::of(&row))
}

/// Fails if the server is not one whose position says what it holds.
pub async fn of_replica(connection: &mut Connection, commit: Option<FeedHead>) -> anyhow::Result<ServerStatus> {
    let columns = "coalesce(pg_last_wal_replay_lsn() - '0/0', 0)::bigint AS lsn, pg_is_in_recovery() AS is_standby,
                   EXISTS (SELECT FROM pg_extension WHERE extname = 'citus') AS has_citus";
    let row = query(connection, columns, commit).await?;

    ensure!(row.get::<_, bool>("is_standby"), "the server is not a standby");
    ensure!(
        !row.get::<_, bool>("has_citus"),
        "the database uses Citus, whose links are on the workers and not on a standby of the coordinator"
    );
    Ok(ServerStatus::of(&row))
}
