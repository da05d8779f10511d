//! The middleware that finds a request's origin, and serves the API and the console only on `--management-host`.

use std::net::SocketAddr;

use axum::extract::{ConnectInfo, Request};
use axum::http::header::HOST;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::Response;

use super::authenticate::peer;
use super::state::{App, State};
use crate::http::client_address;
use crate::wire::api::Role;
use crate::wire::{CLIENT_HEADER, EDGE_KEY_HEADER, HOST_HEADER, Problem};
use crate::writer::service::auth::RequestOrigin;

fn header<'a>(parts: &'a Parts, name: &str) -> Option<&'a str> {
    parts.headers.get(name)?.to_str().ok()
}

/// Adds the request's `RequestOrigin` to it, and answers 404 on any host that `--management-host` does not allow.
pub async fn on_management_host(app: State, request: Request, next: Next) -> Result<Response, Problem> {
    let (mut parts, body) = request.into_parts();
    if !add_origin(&app, &mut parts).await? {
        return Err(Problem::new(404, "the API does not answer on this host"));
    }
    Ok(next.run(Request::from_parts(parts, body)).await)
}

/// Only adds the request's `RequestOrigin` to it.
pub async fn on_any_host(app: State, request: Request, next: Next) -> Result<Response, Problem> {
    let (mut parts, body) = request.into_parts();
    add_origin(&app, &mut parts).await?;
    Ok(next.run(Request::from_parts(parts, body)).await)
}

/// Returns whether `--management-host` allows the request.
async fn add_origin(app: &App, parts: &mut Parts) -> Result<bool, Problem> {
    let via_edge = match header(parts, EDGE_KEY_HEADER) {
        Some(key) => {
            app.authenticator.look_up(key, peer(parts)).await?.is_some_and(|holder| holder.grant.role == Role::Edge)
        }
        None => false,
    };
    let (address, host) =
        match header(parts, CLIENT_HEADER).and_then(|address| address.parse().ok()).filter(|_| via_edge) {
            Some(address) => (address, header(parts, HOST_HEADER)),
            None => {
                let hops = parts.headers.get_all("x-forwarded-for").iter().map(|hops| hops.as_bytes());
                (client_address(peer(parts), hops, &app.config.trusted_proxy), header(parts, HOST.as_str()))
            }
        };

    // Only commands on this machine come straight to the Unix socket.
    let is_local = !via_edge && parts.extensions.get::<ConnectInfo<SocketAddr>>().is_none();
    let is_allowed = is_local || app.config.management_host.allows(host.unwrap_or_default().as_bytes());

    let origin = RequestOrigin { address, request_host: host.and_then(|host| format!("http://{host}").parse().ok()) };
    parts.extensions.insert(origin);
    Ok(is_allowed)
}
