//! Responses that are files. Client generators know few media types, so each file is also offered as plain bytes.

use axum::extract::Request;
use axum::http::HeaderValue;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::middleware::Next;
use axum::response::Response;
use utoipa::openapi::schema::{KnownFormat, ObjectBuilder, Schema, SchemaFormat, Type};
use utoipa::openapi::{self, Content, RefOr};
use utoipa::{PartialSchema, ToSchema};

use crate::wire::api::JSON_LINES;

const BYTES: &str = "application/octet-stream";

/// The schema of a body that is a file.
pub struct Binary;

impl PartialSchema for Binary {
    fn schema() -> RefOr<Schema> {
        ObjectBuilder::new()
            .schema_type(Type::String)
            .format(Some(SchemaFormat::KnownFormat(KnownFormat::Binary)))
            .into()
    }
}

impl ToSchema for Binary {}

/// Gives a file's media types their schema, and adds the one that `as_accepted` serves. Other responses stay as they are.
pub fn describe(response: &mut openapi::Response) {
    let mut kinds = Vec::from_iter(response.content.keys().cloned());
    if kinds.iter().any(|kind| kind.starts_with("image/") || kind == JSON_LINES) {
        kinds.push(BYTES.into());
        for kind in kinds {
            response.content.insert(kind, Content::new(Some(Binary::schema())).into());
        }
    }
}

/// Labels a file as plain bytes, for a client that accepts nothing else.
pub async fn as_accepted(request: Request, next: Next) -> Response {
    let wants_bytes = request.headers().get(ACCEPT).is_some_and(|accepted| accepted == BYTES);
    let mut response = next.run(request).await;
    if wants_bytes && response.status().is_success() {
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(BYTES));
    }
    response
}
