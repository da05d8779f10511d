//! `carom serve`: a private Postgres, a writer and an edge as child processes, each restarted if it dies.

pub mod backup;
mod binaries;
mod child;
mod local_keys;
mod notify;
mod postgres;
mod recovery;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

use crate::config::{DataDir, Endpoint, Secret, binary_path};
use crate::writer::store::Store;
use backup::Backup;
pub use binaries::{Account, find_postgres};
use child::{Child, SharedDir};
use local_keys::LocalKeys;
use notify::NotifySocket;
use postgres::Cluster;

const RETRY_INTERVAL: Duration = Duration::from_millis(25);

pub struct Config {
    pub data_dir: DataDir,
    /// `None` asks for a private cluster.
    pub database_url: Option<Secret>,
    /// A backup from which to make the private cluster.
    pub restore: Option<PathBuf>,
    /// The settings that each child gets, as `CAROM_…` variables, because other users can read a command line.
    pub edge_environment: Vec<(String, OsString)>,
    pub writer_environment: Vec<(String, OsString)>,
    /// Where commands on this machine reach the API.
    pub local_url: String,
}

struct Supervisor {
    config: Config,
    binary: PathBuf,
    run_dir: SharedDir,
    notify_socket: NotifySocket,
    cluster: Option<Cluster>,
    /// The backup of `--restore`, until it has been loaded.
    backup: Option<Backup>,
    postgres: Child,
    writer: Child,
    edge: Child,
}

/// Runs until SIGTERM or SIGINT. It must be polled on the main thread: children die with the thread that starts them.
pub async fn run(config: Config, on_ready: impl FnOnce()) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt, mut hang_up) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?);
    let mut supervisor = Supervisor::new(config)?;
    // Only SIGTERM makes the edge wait out --drain-delay for load balancers.
    let (result, edge_signal) = tokio::select! {
        result = supervisor.supervise(on_ready) => (result, Signal::INT),
        _ = terminate.recv() => (Ok(()), Signal::TERM),
        _ = interrupt.recv() => (Ok(()), Signal::INT),
        _ = hang_up.recv() => (Ok(()), Signal::INT),
    };
    // In this order, so that the edge can send its last clicks to the writer, and the writer can store them.
    supervisor.edge.stop(edge_signal).await;
    supervisor.writer.stop(Signal::INT).await;
    supervisor.postgres.stop(Signal::INT).await;
    result
}

impl Supervisor {
    fn new(config: Config) -> anyhow::Result<Self> {
        let data_dir = &config.data_dir;
        let backup = config.restore.as_deref().map(Backup::open).transpose()?;
        if config.database_url.is_none() {
            Cluster::check_start(data_dir, backup.is_some())?;
        }
        if let Some(backup) = &backup {
            ensure!(config.database_url.is_none(), "--restore is for the private Postgres; leave out --database-url");
            backup.restore_keys(data_dir)?;
        }
        let run_dir = SharedDir::open(&data_dir.run())?;
        Ok(Self {
            binary: binary_path().context("cannot find the path of the carom binary")?,
            notify_socket: NotifySocket::bind(&run_dir.path().join("notify.sock"))?,
            cluster: config.database_url.is_none().then(|| Cluster::find(data_dir, &run_dir)).transpose()?,
            backup,
            postgres: Child::new("Postgres"),
            writer: Child::new("the writer"),
            edge: Child::new("the edge"),
            run_dir,
            config,
        })
    }

    async fn supervise(&mut self, on_ready: impl FnOnce()) -> anyhow::Result<()> {
        let mut upgrade = signal(SignalKind::user_defined2())?;
        let mut local_keys = LocalKeys::load(&self.config.data_dir)?;
        // An edge that has links serves them while the rest starts, or fails to.
        let has_links = self.config.data_dir.table().exists();
        if has_links {
            self.start_edge()?;
        }
        self.start_database(has_links).await?;
        let has_recovered = self.restore().await?;
        local_keys.register(&Store::open(&self.database_url()).await?).await?;
        self.start_writer()?;
        self.notify_socket.wait_until_ready(&mut self.writer).await?;
        if !has_links {
            self.start_edge()?;
        }
        self.notify_socket.wait_until_ready(&mut self.edge).await?;
        if has_recovered {
            recovery::wait_until_edge_follows(&Store::open(&self.database_url()).await?, &self.config.data_dir).await;
        }
        tokio::spawn(local_keys.keep_valid(self.writer_endpoint(), self.database_url()));
        self.config.data_dir.write_private(&self.config.data_dir.server_url(), &self.config.local_url)?;
        on_ready();
        let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
        loop {
            let restarted = tokio::select! {
                () = self.postgres.wait_until_restart_due() => self.start_postgres(),
                () = self.writer.wait_until_restart_due() => self.start_writer(),
                () = self.edge.wait_until_restart_due() => self.start_edge(),
                _ = upgrade.recv() => self.edge.signal(Signal::USR2),
                result = self.notify_socket.next() => result,
            };
            if let Err(error) = restarted {
                tracing::error!("{error:#}");
            }
        }
    }

