//! The sinks and tails that want events.

use std::collections::HashMap;
use std::str::FromStr;

use tokio_postgres::Row;

use crate::link::DomainId;
use crate::writer::model::{OwnerId, SinkId, Subscriber};
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Connection, Param, StoreError};
use crate::writer::store::rows::column;

/// A tail ends this long after its last read.
const TAIL_EXPIRY: &str = "now() + interval '15 seconds'";

/// In the order of their ids.
pub async fn subscribers(connection: &mut Connection) -> Result<Vec<Subscriber>, StoreError> {
    let sql = "SELECT *, (SELECT id FROM owners WHERE name = owner) AS owner_id FROM event_subscribers ORDER BY id";
    Ok(column(&connection.query(sql, &[]).await?, |row| Subscriber {
        id: SinkId(row.get("id")),
        is_tail: row.get("is_tail"),
        events: known_names(row, "events"),
        owner: row.get("owner"),
        owner_id: row.get::<_, Option<i64>>("owner_id").map(OwnerId),
        tag: row.get("tag"),
        domain: row.get::<_, Option<i32>>("domain_id").map(|id| DomainId(id as u32)),
        include: known_names(row, "include"),
    }))
}

pub fn known_names<T: FromStr>(row: &Row, column: &str) -> Vec<T> {
    row.get::<_, Vec<&str>>(column).into_iter().filter_map(|name| name.parse().ok()).collect()
}

pub async fn owner_names(connection: &mut Connection, mut ids: Vec<i64>) -> Result<HashMap<i64, String>, StoreError> {
    ids.sort_unstable();
    ids.dedup();
    let rows = connection.query("SELECT id, name FROM owners WHERE id = ANY ($1)", &[&ids]).await?;
    Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
}

impl Store {
    pub async fn subscribers(&self) -> Result<Vec<Subscriber>, StoreError> {
        subscribers(&mut self.events.get().await?).await
    }

    /// Returns false if `tails_max` tails are running already.
    pub async fn add_tail(&self, tail: &Subscriber, tails_max: i64) -> Result<bool, StoreError> {
        let sql = format!(
            "INSERT INTO event_tails SELECT $1, $2, $3, $4, $5, {TAIL_EXPIRY}
             WHERE (SELECT count(*) FROM event_subscribers WHERE is_tail) < $6 RETURNING true"
        );
        let (events, domain) = (column(&tail.events, ToString::to_string), tail.domain.map(|domain| domain.0 as i32));
        let params: [&dyn Param; _] = [&tail.id.0, &events, &tail.owner, &tail.tag, &domain, &tails_max];

        let mut connection = self.requests.get().await?;
        connection.begin(&format!("SELECT pg_advisory_xact_lock({})", i64::from_be_bytes(*b"caromtai"))).await?;
        let is_added = !connection.query(&sql, &params).await?.is_empty();
        connection.commit("").await.map(|()| is_added)
    }

    /// Returns false if the tail has ended.
    pub async fn extend_tail(&self, id: SinkId) -> Result<bool, StoreError> {
        let sql = format!(
            "UPDATE event_tails SET expires_at = {TAIL_EXPIRY} FROM {} WHERE id = $1 AND expires_at > now() RETURNING true",
            super::WITHOUT_WAITING
        );
        Ok(!self.requests.query(&sql, &[&id.0]).await?.is_empty())
    }

    pub async fn delete_tail(&self, id: SinkId) -> Result<(), StoreError> {
        self.requests.query("DELETE FROM event_tails WHERE id = $1", &[&id.0]).await.map(drop)
    }
}
