//! The transaction in which every change to the feed is made, and the feed's head, which is its newest commit.
//!
//! The transaction takes the feed's lock before it draws any revision numbers. Revisions therefore commit in order, and
//! a reader that has seen one revision has missed none before it.

use std::sync::atomic::Ordering;

use tokio_postgres::SimpleQueryRow;

use super::events::enqueue::enqueue;
use super::pools::Store;
use super::postgres::{Connection, Param, StoreError};
use super::rows::column;
use crate::wire::FeedHead;
use crate::writer::model::{LinkContent, LinkId, NewEvent};

/// The advisory lock that orders all changes to the feed. The SQL function `begin_feed_change` takes it.
const FEED_LOCK: i64 = i64::from_be_bytes(*b"caromrev");
/// An SQL condition that is true inside `commit_one_statement` unless a sink wants link events. It raises an error
/// anywhere else.
pub const MAY_COMMIT: &str = "current_setting('carom.may_commit')::boolean";

/// Begins a script that calls `await_finished_head`, which may wait for the feed's lock and for Citus's workers.
pub const READ_SETTINGS: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '3s';
    SET LOCAL statement_timeout = '3500ms'; SET LOCAL client_min_messages = error;";

/// A transaction that holds the feed's lock. All other changes wait for it, so do any slow work before beginning it.
pub struct FeedTransaction {
    pub(super) connection: Connection,
    has_citus: bool,
    /// The events of the changes so far. `None` if no sink wants link events.
    link_events: Option<Vec<NewEvent>>,
}

impl FeedTransaction {
    pub async fn commit(mut self) -> Result<(), StoreError> {
        enqueue(&mut self.connection, self.link_events.take().unwrap_or_default()).await?;
        let head = NewHead::random();
        self.connection.commit(&head.insert_sql()).await?;
        if self.has_citus {
            head.mark_finished(&mut self.connection).await;
        }
        Ok(())
    }

    pub(super) fn wants_link_events(&self) -> bool {
        self.link_events.is_some()
    }

    /// Makes the commit queue the change's event, if a sink wants it. `before` is `None` for a new link.
    pub(super) fn note_link_change(&mut self, id: &LinkId, before: Option<&LinkContent>, after: &LinkContent) {
        if let Some(events) = &mut self.link_events {
            events.extend(NewEvent::of_change(id, before, after));
        }
    }

    /// New revisions, for an UPDATE of `links`. Citus cannot draw them in that statement.
    pub(super) async fn draw_revs(&mut self, count: usize) -> Result<Vec<i64>, StoreError> {
        let sql = "SELECT nextval('revs') FROM generate_series(1, $1)";
        Ok(column(&self.connection.query(sql, &[&(count as i64)]).await?, |row| row.get(0)))
    }

    /// Ends the transaction and keeps none of its changes. Dropping it also rolls it back, but that closes the
    /// connection, and the lock is only released a moment later.
    pub async fn roll_back(mut self) -> Result<(), StoreError> {
        self.connection.roll_back().await
    }
}

/// The row of `feed_heads` that a commit adds.
struct NewHead {
    nonce: u64,
}

impl NewHead {
    fn random() -> Self {
        Self { nonce: rand::random::<u64>() >> 1 }
    }

    /// This also makes sure that every transaction writes something: a commit that wrote nothing would wait for neither
    /// the disk nor a standby.
    fn insert_sql(&self) -> String {
        format!("INSERT INTO feed_heads (rev, nonce) VALUES (nextval('revs'), {});", self.nonce)
    }

    /// Tells `await_finished_head` that every Citus worker has the commit. Citus raises a warning if one does not, and
    /// a commit with a warning counts as failed.
    async fn mark_finished(&self, connection: &mut Connection) {
        // The commit stands even if this fails. The next reader then asks the workers.
        let _ = connection.script(&format!("SELECT setval('finished_head', {})", self.nonce)).await;
    }
}

/// What a transaction learns when it takes the feed's lock.
struct Begun {
    has_citus: bool,
    wants_link_events: bool,
}

