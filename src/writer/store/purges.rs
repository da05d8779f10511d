//! CDN zones, and the durable queue of purges.

use std::time::Duration;

use serde_json::{Value, json};
use tokio_postgres::Row;

use super::edges::IS_LIVE;
use super::pools::Store;
use super::postgres::StoreError;
use super::rows::column;
use crate::link::DomainId;
use crate::wire::api::{AuditSubject, NewZone, Zone};
use crate::writer::model::{Actor, AuditChange};

/// Queues a purge for each changed link. It must follow a CTE named `changed` that returns `domain_id`, `code` and
/// `rev`.
pub const QUEUE_PURGES: &str = "INSERT INTO purges (domain_id, code, rev)
                                       SELECT domain_id, code, rev FROM changed WHERE domain_id IN (SELECT domain_id FROM cdn_zones)";

/// How many purges one statement of `collapse_purges` may delete, so that it finishes quickly.
const COLLAPSED_PURGES_MAX: i64 = 50_000;

pub struct Purge {
    id: i64,
    /// `None` purges the whole domain.
    pub code: Option<String>,
    /// How many edges lacked the change when this was read.
    edges_behind: i64,
}

/// Selects the purges that should be sent now, each with the number of edges that lack its change. That number includes
/// edges that last reported that they were syncing, because they may have started serving since.
fn due_purges_sql() -> String {
    format!(
        "SELECT purges.*, lagging.all_edges FROM purges, LATERAL (
             SELECT count(*) AS all_edges, count(*) FILTER (WHERE {IS_LIVE}) AS live_edges
             FROM edges WHERE edges.rev < purges.rev) AS lagging
         WHERE coalesce(all_edges < edges_behind, live_edges = 0 OR queued_at < now() - interval '5 seconds')"
    )
}

/// What the audit log keeps of a zone's row.
fn audited_values(row: &Row) -> Value {
    let (zone, token, urls): (Option<&str>, Option<&str>, Vec<&str>) =
        (row.get("zone"), row.get("token"), row.get("urls"));
    json!({"zone": zone, "has_token": token.is_some(), "urls": urls})
}

impl Store {
    /// Sets a domain's zone. `None` removes it, along with its waiting purges.
    pub async fn put_zone(&self, actor: Actor, domain: DomainId, zone: Option<&NewZone>) -> Result<(), StoreError> {
        let (id, mut transaction) = (domain.0 as i32, self.begin_change().await?);
        let connection = &mut transaction.connection;
        let host: String = connection.query("SELECT host FROM domains WHERE id = $1", &[&id]).await?[0].get(0);
        let before = connection.query("SELECT * FROM cdn_zones WHERE domain_id = $1", &[&id]).await?.pop();

        let after = if let Some(NewZone { zone, token, urls }) = zone {
            let sql = "INSERT INTO cdn_zones (domain_id, zone, token, urls) VALUES ($1, $2, $3, $4) ON CONFLICT (domain_id)
                       DO UPDATE SET (zone, token, urls, not_before, failures, error) = ($2, $3, $4, now(), 0, NULL) RETURNING *";
            connection.query(sql, &[&id, zone, token, urls]).await?.pop()
        } else {
            let sql =
                "WITH gone AS (DELETE FROM purges WHERE domain_id = $1) DELETE FROM cdn_zones WHERE domain_id = $1";
            connection.query(sql, &[&id]).await?.pop()
        };

        let [old_token, new_token] = [&before, &after].map(|row| row.as_ref()?.get::<_, Option<&str>>("token"));
        let mut change = AuditChange::between(before.as_ref().map(audited_values), after.as_ref().map(audited_values));
        if old_token.zip(new_token).is_some_and(|(old, new)| old != new) {
            change.after.get_or_insert_default().insert("token_changed".into(), true.into());
        }
        transaction.audit(actor, AuditSubject::Cdn, &host, change).await?;
        transaction.commit().await
    }

    pub async fn zone(&self, domain: DomainId) -> Result<Option<Zone>, StoreError> {
        let sql = "SELECT zone, urls, error, (SELECT count(*) FROM purges WHERE domain_id = $1 AND edges_behind IS NULL) FROM cdn_zones WHERE domain_id = $1";
        let rows = self.requests.query(sql, &[&(domain.0 as i32)]).await?;
        Ok(rows.first().map(|row| Zone {
            zone: row.get(0),
            urls: row.get(1),
            error: row.get(2),
            waiting: row.get::<_, i64>(3) as u64,
        }))
    }

