//! The endpoints that edges use, and those with which admins look after them.

use axum::Json;
use axum::http::StatusCode;

use crate::wire::Problem;
use crate::wire::api::Edges;
use crate::wire::clicks::{COUNTED_BEFORE, Delivery};
use crate::wire::feed::FeedRequest;
use crate::wire::fetch::{ClickedPage, ClickedRequest};
use crate::wire::visit::{VisitAnswer, VisitRequest};
use crate::writer::web::callers::{Admin, Edge};
use crate::writer::web::extract::{Body, Query, RawBody, Segment};
use crate::writer::web::state::State;

/// List the edges, each with its lag
#[utoipa::path(get, path = "/api/v1/edges", tag = "edges", operation_id = "list_edges",
    responses((status = 200, description = "The edges heard from in the last day.", body = Edges)))]
pub async fn list(app: State, _: Admin) -> Result<Json<Edges>, Problem> {
    Ok(Json(Edges { edges: app.services.replication.edges().await? }))
}

/// Let an edge that is ahead or foreign give up its table and sync afresh
#[utoipa::path(post, path = "/api/v1/edges/{id}/dismiss", tag = "edges", operation_id = "dismiss_edge", params(("id" = String, Path)),
    responses((status = 204, description = "Links that only that edge has will be lost.")))]
pub async fn dismiss(app: State, _: Admin, Segment(id): Segment) -> Result<StatusCode, Problem> {
    app.services.replication.dismiss_edge(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn feed(app: State, _: Edge, Body(request): Body<FeedRequest>) -> Result<Vec<u8>, Problem> {
    Ok(app.services.replication.feed(request).await?)
}

pub async fn clicked(app: State, _: Edge, Body(request): Body<ClickedRequest>) -> Result<Json<ClickedPage>, Problem> {
    Ok(Json(app.services.replication.clicked_page(&request).await?))
}

pub async fn visit(app: State, _: Edge, Body(request): Body<VisitRequest>) -> Result<Json<VisitAnswer>, Problem> {
    Ok(Json(app.services.visits.decide(request).await?))
}

/// The edge sends a batch again after any failure.
pub async fn clicks(
    app: State,
    _: Edge,
    Query(delivery): Query<Delivery>,
    RawBody(bytes): RawBody,
) -> Result<&'static str, Problem> {
    let is_new = app.services.clicks.add_batch(bytes.into(), &delivery).await?;
    Ok(if is_new { "" } else { COUNTED_BEFORE })
}
