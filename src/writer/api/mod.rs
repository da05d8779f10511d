//! The writer's HTTP endpoints. The OpenAPI document is generated from these handlers.

mod abuse;
mod audit;
mod blocklist;
mod bulk;
mod cdn;
mod certificates;
mod domains;
mod downloads;
mod edges;
mod events;
mod keys;
mod links;
mod openapi;
mod recovery;
mod sharing;
mod sinks;
mod stats;
mod transfer;
mod yourls;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::from_fn;
use axum::routing::{get, post};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouterExt};
use utoipa_axum::routes;

use crate::wire::event_spool::{EVENTS_PATH, SINKS_PATH};
use crate::wire::fetch::CLICKED_PATH;
use crate::wire::visit::VISIT_PATH;
use crate::wire::{ALIVE_PATH, CHALLENGE_PATH, CLICKS_PATH, FEED_PATH, KEY_CHECK_PATH, TLS_PATH};
use crate::writer::web::extract::FORM_BYTES_MAX;
use crate::writer::web::state::App;

/// The public API.
pub fn routes() -> Router<Arc<App>> {
    let (api, document) = OpenApiRouter::with_openapi(openapi::base_document())
        .routes(routes!(links::create, links::list))
        .routes(routes!(links::read, links::edit, links::delete))
        .routes(routes!(links::restore))
        .routes(routes!(stats::link))
        .routes(routes!(stats::overview))
        .routes(routes!(sharing::qr).layer(from_fn(downloads::as_accepted)))
        .routes(routes!(sharing::login_link))
        .routes(routes!(links::route))
        .routes(routes!(links::bulk))
        .routes(routes!(bulk::edit))
        .routes(routes!(bulk::delete))
        .routes(routes!(bulk::restore))
        .routes(routes!(bulk::list))
        .routes(routes!(bulk::read))
        .routes(routes!(bulk::stop))
        .routes(routes!(keys::create, keys::list))
        .routes(routes!(keys::revoke))
        .routes(routes!(audit::list))
        .routes(routes!(domains::add, domains::list))
        .routes(routes!(domains::read, domains::change, domains::remove))
        .routes(routes!(certificates::list))
        .routes(routes!(certificates::read))
        .routes(routes!(certificates::renew))
        .routes(routes!(blocklist::add, blocklist::list, blocklist::remove))
        .routes(routes!(abuse::list))
        .routes(routes!(abuse::read))
        .routes(routes!(abuse::decide, abuse::undo))
        .routes(routes!(cdn::set, cdn::read, cdn::remove))
        .routes(routes!(cdn::count_hits))
        .routes(routes!(sinks::add, sinks::list))
        .routes(routes!(sinks::read, sinks::change, sinks::remove))
        .routes(routes!(sinks::test))
        .routes(routes!(events::start_tail))
        .routes(routes!(events::read_tail, events::stop_tail))
        .routes(routes!(edges::list))
        .routes(routes!(edges::dismiss))
        .routes(routes!(recovery::recover))
        .routes(routes!(transfer::import))
        .routes(routes!(transfer::import_limits))
        .routes(routes!(transfer::export).layer(from_fn(downloads::as_accepted)))
        .split_for_parts();

    let form_limit = DefaultBodyLimit::max(FORM_BYTES_MAX);
    api.route("/api/v1/openapi.json", get(([(CONTENT_TYPE, "application/json")], openapi::finish(document))))
        .route("/yourls-api.php", get(yourls::handle).post(yourls::handle).layer(form_limit))
}

/// The endpoint at which a CA validates a host.
pub fn challenge_routes() -> Router<Arc<App>> {
    Router::new().route(&format!("{CHALLENGE_PATH}{{token}}"), get(certificates::challenge))
}

/// The endpoints that only edges and Carom's own commands use. They answer on any host, without admission control.
pub fn internal_routes() -> Router<Arc<App>> {
    Router::new()
        .route(ALIVE_PATH, get(StatusCode::NO_CONTENT))
        .route(KEY_CHECK_PATH, get(keys::check))
        .route(FEED_PATH, post(edges::feed))
        .route(CLICKED_PATH, post(edges::clicked))
        .route(VISIT_PATH, post(edges::visit))
        .route(CLICKS_PATH, post(edges::clicks))
        .route(SINKS_PATH, post(events::update_edge))
        .route(EVENTS_PATH, post(events::relay))
        .route(TLS_PATH, post(certificates::update_edge))
}
