//! The writer: a stateless process that puts links and clicks into Postgres, and serves the API and the feed.

mod api;
mod codes;
mod commit;
pub mod keys;
mod rules;
pub mod store;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::serve::ListenerExt;
use tokio::net::{TcpListener, UnixListener};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::config::{AdminListen, Listen, Secret, WriterSettings};
use crate::link::PublicUrl;
use commit::Committer;
use keys::Keys;
use rules::Rules;
use store::Store;

const DRAIN_DEADLINE: Duration = Duration::from_secs(10);
const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(60);

pub struct Config {
    pub settings: WriterSettings,
    pub listen: Vec<Listen>,
    pub admin_listen: AdminListen,
    pub database_url: Secret,
    pub public_url: PublicUrl,
}

/// What the handlers share.
struct Writer {
    store: Store,
    keys: Keys,
    rules: Rules,
    committer: Committer,
}

/// Runs a writer until SIGTERM or SIGINT.
pub async fn run(config: Config) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let store = Store::open(&config.database_url).await?;
    let writer = Arc::new(Writer {
        keys: Keys::new(store.clone()),
        rules: Rules::new(config.public_url, &config.settings),
        committer: Committer::start(store.clone()).await?,
        store,
    });
    let (stopping, mut servers) = (watch::Sender::new(false), JoinSet::new());
    for address in &config.listen {
        listen(address, "--listen", api::routes(writer.clone()), &stopping, &mut servers).await?;
    }
    if let Some(address) = config.admin_listen.0 {
        let routes =
            Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready)).with_state(writer.clone());
        listen(&Listen::Tcp(address), "--admin-listen", routes, &stopping, &mut servers).await?;
    }
    tokio::spawn(keep_house(writer.store.clone()));
    tracing::info!("the writer is ready");
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    stopping.send_replace(true);
    let _ = tokio::time::timeout(DRAIN_DEADLINE, servers.join_all()).await;
    Ok(())
}

async fn listen(
    address: &Listen,
    option: &str,
    routes: Router,
    stopping: &watch::Sender<bool>,
    servers: &mut JoinSet<std::io::Result<()>>,
) -> anyhow::Result<()> {
    let mut stopping = stopping.subscribe();
    let stopped = async move { drop(stopping.changed().await) };
    match address {
        Listen::Tcp(address) => {
            let listener = TcpListener::bind(address).await.map_err(|error| {
                anyhow::anyhow!("cannot listen on {address}: {error}; choose another with {option}")
            })?;
            tracing::info!("the writer's {option} address is {}", listener.local_addr()?);
            let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
            servers.spawn(axum::serve(listener, routes).with_graceful_shutdown(stopped).into_future());
        }
        Listen::Unix(path) => {
            if std::os::unix::net::UnixStream::connect(path).is_err()
                && path.metadata().is_ok_and(|file| std::os::unix::fs::FileTypeExt::is_socket(&file.file_type()))
            {
                std::fs::remove_file(path)?;
            }
            let listener = UnixListener::bind(path).with_context(|| format!("cannot listen on {}", path.display()))?;
            servers.spawn(axum::serve(listener, routes).with_graceful_shutdown(stopped).into_future());
        }
    }
    Ok(())
}

async fn ready(State(writer): State<Arc<Writer>>) -> (StatusCode, &'static str) {
    match writer.store.head().await {
        Ok(_) => (StatusCode::OK, "ready\n"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "the database cannot be reached\n"),
    }
}

async fn keep_house(store: Store) {
    loop {
        tokio::time::sleep(HOUSEKEEPING_INTERVAL).await;
        if let Err(error) = store.forget_old_batches().await {
            tracing::warn!("cannot delete old batch ids: {error}");
        }
    }
}
