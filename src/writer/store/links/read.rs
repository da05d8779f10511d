//! Reads links by domain and code.

use tokio_postgres::Row;

use super::options;
use crate::link::{Code, DomainId};
use crate::writer::model::{LinkContent, LinkId, Maker, OwnerId, StoredLink};
use crate::writer::store::ids::{IS_IN_ID_SET, IdSet};
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Connection, StoreError};
use crate::writer::store::rows::{column, time_of};
use crate::writer::store::transaction::FeedTransaction;

impl StoredLink {
    pub(in crate::writer::store) fn read(row: &Row) -> Self {
        let content = LinkContent {
            owner: OwnerId(row.get("owner_id")),
            maker: row.get::<_, Option<i64>>("maker").map(Maker),
            is_alias: row.get("is_alias"),
            long_url: row.get("long_url"),
            options: options::read(row),
            created_at: time_of(row.get("created_at")),
            title: row.get("title"),
            tags: row.get::<_, Option<_>>("tags").unwrap_or_default(),
            disabled: row.get("disabled"),
            locked: row.get("locked"),
            blocked: row.get("blocked"),
            warned: row.get::<_, Option<bool>>("warned").unwrap_or(false),
            deleted: row.get("deleted"),
            imported_clicks: row.get::<_, i64>("imported_clicks") as u64,
            clicks_used: row.get::<_, Option<i64>>("clicks_used").unwrap_or(0) as u64,
        };
        let (domain, code) = id_of(row);
        let is_edited = row.get::<_, i64>("rev") != row.get::<_, i64>("seq")
            || row.get::<_, Option<jiff::Timestamp>>("state_changed_at").is_some();
        let deleted_at = content.deleted.then(|| time_of(row.get("changed_at")));
        Self { is_edited, deleted_at, ..Self::new(domain, code, content) }
    }
}

pub fn id_of(row: &Row) -> LinkId {
    (DomainId(row.get::<_, i32>("domain_id") as u32), Code::parse(row.get("code")).expect("a stored code is valid"))
}

/// The links that have these ids, tombstones included, in no particular order.
pub async fn find(connection: &mut Connection, ids: &[LinkId]) -> Result<Vec<StoredLink>, StoreError> {
    let rows = connection.query(&format!("SELECT * FROM links WHERE {IS_IN_ID_SET}"), &IdSet::of(ids).params()).await?;
    Ok(column(&rows, StoredLink::read))
}

impl Store {
    pub async fn links(&self, ids: &[LinkId]) -> Result<Vec<StoredLink>, StoreError> {
        find(&mut self.requests.get().await?, ids).await
    }
}

impl FeedTransaction {
    pub async fn links(&mut self, ids: &[LinkId]) -> Result<Vec<StoredLink>, StoreError> {
        find(&mut self.connection, ids).await
    }
}
