//! The endpoints for keys.

use std::net::SocketAddr;

use axum::Json;
use axum::extract::ConnectInfo;
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;

use crate::wire::Problem;
use crate::wire::api::{Key, Keys, NewKey};
use crate::writer::web::callers::Admin;
use crate::writer::web::extract::{Body, Segment};
use crate::writer::web::state::State;

/// Make a key
#[utoipa::path(post, path = "/api/v1/keys", tag = "keys", operation_id = "create_key", request_body = NewKey,
    responses((status = 201, description = "The key, with its secret, which is never shown again.", body = Key)))]
pub async fn create(
    app: State,
    Admin(caller): Admin,
    Body(new): Body<NewKey>,
) -> Result<(StatusCode, Json<Key>), Problem> {
    Ok((StatusCode::CREATED, Json(app.services.keys.create(caller.actor(), new).await?)))
}

/// List the keys
#[utoipa::path(get, path = "/api/v1/keys", tag = "keys", operation_id = "list_keys",
    responses((status = 200, description = "Every key, without its secret.", body = Keys)))]
pub async fn list(app: State, _: Admin) -> Result<Json<Keys>, Problem> {
    Ok(Json(Keys { keys: app.services.keys.list().await? }))
}

/// Revoke a key, unless it is the only admin key; its owner's links stay
#[utoipa::path(delete, path = "/api/v1/keys/{id}", tag = "keys", operation_id = "revoke_key", params(("id" = i64, Path)),
    responses((status = 204, description = "The key stops working on every writer within a second.")))]
pub async fn revoke(app: State, Admin(caller): Admin, Segment(id): Segment) -> Result<StatusCode, Problem> {
    app.services.keys.revoke(caller.actor(), &id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Checks whether the bearer key is valid. Guesses here are not rate limited, so only the Unix socket serves it.
pub async fn check(app: State, parts: Parts) -> Result<StatusCode, Problem> {
    if parts.extensions.get::<ConnectInfo<SocketAddr>>().is_some() {
        return Err(Problem::new(404, "there is no such endpoint"));
    }
    let key = parts.headers.get(AUTHORIZATION).and_then(|given| given.to_str().ok()?.strip_prefix("Bearer "));
    let holder = app.services.keys.look_up(key.unwrap_or_default()).await?;
    Ok(if holder.is_some() { StatusCode::NO_CONTENT } else { StatusCode::UNAUTHORIZED })
}
