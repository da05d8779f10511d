//! Making old statistics smaller.

use super::log::{all_partitions, in_partitions};
use super::partitions::lock_any;
use super::periods;
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Connection, StoreError};
use crate::writer::store::rows::column;

/// How many rows a step picks. It takes the other hours of their subjects too.
const PICKED_ROWS_MAX: usize = 1000;

/// Begins a transaction that holds the lock of some partition in which a row of `table` meets `condition`. Returns the
/// partition, and the subjects of some of those rows.
async fn pick(
    connection: &mut Connection,
    table: &str,
    condition: &str,
) -> Result<Option<(u8, Vec<Vec<u8>>)>, StoreError> {
    let every_partition = in_partitions(&all_partitions());
    let sql =
        format!("SELECT partition FROM {table} WHERE {every_partition} AND {condition} ORDER BY partition LIMIT 1");
    let Some(found) = connection.query(&sql, &[]).await?.pop() else { return Ok(None) };
    let Some(partition) = lock_any(connection, &[found.get::<_, i16>(0) as u8]).await? else { return Ok(None) };

    let sql =
        format!("SELECT subject FROM {table} WHERE partition = {partition} AND {condition} LIMIT {PICKED_ROWS_MAX}");
    Ok(Some((partition, column(&connection.query(&sql, &[]).await?, |row| row.get(0)))))
}

impl Store {
    /// Merges some of the hourly rows of days that have ended into daily rows. Returns whether there were any.
    pub async fn roll_up_hours(&self, hourly_since_day: i32) -> Result<bool, StoreError> {
        let (mut connection, midnight) = (self.jobs.get().await?, periods::today() * 24);
        let picked = pick(&mut connection, "click_hours", &format!("hour < {midnight}")).await?;
        let Some((partition, subjects)) = picked else { return Ok(false) };

        let clicks =
            periods::take_hours(&mut connection, partition, column(&subjects, Vec::as_slice), midnight).await?;
        periods::add(&mut connection, partition, &clicks, hourly_since_day).await?;
        connection.commit("").await.map(|()| true)
    }

    /// Drops some of the hourly breakdowns of the days before `hourly_since_day`. Returns whether there were any.
    pub async fn drop_hourly_breakdowns(&self, hourly_since_day: i32) -> Result<bool, StoreError> {
        let (mut connection, is_old) =
            (self.jobs.get().await?, format!("day < {hourly_since_day} AND hourly IS NOT NULL"));
        let Some((partition, subjects)) = pick(&mut connection, "click_days", &is_old).await? else { return Ok(false) };

        let sql = format!(
            "UPDATE click_days SET hourly = NULL WHERE subject = ANY ($1) AND {is_old} AND partition = {partition}"
        );
        connection.query(&sql, &[&column(&subjects, Vec::as_slice)]).await?;
        connection.commit("").await.map(|()| true)
    }
}
