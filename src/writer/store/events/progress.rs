//! How delivery to each sink is going: what the edges report of their spools, added to the outbox's own counts.

use std::collections::HashMap;

use jiff::Timestamp;

use super::WITHOUT_WAITING;
use crate::link::time::Time;
use crate::wire::api::SinkStatus;
use crate::wire::event_spool::SpoolReport;
use crate::writer::model::SinkId;
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Param, StoreError};
use crate::writer::store::rows::{column, optional_time};

/// A running edge reports at least every 15 seconds. What a stopped edge last said of its backlog may be out of date.
const IS_CURRENT: &str = "reported_at > now() - interval '1 minute'";
/// Low enough that the sum over any number of edges fits a `bigint`.
const COUNT_MAX: u64 = 1 << 50;

fn time_of_edge(ms: Option<i64>) -> Option<Timestamp> {
    Some(Time::from_unix_ms(ms?).ok()?.min(Time::now()).timestamp())
}

impl Store {
    /// There may be only one report for each sink.
    pub async fn report_spools(&self, edge_id: &str, reports: &[SpoolReport]) -> Result<(), StoreError> {
        const GIVEN: &str =
            "sink_id, spool_id, waiting, oldest_at, delivered, refused, dropped, is_failing, last_error, last_error_at";
        let sql = format!(
            "INSERT INTO sink_progress AS old (edge_id, {GIVEN}, last_delivered_at)
             SELECT $1, {GIVEN}, CASE WHEN delivered > 0 THEN now() END
             FROM unnest($2, $3, $4, $5, $6, $7, $8, $9, $10, $11) AS given ({GIVEN}), {WITHOUT_WAITING}
             ON CONFLICT (sink_id, edge_id, spool_id) DO UPDATE
             SET waiting = excluded.waiting, oldest_at = excluded.oldest_at, is_failing = excluded.is_failing,
                 delivered = greatest(old.delivered, excluded.delivered), refused = greatest(old.refused, excluded.refused),
                 dropped = greatest(old.dropped, excluded.dropped), reported_at = now(),
                 last_error = coalesce(excluded.last_error, old.last_error),
                 last_error_at = coalesce(excluded.last_error_at, old.last_error_at),
                 last_delivered_at = CASE WHEN excluded.delivered > old.delivered THEN now() ELSE old.last_delivered_at END"
        );
        let counts = |of: fn(&SpoolReport) -> u64| column(reports, |report| of(report).min(COUNT_MAX) as i64);
        let params: [&dyn Param; _] = [
            &edge_id,
            &column(reports, |report| report.sink),
            &column(reports, |report| report.status.spool_id),
            &counts(|report| report.status.waiting),
            &column(reports, |report| time_of_edge(report.status.oldest_ms)),
            &counts(|report| report.status.delivered),
            &counts(|report| report.status.refused),
            &counts(|report| report.status.dropped),
            &column(reports, |report| report.is_failing),
            &column(reports, |report| report.last_error.as_ref().map(|error| format!("{:.500}", error.message))),
            &column(reports, |report| time_of_edge(report.last_error.as_ref().map(|error| error.at_ms))),
        ];
        self.events.query(&sql, &params).await.map(drop)
    }

    /// Whether every running edge has begun to record clicks for this sink. A 0.1.0 edge, which never will, is told by
    /// its lack of `hits`.
    pub async fn edges_have_sink(&self, sink: SinkId) -> Result<bool, StoreError> {
        let sql = "SELECT FROM edges WHERE state IN ('following', 'syncing') AND seen_at > now() - interval '10 seconds'
                       AND hits IS NOT NULL AND id NOT IN (SELECT edge_id FROM sink_progress WHERE sink_id = $1) LIMIT 1";
        Ok(self.requests.query(sql, &[&sink.0]).await?.is_empty())
    }

    /// The status of every sink and tail.
    pub async fn sink_statuses(&self) -> Result<HashMap<SinkId, SinkStatus>, StoreError> {
        let sql = format!(
            "SELECT id, coalesce(waiting, 0)::bigint + coalesce(next_position - first_position, 0),
                 greatest(extract(epoch FROM now() - least(oldest_at, queued_at)), 0)::float8,
                 coalesce(delivered, 0)::bigint, coalesce(dropped, 0)::bigint, coalesce(refused, 0)::bigint,
                 coalesce(is_failing, false), last_error, last_error_at, last_delivered_at
             FROM event_subscribers
             LEFT JOIN event_outbox_ends ON sink_id = id
             LEFT JOIN LATERAL (SELECT first_position, queued_at FROM event_outbox WHERE sink_id = id
                                ORDER BY first_position LIMIT 1) AS oldest ON true
             LEFT JOIN LATERAL (
                 SELECT sum(waiting) FILTER (WHERE {IS_CURRENT}) AS waiting, min(oldest_at) FILTER (WHERE {IS_CURRENT}) AS oldest_at,
                     sum(delivered) AS delivered, sum(dropped) AS dropped, sum(refused) AS refused,
                     bool_or(is_failing AND (spool_id = 0 OR {IS_CURRENT})) AS is_failing,
                     (array_agg(last_error ORDER BY last_error_at DESC NULLS LAST))[1] AS last_error,
                     max(last_error_at) AS last_error_at, max(last_delivered_at) AS last_delivered_at
                 FROM sink_progress WHERE sink_id = id) AS progress ON true"
        );
        let mut statuses = HashMap::new();
        for row in self.requests.query(&sql, &[]).await? {
            let count = |index: usize| row.get::<_, i64>(index) as u64;
            let status = SinkStatus {
                waiting: count(1),
                lag_seconds: (row.get::<_, f64>(2) * 1000.0).round() / 1000.0,
                delivered: count(3),
                dropped: count(4),
                refused: count(5),
                failing: row.get(6),
                last_error: row.get(7),
                last_error_at: optional_time(&row, "last_error_at"),
                last_delivered_at: optional_time(&row, "last_delivered_at"),
            };
            statuses.insert(SinkId(row.get(0)), status);
        }
        Ok(statuses)
    }
}
