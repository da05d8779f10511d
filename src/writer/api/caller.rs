//! Who is calling. A handler names the role that it needs by taking one of these.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;

use crate::protocol::Problem;
use crate::protocol::api::Role;
use crate::writer::Writer;
use crate::writer::store::KeyHolder;

pub struct Admin(pub KeyHolder);
pub struct Edge;

async fn holder(parts: &Parts, writer: &Writer, role: Role) -> Result<KeyHolder, Problem> {
    let field = parts.headers.get(AUTHORIZATION).and_then(|field| field.to_str().ok());
    let Some((_, key)) =
        field.and_then(|field| field.split_once(' ')).filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
    else {
        return Err(Problem::new(401, "this call needs a key; send `Authorization: Bearer KEY`"));
    };
    match writer.keys.holder_of(key.trim()).await? {
        None => Err(Problem::new(401, "the key is unknown or has been revoked")),
        Some(holder) if holder.role == role => Ok(holder),
        Some(holder) => Err(Problem::new(
            403,
            format!(
                "this call needs a key with the {} role, and this one has the {} role",
                role.as_str(),
                holder.role.as_str()
            ),
        )),
    }
}

impl FromRequestParts<Arc<Writer>> for Admin {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, writer: &Arc<Writer>) -> Result<Self, Problem> {
        holder(parts, writer, Role::Admin).await.map(Self)
    }
}

impl FromRequestParts<Arc<Writer>> for Edge {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, writer: &Arc<Writer>) -> Result<Self, Problem> {
        holder(parts, writer, Role::Edge).await.map(|_| Self)
    }
}
