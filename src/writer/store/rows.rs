//! Conversions between Rust values and the columns of any table.

use jiff::Timestamp;
use tokio_postgres::Row;

use crate::link::time::Time;

/// `LinkContent::is_erased` for a row of `links`, in SQL.
pub const IS_ERASED: &str = "deleted AND long_url IS NULL";

pub fn time_of(stored: Timestamp) -> Time {
    Time::new(stored).expect("a stored time is in range")
}

pub fn optional_time(row: &Row, column: &str) -> Option<Time> {
    row.get::<_, Option<_>>(column).map(time_of)
}

/// Maps a slice to a `Vec`: one field of many values for an array parameter, or one value for each row of a result.
pub fn column<'a, S, T>(values: &'a [S], field: impl Fn(&'a S) -> T) -> Vec<T> {
    values.iter().map(field).collect()
}
