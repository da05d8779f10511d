//! Removing from the audit log the values of erased links, and the entries that are past their retention.

use crate::writer::model::LinkId;
use crate::writer::store::ids::{IS_IN_ID_SET, IdSet};
use crate::writer::store::postgres::StoreError;
use crate::writer::store::rows::column;
use crate::writer::store::transaction::FeedTransaction;

/// How many entries one statement changes.
const ENTRIES_MAX: usize = 5000;

impl FeedTransaction {
    /// Removes the values from a batch of these links' entries, up to the id `last`. Returns whether more may be left.
    pub(super) async fn erase_history(&mut self, links: &[LinkId], last: i64) -> Result<bool, StoreError> {
        let links = IdSet::of(links);
        let sql = format!(
            "SELECT id FROM audit_log WHERE {IS_IN_ID_SET} AND id <= $5 AND after IS NOT NULL LIMIT {ENTRIES_MAX}"
        );
        let rows = self.connection.query(&sql, &[&links.params()[..], &[&last]].concat()).await?;
        let ids: Vec<i64> = column(&rows, |row| row.get(0));

        let sql = "UPDATE audit_log SET before = NULL, after = NULL WHERE id = ANY ($1)";
        self.connection.query(sql, &[&ids]).await.map(|_| ids.len() == ENTRIES_MAX)
    }
}
