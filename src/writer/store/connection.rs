//! Pooled connections on which every wait is bounded, and that are thrown away unless they are known to be idle.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Context;
use deadpool::managed::{self, Metrics, Object, PoolError, RecycleError, RecycleResult};
use futures_util::StreamExt;
use futures_util::future::join3;
use jiff::Timestamp;
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_postgres::config::{Host, TargetSessionAttrs};
use tokio_postgres::error::Severity;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Config, Row, SimpleQueryMessage, SimpleQueryRow};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::StoreError;
use crate::config::Secret;

/// For getting a connection, and for each statement.
const PATIENCE: Duration = Duration::from_secs(4);

/// Opens a transaction whose commit waits for the disk, and for a standby if there is one. The timeouts keep a
/// writer that hangs inside it from holding its locks for long.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL lock_timeout = '3s'; SET LOCAL statement_timeout = '3500ms';
    SET LOCAL idle_in_transaction_session_timeout = '1s'; SET LOCAL client_min_messages = error;
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') IN ('off', 'local');";
/// Only a warning from the commit itself casts doubt on it, so earlier ones are left to the server's log.
const COMMIT: &str = "SET LOCAL client_min_messages = warning; COMMIT";

#[derive(Clone)]
pub struct Connector {
    config: Config,
    tls: MakeRustlsConnect,
}

impl Connector {
    pub fn new(url: &Secret) -> anyhow::Result<Self> {
        // The driver does not know the verifying modes, so the two TLS parameters are taken out for `tls`.
        let (place, query) =
            url.reveal().rsplit_once('?').filter(|(_, query)| query.contains('=')).unwrap_or((url.reveal(), ""));
        let (ours, theirs): (Vec<&str>, Vec<&str>) =
            query.split('&').partition(|pair| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert="));
        let value = |name| {
            ours.iter()
                .find_map(|pair| pair.strip_prefix(name))
                .map(|value| percent_encoding::percent_decode_str(value).decode_utf8_lossy())
        };
        let (ssl_mode, tls) = super::tls::configure(value("sslmode=").as_deref(), value("sslrootcert=").as_deref())?;
        anyhow::ensure!(
            place.starts_with("postgres://") || place.starts_with("postgresql://"),
            "--database-url must look like postgres://user:password@host/database"
        );
        let mut config: Config =
            format!("{place}?{}", theirs.join("&")).parse().context("--database-url is not a Postgres URL")?;
        config.ssl_mode(ssl_mode).target_session_attrs(TargetSessionAttrs::ReadWrite).application_name("carom");
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(PATIENCE / 2);
        }
        Ok(Self { config, tls })
    }

    /// Where the database is, without the password.
    pub fn place(&self) -> String {
        let name = |host: &Host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(path) => path.display().to_string(),
        };
        self.config.get_hosts().iter().map(name).collect::<Vec<_>>().join(",")
    }
}

pub struct Session {
    client: Client,
    /// Warnings that the server has sent.
    warnings: Arc<AtomicU64>,
    task: AbortHandle,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl managed::Manager for Connector {
    type Type = Session;
    type Error = tokio_postgres::Error;

    async fn create(&self) -> Result<Session, Self::Error> {
        // Unboxed, its 12 KB would be part of every future that may need a connection, and be copied for each call.
        let (client, mut connection) = Box::pin(self.config.connect(self.tls.clone())).await?;
        let warnings = Arc::new(AtomicU64::new(0));
        let counted = warnings.clone();
        let task = tokio::spawn(async move {
            let mut messages = futures_util::stream::poll_fn(|cx| connection.poll_message(cx));
            while let Some(Ok(message)) = messages.next().await {
                if let AsyncMessage::Notice(notice) = message
                    && notice.parsed_severity() == Some(Severity::Warning)
                {
                    tracing::warn!("Postgres warns: {}", notice.message());
                    counted.fetch_add(1, Ordering::SeqCst);
                }
            }
        });
        Ok(Session { client, warnings, task: task.abort_handle() })
    }

    async fn recycle(&self, session: &mut Session, _: &Metrics) -> RecycleResult<Self::Error> {
        if session.client.is_closed() { Err(RecycleError::message("closed")) } else { Ok(()) }
    }
}

#[derive(Clone)]
pub struct Pool(managed::Pool<Connector>);

impl Pool {
    pub fn new(connector: Connector, size: usize) -> Self {
        Self(managed::Pool::builder(connector).max_size(size).build().expect("the pool needs no runtime of its own"))
    }

