//! Appending to `click_log`, and choosing how much of it to read.

use super::format::{Entry, LogKind, compress};
use crate::link::time::Time;
use crate::wire::clicks::PARTITIONS;
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Connection, StoreError};
use crate::writer::store::rows::{column, time_of};

/// A read of many links' clicks takes no more of the log than this, which is some tens of thousands of clicks.
const READ_BYTES_MAX: i64 = 768 << 10;
const READ_ROWS_MAX: i64 = 8000;
const BRIEF_READ_DIVISOR: i64 = 32;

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

/// How much of the log a read takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LogRead {
    /// All of one partition, so that a click shows in its own link's statistics however far behind the folds are. Of
    /// several partitions, the oldest part.
    Usual,
    /// Only what light traffic leaves in the log, because others are waiting for the reader.
    Brief,
}

/// The oldest part of the log. The rest is left to be folded.
#[derive(Clone, Copy)]
pub struct LogPrefix {
    first_id: i64,
    last_id: i64,
    /// When the first row that is left out was stored.
    pub complete_until: Option<Time>,
}

impl LogPrefix {
    pub const WHOLE: Self = Self { first_id: 0, last_id: i64::MAX, complete_until: None };

    /// An SQL condition.
    pub fn has_id(self) -> String {
        format!("id BETWEEN {} AND {}", self.first_id, self.last_id)
    }

    /// As much as a reader of these partitions should take.
    pub async fn to_read(
        connection: &mut Connection,
        kind: LogKind,
        partitions: &[u8],
        read: LogRead,
    ) -> Result<Self, StoreError> {
        if partitions.is_empty() || partitions.len() == 1 && read == LogRead::Usual {
            return Ok(Self::WHOLE);
        }
        let whole = Self::above_floor(connection).await?;
        let divisor = if read == LogRead::Brief { BRIEF_READ_DIVISOR } else { 1 };
        let (bytes_max, rows_max) = (READ_BYTES_MAX / divisor, READ_ROWS_MAX / divisor);

        let sql = format!(
            "SELECT id, stored_at FROM (
                 SELECT *, sum(bytes) OVER earlier AS earlier_bytes, count(*) OVER earlier AS earlier_rows FROM (
                     SELECT id, stored_at, octet_length(entries) AS bytes FROM click_log WHERE kind = $1 AND {} AND {}
                     ORDER BY id LIMIT {rows_max} + 1) AS oldest
                 WINDOW earlier AS (ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)) AS summed
             WHERE earlier_bytes >= {bytes_max} OR earlier_rows = {rows_max} ORDER BY id LIMIT 1",
            in_partitions(partitions),
            whole.has_id()
        );
        Ok(connection.query(&sql, &[&(kind as i16)]).await?.first().map_or(whole, |first_unread| Self {
            last_id: first_unread.get::<_, i64>(0) - 1,
            complete_until: Some(time_of(first_unread.get(1))),
            ..whole
        }))
    }

    /// All of the log, for a read of many partitions.
    pub async fn above_floor(connection: &mut Connection) -> Result<Self, StoreError> {
        let first_id = connection.query("SELECT click_log_floor FROM installation", &[]).await?[0].get(0);
        Ok(Self { first_id, ..Self::WHOLE })
    }

    /// When the oldest details in it were stored.
    pub async fn oldest_details(self, connection: &mut Connection) -> Result<Option<Time>, StoreError> {
        let sql = format!("SELECT stored_at FROM click_log WHERE kind = $1 AND {} ORDER BY id LIMIT 1", self.has_id());
        let rows = connection.query(&sql, &[&(LogKind::Details as i16)]).await?;
        Ok(rows.first().map(|row| time_of(row.get(0))))
    }
}

impl Store {
    /// Moves the floor up to the oldest row, but not past `settled_id`, since ids commit out of order. Returns the
    /// latest id, which the caller passes as `settled_id` a while later.
    pub async fn raise_click_log_floor(&self, settled_id: i64) -> Result<i64, StoreError> {
        const OLDEST: &str = "SELECT id FROM click_log WHERE id >= $1 ORDER BY id LIMIT 1";
        let mut connection = self.jobs.get().await?;
        let sql = "SELECT click_log_floor, last_value FROM installation, click_log_id_seq";
        let row = connection.query(sql, &[]).await?.remove(0);
        let (floor, latest_id): (i64, i64) = (row.get(0), row.get(1));

        let mut oldest = connection.query(OLDEST, &[&floor]).await?;
        if oldest.is_empty() {
            // After a failure, Citus may commit a row long after its id was drawn. The next fold of its partition takes
            // such a row, but with no traffic there would be no such fold.
            oldest = connection.query(OLDEST, &[&0_i64]).await?;
        }
        let highest = settled_id.min(latest_id).max(floor);
        let new_floor = oldest.first().map_or(highest, |row| highest.min(row.get(0)));
        if new_floor != floor {
            connection.query("UPDATE installation SET click_log_floor = $1", &[&new_floor]).await?;
        }
        Ok(latest_id)
    }
}
