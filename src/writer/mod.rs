//! The writer: a stateless process that puts links and clicks into Postgres, and serves the API and the feed.
//!
//! Each layer imports only those listed before it:
//!
//! - `model`: the domain types.
//! - `store`: all of the SQL.
//! - `acme`: the exchanges with a certificate authority.
//! - `sinks`: the clients of webhooks, Kafka and ClickHouse.
//! - `service`: the rules. They fail with the `ServiceError` of `error`.
//! - `web`: the listeners, middleware and extractors that the API and the console share.
//! - `api`, `console`, `report_form` and `jobs`, which call the services and never each other.

mod acme;
pub mod allocator;
mod api;
mod console;
mod error;
mod jobs;
mod metrics;
mod model;
mod report_form;
mod router;
mod service;
mod sinks;
pub mod store;
mod web;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use prometheus_client::registry::Registry;
use tokio::signal::unix::{SignalKind, signal};

use crate::config::{
    AcmeSettings, AdminListen, CommonSettings, Listen, ListenAddress, Secret, TlsSettings, WriterSettings,
};
use crate::link::PublicUrl;
use crate::telemetry::trace::Tracer;
use crate::tls::{CertificateFiles, CertificateStore, ManagedCertificates, ServerTls};
use metrics::{CertificateExpiry, Metrics, ReplicaMetrics};
pub use model::Actor;
use service::Services;
// The CLI and the supervisor use these two on a database that has no running writer.
pub use service::{auth::keys, bulk::UPLOAD_THREAD, recovery};
use store::Store;
use web::authenticate::Authenticator;
use web::listen::Servers;
use web::state::App;

pub struct Config {
    pub settings: WriterSettings,
    pub tls: TlsSettings,
    pub acme: AcmeSettings,
    pub front: CommonSettings,
    pub listen: Vec<Listen>,
    pub admin_listen: AdminListen,
    pub database_url: Secret,
    pub public_url: PublicUrl,
}

/// Runs a writer until SIGTERM or SIGINT.
pub async fn run(config: Config) -> anyhow::Result<()> {
    let Config { settings, tls, acme, front, listen, admin_listen, database_url, public_url } = config;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    let server_tls = ServerTls { certificates: Arc::new(CertificateStore::for_writer()), ..ServerTls::default() };
    tokio::spawn(server_tls.maintain(CertificateFiles::load(&tls)?));

    let mut registry = Registry::with_prefix("carom_writer");
    let metrics = Metrics::register(&mut registry);
    registry.register_collector(Box::new(CertificateExpiry(server_tls.certificates.clone())));
    let store = Store::open(&database_url).await?.with_replicas(&settings.replica_urls())?;
    registry.register_collector(Box::new(ReplicaMetrics(store.replicas())));
    let services = Arc::new(Services::start(store, public_url.clone(), &settings, &front, &acme, &metrics).await?);
    if !tls.tls_listen.is_empty() {
        let mut managed = ManagedCertificates::new(server_tls.clone());
        services.tls.update_own(&mut managed).await?;
        jobs::follow_certificates(&services, managed);
    }

    let admission = Arc::new(web::admission::admission());
    let app = Arc::new(App {
        authenticator: Authenticator::new(services.clone(), admission.clone()),
        tracer: Tracer::start(front.otlp_endpoint.as_ref(), "carom-writer")?,
        has_yourls_api: settings.yourls_api,
        is_draining: AtomicBool::new(false),
        config: front,
        public_url,
        services,
        admission,
        metrics,
    });

    let mut servers = Servers::default();
    for address in &listen {
        servers.listen(address, "--listen", router::public(app.clone())).await?;
    }
    for &address in &tls.tls_listen {
        servers.listen_with_tls(address, &server_tls, router::public(app.clone()))?;
    }
    if let Some(address) = admin_listen.0 {
        servers
            .listen(&Listen::Tcp(ListenAddress::One(address)), "--admin-listen", router::admin(app.clone(), registry))
            .await?;
    }
    jobs::start(&app.services, &settings, &app.metrics);
    tracing::info!("the writer is ready");
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);

    tokio::select! {
        _ = terminate.recv() => {
            app.is_draining.store(true, Ordering::Relaxed);
            tokio::time::sleep(app.config.drain_delay).await;
        }
        _ = interrupt.recv() => {}
    }
    servers.drain().await;
    Ok(())
}
