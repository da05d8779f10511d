//! Joins the API and the console into one router, behind the middleware that they share.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use prometheus_client::registry::Registry;

use super::web::extract::FORM_BYTES_MAX;
use super::web::state::{App, State};
use super::web::{admission, https_only, management_host, observe};
use super::{api, console, report_form};
use crate::http::BODY_BYTES_MAX;
use crate::telemetry::admin_routes;
use crate::wire::Problem;

/// The routes of `--listen`. A layer applies only to the routes that are added before it.
pub fn public(app: Arc<App>) -> Router {
    // A CA asks over plain HTTP, on the host that it is validating. A visitor reports a link on the link's own host.
    let on_every_host = api::challenge_routes()
        .merge(report_form::routes())
        .layer(from_fn_with_state(app.clone(), admission::within_limits))
        .layer(from_fn_with_state(app.clone(), management_host::on_any_host));

    api::routes()
        .merge(console::routes().layer(DefaultBodyLimit::max(FORM_BYTES_MAX)))
        .method_not_allowed_fallback(async || {
            Problem::new(405, "this endpoint does not take that method; see the Allow header")
        })
        .layer(from_fn_with_state(app.clone(), admission::within_limits))
        .layer(from_fn_with_state(app.clone(), https_only::over_https))
        .layer(from_fn_with_state(app.clone(), management_host::on_management_host))
        .merge(on_every_host)
        .merge(api::internal_routes())
        .fallback(async || Problem::new(404, "there is no such endpoint; send a slash inside a code as %2F"))
        .layer(DefaultBodyLimit::max(BODY_BYTES_MAX))
        .layer(from_fn_with_state(app.clone(), observe::observe))
        .with_state(app)
}

/// The routes of `--admin-listen`.
pub fn admin(app: Arc<App>, registry: Registry) -> Router {
    admin_routes(registry).route("/readyz", get(readiness)).with_state(app)
}

async fn readiness(app: State) -> (StatusCode, &'static str) {
    let is_reachable = app.services.maintenance.is_database_reachable().await;
    if app.is_draining.load(Ordering::Relaxed) {
        (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
    } else if is_reachable {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the database cannot be reached\n")
    }
}
