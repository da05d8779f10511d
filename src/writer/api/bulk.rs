//! The endpoints for changing many links at once.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::{IntoResponse, Response};
use tokio::time::Instant;
use utoipa::IntoResponses;

use crate::wire::Problem;
use crate::wire::api::{BulkEdit, BulkJob, BulkJobs, BulkSelection, BulkState, BulkWait};
use crate::writer::error::ServiceError;
use crate::writer::web::callers::{Member, Reader};
use crate::writer::web::extract::{Body, Query, Segment};
use crate::writer::web::state::State;

/// An edge gives a request 20 s, of which it may spend 5 s in its caller's queue.
const WAIT_SECONDS_MAX: u64 = 14;

#[derive(IntoResponses)]
#[expect(dead_code, reason = "it only describes the responses")]
enum JobResponses {
    /// The job has ended, or this was a dry run.
    #[response(status = 200)]
    Ended(BulkJob),
    /// The job is still running.
    #[response(status = 202, headers(("Location" = String, description = "Where to read its progress.")))]
    Running(BulkJob),
}

async fn respond(
    app: &State,
    BulkWait { wait }: BulkWait,
    start: impl Future<Output = Result<BulkJob, ServiceError>>,
) -> Result<Response, Problem> {
    let deadline = Instant::now() + Duration::from_secs(wait.unwrap_or(u64::MAX).min(WAIT_SECONDS_MAX));
    let job = app.services.bulk.wait(start.await?, deadline).await;
    Ok(match job.id.filter(|_| job.state == BulkState::Running) {
        Some(id) => (StatusCode::ACCEPTED, [(LOCATION, format!("/api/v1/bulk/jobs/{id}"))], Json(job)).into_response(),
        None => Json(job).into_response(),
    })
}

/// Edit the links that pass a filter
#[utoipa::path(post, path = "/api/v1/bulk/edit", tag = "bulk", operation_id = "edit_links", params(BulkWait),
    request_body = BulkEdit, responses(JobResponses))]
pub async fn edit(
    app: State,
    Member(caller): Member,
    Query(wait): Query<BulkWait>,
    Body(request): Body<BulkEdit>,
) -> Result<Response, Problem> {
    respond(&app, wait, app.services.bulk.edit(&caller, request)).await
}

/// Delete the links that pass a filter
#[utoipa::path(post, path = "/api/v1/bulk/delete", tag = "bulk", operation_id = "delete_links", params(BulkWait),
    request_body = BulkSelection, responses(JobResponses))]
pub async fn delete(
    app: State,
    Member(caller): Member,
    Query(wait): Query<BulkWait>,
    Body(request): Body<BulkSelection>,
) -> Result<Response, Problem> {
    respond(&app, wait, app.services.bulk.delete(&caller, request)).await
}

/// Restore the deleted links that pass a filter
#[utoipa::path(post, path = "/api/v1/bulk/restore", tag = "bulk", operation_id = "restore_links", params(BulkWait),
    request_body = BulkSelection, responses(JobResponses))]
pub async fn restore(
    app: State,
    Member(caller): Member,
    Query(wait): Query<BulkWait>,
    Body(request): Body<BulkSelection>,
) -> Result<Response, Problem> {
    respond(&app, wait, app.services.bulk.restore(&caller, request)).await
}

/// List the caller's bulk jobs
#[utoipa::path(get, path = "/api/v1/bulk/jobs", tag = "bulk", operation_id = "list_bulk_jobs",
    responses((status = 200, description = "The newest 100 jobs of the last 30 days.", body = BulkJobs)))]
pub async fn list(app: State, Reader(caller): Reader) -> Result<Json<BulkJobs>, Problem> {
    Ok(Json(BulkJobs { jobs: app.services.bulk.list(&caller).await? }))
}

/// Read a bulk job's progress
#[utoipa::path(get, path = "/api/v1/bulk/jobs/{id}", tag = "bulk", operation_id = "read_bulk_job", params(("id" = i64, Path)),
    responses((status = 200, description = "The job.", body = BulkJob)))]
pub async fn read(app: State, Reader(caller): Reader, Segment(id): Segment) -> Result<Json<BulkJob>, Problem> {
    Ok(Json(app.services.bulk.read(&caller, &id).await?))
}

/// Stop a bulk job
#[utoipa::path(post, path = "/api/v1/bulk/jobs/{id}/stop", tag = "bulk", operation_id = "stop_bulk_job", params(("id" = i64, Path)),
    responses((status = 200, description = "The job. The links that it has changed stay changed.", body = BulkJob)))]
pub async fn stop(app: State, Member(caller): Member, Segment(id): Segment) -> Result<Json<BulkJob>, Problem> {
    Ok(Json(app.services.bulk.stop(&caller, &id).await?))
}
