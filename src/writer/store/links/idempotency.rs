//! The stored responses to requests that had an `Idempotency-Key` header. Their table is named `answers`.

use std::collections::HashSet;

use jiff::Timestamp;

use crate::writer::store::pools::Store;
use crate::writer::store::postgres::StoreError;
use crate::writer::store::rows::column;
use crate::writer::store::transaction::{FeedTransaction, READ_SETTINGS};

/// How long a retry can get the stored response.
pub const IDEMPOTENCY_TTL_HOURS: i32 = 24;
const IS_CURRENT: &str = "created_at > now() - make_interval(hours => $2)";
const HAS_STANDBY: &str = "current_setting('synchronous_standby_names') <> ''";

/// A response to store.
pub struct IdempotencyRecord<'a> {
    pub id: &'a [u8],
    pub request_sha256: &'a [u8],
    pub results: String,
}

/// A stored response without its results, which can be megabytes.
pub struct IdempotencySummary {
    pub request_sha256: Vec<u8>,
    pub results_bytes: usize,
    /// False if the response's commit may not have reached a synchronous standby. Such a commit still becomes visible
    /// if its wait for the standby is cancelled, or if Postgres restarts.
    pub is_durable: bool,
    /// Distinguishes this response from a later one with the same key.
    created_at: Timestamp,
}

impl Store {
    pub async fn idempotency_summary(&self, id: &[u8]) -> Result<Option<IdempotencySummary>, StoreError> {
        let sql = format!(
            "SELECT request_sha256, octet_length(results), created_at, is_replicated, {HAS_STANDBY}
             FROM answers WHERE id = $1 AND {IS_CURRENT}"
        );
        let mut connection = self.requests.get().await?;
        let Some(row) = connection.query(&sql, &[&id, &IDEMPOTENCY_TTL_HOURS]).await?.pop() else { return Ok(None) };

        // On Citus that row came from one worker. Another may not have committed the response's links yet, and the
        // coordinator has a standby setting of its own.
        let coordinator =
            connection.script(&format!("{READ_SETTINGS} SELECT {HAS_STANDBY}, await_finished_head()")).await?;
        let has_standby = row.get(4) || coordinator.is_some_and(|row| row.get(0) == Some("t"));
        Ok(Some(IdempotencySummary {
            request_sha256: row.get(0),
            results_bytes: row.get::<_, i32>(1) as usize,
            created_at: row.get(2),
            is_durable: row.get(3) || !has_standby,
        }))
    }

    /// `None` if the response has expired since the summary was read.
    pub async fn idempotency_results(
        &self,
        id: &[u8],
        summary: &IdempotencySummary,
    ) -> Result<Option<String>, StoreError> {
        let sql = "SELECT results FROM answers WHERE id = $1 AND created_at = $2";
        Ok(self.requests.query(sql, &[&id, &summary.created_at]).await?.first().map(|row| row.get(0)))
    }

    /// Waits until a standby has the response, and records that it does, so that later retries need not write.
    pub async fn replicate_idempotency_record(
        &self,
        id: &[u8],
        summary: &IdempotencySummary,
    ) -> Result<(), StoreError> {
        // Once a standby confirms this dummy write, it has all earlier writes too. The flag is set by a second write,
        // because this one could also become visible without being confirmed. Both use the `changes` pool, whose other
        // work would be waiting for the standby anyway.
        let touch = "UPDATE answers SET is_replicated = false WHERE id = $1 AND created_at = $2 AND NOT is_replicated RETURNING true";
        let mut connection = self.changes.get().await?;
        // On Citus, a commit in two phases writes on the coordinator too.
        connection.begin("DELETE FROM two_phase_commit").await?;
        let touched = connection.query(touch, &[&id, &summary.created_at]).await?;
        connection.commit("").await?;

        if !touched.is_empty() {
            let mark = "UPDATE answers SET is_replicated = true WHERE id = $1 AND created_at = $2";
            connection.query(mark, &[&id, &summary.created_at]).await?;
        }
        Ok(())
    }
}

impl FeedTransaction {
    /// The ids, among these, that have a stored response.
    pub async fn used_idempotency_ids(&mut self, ids: Vec<&[u8]>) -> Result<HashSet<Vec<u8>>, StoreError> {
        if ids.is_empty() {
            return Ok(HashSet::new());
        }
        let sql = format!("SELECT id FROM answers WHERE id = ANY ($1) AND {IS_CURRENT}");
        Ok(self.connection.query(&sql, &[&ids, &IDEMPOTENCY_TTL_HOURS]).await?.iter().map(|row| row.get(0)).collect())
    }

    pub async fn save_idempotency_records(&mut self, answers: &[IdempotencyRecord<'_>]) -> Result<(), StoreError> {
        if answers.is_empty() {
            return Ok(());
        }
        let sql = "INSERT INTO answers (id, request_sha256, results) SELECT * FROM unnest($1, $2, $3)
                   ON CONFLICT (id) DO UPDATE SET (request_sha256, results, created_at, is_replicated)
                       = (excluded.request_sha256, excluded.results, excluded.created_at, false)";
        let ids = column(answers, |answer| answer.id);
        let hashes = column(answers, |answer| answer.request_sha256);
        let results = column(answers, |answer| answer.results.as_str());
        self.connection.query(sql, &[&ids, &hashes, &results]).await.map(drop)
    }
}
