//! `carom serve`: a private Postgres, a writer and an edge as child processes, each restarted if it dies.

mod child;
mod notices;
mod postgres;
mod programs;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, bail};
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

use crate::config::{DataDir, Secret, program_path};
use crate::protocol::api::Role;
use crate::writer::keys;
use crate::writer::store::Store;
use child::{Child, SharedDir};
use notices::Notices;
use postgres::Cluster;
pub use programs::{Account, find_postgres};

const RETRY_INTERVAL: Duration = Duration::from_millis(25);

pub struct Config {
    pub data_dir: DataDir,
    /// `None` asks for a private cluster.
    pub database_url: Option<Secret>,
    /// A backup from which to make the private cluster.
    pub restore: Option<PathBuf>,
    /// The settings that each child gets, as `CAROM_…` variables: an argument list is public.
    pub edge_environment: Vec<(String, OsString)>,
    pub writer_environment: Vec<(String, OsString)>,
    /// Where commands on this machine reach the API.
    pub local_url: String,
}

struct Supervisor {
    config: Config,
    program: PathBuf,
    run_dir: SharedDir,
    notices: Notices,
    cluster: Option<Cluster>,
    admin_key: Secret,
    edge_key: Secret,
    postgres: Child,
    writer: Child,
    edge: Child,
}

/// Runs until SIGTERM or SIGINT. It must be polled on the main thread: children die with the thread that starts them.
pub async fn run(config: Config, on_ready: impl FnOnce()) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt, mut hang_up) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?);
    let mut supervisor = Supervisor::new(config)?;
    // Only SIGTERM makes the edge wait for a balancer.
    let (result, edge_signal) = tokio::select! {
        result = supervisor.supervise(on_ready) => (result, Signal::INT),
        _ = terminate.recv() => (Ok(()), Signal::TERM),
        _ = interrupt.recv() => (Ok(()), Signal::INT),
        _ = hang_up.recv() => (Ok(()), Signal::INT),
    };
    // Each stops while the one that takes its last writes is still there.
    supervisor.edge.stop(edge_signal).await;
    supervisor.writer.stop(Signal::INT).await;
    supervisor.postgres.stop(Signal::INT).await;
    result
}

impl Supervisor {
    fn new(config: Config) -> anyhow::Result<Self> {
        let data_dir = &config.data_dir;
        if config.restore.is_some() && data_dir.cluster().exists() {
            bail!(
                "--restore makes a new cluster, and will not replace the one in {}; move that away first",
                data_dir.cluster().display()
            );
        }
        let run_dir = SharedDir::open(&data_dir.run())?;
        Ok(Self {
            program: program_path().context("cannot find this program's file")?,
            notices: Notices::bind(&run_dir.path().join("notify.sock"))?,
            cluster: config.database_url.is_none().then(|| Cluster::find(data_dir, &run_dir)).transpose()?,
            admin_key: key_file(data_dir, &data_dir.admin_key())?,
            edge_key: key_file(data_dir, &data_dir.edge_key())?,
            postgres: Child::new("Postgres"),
            writer: Child::new("the writer"),
            edge: Child::new("the edge"),
            run_dir,
            config,
        })
    }

    async fn supervise(&mut self, on_ready: impl FnOnce()) -> anyhow::Result<()> {
        let mut upgrade = signal(SignalKind::user_defined2())?;
        // An edge that has links serves them while the rest starts, or fails to.
        let has_links = self.config.data_dir.server_url().exists();
        if has_links {
            self.start_edge()?;
        }
        self.start_database(has_links).await?;
        self.start_writer()?;
        self.notices.until_ready(&mut self.writer).await?;
        if !has_links {
            self.start_edge()?;
        }
        self.notices.until_ready(&mut self.edge).await?;
        self.config.data_dir.write_private(&self.config.data_dir.server_url(), &self.config.local_url)?;
        on_ready();
        let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
        loop {
            let restarted = tokio::select! {
                () = self.postgres.until_due() => self.start_postgres(),
                () = self.writer.until_due() => self.start_writer(),
                () = self.edge.until_due() => self.start_edge(),
                _ = upgrade.recv() => self.edge.signal(Signal::USR2),
                result = self.notices.next() => result,
            };
            if let Err(error) = restarted {
                tracing::error!("{error:#}");
            }
        }
    }

    async fn start_database(&mut self, has_links: bool) -> anyhow::Result<()> {
        if let Some(cluster) = &self.cluster {
            cluster.prepare(&self.run_dir).await?;
            self.start_postgres()?;
        }
        let mut reported = false;
        loop {
            let error = match Store::probe(&self.database_url()).await {
                Ok(()) => break,
                Err(error) => error,
            };
            let may_pass = error.downcast_ref().is_some_and(crate::writer::store::StoreError::is_unavailable);
            match &self.cluster {
                Some(cluster) if !self.postgres.is_running() => {
                    bail!("Postgres did not start; {}", cluster.last_words())
                }
                Some(_) if may_pass => {}
                None if may_pass && has_links && self.edge.is_running() => {
                    if !std::mem::replace(&mut reported, true) {
                        tracing::warn!("{error:#}; serving the links that are known, and trying again");
                    }
                    tokio::time::sleep(20 * RETRY_INTERVAL).await;
                }
                _ => return Err(error),
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
        if let Some((cluster, backup)) = self.cluster.as_ref().zip(self.config.restore.as_ref()) {
            cluster.restore(backup, &self.run_dir).await?;
        }
        let store = Store::open(&self.database_url()).await?;
        keys::register(&store, &self.admin_key, Role::Admin).await?;
        Ok(keys::register(&store, &self.edge_key, Role::Edge).await?)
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
            .env("CAROM_LISTEN", self.writer_socket())
            .env("CAROM_ADMIN_LISTEN", "none")
            .env("CAROM_DATABASE_URL", self.database_url().reveal());
        self.writer.start(command, &[&self.run_dir], Signal::KILL)
    }

    fn start_edge(&mut self) -> anyhow::Result<()> {
        let mut command = self.command("edge", &self.config.edge_environment);
        command
            .env("CAROM_WRITER", self.writer_socket())
            .env("CAROM_KEY", self.edge_key.reveal())
            .env("CAROM_DATA_DIR", self.config.data_dir.path());
        self.edge.start(command, &[&self.run_dir], Signal::KILL)
    }

    fn writer_socket(&self) -> String {
        format!("unix:{}/writer.sock", self.run_dir.path().display())
    }

    fn command(&self, name: &str, settings: &[(String, OsString)]) -> Command {
        let mut command = Command::new(&self.program);
        for (variable, _) in
            std::env::vars_os().filter(|(variable, _)| variable.as_encoded_bytes().starts_with(b"CAROM_"))
        {
            command.env_remove(variable);
        }
        command.arg(name).stdin(Stdio::null()).envs(settings.iter().cloned()).env("NOTIFY_SOCKET", self.notices.path());
        command
    }
}

/// The key in a file, made if there is none. The file comes before the database's row, so no crash leaves a key
/// that nobody has.
fn key_file(data_dir: &DataDir, path: &Path) -> anyhow::Result<Secret> {
    if !path.exists() {
        data_dir.write_private(path, keys::generate().reveal())?;
    }
    let key: Secret =
        std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?.as_str().into();
    anyhow::ensure!(
        key.reveal().len() >= 32,
        "{} does not hold a key; delete it, and a new one will be made",
        path.display()
    );
    Ok(key)
}
