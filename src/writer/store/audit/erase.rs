//! Removing from the audit log the values of erased links, and the entries that are past their retention.

use jiff::Timestamp;
use tokio_postgres::Row;

use crate::writer::model::LinkId;
use crate::writer::store::ids::{IS_IN_ID_SET, IdSet};
use crate::writer::store::links::read::id_of;
use crate::writer::store::pools::Store;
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

impl Store {
    /// Goes on with an erasure that had too many entries for its own transaction. Returns whether there was one.
    pub async fn finish_erasure(&self) -> Result<bool, StoreError> {
        let sql = "SELECT id, domain_id, code FROM audit_log WHERE is_unfinished ORDER BY id LIMIT 200";
        let erasures = self.jobs.query(sql, &[]).await?;
        let Some(first) = erasures.first() else { return Ok(false) };

        // An erased link gets no new entries unless its code is used again, and those must keep their values.
        let (oldest, links): (i64, _) = (first.get("id"), column(&erasures, id_of));
        let mut transaction = self.begin_change().await?;
        if !transaction.erase_history(&links, oldest).await? {
            let sql = format!("SELECT DISTINCT code FROM audit_log WHERE {IS_IN_ID_SET} AND after IS NOT NULL");
            let rows = transaction.connection.query(&sql, &IdSet::of(&links).params()).await?;
            let with_values: Vec<&str> = column(&rows, |row| row.get(0));
            let is_done = |row: &&Row| row.get::<_, i64>("id") == oldest || !with_values.contains(&row.get("code"));
            let done: Vec<i64> = erasures.iter().filter(is_done).map(|row| row.get("id")).collect();
            let sql = "UPDATE audit_log SET is_unfinished = NULL WHERE id = ANY ($1)";
            transaction.connection.query(sql, &[&done]).await?;
        }
        transaction.commit().await.map(|()| true)
    }

    /// Drops a batch of the entries from before `cutoff`. Returns whether more may be left.
    pub async fn expire_audit_entries(&self, cutoff: Timestamp) -> Result<bool, StoreError> {
        let mut connection = self.jobs.get().await?;
        let sql = format!("SELECT id, changed_at < $1 FROM audit_log ORDER BY id LIMIT {ENTRIES_MAX}");
        let rows = connection.query(&sql, &[&cutoff]).await?;
        let ids: Vec<i64> = rows.iter().filter(|row| row.get(1)).map(|row| row.get(0)).collect();
        if !ids.is_empty() {
            connection.query("DELETE FROM audit_log WHERE id = ANY ($1)", &[&ids]).await?;
        }

        // A link that last changed before the cutoff shows that all links before it were made before then. A recovered
        // link shows nothing, because it is stored with its old time.
        let start: i64 = connection.query("SELECT audit_start_rev FROM installation", &[]).await?[0].get(0);
        let sql = format!(
            "SELECT seq, changed_at < $1 FROM links WHERE seq > $2 AND maker IS NOT NULL ORDER BY seq LIMIT {ENTRIES_MAX}"
        );
        let rows = connection.query(&sql, &[&cutoff, &start]).await?;
        let last_old = rows.iter().rposition(|row| row.get(1));
        if let Some(seq) = last_old.map(|place| rows[place].get::<_, i64>(0)) {
            connection
                .query("UPDATE installation SET audit_start_rev = $1 WHERE audit_start_rev < $1", &[&seq])
                .await?;
        }
        Ok(ids.len().max(last_old.unwrap_or(0)) > ENTRIES_MAX / 2)
    }
}
