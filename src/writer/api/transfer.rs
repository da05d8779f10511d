//! The endpoints for import and export.

use axum::Json;
use axum::http::header::CONTENT_TYPE;
use axum::response::{AppendHeaders, IntoResponse};

use super::downloads::Binary;
use crate::wire::Problem;
use crate::wire::api::{ExportQuery, ImportLimits, ImportMode, ImportResults, JSON_LINES, NEXT_CURSOR_HEADER};
use crate::writer::web::callers::{Member, Reader};
use crate::writer::web::extract::{Query, RawBody};
use crate::writer::web::state::State;

/// Import a chunk of up to 5,000 JSON Lines
#[utoipa::path(post, path = "/api/v1/import", tag = "transfer", operation_id = "import", params(ImportMode),
    request_body(description = "A `Line` on each line, as in an export. The Content-Type is ignored.",
        content = inline(Binary), content_type = "application/octet-stream"),
    responses((status = 200, description = "The outcome of each line.", body = ImportResults)))]
pub async fn import(
    app: State,
    Member(caller): Member,
    Query(mode): Query<ImportMode>,
    RawBody(body): RawBody,
) -> Result<Json<ImportResults>, Problem> {
    Ok(Json(ImportResults { results: app.services.importer.import(&caller, &body, mode).await? }))
}

/// Read what this key may import
#[utoipa::path(get, path = "/api/v1/import/limits", tag = "transfer", operation_id = "read_import_limits",
    responses((status = 200, description = "The key's domains, and the size of its requests.", body = ImportLimits)))]
pub async fn import_limits(app: State, Member(caller): Member) -> Result<Json<ImportLimits>, Problem> {
    Ok(Json(app.services.importer.limits_of(&caller).await?))
}

/// Export a chunk of JSON Lines: your own links, or for an admin the domains and then everyone's links
#[utoipa::path(get, path = "/api/v1/export", tag = "transfer", operation_id = "export", params(ExportQuery),
    responses((status = 200, description = "A `Line` on each line.", content_type = "application/x-ndjson",
        headers(("Carom-Next-Cursor" = i64, description = "Absent on the last chunk.")))))]
pub async fn export(
    app: State,
    Reader(caller): Reader,
    Query(query): Query<ExportQuery>,
) -> Result<impl IntoResponse, Problem> {
    let (lines, next) = app.services.exporter.export(&caller, query.cursor).await?;
    Ok(([(CONTENT_TYPE, JSON_LINES)], AppendHeaders(next.map(|cursor| (NEXT_CURSOR_HEADER, cursor))), lines))
}
