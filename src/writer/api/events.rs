//! The endpoints with which edges ship events, and admins watch them.

use axum::Json;
use axum::http::StatusCode;

use crate::wire::Problem;
use crate::wire::api::{NewTail, Tail, TailPage, TailQuery};
use crate::wire::event_spool::{Receipt, Shipment, SinksRequest, SinksResponse};
use crate::writer::web::callers::{Admin, Edge};
use crate::writer::web::extract::{Body, Query, RawBody, Segment};
use crate::writer::web::state::State;

/// Start to watch events, as `carom events tail` does
#[utoipa::path(post, path = "/api/v1/event-tails", tag = "sinks", operation_id = "start_tail", request_body = NewTail,
    responses((status = 201, description = "The tail. It ends by itself 15 seconds after its last read.", body = Tail)))]
pub async fn start_tail(app: State, _: Admin, Body(new): Body<NewTail>) -> Result<(StatusCode, Json<Tail>), Problem> {
    Ok((StatusCode::CREATED, Json(app.services.tails.start(new).await?)))
}

/// Read a tail's next events
#[utoipa::path(get, path = "/api/v1/event-tails/{id}", tag = "sinks", operation_id = "read_tail", params(("id" = String, Path), TailQuery),
    responses((status = 200, description = "The events after `cursor`. The call does not wait for any.", body = TailPage)))]
pub async fn read_tail(
    app: State,
    _: Admin,
    Segment(id): Segment,
    Query(query): Query<TailQuery>,
) -> Result<Json<TailPage>, Problem> {
    Ok(Json(app.services.tails.read(&id, query.cursor.unwrap_or(0)).await?))
}

/// Stop a tail
#[utoipa::path(delete, path = "/api/v1/event-tails/{id}", tag = "sinks", operation_id = "stop_tail", params(("id" = String, Path)),
    responses((status = 204, description = "The tail has ended.")))]
pub async fn stop_tail(app: State, _: Admin, Segment(id): Segment) -> Result<StatusCode, Problem> {
    app.services.tails.stop(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn update_edge(
    app: State,
    _: Edge,
    Body(request): Body<SinksRequest>,
) -> Result<Json<SinksResponse>, Problem> {
    Ok(Json(app.services.subscribers.update_edge(request).await?))
}

pub async fn relay(
    app: State,
    _: Edge,
    Query(shipment): Query<Shipment>,
    RawBody(batches): RawBody,
) -> Result<Json<Receipt>, Problem> {
    Ok(Json(app.services.relay.relay(shipment, &batches).await?))
}