    /// The domains that have purges due and whose zones are neither claimed nor backing off. Also returns how many
    /// purges have never been sent.
    pub async fn domains_to_purge(&self) -> Result<(Vec<DomainId>, i64), StoreError> {
        let sql = format!(
            "SELECT ARRAY(SELECT domain_id FROM cdn_zones WHERE not_before <= now() AND EXISTS ({} AND purges.domain_id = cdn_zones.domain_id) LIMIT 16),
                    (SELECT count(*) FROM purges WHERE edges_behind IS NULL)",
            due_purges_sql()
        );
        let row = self.jobs.query(&sql, &[]).await?.remove(0);
        Ok((column(&row.get::<_, Vec<i32>>(0), |&id| DomainId(id as u32)), row.get(1)))
    }

    /// Claims the zone for 15 seconds, so that no other writer purges it. Returns the zone and its number of
    /// consecutive failures, or `None` if it is claimed, backing off or gone.
    pub async fn claim_zone(&self, domain: DomainId) -> Result<Option<(NewZone, u32)>, StoreError> {
        let sql = "UPDATE cdn_zones SET not_before = now() + interval '15 seconds' WHERE domain_id = $1 AND not_before <= now() RETURNING zone, token, urls, failures";
        let rows = self.jobs.query(sql, &[&(domain.0 as i32)]).await?;
        Ok(rows.first().map(|row| {
            (NewZone { zone: row.get(0), token: row.get(1), urls: row.get(2) }, row.get::<_, i32>(3) as u32)
        }))
    }

    /// If more than `limit` purges are queued for the domain, replaces them with one purge of the whole domain.
    pub async fn collapse_purges(&self, domain: DomainId, limit: i64) -> Result<(), StoreError> {
        let sql = "WITH oldest AS (SELECT id FROM purges WHERE domain_id = $1 ORDER BY id LIMIT $3),
                        gone AS (DELETE FROM purges WHERE id = ANY (ARRAY(SELECT id FROM oldest)) AND (SELECT count(*) FROM oldest) > $2
                                 RETURNING rev, queued_at)
                   INSERT INTO purges (domain_id, rev, queued_at) SELECT $1, max(rev), min(queued_at) FROM gone HAVING count(*) > 0
                   RETURNING true";
        while !self.jobs.query(sql, &[&(domain.0 as i32), &limit, &COLLAPSED_PURGES_MAX]).await?.is_empty() {}
        Ok(())
    }

    pub async fn due_purges(&self, domain: DomainId, limit: i64) -> Result<Vec<Purge>, StoreError> {
        let rows = self
            .jobs
            .query(
                &format!("{} AND domain_id = $1 ORDER BY id LIMIT $2", due_purges_sql()),
                &[&(domain.0 as i32), &limit],
            )
            .await?;
        Ok(column(&rows, |row| Purge { id: row.get("id"), code: row.get("code"), edges_behind: row.get("all_edges") }))
    }

    /// Removes the purges that were sent, and releases the zone. A purge that was sent while an edge still lacked the
    /// change stays in the queue, to be sent again.
    pub async fn finish_purges(&self, domain: DomainId, sent: &[Purge]) -> Result<(), StoreError> {
        let sql = "WITH sent AS (SELECT * FROM unnest($2, $3) AS sent (id, behind)),
                        done AS (DELETE FROM purges USING sent WHERE purges.id = sent.id AND behind = 0),
                        kept AS (UPDATE purges SET edges_behind = behind FROM sent WHERE purges.id = sent.id AND behind > 0)
                   UPDATE cdn_zones SET (not_before, failures, error) = (now(), 0, NULL) WHERE domain_id = $1";
        self.jobs
            .query(
                sql,
                &[&(domain.0 as i32), &column(sent, |purge| purge.id), &column(sent, |purge| purge.edges_behind)],
            )
            .await
            .map(drop)
    }

    pub async fn back_off_zone(&self, domain: DomainId, wait: Duration, cause: &str) -> Result<(), StoreError> {
        let sql = "UPDATE cdn_zones SET (not_before, failures, error) = (now() + $2 * interval '1 millisecond', failures + 1, $3) WHERE domain_id = $1";
        self.jobs.query(sql, &[&(domain.0 as i32), &(wait.as_millis() as i64), &cause]).await.map(drop)
    }
}
