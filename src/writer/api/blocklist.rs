//! The endpoints for the blocklist.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use crate::wire::Problem;
use crate::wire::api::{Block, BlockReach, Blocklist, NewBlock, WhichBlock};
use crate::writer::web::callers::Admin;
use crate::writer::web::extract::{Body, Query};
use crate::writer::web::state::State;

/// Block a host or a URL, and every link that leads there
#[utoipa::path(post, path = "/api/v1/blocklist", tag = "blocklist", operation_id = "block", request_body = NewBlock,
    responses((status = 201, description = "The entry.", body = Block),
        (status = 200, description = "With `dry_run`: what the entry would block.", body = BlockReach)))]
pub async fn add(app: State, Admin(caller): Admin, Body(new): Body<NewBlock>) -> Result<Response, Problem> {
    if new.dry_run {
        return Ok(Json(app.services.blocklist.reach(&new).await?).into_response());
    }
    Ok((StatusCode::CREATED, Json(app.services.blocklist.add(caller.actor(), new).await?)).into_response())
}

/// List the entries made by hand, Safe Browsing's hits, and the threat feeds
#[utoipa::path(get, path = "/api/v1/blocklist", tag = "blocklist", operation_id = "list_blocklist",
    responses((status = 200, description = "The blocklist.", body = Blocklist)))]
pub async fn list(app: State, _: Admin) -> Result<Json<Blocklist>, Problem> {
    Ok(Json(app.services.blocklist.list().await?))
}

/// Take an entry off the blocklist
#[utoipa::path(delete, path = "/api/v1/blocklist", tag = "blocklist", operation_id = "unblock", params(WhichBlock),
    responses((status = 204, description = "The entry is removed. Links that nothing else blocks will work again.")))]
pub async fn remove(app: State, Admin(caller): Admin, Query(which): Query<WhichBlock>) -> Result<StatusCode, Problem> {
    app.services.blocklist.remove(caller.actor(), &which.entry).await?;
    Ok(StatusCode::NO_CONTENT)
}
