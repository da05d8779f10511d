//! Managing keys.

use axum::Json;
use axum::http::StatusCode;

use super::State;
use super::caller::Admin;
use super::extract::Body;
use crate::protocol::Problem;
use crate::protocol::api::{CreatedKey, NewKey};
use crate::writer::keys;

pub async fn create(
    writer: State,
    _: Admin,
    Body(new): Body<NewKey>,
) -> Result<(StatusCode, Json<CreatedKey>), Problem> {
    Ok((StatusCode::CREATED, Json(keys::create(&writer.store, new).await?)))
}
