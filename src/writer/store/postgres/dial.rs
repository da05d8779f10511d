//! Opens one connection, to whichever of the URL's servers has the wanted role.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rand::seq::SliceRandom;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use tokio_postgres::config::{Host, LoadBalanceHosts, SslMode, SslNegotiation};
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::{AsyncMessage, Client, Config};

use super::database_url::{DatabaseUrl, Server, ServerRole};
use super::error::DialError;
use super::tls::Tls;

/// How long an attempt runs alone before the next server or address is tried in parallel.
const ATTEMPT_DELAY: Duration = Duration::from_secs(2);
/// The timeout for each address, unless the URL has `connect_timeout`. It includes the TLS handshake and
/// authentication.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(4);

/// Whether the server is read-only, and how many connections it allows this role. In the catalogs, `-1` means no limit.
const SERVER_LIMITS: &str = "SELECT current_setting('transaction_read_only')::boolean, least(
    current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
        - coalesce(current_setting('reserved_connections', true)::int, 0),
    (SELECT nullif(rolconnlimit, -1) FROM pg_roles WHERE rolname = session_user),
    (SELECT nullif(datconnlimit, -1) FROM pg_database WHERE datname = current_database()))";

/// An open connection. Dropping it closes the socket at once.
pub struct Session {
    pub client: Client,
    /// How many warnings the server has sent.
    pub warnings: Arc<AtomicU64>,
    /// How many connections the server allows this role, over all of its clients.
    pub connections_allowed: usize,
    task: AbortOnDrop,
    /// A clone of `Dialer::sessions`.
    _session_count: Arc<()>,
}

/// Aborts the task that owns the socket. That task would otherwise wait for a hung server for ever.
struct AbortOnDrop(Option<AbortHandle>);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        if let Some(task) = &self.0 {
            task.abort();
        }
    }
}

impl Session {
    /// Closes an idle session gracefully. Unlike dropping it, this leaves no error in the server's log.
    pub fn close(mut self) {
        self.task.0 = None;
    }
}

/// One address of one server.
#[derive(PartialEq)]
struct Endpoint {
    server: Server,
    /// `None` for a Unix socket.
    address: Option<IpAddr>,
}

pub struct Dialer {
    config: Config,
    servers: Vec<Server>,
    role: ServerRole,
    tls: Tls,
    timeout: Duration,
    /// The endpoint of the last successful connection. It is tried first, so a dead host delays only one connection.
    last_good: ArcSwapOption<Endpoint>,
    /// Each open session holds a clone, so the strong count gives their number.
    sessions: Arc<()>,
}

impl Dialer {
    pub fn new(url: &str, role: ServerRole) -> anyhow::Result<Self> {
        let DatabaseUrl { config, mut servers, tls, connect_timeout } = DatabaseUrl::parse(url, role)?;
        if config.get_load_balance_hosts() == LoadBalanceHosts::Random {
            servers.shuffle(&mut rand::rng());
        }
        Ok(Self {
            config,
            servers,
            role,
            tls: Tls::new(&tls)?,
            timeout: connect_timeout.unwrap_or(DEFAULT_TIMEOUT),
            last_good: ArcSwapOption::empty(),
            sessions: Arc::default(),
        })
    }

    /// The database's hosts and ports, for messages. It has no password.
    pub fn location(&self) -> String {
        self.servers.iter().map(Server::to_string).collect::<Vec<_>>().join(",")
    }

    pub fn open_sessions(&self) -> usize {
        Arc::strong_count(&self.sessions) - 1
    }

    pub fn has_connected(&self) -> bool {
        self.last_good.load().is_some()
    }

    pub async fn dial(&self) -> Result<Session, DialError> {
        let last_good = self.last_good.load_full();
        let mut servers: Vec<&Server> = self.servers.iter().collect();
        servers.sort_by_key(|&server| last_good.as_ref().is_none_or(|last| last.server != *server));

        let mut attempts = Vec::new();
        for server in servers {
            attempts.push(self.dial_server(server, last_good.as_ref().and_then(|last| last.address)));
        }
        let (session, endpoint) = first_success(attempts).await?;

        if let Some(last) = self.last_good.swap(Some(endpoint.clone()))
            && last.server != endpoint.server
        {
            tracing::info!("new database connections go to {} instead of {}", endpoint.server, last.server);
        }
        Ok(session)
    }

