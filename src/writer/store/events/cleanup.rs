//! Deleting what sinks, tails and edges that have gone leave behind.

use crate::writer::store::pools::Store;
use crate::writer::store::postgres::StoreError;

const IS_ORPHAN: &str = "sink_id NOT IN (SELECT id FROM event_subscribers)";
const DELETED_EVENTS_MAX: i64 = 20_000;

impl Store {
    /// Returns whether more may be left.
    pub async fn delete_orphaned_events(&self) -> Result<bool, StoreError> {
        let mut connection = self.jobs.get().await?;
        let sql = format!(
            "DELETE FROM event_tails WHERE expires_at <= now();
             DELETE FROM event_outbox_leases WHERE {IS_ORPHAN};
             DELETE FROM sink_progress WHERE {IS_ORPHAN};
             WITH gone AS (DELETE FROM sink_progress WHERE spool_id <> 0 AND reported_at < now() - interval '30 days' RETURNING *)
             INSERT INTO sink_progress AS old (sink_id, delivered, refused, dropped)
             SELECT sink_id, sum(delivered), sum(refused), sum(dropped) FROM gone GROUP BY sink_id
             ON CONFLICT (sink_id, edge_id, spool_id) DO UPDATE SET delivered = old.delivered + excluded.delivered,
                 refused = old.refused + excluded.refused, dropped = old.dropped + excluded.dropped"
        );
        connection.script(&sql).await?;

        let sql = format!("SELECT sink_id, next_position FROM event_outbox_ends WHERE {IS_ORPHAN} LIMIT 1");
        let Some(orphan) = connection.query(&sql, &[]).await?.pop() else { return Ok(false) };
        let (sink, next_position): (i64, i64) = (orphan.get(0), orphan.get(1));

        let sql = "DELETE FROM event_outbox WHERE sink_id = $1
                       AND first_position < (SELECT min(first_position) + $2 FROM event_outbox WHERE sink_id = $1)";
        connection.query(sql, &[&sink, &DELETED_EVENTS_MAX]).await?;
        // The position changes if a transaction that began before the sink went is still adding events.
        let sql = "DELETE FROM event_outbox_ends WHERE (sink_id, next_position) = ($1, $2)
                       AND NOT EXISTS (SELECT FROM event_outbox WHERE sink_id = $1)";
        connection.query(sql, &[&sink, &next_position]).await.map(|_| true)
    }
}
