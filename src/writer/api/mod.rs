//! The writer's HTTP endpoints.

mod caller;
mod edges;
mod extract;
mod keys;
mod links;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};

use super::Writer;
use crate::http::BODY_BYTES_MAX;
use crate::protocol::{CLICKS_PATH, FEED_PATH, Problem};

type State = axum::extract::State<Arc<Writer>>;

pub fn routes(writer: Arc<Writer>) -> Router {
    Router::new()
        .route("/api/v1/urls", post(links::create))
        .route("/api/v1/urls/{code}", get(links::read))
        .route("/api/v1/urls/{code}/stats", get(links::stats))
        .route("/api/v1/bulk", post(links::bulk))
        .route("/api/v1/keys", post(keys::create))
        .route(FEED_PATH, post(edges::feed))
        .route(CLICKS_PATH, post(edges::clicks))
        .fallback(async || Problem::new(404, "there is no such endpoint; send a slash inside a code as %2F"))
        .method_not_allowed_fallback(async || {
            Problem::new(405, "this endpoint does not take that method; see the Allow header")
        })
        .layer(DefaultBodyLimit::max(BODY_BYTES_MAX))
        .layer(axum::middleware::map_response(keep_private))
        .with_state(writer)
}

async fn keep_private(mut response: Response) -> Response {
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).expect("a problem has a status");
        let mut response = (status, [(CONTENT_TYPE, "application/problem+json")], axum::Json(&self)).into_response();
        match self.status {
            401 => response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
            503 => response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1")),
            _ => None,
        };
        response
    }
}
