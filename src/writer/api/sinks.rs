//! The endpoints for sinks.

use axum::Json;
use axum::http::StatusCode;

use crate::wire::Problem;
use crate::wire::api::{NewSink, Sink, SinkChange, SinkTest, Sinks};
use crate::writer::web::callers::Admin;
use crate::writer::web::extract::{Body, Segment};
use crate::writer::web::state::State;

/// Add a webhook, a Kafka topic or a ClickHouse table that gets events
#[utoipa::path(post, path = "/api/v1/sinks", tag = "sinks", operation_id = "add_sink", request_body = NewSink,
    responses((status = 201, description = "The sink. A webhook's `secret` is not shown again.", body = Sink)))]
pub async fn add(
    app: State,
    Admin(caller): Admin,
    Body(new): Body<NewSink>,
) -> Result<(StatusCode, Json<Sink>), Problem> {
    Ok((StatusCode::CREATED, Json(app.services.sinks.add(caller.actor(), new, rand::random()).await?)))
}

/// List the sinks
#[utoipa::path(get, path = "/api/v1/sinks", tag = "sinks", operation_id = "list_sinks",
    responses((status = 200, description = "Every sink, with its lag, last error and drops.", body = Sinks)))]
pub async fn list(app: State, _: Admin) -> Result<Json<Sinks>, Problem> {
    Ok(Json(app.services.sinks.list().await?))
}

/// Read a sink
#[utoipa::path(get, path = "/api/v1/sinks/{name}", tag = "sinks", operation_id = "read_sink", params(("name" = String, Path)),
    responses((status = 200, description = "The sink, with its lag, last error and drops.", body = Sink)))]
pub async fn read(app: State, _: Admin, Segment(name): Segment) -> Result<Json<Sink>, Problem> {
    Ok(Json(app.services.sinks.read(&name).await?))
}

/// Change a sink's URL or credentials; the events that wait for it are kept
#[utoipa::path(patch, path = "/api/v1/sinks/{name}", tag = "sinks", operation_id = "change_sink", params(("name" = String, Path)),
    request_body = SinkChange, responses((status = 200, description = "The sink as it is now.", body = Sink)))]
pub async fn change(
    app: State,
    Admin(caller): Admin,
    Segment(name): Segment,
    Body(change): Body<SinkChange>,
) -> Result<Json<Sink>, Problem> {
    Ok(Json(app.services.sinks.change(caller.actor(), &name, change, rand::random()).await?))
}

/// Remove a sink, and discard the events that wait for it
#[utoipa::path(delete, path = "/api/v1/sinks/{name}", tag = "sinks", operation_id = "remove_sink", params(("name" = String, Path)),
    responses((status = 204, description = "The sink is removed.")))]
pub async fn remove(app: State, Admin(caller): Admin, Segment(name): Segment) -> Result<StatusCode, Problem> {
    app.services.sinks.remove(caller.actor(), &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Send a sink one event of the type `sink.test`
#[utoipa::path(post, path = "/api/v1/sinks/{name}/test", tag = "sinks", operation_id = "test_sink", params(("name" = String, Path)),
    responses((status = 200, description = "Whether the sink took the event, and if not, why.", body = SinkTest)))]
pub async fn test(app: State, _: Admin, Segment(name): Segment) -> Result<Json<SinkTest>, Problem> {
    Ok(Json(app.services.sinks.test(&name).await?))
}
