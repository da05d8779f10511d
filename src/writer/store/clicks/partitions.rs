//! The lock that a transaction must hold to change a partition's folded rows.

use crate::writer::store::postgres::{Connection, StoreError};
use crate::writer::store::rows::column;

/// Whoever holds the lock knows which rows exist, so new rows can be inserted without a search for a conflict.
#[derive(Clone, Copy)]
pub enum Write {
    Insert,
    /// This is an upsert too, because the plan of an UPDATE with a join would depend on the table's statistics.
    Replace,
}

impl Write {
    /// The end of the INSERT. `key` is the primary key without the partition.
    pub fn on_conflict(self, key: &str, columns: &[&str]) -> String {
        let Self::Replace = self else { return String::new() };
        let assignments = column(columns, |name| format!("{name} = excluded.{name}")).join(", ");
        format!("ON CONFLICT ({key}, partition) DO UPDATE SET {assignments}")
    }
}

/// Begins a transaction, and locks the first of these partitions that is free. If none is, the transaction is ended.
///
/// The lock is on a row. On Citus an advisory lock would be lost with the coordinator, while a worker might still
/// commit the transaction.
pub async fn lock_any(connection: &mut Connection, partitions: &[u8]) -> Result<Option<u8>, StoreError> {
    // The writer works between the statements, and no request waits for this lock. While a table is small the planner
    // would rather scan it, and the transaction itself may make it large.
    connection.begin("SET LOCAL idle_in_transaction_session_timeout = '20s'; SET LOCAL enable_seqscan = off").await?;

    for (index, &partition) in partitions.iter().enumerate() {
        let sql = "SELECT true FROM click_partitions WHERE partition = $1 FOR UPDATE SKIP LOCKED";
        if !partitions[..index].contains(&partition)
            && !connection.query(sql, &[&i16::from(partition)]).await?.is_empty()
        {
            return Ok(Some(partition));
        }
    }
    connection.roll_back().await.map(|()| None)
}
