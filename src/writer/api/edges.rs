//! The endpoints that edges use.

use axum::http::StatusCode;

use super::State;
use super::caller::Edge;
use super::extract::{Body, RawBody};
use crate::clicks::Batch;
use crate::link::time::Time;
use crate::protocol::Problem;
use crate::protocol::feed::{DIVERGED_STATUS, FeedRequest};
use crate::writer::store::BATCH_AGE_MAX_DAYS;

pub async fn feed(writer: State, _: Edge, Body(request): Body<FeedRequest>) -> Result<Vec<u8>, Problem> {
    let diverged = "the database is not the one that this edge's table came from, or has been restored from a backup; \
                    the edge may hold the only copy of some links, so it keeps serving them and applies nothing";
    writer.store.feed_page(request.cursor).await?.ok_or_else(|| Problem::new(DIVERGED_STATUS, diverged))
}

/// A 422 tells the edge to drop the batch; any other failure, to send it again.
pub async fn clicks(writer: State, _: Edge, RawBody(bytes): RawBody) -> Result<StatusCode, Problem> {
    let batch =
        Batch::parse(bytes.into()).ok_or_else(|| Problem::new(400, "the batch is damaged, or from a newer Carom"))?;
    let oldest_ms = Time::now().unix_ms() - i64::from(BATCH_AGE_MAX_DAYS) * 86_400_000;
    let Some(sealed_at) = Time::from_unix_ms(batch.sealed_at_ms()).ok().filter(|time| time.unix_ms() > oldest_ms)
    else {
        return Err(Problem::new(
            422,
            format!("the batch is more than {BATCH_AGE_MAX_DAYS} days old, so it might have been counted already"),
        ));
    };
    writer.store.add_clicks(&batch, sealed_at).await?;
    Ok(StatusCode::NO_CONTENT)
}
