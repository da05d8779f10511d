//! Appending to `click_log`, and choosing how much of it to read.

use jiff::Timestamp;

use super::format::{Entry, LogKind, compress};
use crate::link::time::Time;
use crate::wire::clicks::PARTITIONS;
use crate::writer::store::postgres::{Connection, StoreError};
use crate::writer::store::rows::{column, time_of};

/// A read of many links' clicks takes no more of the log than this, which is some tens of thousands of clicks.
const READ_BYTES_MAX: i64 = 768 << 10;
const READ_ROWS_MAX: usize = 8000;

/// Gathers entries into one row for each partition.
pub struct LogWriter {
    kind: LogKind,
    partitions: Vec<Vec<u8>>,
}

impl LogWriter {
    pub fn new(kind: LogKind) -> Self {
        Self { kind, partitions: vec![Vec::new(); PARTITIONS] }
    }

    pub fn push(&mut self, partition: u8, entry: Entry) {
        postcard::to_io(&entry, &mut self.partitions[usize::from(partition)]).expect("a Vec takes any write");
    }

    pub async fn append(self, connection: &mut Connection) -> Result<(), StoreError> {
        let (mut partitions, mut rows) = (Vec::new(), Vec::new());
        for (entries, partition) in self.partitions.iter().zip(0_i16..) {
            if !entries.is_empty() {
                partitions.push(partition);
                rows.push(compress(entries));
            }
        }
        if rows.is_empty() {
            return Ok(());
        }

        // Citus always commits an INSERT ... SELECT in two phases, so the rows commit together with the batch's id, which is
        // on the coordinator.
        let sql = "INSERT INTO click_log (partition, kind, entries) SELECT unnest($1), $2, unnest($3)";
        connection.query(sql, &[&partitions, &(self.kind as i16), &column(&rows, Vec::as_slice)]).await.map(drop)
    }
}

/// An SQL condition. The numbers are in its text, so that Citus asks only the shards that have them.
pub fn in_partitions(partitions: &[u8]) -> String {
    format!("partition IN ({})", column(partitions, u8::to_string).join(","))
}

pub fn all_partitions() -> Vec<u8> {
    (0..=u8::MAX).collect()
}

/// The oldest part of the log. The rest is left to be folded.
#[derive(Clone, Copy)]
pub struct LogPrefix {
    pub last_id: i64,
    /// When the first row that is left out was stored.
    pub complete_until: Option<Time>,
}

impl LogPrefix {
    pub const WHOLE: Self = Self { last_id: i64::MAX, complete_until: None };

    /// As much as a reader of these partitions should take. One partition is read whole, so that a click shows in its
    /// own link's statistics at once, however far behind the folds are.
    pub async fn to_read(connection: &mut Connection, kind: LogKind, partitions: &[u8]) -> Result<Self, StoreError> {
        if partitions.len() <= 1 {
            return Ok(Self::WHOLE);
        }
        let sql = format!(
            "SELECT id, stored_at FROM (
                 SELECT *, sum(bytes) OVER earlier AS earlier_bytes, count(*) OVER earlier AS earlier_rows FROM (
                     SELECT id, stored_at, octet_length(entries) AS bytes FROM click_log WHERE kind = $1 AND {}
                     ORDER BY id LIMIT {READ_ROWS_MAX} + 1) AS oldest
                 WINDOW earlier AS (ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)) AS summed
             WHERE earlier_bytes >= {READ_BYTES_MAX} OR earlier_rows = {READ_ROWS_MAX} ORDER BY id LIMIT 1",
            in_partitions(partitions)
        );
        Ok(connection.query(&sql, &[&(kind as i16)]).await?.first().map_or(Self::WHOLE, |first_unread| Self {
            last_id: first_unread.get::<_, i64>(0) - 1,
            complete_until: Some(time_of(first_unread.get(1))),
        }))
    }
}

/// When the oldest details that have not been folded were stored.
pub async fn oldest_details(connection: &mut Connection) -> Result<Option<Time>, StoreError> {
    let sql = "SELECT stored_at FROM click_log WHERE kind = $1 ORDER BY id LIMIT 1";
    let rows = connection.query(sql, &[&(LogKind::Details as i16)]).await?;
    Ok(rows.first().map(|row| time_of(row.get::<_, Timestamp>(0))))
}
