//! The endpoints for CDNs.

use axum::Json;
use axum::http::StatusCode;

use crate::wire::Problem;
use crate::wire::api::{CdnHits, CountedHits, NewZone, Zone};
use crate::writer::web::callers::Admin;
use crate::writer::web::extract::{Body, Segment};
use crate::writer::web::state::State;

/// Say where a domain's links are purged when they change
#[utoipa::path(put, path = "/api/v1/domains/{host}/cdn", tag = "cdn", operation_id = "set_zone", params(("host" = String, Path, example = "default")),
    request_body = NewZone, responses((status = 200, description = "The zone, without its token.", body = Zone)))]
pub async fn set(
    app: State,
    Admin(caller): Admin,
    Segment(host): Segment,
    Body(new): Body<NewZone>,
) -> Result<Json<Zone>, Problem> {
    Ok(Json(app.services.cdn.set_zone(caller.actor(), &host, &new).await?))
}

/// Read a domain's zone, and how its purges are doing
#[utoipa::path(get, path = "/api/v1/domains/{host}/cdn", tag = "cdn", operation_id = "read_zone", params(("host" = String, Path, example = "default")),
    responses((status = 200, description = "The zone, without its token.", body = Zone)))]
pub async fn read(app: State, _: Admin, Segment(host): Segment) -> Result<Json<Zone>, Problem> {
    Ok(Json(app.services.cdn.zone(&host).await?))
}

/// Stop purging a domain
#[utoipa::path(delete, path = "/api/v1/domains/{host}/cdn", tag = "cdn", operation_id = "remove_zone", params(("host" = String, Path, example = "default")),
    responses((status = 204, description = "The zone's token and its waiting purges are deleted.")))]
pub async fn remove(app: State, Admin(caller): Admin, Segment(host): Segment) -> Result<StatusCode, Problem> {
    app.services.cdn.remove_zone(caller.actor(), &host).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Count cache hits from a CDN's log, as `carom import-logs` does
#[utoipa::path(post, path = "/api/v1/cdn-hits", tag = "cdn", operation_id = "count_hits", request_body = CdnHits,
    responses((status = 200, description = "How many hits were counted now, were counted before, or were on unknown codes.", body = CountedHits)))]
pub async fn count_hits(app: State, _: Admin, Body(log): Body<CdnHits>) -> Result<Json<CountedHits>, Problem> {
    Ok(Json(app.services.clicks.add_cdn_hits(&log).await?))
}
