//! The endpoints for the review queue.

use axum::Json;

use crate::wire::Problem;
use crate::wire::api::{AbuseCase, AbusePage, AbuseQuery, InDomain, NewDecision, WhichDecision};
use crate::writer::web::callers::Admin;
use crate::writer::web::extract::{Body, Query, Segment};
use crate::writer::web::state::State;

/// List the links that wait for review, each with its score and reasons
#[utoipa::path(get, path = "/api/v1/abuse", tag = "abuse", operation_id = "list_abuse_cases", params(AbuseQuery),
    responses((status = 200, description = "A page of links.", body = AbusePage)))]
pub async fn list(app: State, _: Admin, Query(query): Query<AbuseQuery>) -> Result<Json<AbusePage>, Problem> {
    Ok(Json(app.services.review.list(&query).await?))
}

/// Read any link's score, reports and decisions
#[utoipa::path(get, path = "/api/v1/abuse/{code}", tag = "abuse", operation_id = "read_abuse_case",
    params(("code" = String, Path), InDomain), responses((status = 200, description = "The link's case.", body = AbuseCase)))]
pub async fn read(
    app: State,
    _: Admin,
    Query(query): Query<InDomain>,
    Segment(code): Segment,
) -> Result<Json<AbuseCase>, Problem> {
    Ok(Json(app.services.review.read(query.domain.as_deref(), &code).await?))
}

/// Clear a link, disable it, or block its host or its maker
#[utoipa::path(post, path = "/api/v1/abuse/{code}/decisions", tag = "abuse", operation_id = "decide_abuse_case",
    params(("code" = String, Path), InDomain), request_body = NewDecision,
    responses((status = 200, description = "The link's case. A block stops other links as the blocklist's sweep reaches them.", body = AbuseCase)))]
pub async fn decide(
    app: State,
    Admin(caller): Admin,
    Query(query): Query<InDomain>,
    Segment(code): Segment,
    Body(new): Body<NewDecision>,
) -> Result<Json<AbuseCase>, Problem> {
    Ok(Json(app.services.review.decide(caller.actor(), query.domain.as_deref(), &code, new).await?))
}

/// Undo the latest decision on a link
#[utoipa::path(delete, path = "/api/v1/abuse/{code}/decisions", tag = "abuse", operation_id = "undo_abuse_decision",
    params(("code" = String, Path), WhichDecision), responses((status = 200, description = "The link's case.", body = AbuseCase)))]
pub async fn undo(
    app: State,
    Admin(caller): Admin,
    Query(which): Query<WhichDecision>,
    Segment(code): Segment,
) -> Result<Json<AbuseCase>, Problem> {
    Ok(Json(app.services.review.undo(caller.actor(), &code, &which).await?))
}
