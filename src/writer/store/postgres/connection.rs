//! Connection pools. Every wait has a timeout, and a connection is reused only if it is known to be idle.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join3;
use jiff::Timestamp;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Row, SimpleQueryMessage, SimpleQueryRow};

use super::connector::Connector;
use super::dial::Session;
use super::error::StoreError;

/// The timeout for getting a connection, and for each statement.
const TIMEOUT: Duration = Duration::from_secs(4);

/// Opens a transaction whose commit waits for the disk, and for a synchronous standby if there is one. The timeouts
/// keep a writer that hangs in the transaction from holding its locks for long. Citus would open a connection for
/// each shard that a transaction writes to, and close all but one for each worker at its end.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL lock_timeout = '3s'; SET LOCAL statement_timeout = '3500ms';
    SET LOCAL idle_in_transaction_session_timeout = '1s'; SET LOCAL client_min_messages = error;
    SET LOCAL citus.max_adaptive_executor_pool_size = 1;
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') IN ('off', 'local');";
/// A warning during the commit means that it may not be durable. Warnings from earlier statements do not, so `BEGIN`
/// hides them from the client and this turns them back on.
const COMMIT: &str = "SET LOCAL client_min_messages = warning; COMMIT";

/// The share of the connections that one kind of work may use.
#[derive(Clone)]
pub struct Pool {
    connector: Connector,
    permits: Arc<Semaphore>,
    /// The only connection that the pool lends, if it was made by [`Connection::into_pool`].
    pinned: Option<Arc<Mutex<Connection>>>,
}

impl Pool {
    /// A pool that uses at most `size` of the connector's connections at a time.
    pub fn new(connector: Connector, size: usize) -> Self {
        Self { connector, permits: Arc::new(Semaphore::new(size)), pinned: None }
    }

    /// Takes one of the pool's places without waiting. `None` if all are taken.
    pub fn try_reserve(&self) -> Option<Reservation<'_>> {
        Some(Reservation { pool: self, permit: self.permits.clone().try_acquire_owned().ok()? })
    }

    /// Whether the pool has only one connection, and that is in use or has been closed after a failure.
    pub fn has_lost_connection(&self) -> bool {
        self.pinned.as_ref().is_some_and(|lender| lender.lock().expect("no thread panics").session.is_none())
    }

    pub async fn get(&self) -> Result<Connection, StoreError> {
        let deadline = Instant::now() + TIMEOUT;
        let permit = timeout_at(deadline, self.permits.clone().acquire_owned())
            .await
            .map_err(|_| StoreError::TimedOut)?
            .expect("the semaphore is never closed");
        self.lend(permit, deadline).await
    }

    async fn lend(&self, permit: OwnedSemaphorePermit, deadline: Instant) -> Result<Connection, StoreError> {
        let session = match &self.pinned {
            Some(lender) => lender.lock().expect("no thread panics").session.take().ok_or(StoreError::Closed)?,
            None => self.connector.take(deadline).await?,
        };
        Ok(Connection {
            session: Some(session),
            lender: self.pinned.clone(),
            connector: self.connector.clone(),
            _permit: permit,
            is_busy: false,
            in_transaction: false,
            has_timeout: true,
        })
    }

    /// Runs one statement outside any transaction.
    pub async fn query(&self, sql: &str, params: &[&dyn Param]) -> Result<Vec<Row>, StoreError> {
        self.get().await?.query(sql, params).await
    }

    /// Runs one statement in a transaction, and returns once the commit is durable.
    pub async fn commit(&self, sql: &str, params: &[&dyn Param]) -> Result<Vec<Row>, StoreError> {
        let mut connection = self.get().await?;
        connection.begin("").await?;
        let rows = connection.query(sql, params).await?;
        connection.commit("").await.map(|()| rows)
    }
}

/// A place in a [`Pool`] that has no connection yet. Dropping it frees the place.
pub struct Reservation<'a> {
    pool: &'a Pool,
    permit: OwnedSemaphorePermit,
}

impl Reservation<'_> {
    pub async fn connect(self) -> Result<Connection, StoreError> {
        self.pool.lend(self.permit, Instant::now() + TIMEOUT).await
    }
}

/// A connection on loan from a [`Pool`]. Dropping it returns it if it is idle, and otherwise closes it.
pub struct Connection {
    /// `None` while it is lent on, and once it has been closed.
    session: Option<Session>,
    /// The connection whose session this one has borrowed.
    lender: Option<Arc<Mutex<Connection>>>,
    connector: Connector,
    _permit: OwnedSemaphorePermit,
    /// A statement is in progress, or the last one failed.
    is_busy: bool,
    in_transaction: bool,
    has_timeout: bool,
}

impl Connection {
    fn session(&self) -> &Session {
        self.session.as_ref().expect("a connection that is in use has a session")
    }

    /// A pool that lends only this connection, so that all of its statements reach the same server.
    pub fn into_pool(self) -> Pool {
        let pool = Pool::new(self.connector.clone(), 1);
        Pool { pinned: Some(Arc::new(Mutex::new(self))), ..pool }
    }

    /// Lets statements take any length of time, as a migration may. Dropping the connection then closes it.
    pub fn disable_timeout(&mut self) {
        self.has_timeout = false;
    }

    pub async fn query(&mut self, sql: &str, params: &[&dyn Param]) -> Result<Vec<Row>, StoreError> {
        self.is_busy = true;
        let rows = self.with_timeout(self.session().client.query_typed(sql, &typed(params))).await??;
        self.is_busy = false;
        Ok(rows)
    }

