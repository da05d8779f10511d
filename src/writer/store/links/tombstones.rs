//! Giving an erased link's code to a new link.

use super::read::id_of;
use crate::writer::model::LinkId;
use crate::writer::store::ids::{IS_IN_ID_SET, IdSet};
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::StoreError;
use crate::writer::store::purges::QUEUE_PURGES;
use crate::writer::store::rows::{IS_ERASED, column};
use crate::writer::store::transaction::FeedTransaction;

impl Store {
    pub async fn erased_among(&self, ids: &[LinkId]) -> Result<Vec<LinkId>, StoreError> {
        let sql = format!("SELECT domain_id, code FROM links WHERE {IS_IN_ID_SET} AND {IS_ERASED}");
        Ok(column(&self.requests.query(&sql, &IdSet::of(ids).params()).await?, id_of))
    }
}

impl FeedTransaction {
    /// The transaction must then insert a link for each id, because the feed has no way to say that a row has gone.
    pub async fn remove_tombstones(&mut self, ids: &[LinkId]) -> Result<(), StoreError> {
        if ids.is_empty() {
            return Ok(());
        }
        self.delete_cases(ids).await?;
        let sql = format!("DELETE FROM links WHERE {IS_IN_ID_SET} AND {IS_ERASED}");
        self.connection.query(&sql, &IdSet::of(ids).params()).await.map(drop)
    }

    /// Queues a purge of links that have just been inserted, for which a CDN may hold a 410.
    pub async fn purge_links(&mut self, ids: &[LinkId]) -> Result<(), StoreError> {
        if ids.is_empty() {
            return Ok(());
        }
        let sql = format!(
            "WITH changed AS MATERIALIZED (SELECT domain_id, code, rev FROM links WHERE {IS_IN_ID_SET}) {QUEUE_PURGES}"
        );
        self.connection.query(&sql, &IdSet::of(ids).params()).await.map(drop)
    }
}
