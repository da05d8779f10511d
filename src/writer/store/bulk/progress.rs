//! Claiming a bulk job, reading its next items, and recording each batch.

use std::time::Duration;

use tokio_postgres::Row;

use super::jobs::{CHUNK_ITEMS, IS_ABANDONED};
use crate::wire::api::BULK_REFUSALS_MAX;
use crate::writer::model::{BatchOutcome, ClaimedJob, KeyId, UploadedRow};
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Connection, StoreError};
use crate::writer::store::rows::column;
use crate::writer::store::transaction::FeedTransaction;

/// A claim only saves work. If two writers do run one job, each batch still counts once, because of `record_batch`.
const CLAIM_END: &str = "now() + interval '3 seconds'";

/// Returns false, and records nothing, if the job has been stopped or another writer has recorded this batch.
async fn record_batch(connection: &mut Connection, job: &ClaimedJob, batch: &BatchOutcome) -> Result<bool, StoreError> {
    let sql = format!(
        "WITH advanced AS (
             UPDATE bulk_jobs SET processed = $3, changed = changed + $4, refused = refused + $5, detail = NULL,
                 state = CASE WHEN $3 < matched THEN state ELSE 'done' END, plan = CASE WHEN $3 < matched THEN plan END,
                 advanced_at = now(), not_before = {CLAIM_END}
             WHERE id = $1 AND processed = $2 AND state = 'running' RETURNING id)
         INSERT INTO bulk_results SELECT id, $2, $6, $7 FROM advanced RETURNING true"
    );
    let (start, end) = (job.processed as i64, job.processed as i64 + batch.processed as i64);
    let (changed, refused) = (batch.changed as i64, batch.refusals.len() as i64);
    let kept = batch.refusals.iter().take(BULK_REFUSALS_MAX.saturating_sub(job.refused as usize));
    let refusals = Vec::from_iter(kept.map(|refusal| serde_json::to_string(refusal).expect("it is plain data")));

    let rows =
        connection.query(&sql, &[&job.id, &start, &end, &changed, &refused, &batch.changed_seqs, &refusals]).await?;
    Ok(!rows.is_empty())
}

/// The readers of files can build a value that the API refuses to parse.
fn uploaded_row(json: &str) -> UploadedRow {
    serde_json::from_str(json).unwrap_or_else(|cause| {
        let line = serde_json::from_str::<serde_json::Value>(json).ok().and_then(|row| row["line"].as_u64());
        UploadedRow { line: line.unwrap_or_default(), link: Err(cause.to_string()), is_below_prefix: false }
    })
}

impl FeedTransaction {
    /// If this returns false, the batch must be rolled back.
    pub async fn record_batch(&mut self, job: &ClaimedJob, batch: &BatchOutcome) -> Result<bool, StoreError> {
        record_batch(&mut self.connection, job, batch).await
    }
}

impl Store {
    /// Claims the job that has waited longest.
    pub async fn claim_job(&self) -> Result<Option<ClaimedJob>, StoreError> {
        let sql = format!(
            "UPDATE bulk_jobs SET not_before = {CLAIM_END} WHERE id = (
                 SELECT id FROM bulk_jobs WHERE state = 'running' AND not_before <= now()
                 ORDER BY not_before LIMIT 1 FOR UPDATE SKIP LOCKED)
             RETURNING *, {IS_ABANDONED} AS is_abandoned"
        );
        let Some(row) = self.jobs.query(&sql, &[]).await?.pop() else { return Ok(None) };
        let Ok(plan) = serde_json::from_str(row.get("plan")) else {
            return self.stop_job(row.get("id"), "this version of Carom cannot read it").await.map(|()| None);
        };
        Ok(Some(ClaimedJob {
            id: row.get("id"),
            key: KeyId(row.get("key_id")),
            plan,
            matched: row.get::<_, i64>("matched") as u64,
            processed: row.get::<_, i64>("processed") as u64,
            refused: row.get::<_, i64>("refused") as u64,
            is_abandoned: row.get("is_abandoned"),
        }))
    }

    /// Lets any writer claim the job after `wait`.
    pub async fn release_job(&self, id: i64, wait: Duration, why: Option<&str>) -> Result<(), StoreError> {
        let sql = "UPDATE bulk_jobs SET not_before = now() + $2 * interval '1 millisecond', detail = $3
                   WHERE id = $1 AND state = 'running'";
        self.jobs.query(sql, &[&id, &(wait.as_millis() as i64), &why]).await.map(drop)
    }

    /// For a batch that needs no transaction of its own.
    pub async fn record_batch(&self, job: &ClaimedJob, batch: &BatchOutcome) -> Result<bool, StoreError> {
        record_batch(&mut self.jobs.get().await?, job, batch).await
    }

    /// Up to `count` of the job's next links. There are none if the job has ended meanwhile.
    pub async fn next_seqs(&self, job: &ClaimedJob, count: usize) -> Result<Vec<i64>, StoreError> {
        Ok(column(&self.next_items("seqs", job, count).await?, |row| row.get(0)))
    }

    pub async fn next_uploaded_rows(&self, job: &ClaimedJob, count: usize) -> Result<Vec<UploadedRow>, StoreError> {
        let rows = self.next_items("uploaded_rows", job, count).await?;
        Ok(column(&rows, |row| uploaded_row(row.get(0))))
    }

    async fn next_items(&self, column: &str, job: &ClaimedJob, count: usize) -> Result<Vec<Row>, StoreError> {
        let sql = format!("SELECT unnest({column}[$3 : $4]) FROM bulk_items WHERE job_id = $1 AND start = $2");
        let skipped = job.processed as i64 % CHUNK_ITEMS;
        let (start, first, last) = (job.processed as i64 - skipped, skipped as i32 + 1, skipped as i32 + count as i32);
        self.jobs.query(&sql, &[&job.id, &start, &first, &last]).await
    }
}