    /// Like `query`, with a boolean setting turned on for this statement only. It needs a transaction.
    pub async fn query_with(
        &mut self,
        setting: &str,
        sql: &str,
        params: &[&dyn Param],
    ) -> Result<Vec<Row>, StoreError> {
        self.is_busy = true;
        let [on, off] = ["on", "off"].map(|value| format!("SET LOCAL {setting} = {value}"));
        let (client, params) = (&self.session().client, typed(params));

        let all = join3(client.batch_execute(&on), client.query_typed(sql, &params), client.batch_execute(&off));
        let (turned_on, rows, turned_off) = self.with_timeout(all).await?;
        let rows = turned_on.and(rows)?;
        turned_off?;
        self.is_busy = false;
        Ok(rows)
    }

    /// Runs several statements in one round trip, and returns the last row that any of them gave.
    pub async fn script(&mut self, sql: &str) -> Result<Option<SimpleQueryRow>, StoreError> {
        self.is_busy = true;
        let messages = self.with_timeout(self.session().client.simple_query(sql)).await??;
        self.is_busy = false;
        Ok(last_row(messages))
    }

    /// Begins a transaction and runs `prelude` in the same round trip, as `script` would. Dropping the connection rolls
    /// the transaction back.
    pub async fn begin(&mut self, prelude: &str) -> Result<Option<SimpleQueryRow>, StoreError> {
        self.in_transaction = true;
        self.script(&format!("{BEGIN} {prelude}")).await
    }

    /// Runs `epilogue` and commits, in one round trip. `epilogue` must be empty or end with a semicolon.
    pub async fn commit(&mut self, epilogue: &str) -> Result<(), StoreError> {
        let warnings = self.warning_count();
        self.script(&format!("{epilogue} {COMMIT}")).await?;
        self.end_transaction(warnings)
    }

    /// Rolls the transaction back. Unlike dropping the connection, this keeps it open for reuse.
    pub async fn roll_back(&mut self) -> Result<(), StoreError> {
        self.script("ROLLBACK").await?;
        self.in_transaction = false;
        Ok(())
    }

    /// Does `begin`, `query` and `commit` in one round trip. `sql` is sent before the result of `BEGIN` is known, so it
    /// must be written to fail outside the transaction. Returns the last row of `prelude`.
    pub async fn transact(
        &mut self,
        prelude: &str,
        sql: &str,
        params: &[&dyn Param],
        epilogue: &str,
    ) -> Result<Option<SimpleQueryRow>, StoreError> {
        self.in_transaction = true;
        let (begin, commit, params) = (format!("{BEGIN} {prelude}"), format!("{epilogue} {COMMIT}"), typed(params));
        let (client, warnings) = (&self.session().client, self.warning_count());

        // The driver sends each request when it is first polled, and these are polled in order.
        let all = join3(client.simple_query(&begin), client.query_typed(sql, &params), client.batch_execute(&commit));
        let (begun, rows, committed) = self.with_timeout(all).await?;
        let messages = begun?;
        rows.and(committed)?;
        self.end_transaction(warnings).map(|()| last_row(messages))
    }

    async fn with_timeout<T>(&self, response: impl Future<Output = T>) -> Result<T, StoreError> {
        if !self.has_timeout {
            return Ok(response.await);
        }
        timeout(TIMEOUT, response).await.map_err(|_| {
            // If the server has hung, each idle connection would cost another caller the same wait.
            self.connector.close_idle();
            StoreError::TimedOut
        })
    }

    fn warning_count(&self) -> u64 {
        self.session().warnings.load(Ordering::SeqCst)
    }

    /// Fails if the commit raised a warning. When the wait for a standby is cancelled, Postgres reports success with
    /// only a warning.
    fn end_transaction(&mut self, warnings_before: u64) -> Result<(), StoreError> {
        self.in_transaction = false;
        if self.warning_count() == warnings_before { Ok(()) } else { Err(StoreError::NotDurable) }
    }
}

fn last_row(messages: Vec<SimpleQueryMessage>) -> Option<SimpleQueryRow> {
    for message in messages.into_iter().rev() {
        if let SimpleQueryMessage::Row(row) = message {
            return Some(row);
        }
    }
    None
}

fn typed<'a>(params: &[&'a dyn Param]) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    params.iter().map(|param| param.typed()).collect()
}

impl Drop for Connection {
    fn drop(&mut self) {
        let Some(session) = self.session.take() else { return };
        if self.is_busy || self.in_transaction || !self.has_timeout {
            self.connector.discard(session);
        } else if let Some(lender) = &self.lender {
            lender.lock().expect("no thread panics").session = Some(session);
        } else {
            self.connector.release(session);
        }
    }
}

/// A query parameter with its SQL type. Unnamed statements, which PgBouncer needs, must be given the types.
pub trait Param: Send + Sync {
    fn typed(&self) -> (&(dyn ToSql + Sync), Type);
}

macro_rules! params {
    ($($rust:ty => $one:ident, $many:ident;)*) => {$(
        params!(@ $rust, $one);
        params!(@ Option<$rust>, $one);
        params!(@ Vec<$rust>, $many);
        params!(@ Vec<Option<$rust>>, $many);
    )*};
    (@ $rust:ty, $sql:ident) => {
        impl Param for $rust {
            fn typed(&self) -> (&(dyn ToSql + Sync), Type) {
                (self, Type::$sql)
            }
        }
    };
}

params! {
    bool => BOOL, BOOL_ARRAY;
    i16 => INT2, INT2_ARRAY;
    i32 => INT4, INT4_ARRAY;
    i64 => INT8, INT8_ARRAY;
    &str => TEXT, TEXT_ARRAY;
    String => TEXT, TEXT_ARRAY;
    &[u8] => BYTEA, BYTEA_ARRAY;
    Timestamp => TIMESTAMPTZ, TIMESTAMPTZ_ARRAY;
}