    async fn dial_server(
        &self,
        server: &Server,
        preferred: Option<IpAddr>,
    ) -> Result<(Session, Arc<Endpoint>), DialError> {
        let attempt = async {
            let mut addresses = self.resolve(server).await?;
            addresses.sort_by_key(|&address| address != preferred);
            let mut attempts = Vec::new();
            for address in addresses {
                attempts.push(self.dial_endpoint(Endpoint { server: server.clone(), address }));
            }
            first_success(attempts).await
        };

        let mut result = attempt.await;
        if let Err(error) = &mut result
            && self.servers.len() > 1
        {
            error.message = format!("{server}: {}", error.message);
        }
        result
    }

    async fn resolve(&self, server: &Server) -> Result<Vec<Option<IpAddr>>, DialError> {
        let (Host::Tcp(name), None) = (&server.host, server.address) else { return Ok(vec![server.address]) };
        match timeout(self.timeout, tokio::net::lookup_host((name.as_str(), server.port))).await {
            Ok(Ok(found)) => Ok(found.map(|address| Some(address.ip())).collect()),
            Ok(Err(error)) => Err(DialError::new(error.to_string())),
            Err(_) => Err(DialError::new("the DNS lookup timed out")),
        }
    }

    async fn dial_endpoint(&self, endpoint: Endpoint) -> Result<(Session, Arc<Endpoint>), DialError> {
        let mut config = self.config.clone();
        config.port(endpoint.server.port);
        match &endpoint.server.host {
            Host::Tcp(name) => config.host(name),
            Host::Unix(dir) => config.host_path(dir),
        };
        match endpoint.address {
            Some(address) => config.hostaddr(address).ssl_mode(self.tls.mode),
            // Postgres has no TLS on a Unix socket, and libpq ignores sslmode there.
            None => config.ssl_mode(SslMode::Disable).ssl_negotiation(SslNegotiation::Postgres),
        };

        let attempt = async {
            let result = self.open(&config).await;
            match result {
                Err(error)
                    if self.tls.may_fall_back && error.state == Some(SqlState::INVALID_AUTHORIZATION_SPECIFICATION) =>
                {
                    let second = self.open(config.ssl_mode(SslMode::Disable)).await;
                    second.map_err(|second| {
                        if second.message == error.message { error } else { DialError::combine(vec![error, second]) }
                    })
                }
                result => result,
            }
        };
        match timeout(self.timeout, attempt).await {
            Ok(session) => Ok((session?, Arc::new(endpoint))),
            Err(_) => Err(DialError::new(format!("it did not answer in {} s", self.timeout.as_secs()))),
        }
    }

    async fn open(&self, config: &Config) -> Result<Session, DialError> {
        let (client, mut connection) = config.connect(self.tls.connector.clone()).await?;
        let warnings = Arc::new(AtomicU64::new(0));
        let warning_count = warnings.clone();
        let task = tokio::spawn(async move {
            let mut messages = futures_util::stream::poll_fn(|cx| connection.poll_message(cx));
            while let Some(Ok(message)) = messages.next().await {
                if let AsyncMessage::Notice(notice) = message
                    && notice.parsed_severity() == Some(Severity::Warning)
                {
                    tracing::warn!("Postgres warns: {}", notice.message());
                    warning_count.fetch_add(1, Ordering::SeqCst);
                }
            }
        });
        let task = AbortOnDrop(Some(task.abort_handle()));

        let limits = client.query_typed(SERVER_LIMITS, &[]).await?.remove(0);
        let (is_read_only, allowed): (bool, i32) = (limits.get(0), limits.get(1));
        let connections_allowed = allowed.max(0) as usize;
        let session = Session { client, warnings, connections_allowed, task, _session_count: self.sessions.clone() };
        let problem = match self.role {
            ServerRole::Primary if is_read_only => "the server is read-only",
            ServerRole::Standby if !is_read_only => "the server is not a standby",
            _ => return Ok(session),
        };
        session.close();
        Err(DialError::new(problem))
    }
}

/// Returns the first attempt to succeed. Each starts when an earlier one fails, or after [`ATTEMPT_DELAY`].
async fn first_success<T>(attempts: Vec<impl Future<Output = Result<T, DialError>>>) -> Result<T, DialError> {
    let (mut waiting, mut running, mut errors) = (attempts.into_iter(), FuturesUnordered::new(), Vec::new());
    loop {
        running.extend(waiting.next());
        tokio::select! {
            result = running.next() => match result {
                Some(Ok(success)) => return Ok(success),
                Some(Err(error)) => errors.push(error),
                None => return Err(DialError::combine(errors)),
            },
            () = sleep(ATTEMPT_DELAY), if waiting.len() > 0 => {}
        }
    }
}
