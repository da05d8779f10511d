//! Taking events out of the outbox.

use std::time::Duration;

use super::WITHOUT_WAITING;
use crate::writer::model::{QueuedEvent, SinkId};
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Param, StoreError};
use crate::writer::store::rows::column;

/// A page ends with the row that takes it past this.
const PAGE_BYTES_TARGET: i64 = 2 << 20;
const PAGE_ROWS_MAX: i64 = 500;
const DROPPED_ROWS_MAX: i64 = 10_000;

/// The oldest events of one sink.
#[derive(Default)]
pub struct OutboxPage {
    pub events: Vec<QueuedEvent>,
    /// The position after the page's last event. `None` if the outbox is empty.
    pub end: Option<i64>,
}

impl Store {
    /// The sinks that have events waiting, and no writer delivering them.
    pub async fn sinks_to_deliver(&self) -> Result<Vec<SinkId>, StoreError> {
        let sql =
            "SELECT id FROM sinks WHERE (SELECT min(first_position) FROM event_outbox WHERE sink_id = id) IS NOT NULL
                       AND NOT EXISTS (SELECT FROM event_outbox_leases WHERE sink_id = id AND expires_at > now())";
        Ok(column(&self.events.query(sql, &[]).await?, |row| SinkId(row.get(0))))
    }

    /// Takes or renews the right to deliver a sink's outbox, for `duration` from now. False if another writer has it.
    pub async fn lease_outbox(&self, sink: SinkId, holder: i64, duration: Duration) -> Result<bool, StoreError> {
        let sql = format!(
            "INSERT INTO event_outbox_leases AS lease SELECT $1, $2, now() + $3 * interval '1 millisecond' FROM {WITHOUT_WAITING}
             ON CONFLICT (sink_id) DO UPDATE SET (holder, expires_at) = (excluded.holder, excluded.expires_at)
             WHERE lease.holder = $2 OR lease.expires_at <= now() RETURNING true"
        );
        Ok(!self.events.query(&sql, &[&sink.0, &holder, &(duration.as_millis() as i64)]).await?.is_empty())
    }

    /// The page ends with the row that takes it to `events_target`, and has no row that begins at `before` or later.
    pub async fn outbox_page(&self, sink: SinkId, events_target: usize, before: i64) -> Result<OutboxPage, StoreError> {
        let sql = format!(
            "SELECT first_position + event_count, events FROM (
                 SELECT *, sum(event_count) OVER earlier AS earlier_events, sum(octet_length(events)) OVER earlier AS earlier_bytes
                 FROM (SELECT * FROM event_outbox WHERE sink_id = $1 AND first_position < $3
                       ORDER BY first_position LIMIT {PAGE_ROWS_MAX}) AS oldest
                 WINDOW earlier AS (ORDER BY first_position ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
             ) AS sized WHERE earlier_events IS NULL OR earlier_events < $2 AND earlier_bytes < {PAGE_BYTES_TARGET}
             ORDER BY first_position"
        );
        let mut page = OutboxPage::default();
        for row in self.events.query(&sql, &[&sink.0, &(events_target as i64), &before]).await? {
            page.end = row.get(0);
            match serde_json::from_str::<Vec<QueuedEvent>>(row.get(1)) {
                Ok(events) => page.events.extend(events),
                Err(error) => tracing::error!("a row of event_outbox is damaged, so its events are lost: {error}"),
            }
        }
        Ok(page)
    }

    /// Deletes the events before `end`, and counts them as delivered, apart from `refused` of them.
    pub async fn finish_outbox_page(
        &self,
        sink: SinkId,
        end: i64,
        refused: u64,
        refusal: Option<&str>,
    ) -> Result<(), StoreError> {
        let sql = format!(
            "WITH done AS (DELETE FROM event_outbox WHERE sink_id = $1 AND first_position < $2 RETURNING event_count)
             INSERT INTO sink_progress AS old (sink_id, delivered, refused, last_error, last_error_at, last_delivered_at)
             SELECT $1, greatest(total - $3, 0), least(total, $3), $4, CASE WHEN $4 IS NOT NULL THEN now() END,
                 CASE WHEN total > $3 THEN now() END
             FROM (SELECT sum(event_count) AS total FROM done) AS deleted, {WITHOUT_WAITING} WHERE total > 0
             ON CONFLICT (sink_id, edge_id, spool_id) DO UPDATE
             SET delivered = old.delivered + excluded.delivered, refused = old.refused + excluded.refused,
                 is_failing = false, last_error = coalesce($4, old.last_error),
                 last_error_at = coalesce(excluded.last_error_at, old.last_error_at),
                 last_delivered_at = coalesce(excluded.last_delivered_at, old.last_delivered_at)"
        );
        let params: [&dyn Param; _] = [&sink.0, &end, &(refused as i64), &refusal];
        self.events.query(&sql, &params).await.map(drop)
    }

    pub async fn note_outbox_failure(&self, sink: SinkId, error: &str) -> Result<(), StoreError> {
        let sql = format!(
            "INSERT INTO sink_progress (sink_id, is_failing, last_error, last_error_at) SELECT $1, true, $2, now() FROM {WITHOUT_WAITING}
             ON CONFLICT (sink_id, edge_id, spool_id) DO UPDATE SET (is_failing, last_error, last_error_at) = (true, $2, now())"
        );
        self.events.query(&sql, &[&sink.0, &error]).await.map(drop)
    }

    /// Drops, and counts, the rows that are wholly older than a sink's newest `events_max` events. Returns whether more
    /// may be left.
    pub async fn drop_oldest_events(&self, sink: SinkId, events_max: i64) -> Result<bool, StoreError> {
        let sql = format!(
            "WITH oldest AS (
                 SELECT first_position FROM event_outbox,
                     (SELECT next_position - $2 AS first_kept FROM event_outbox_ends WHERE sink_id = $1) AS bound
                 WHERE sink_id = $1 AND first_position < first_kept AND first_position + event_count <= first_kept
                 ORDER BY first_position LIMIT {DROPPED_ROWS_MAX}),
             lost AS (DELETE FROM event_outbox WHERE sink_id = $1 AND first_position <= (SELECT max(first_position) FROM oldest)
                      RETURNING event_count)
             INSERT INTO sink_progress AS old (sink_id, dropped) SELECT $1, sum(event_count) FROM lost HAVING count(*) > 0
             ON CONFLICT (sink_id, edge_id, spool_id) DO UPDATE SET dropped = old.dropped + excluded.dropped RETURNING true"
        );
        Ok(!self.jobs.query(&sql, &[&sink.0, &events_max]).await?.is_empty())
    }
}
