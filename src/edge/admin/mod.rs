//! The edge's admin port, for balancers and monitoring.

mod listener;
mod metrics;

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use crate::edge::certificates::CertificateStatus;
use crate::edge::events::Sinks;
use crate::edge::shared::{RunState, Shared};
use listener::OptionalProxyListener;
pub use metrics::Metrics;

type Readiness = (Arc<Shared>, Arc<CertificateStatus>, Arc<Sinks>);

pub async fn serve(listener: TcpListener, metrics: Metrics) {
    let state = (metrics.shared.clone(), metrics.certificates.clone(), metrics.sinks.clone());
    let mut registry = Registry::with_prefix("carom_edge");
    registry.register_collector(Box::new(metrics));
    let routes = crate::telemetry::admin_routes(registry).route("/readyz", get(ready)).with_state(state);
    axum::serve(OptionalProxyListener(listener), routes).await.expect("axum retries failed accepts");
}

/// A stale edge stays ready: if losing the writer made it unready, a balancer would drop the whole fleet.
async fn ready(State((shared, certificates, sinks)): State<Readiness>) -> (StatusCode, &'static str) {
    if matches!(shared.run_state(), RunState::Unready | RunState::Draining) {
        (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
    } else if shared.is_synced() && !certificates.is_syncing() && !sinks.is_syncing() {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "syncing\n")
    }
}
