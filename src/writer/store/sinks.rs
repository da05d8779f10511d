//! The sinks' settings.

use tokio_postgres::Row;

use super::events::subscribers::known_names;
use super::pools::Store;
use super::postgres::{Param, StoreError};
use super::rows::{column, time_of};
use super::transaction::FeedTransaction;
use crate::link::DomainId;
use crate::writer::model::{SinkConnection, SinkId, StoredSink};

const ALL_SINKS: &str = "SELECT * FROM sinks ORDER BY name";

impl Store {
    pub async fn sinks(&self) -> Result<Vec<StoredSink>, StoreError> {
        Ok(column(&self.requests.query(ALL_SINKS, &[]).await?, sink_of))
    }
}

impl FeedTransaction {
    pub async fn sinks(&mut self) -> Result<Vec<StoredSink>, StoreError> {
        Ok(column(&self.connection.query(ALL_SINKS, &[]).await?, sink_of))
    }

    pub async fn insert_sink(&mut self, sink: &StoredSink) -> Result<(), StoreError> {
        let sql = "INSERT INTO sinks (id, name, kind, events, owner, tag, domain_id, include, connection, created_at)
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)";
        let (events, include) = (column(&sink.events, ToString::to_string), column(&sink.include, ToString::to_string));
        let (kind, domain) = (sink.kind.to_string(), sink.domain.map(|domain| domain.0 as i32));
        let (json, created_at) = (json_of(&sink.connection), sink.created_at.timestamp());

        let params: [&dyn Param; _] =
            [&sink.id.0, &sink.name, &kind, &events, &sink.owner, &sink.tag, &domain, &include, &json, &created_at];
        self.connection.query(sql, &params).await.map(drop)
    }

    pub async fn set_sink_connection(&mut self, id: SinkId, connection: &SinkConnection) -> Result<(), StoreError> {
        let sql = "UPDATE sinks SET connection = $2 WHERE id = $1";
        self.connection.query(sql, &[&id.0, &json_of(connection)]).await.map(drop)
    }

    pub async fn delete_sink(&mut self, id: SinkId) -> Result<(), StoreError> {
        self.connection.query("DELETE FROM sinks WHERE id = $1", &[&id.0]).await.map(drop)
    }
}

fn json_of(connection: &SinkConnection) -> String {
    serde_json::to_string(connection).expect("a connection is plain data")
}

fn sink_of(row: &Row) -> StoredSink {
    StoredSink {
        id: SinkId(row.get("id")),
        name: row.get("name"),
        kind: row.get::<_, &str>("kind").parse().expect("a stored kind is known"),
        events: known_names(row, "events"),
        owner: row.get("owner"),
        tag: row.get("tag"),
        domain: row.get::<_, Option<i32>>("domain_id").map(|id| DomainId(id as u32)),
        include: known_names(row, "include"),
        // JSON that was damaged by hand reads as a sink without a URL, whose deliveries fail and say so.
        connection: serde_json::from_str(row.get("connection")).unwrap_or_default(),
        created_at: time_of(row.get("created_at")),
    }
}
