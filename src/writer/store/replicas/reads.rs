//! Sends a read to a replica that has all that the reader needs, and otherwise to the primary.
//!
//! Each read checks the replica itself, on the connection that then does the read. So no answer depends on what the
//! monitor saw a moment ago, or on which server another connection to the same address would reach.

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::time::{Instant, sleep, timeout};

use super::position::{self, Position};
use crate::wire::FeedHead;
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Connection, Pool, Reservation, StoreError};
use crate::writer::store::replica_set::{ReadKind, Replica};

/// How long a read waits for a replica to replay what it needs.
const CATCH_UP_TIME: Duration = Duration::from_millis(50);
/// For getting a connection and checking the replica, `CATCH_UP_TIME` included.
const CHECK_TIMEOUT: Duration = Duration::from_millis(300);
/// For a whole fetch. The primary must still be able to answer within the 1.5 s that a visitor waits.
const FETCH_TIMEOUT: Duration = Duration::from_millis(500);

/// Why a replica's answer is not used.
enum Fallback {
    /// The replica is behind the primary, or shows a commit that the primary does not show.
    OutOfStep,
    Failed(anyhow::Error),
    /// The replica is not to blame: the primary has failed, or the caller's request is wrong.
    Unrelated,
}

impl Store {
    /// Runs `read` with a store that shows every write that any writer acknowledged before this call. That store is a
    /// replica's if one has caught up. If `read` fails there for any reason, it runs again on the primary.
    ///
    /// `read` must not write, and must return one connection before it takes the next.
    pub async fn read_on_replica<T, E, Read>(&self, kind: ReadKind, read: impl Fn(Store) -> Read) -> Result<T, E>
    where
        Read: Future<Output = Result<T, E>>,
        E: From<StoreError> + Display,
    {
        if let Some((replica, reservation)) = self.replicas.choose(kind) {
            let needed = position::of_primary(&mut self.requests.get().await?, None).await?.position;
            let read = |pool| read(Store::on_one_pool(pool));
            if let Some(value) = self.try_replica(replica, reservation, kind, needed, read, |_| true).await {
                return Ok(value);
            }
        }
        self.replicas.primary_reads.add(kind);
        read(self.clone()).await
    }

    /// Runs `read`, which reads only links, on a server that has the commit `head`. The connection to the primary is
    /// given back meanwhile, so that a slow replica holds up no other edge.
    ///
    /// `may_be_past_head` says whether a result could depend on a commit after `head`.
    pub(in crate::writer::store) async fn read_links_at<T, Read>(
        &self,
        mut primary: Connection,
        kind: ReadKind,
        head: FeedHead,
        read: impl Fn(Connection) -> Read,
        may_be_past_head: impl Fn(&T) -> bool,
    ) -> Result<T, StoreError>
    where
        Read: Future<Output = Result<T, StoreError>>,
    {
        if let Some((replica, reservation)) = self.replicas.choose(kind) {
            drop(primary);
            let (needed, read) = (Position { head, lsn: 0 }, &read);
            let read = move |pool: Pool| async move { read(pool.get().await?).await };
            if let Some(value) = self.try_replica(replica, reservation, kind, needed, read, may_be_past_head).await {
                return Ok(value);
            }
            primary = self.feed.get().await?;
        }
        self.replicas.primary_reads.add(kind);
        read(primary).await
    }

    async fn try_replica<T, E: Display, Read: Future<Output = Result<T, E>>>(
        &self,
        replica: &Replica,
        reservation: Reservation<'_>,
        kind: ReadKind,
        needed: Position,
        read: impl FnOnce(Pool) -> Read,
        may_be_past_head: impl Fn(&T) -> bool,
    ) -> Option<T> {
        let attempt = async {
            let connection = timeout(CHECK_TIMEOUT, connect_at(reservation, needed)).await;
            let pool = connection.map_err(|_| timed_out())??.into_pool();

            let value = read(pool.clone()).await.map_err(|error| {
                if pool.has_lost_connection() { Fallback::Failed(anyhow!("{error}")) } else { Fallback::Unrelated }
            })?;
            if may_be_past_head(&value) {
                self.confirm_history(&pool, needed.head).await?;
            }
            Ok(value)
        };

        let result = tokio::select! {
            result = attempt => result,
            () = sleep(FETCH_TIMEOUT), if kind == ReadKind::Fetch => Err(timed_out()),
            () = replica.until_unreachable() => Err(timed_out()),
        };
        match &result {
            Ok(_) => replica.note_success(kind),
            Err(Fallback::OutOfStep) => replica.note_late(),
            Err(Fallback::Failed(error)) => replica.note_failure(kind, error),
            Err(Fallback::Unrelated) => {}
        }
        result.ok()
    }

    /// Checks, after a read, that the replica has no commit that the primary lacks. It may have `head` and then another
    /// history, if it follows a server that was promoted, or if the primary has been restored.
    async fn confirm_history(&self, replica: &Pool, head: FeedHead) -> Result<(), Fallback> {
        let ask = async { position::of_replica(&mut replica.get().await?, None).await };
        let replayed = ask.await.map_err(Fallback::Failed)?.position.head;
        if replayed == head {
            return Ok(());
        }

        let ask = async { position::of_primary(&mut self.feed.get().await?, Some(replayed)).await };
        let primary = ask.await.map_err(|_| Fallback::Unrelated)?;
        if primary.has_commit { Ok(()) } else { Err(Fallback::OutOfStep) }
    }
}

fn timed_out() -> Fallback {
    Fallback::Failed(anyhow!("it did not answer in time"))
}

/// A connection to a server that has replayed `needed`.
async fn connect_at(reservation: Reservation<'_>, needed: Position) -> Result<Connection, Fallback> {
    let mut connection = reservation.connect().await.context("cannot connect").map_err(Fallback::Failed)?;
    let (deadline, mut pause) = (Instant::now() + CATCH_UP_TIME, Duration::from_millis(1));
    loop {
        let status = position::of_replica(&mut connection, Some(needed.head)).await.map_err(Fallback::Failed)?;
        let Position { head, lsn } = status.position;
        if status.has_commit && head.installation == needed.head.installation && lsn >= needed.lsn {
            return Ok(connection);
        }

        let time_left = deadline.saturating_duration_since(Instant::now());
        if time_left.is_zero() {
            return Err(Fallback::OutOfStep);
        }
        sleep(pause.min(time_left)).await;
        pause *= 2;
    }
}
