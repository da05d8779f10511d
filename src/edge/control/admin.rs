//! The edge's admin port, for balancers and monitoring.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use super::metrics::Metrics;
use crate::edge::{Shared, probe_address};

pub async fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let address = probe_address(address, "--admin-listen")?;
    tracing::info!("the edge's admin port is {address}");
    Ok(TcpListener::bind(address).await?)
}

pub async fn serve(listener: TcpListener, metrics: Metrics) {
    let (shared, mut registry) = (metrics.shared.clone(), Registry::with_prefix("carom_edge"));
    registry.register_collector(Box::new(metrics));
    let routes = crate::protocol::admin_routes(registry).route("/readyz", get(ready)).with_state(shared);
    axum::serve(listener, routes).await.expect("axum retries failed accepts");
}

/// A stale edge stays ready: if losing the writer made it unready, a balancer would drop the whole fleet.
async fn ready(State(shared): State<Arc<Shared>>) -> (StatusCode, &'static str) {
    if shared.draining.load(Ordering::Relaxed) {
        (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
    } else if shared.is_synced() {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "syncing\n")
    }
}