    pub async fn get(&self) -> Result<Connection, StoreError> {
        match timeout(PATIENCE, self.0.get()).await {
            Ok(Ok(session)) => Ok(Connection { session: Some(session), is_busy: false, in_transaction: false }),
            Ok(Err(PoolError::Backend(error))) => Err(error.into()),
            _ => Err(StoreError::TimedOut),
        }
    }

    /// Runs one statement on its own.
    pub async fn query(&self, sql: &str, params: &[&dyn Param]) -> Result<Vec<Row>, StoreError> {
        self.get().await?.query(sql, params).await
    }

    /// Runs one statement, and returns once it is durable.
    pub async fn commit(&self, sql: &str, params: &[&dyn Param]) -> Result<Vec<Row>, StoreError> {
        let mut connection = self.get().await?;
        connection.begin("").await?;
        let rows = connection.query(sql, params).await?;
        connection.commit("").await.map(|()| rows)
    }
}

pub struct Connection {
    session: Option<Object<Connector>>,
    is_busy: bool,
    in_transaction: bool,
}

impl Connection {
    fn session(&self) -> &Session {
        self.session.as_ref().expect("it is there until the drop")
    }

    /// For work that takes as long as it takes. The connection is not used again afterwards.
    pub fn unbounded(&mut self) -> &mut Client {
        self.in_transaction = true;
        &mut self.session.as_mut().expect("it is there until the drop").client
    }

    pub async fn query(&mut self, sql: &str, params: &[&dyn Param]) -> Result<Vec<Row>, StoreError> {
        self.is_busy = true;
        let rows = timeout(PATIENCE, self.session().client.query_typed(sql, &typed(params)))
            .await
            .map_err(|_| StoreError::TimedOut)??;
        self.is_busy = false;
        Ok(rows)
    }

    /// Runs several statements in one round trip, and returns the last row that any of them gave.
    pub async fn script(&mut self, sql: &str) -> Result<Option<SimpleQueryRow>, StoreError> {
        self.is_busy = true;
        let messages =
            timeout(PATIENCE, self.session().client.simple_query(sql)).await.map_err(|_| StoreError::TimedOut)??;
        self.is_busy = false;
        Ok(messages
            .into_iter()
            .rev()
            .find_map(|message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None }))
    }

    /// Begins a transaction with the statements in `first`. Dropping the connection rolls it back.
    pub async fn begin(&mut self, first: &str) -> Result<(), StoreError> {
        self.in_transaction = true;
        self.script(&format!("{BEGIN} {first}")).await.map(drop)
    }

    /// Commits after the statements in `last`.
    pub async fn commit(&mut self, last: &str) -> Result<(), StoreError> {
        let warnings = self.warnings();
        self.script(&format!("{last} {COMMIT}")).await?;
        self.end_transaction(warnings)
    }

    /// `begin`, `query` and `commit` in one round trip. `sql` is sent before it is known that the transaction has
    /// begun, so it must fail by itself outside one.
    pub async fn transact(
        &mut self,
        first: &str,
        sql: &str,
        params: &[&dyn Param],
        last: &str,
    ) -> Result<(), StoreError> {
        self.in_transaction = true;
        let (begin, commit, params) = (format!("{BEGIN} {first}"), format!("{last} {COMMIT}"), typed(params));
        let (client, warnings) = (&self.session().client, self.warnings());
        // The driver sends each request when it is first polled, and these are polled in order.
        let all = join3(client.batch_execute(&begin), client.query_typed(sql, &params), client.batch_execute(&commit));
        let (begun, rows, committed) = timeout(PATIENCE, all).await.map_err(|_| StoreError::TimedOut)?;
        begun.and(rows).and(committed)?;
        self.end_transaction(warnings)
    }

    fn warnings(&self) -> u64 {
        self.session().warnings.load(Ordering::SeqCst)
    }

    /// A cancelled wait for a standby "succeeds" with only a warning.
    fn end_transaction(&mut self, warnings_before: u64) -> Result<(), StoreError> {
        self.in_transaction = false;
        if self.warnings() == warnings_before { Ok(()) } else { Err(StoreError::NotDurable) }
    }
}

fn typed<'a>(params: &[&'a dyn Param]) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    params.iter().map(|param| param.typed()).collect()
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.is_busy || self.in_transaction {
            drop(self.session.take().map(Object::take));
        }
    }
}

/// A value that knows its SQL type, which an unnamed statement must be told.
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