impl Begun {
    /// Reads the results of `begin_feed_change` and `wants_link_events`.
    fn read(row: Option<SimpleQueryRow>) -> Self {
        let is_true = |column: usize| row.as_ref().is_some_and(|row| row.get(column) == Some("t"));
        Self { has_citus: is_true(0), wants_link_events: is_true(1) }
    }
}

impl Store {
    /// Waits for the feed's lock, and returns the transaction that holds it.
    pub async fn begin_change(&self) -> Result<FeedTransaction, StoreError> {
        let mut connection = self.changes.get().await?;
        let Begun { has_citus, wants_link_events } =
            Begun::read(connection.begin("SELECT begin_feed_change(), wants_link_events()").await?);
        self.wanted_link_events.store(wants_link_events, Ordering::Relaxed);
        Ok(FeedTransaction { connection, has_citus, link_events: wants_link_events.then(Vec::new) })
    }

    /// Whether any sink wanted link events at this writer's last change. If so, `add_links` is not worth trying.
    pub fn wanted_link_events(&self) -> bool {
        self.wanted_link_events.load(Ordering::Relaxed)
    }

    /// Takes the feed's lock, runs one statement and commits, all in one round trip. The statement must have
    /// `MAY_COMMIT` as a condition. Returns false, having changed no link, if a sink wants link events: those need
    /// `begin_change`.
    pub(super) async fn commit_one_statement(&self, sql: &str, params: &[&dyn Param]) -> Result<bool, StoreError> {
        if self.wanted_link_events() {
            return Ok(false);
        }
        let lock = "SELECT begin_feed_change(),
                        NOT set_config('carom.may_commit', (NOT wants_link_events())::text, true)::boolean";
        let (mut connection, head) = (self.changes.get().await?, NewHead::random());
        let begun = Begun::read(connection.transact(lock, sql, params, &head.insert_sql()).await?);
        if begun.has_citus {
            head.mark_finished(&mut connection).await;
        }
        Ok(!begun.wants_link_events)
    }

    /// Ends the transactions that a failed node has left prepared on Citus's workers, where they hold rows locked.
    pub async fn finish_prepared_transactions(&self) -> Result<(), StoreError> {
        self.jobs.commit("SELECT finish_prepared_transactions()", &[]).await.map(drop)
    }

    /// Ends the session of a writer that hung while sending a statement, and still holds the feed's lock. Postgres's
    /// own timeouts do not run while it waits for the rest of a statement.
    ///
    /// Citus reports a wait for a worker as a wait for the client. So there a statement is left alone until its own
    /// timeout would have ended it. A migration's statements have no timeout, and are always left alone.
    pub async fn free_stuck_lock(&self) -> Result<(), StoreError> {
        let sql = "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
                   WHERE locktype = 'advisory' AND granted AND classid::bigint << 32 | objid::bigint = $1 AND datname = current_database()
                       AND (application_name = 'carom' OR application_name = 'carom migration' AND state <> 'active')
                       AND wait_event_type = 'Client'
                       AND now() - state_change > CASE WHEN state = 'active' AND has_citus() THEN interval '4 s' ELSE interval '2 s' END";
        self.requests.query(sql, &[&FEED_LOCK]).await.map(drop)
    }

    pub async fn head(&self) -> Result<FeedHead, StoreError> {
        read_head(&mut self.feed.get().await?).await
    }
}

/// Reads the feed's newest commit.
///
/// On Citus a commit becomes visible one node at a time. The shared lock waits for a commit that is in progress, and
/// `await_finished_head` for one that a failure has interrupted. The statements are sent as one message, so a writer
/// that hangs cannot keep the lock.
pub async fn read_head(connection: &mut Connection) -> Result<FeedHead, StoreError> {
    let sql = format!(
        "{READ_SETTINGS} SELECT pg_advisory_xact_lock_shared({FEED_LOCK}), await_finished_head();
         SELECT (SELECT id FROM installation), rev, nonce FROM feed_heads ORDER BY rev DESC LIMIT 1"
    );
    let row = connection.script(&sql).await?.expect("there is always a head");
    let number =
        |column: usize| row.get(column).and_then(|text| text.parse::<i64>().ok()).expect("the column is a bigint");
    Ok(FeedHead { installation: number(0), rev: number(1) as u64, nonce: number(2) })
}
