//! The endpoint for the audit log.

use axum::Json;

use crate::wire::Problem;
use crate::wire::api::{AuditPage, AuditQuery};
use crate::writer::web::callers::Reader;
use crate::writer::web::extract::Query;
use crate::writer::web::state::State;

/// List who changed what and when; only an admin sees more than the changes to their own links
#[utoipa::path(get, path = "/api/v1/audit", tag = "audit", operation_id = "list_audit_entries", params(AuditQuery),
    responses((status = 200, description = "A page of entries.", body = AuditPage)))]
pub async fn list(
    app: State,
    Reader(caller): Reader,
    Query(query): Query<AuditQuery>,
) -> Result<Json<AuditPage>, Problem> {
    Ok(Json(app.services.audit.list(&caller, query).await?))
}