    async fn start_database(&mut self, has_links: bool) -> anyhow::Result<()> {
        if let Some(cluster) = &self.cluster {
            cluster.prepare(&self.run_dir, self.backup.is_some()).await?;
            self.start_postgres()?;
        }
        let mut reported = false;
        loop {
            let error = match Store::probe(&self.database_url()).await {
                Ok(()) => return Ok(()),
                Err(error) => error,
            };
            let is_transient = error.downcast_ref().is_some_and(crate::writer::store::StoreError::is_unavailable);
            match &self.cluster {
                Some(cluster) if !self.postgres.is_running() => {
                    bail!("Postgres did not start; {}", cluster.log_tail())
                }
                Some(_) if is_transient => {}
                None if is_transient && has_links && self.edge.is_running() => {
                    if !reported {
                        reported = true;
                        tracing::warn!(
                            "{error:#}; serving the links that are known, and trying again to reach the database"
                        );
                    }
                    tokio::time::sleep(20 * RETRY_INTERVAL).await;
                }
                _ => return Err(error),
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    /// Loads the backup, if there is one, and says whether changes were then recovered from the edge's table.
    async fn restore(&mut self) -> anyhow::Result<bool> {
        let Some((backup, cluster)) = self.backup.take().zip(self.cluster.as_ref()) else { return Ok(false) };
        cluster.restore(&backup.path, backup.dump, &self.run_dir).await?;

        let recovered = recovery::recover(&Store::open(&self.database_url()).await?, &self.config.data_dir).await;
        match &recovered {
            Ok(Some(recovered)) => tracing::info!("restored the backup, and recovered from the edge. {recovered}"),
            Ok(None) => tracing::info!(
                "restored the backup; the data directory has no edge table of this installation, so there are no newer changes to recover"
            ),
            Err(error) => tracing::error!(
                "restored the backup, but cannot recover everything from the edge; see `carom edges`: {error:#}"
            ),
        }
        cluster.finish_restore()?;
        Ok(matches!(recovered, Ok(Some(_))))
    }

    fn database_url(&self) -> Secret {
        self.config.database_url.clone().unwrap_or_else(|| Cluster::url(&self.run_dir))
    }

    fn start_postgres(&mut self) -> anyhow::Result<()> {
        self.cluster.as_ref().expect("only a private Postgres is started").start(&mut self.postgres, &self.run_dir)
    }

    fn start_writer(&mut self) -> anyhow::Result<()> {
        let mut command = self.command("writer", &self.config.writer_environment);
        command
            .env("CAROM_LISTEN", self.writer_endpoint().to_string())
            .env("CAROM_DATABASE_URL", self.database_url().reveal());
        self.writer.start(command, &[&self.run_dir], Signal::KILL)
    }

    fn start_edge(&mut self) -> anyhow::Result<()> {
        let mut command = self.command("edge", &self.config.edge_environment);
        command
            .env("CAROM_WRITER", self.writer_endpoint().to_string())
            .env("CAROM_KEY_FILE", self.config.data_dir.edge_key())
            .env("CAROM_DATA_DIR", self.config.data_dir.path());
        self.edge.start(command, &[&self.run_dir], Signal::KILL)
    }

    fn writer_endpoint(&self) -> Endpoint {
        Endpoint::Unix(self.run_dir.path().join("writer.sock"))
    }

    fn command(&self, name: &str, settings: &[(String, OsString)]) -> Command {
        let mut command = Command::new(&self.binary);
        for (variable, _) in
            std::env::vars_os().filter(|(variable, _)| variable.as_encoded_bytes().starts_with(b"CAROM_"))
        {
            command.env_remove(variable);
        }
        command
            .arg(name)
            .stdin(Stdio::null())
            .envs(settings.iter().cloned())
            .env("NOTIFY_SOCKET", self.notify_socket.path());
        command
    }
}
