//! The endpoints for QR codes and for signing in to the console.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};

use crate::wire::Problem;
use crate::wire::api::{LoginLink, QrQuery};
use crate::writer::web::callers::{LinkReader, Reader};
use crate::writer::web::extract::{Query, Segment};
use crate::writer::web::state::State;

/// Draw a link's QR code
#[utoipa::path(get, path = "/api/v1/urls/{code}/qr", tag = "links", operation_id = "draw_qr", params(("code" = String, Path), QrQuery),
    responses((status = 200, description = "An image; SVG unless another is asked for.", content(("image/svg+xml"), ("image/png")))))]
pub async fn qr(
    app: State,
    LinkReader(caller): LinkReader,
    Query(query): Query<QrQuery>,
    Segment(code): Segment,
) -> Result<Response, Problem> {
    let image = app.services.links.qr_code(&caller, &code, &query).await?;
    let disposition = image.disposition("inline");
    Ok(([(CONTENT_TYPE, image.media_type), (CONTENT_DISPOSITION, disposition.as_str())], image.bytes).into_response())
}

/// Make a link that signs in to the console as this key
#[utoipa::path(post, path = "/api/v1/login-links", tag = "keys", operation_id = "create_login_link",
    responses((status = 201, description = "The link.", body = LoginLink)))]
pub async fn login_link(app: State, Reader(caller): Reader) -> Result<(StatusCode, Json<LoginLink>), Problem> {
    Ok((StatusCode::CREATED, Json(app.services.sessions.login_link(caller.key().expect("a reader has a key")).await?)))
}
