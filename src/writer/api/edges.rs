//! The endpoints that edges use, and those with which admins look after them.

use axum::Json;
use axum::http::StatusCode;

use super::State;
use super::callers::{Admin, Edge};
use super::extract::{Body, RawBody, Segment};
use crate::clicks::{Batch, Kind};
use crate::link::time::{DAY_MS, Time};
use crate::protocol::Problem;
use crate::protocol::api::Edges;
use crate::protocol::feed::FeedRequest;
use crate::writer::store::BATCH_AGE_MAX_DAYS;

/// List the edges, each with its lag
#[utoipa::path(get, path = "/api/v1/edges", tag = "edges", operation_id = "list_edges",
    responses((status = 200, description = "The edges heard from in the last day.", body = Edges)))]
pub async fn list(writer: State, _: Admin) -> Result<Json<Edges>, Problem> {
    Ok(Json(Edges { edges: writer.store.edges().await? }))
}

/// Let an edge that is ahead or foreign give up its table and sync afresh
#[utoipa::path(post, path = "/api/v1/edges/{id}/dismiss", tag = "edges", operation_id = "dismiss_edge", params(("id" = String, Path)),
    responses((status = 204, description = "Links that only that edge has will be lost.")))]
pub async fn dismiss(writer: State, _: Admin, Segment(id): Segment) -> Result<StatusCode, Problem> {
    if id.contains('\0') || !writer.store.dismiss_edge(&id).await? {
        return Err(Problem::new(404, format!("no edge with the id {id:.40?} is ahead or foreign")));
    }
    writer.site.refresh().await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn feed(writer: State, _: Edge, Body(request): Body<FeedRequest>) -> Result<Vec<u8>, Problem> {
    writer.0.feed(request).await
}

/// A 422 tells the edge to drop the batch; any other failure, to send it again.
pub async fn clicks(writer: State, _: Edge, RawBody(bytes): RawBody) -> Result<StatusCode, Problem> {
    let batch =
        Batch::parse(bytes.into()).ok_or_else(|| Problem::new(400, "the batch is damaged, or from a newer Carom"))?;
    let oldest_ms = Time::now().unix_ms() - i64::from(BATCH_AGE_MAX_DAYS) * DAY_MS;
    let Some(sealed_at) = Time::from_unix_ms(batch.sealed_at_ms()).ok().filter(|time| time.unix_ms() > oldest_ms)
    else {
        return Err(Problem::new(
            422,
            format!("the batch is more than {BATCH_AGE_MAX_DAYS} days old, so it might have been counted already"),
        ));
    };
    writer.store.add_clicks(&batch, sealed_at).await?;
    if batch.kind() == Kind::Totals {
        writer.metrics.clicks.inc_by(batch.clicks());
    }
    if let Some(service) = &writer.safe_browsing {
        service.note_clicks(&batch);
    }
    Ok(StatusCode::NO_CONTENT)
}
