//! The token buckets that writers share, and the list of running writers.

use std::time::Duration;

use crate::writer::store::pools::Store;
use crate::writer::store::postgres::StoreError;
use crate::writer::store::rows::column;

/// An empty bucket takes this long to fill. Tokens are counted as the time that they take to come back.
pub const REFILL_TIME: Duration = Duration::from_secs(60);
/// Writers that have counted alone may together report several bucketfuls. Whatever exceeds this is forgiven.
const USED_MAX: Duration = Duration::from_secs(75);
/// A writer counts as running for this long after its last exchange.
const WRITER_TIMEOUT_SECONDS: u32 = 10;
/// A writer's row is written at most this often, however many exchanges it makes.
const RENEWAL_MS: u32 = 500;
const BUCKETS_MAX: usize = 400_000;
const DELETED_ROWS_MAX: usize = 50_000;
/// The database's clock, in Unix nanoseconds. Writers' clocks need not agree with it.
const NOW: &str = "(extract(epoch FROM now()) * 1e9)::bigint";

/// What a writer tells the database about one bucket.
#[derive(Clone, Copy, Debug)]
pub struct BucketReport {
    pub id: i64,
    /// Tokens that the writer has already given out.
    pub spent: Duration,
    /// Tokens that the writer reported earlier, and has been given back.
    pub refunded: Duration,
    /// Tokens that a request is waiting for. It gets all of them or none.
    pub wanted: Duration,
}

/// A bucket after a report.
#[derive(Clone, Copy, Debug)]
pub struct BucketLevel {
    pub id: i64,
    /// How long the bucket needs to be full again.
    pub used: Duration,
    pub is_granted: bool,
}

pub struct ExchangeReply {
    /// How many writers are running, including this one.
    pub writers: u32,
    pub levels: Vec<BucketLevel>,
}

impl Store {
    /// Records that `writer` is running, and applies its reports, in one statement. No two reports may have one id.
    pub async fn exchange_buckets(&self, writer: i64, reports: &[BucketReport]) -> Result<ExchangeReply, StoreError> {
        let (refill, used_max) = (REFILL_TIME.as_nanos(), USED_MAX.as_nanos());
        // Rows are locked in the order of their ids, so writers cannot deadlock.
        let sql = format!(
            "WITH renewed AS (
                 INSERT INTO writers SELECT $1, now()
                 WHERE NOT EXISTS (SELECT FROM writers WHERE id = $1 AND seen_at > now() - interval '{RENEWAL_MS} ms')
                 ON CONFLICT (id) DO UPDATE SET seen_at = now()),
             charged AS (
                 INSERT INTO rate_buckets AS stored
                 SELECT id, {NOW} + spent, CASE WHEN spent + wanted <= {refill} THEN wanted ELSE 0 END
                 FROM unnest($2, $3, $4) AS given (id, spent, wanted) ORDER BY id
                 ON CONFLICT (id) DO UPDATE SET (full_at, granted) = (
                     SELECT {NOW} + used, CASE WHEN used + excluded.granted <= {refill} THEN excluded.granted ELSE 0 END
                     FROM greatest(stored.full_at + stored.granted - {NOW}, 0) AS used_before,
                          least(greatest(used_before + (excluded.full_at - {NOW}), 0), {used_max}) AS used)
                 RETURNING id, full_at + granted - {NOW} AS used, granted > 0 AS is_granted)
             SELECT others, id, used, is_granted
             FROM set_config('synchronous_commit', 'off', true),
                  (SELECT count(*) AS others FROM writers
                   WHERE id <> $1 AND seen_at > now() - interval '{WRITER_TIMEOUT_SECONDS} seconds') AS running
             LEFT JOIN charged ON true"
        );
        let ids = column(reports, |report| report.id);
        let spent = column(reports, |report| report.spent.as_nanos() as i64 - report.refunded.as_nanos() as i64);
        let wanted = column(reports, |report| report.wanted.as_nanos() as i64);
        let rows = self.rate_limits.query(&sql, &[&writer, &ids, &spent, &wanted]).await?;

        let mut levels = Vec::new();
        for row in &rows {
            if let Some(id) = row.get("id") {
                let used = Duration::from_nanos(row.get::<_, i64>("used").max(0) as u64);
                levels.push(BucketLevel { id, used, is_granted: row.get("is_granted") });
            }
        }
        Ok(ExchangeReply { writers: rows[0].get::<_, i64>("others") as u32 + 1, levels })
    }

    /// Deletes the rows of writers that have stopped, and of buckets that are full again. If too many buckets are left,
    /// the fullest go too. Returns whether more may be waiting.
    pub async fn delete_full_buckets(&self) -> Result<bool, StoreError> {
        let sql = format!(
            "WITH stopped AS (
                 DELETE FROM writers WHERE id = ANY (ARRAY(
                     SELECT id FROM writers WHERE seen_at < now() - interval '1 minute' FOR UPDATE SKIP LOCKED))),
             deleted AS (
                 DELETE FROM rate_buckets WHERE id = ANY (ARRAY(
                     SELECT id FROM rate_buckets WHERE full_at + granted <= greatest({NOW},
                         (SELECT full_at + granted FROM rate_buckets ORDER BY 1 DESC OFFSET {BUCKETS_MAX} LIMIT 1))
                     LIMIT {DELETED_ROWS_MAX} FOR UPDATE SKIP LOCKED))
                 RETURNING true)
             SELECT count(*) = {DELETED_ROWS_MAX} FROM deleted"
        );
        Ok(self.jobs.query(&sql, &[]).await?[0].get(0))
    }
}
