//! Adding to and taking from `click_hours` and `click_days`. The caller must hold the partition's lock.
//!
//! The current day has a row for each hour, so that a fold rewrites little. Earlier days have one row each, so that a
//! report reads few.

use hashbrown::HashMap;
use tokio_postgres::Row;

use super::format::{
    ClickCounts, EncodedCounts, Period, Subject, SubjectClicks, decode_hourly, encode_hourly, merge_by_hour,
};
use super::partitions::Write;
use crate::link::time::Time;
use crate::wire::clicks::hour_of;
use crate::writer::store::postgres::{Connection, StoreError};
use crate::writer::store::rows::column;

/// The most rows that one statement writes.
const WRITTEN_ROWS_MAX: usize = 2000;

pub fn today() -> i32 {
    hour_of(Time::now().unix_ms()) / 24
}

/// Counts that are to be added to one row.
struct Addition<'a> {
    subject: &'a [u8],
    owner: i64,
    /// An hour or a day, as the table has it.
    period: i32,
    counts: EncodedCounts<'a>,
}

/// The values of rows, as an array for each column.
#[derive(Default)]
struct RowColumns<'a> {
    subjects: Vec<&'a [u8]>,
    owners: Vec<i64>,
    domains: Vec<i32>,
    periods: Vec<i32>,
    counts: Vec<Vec<u8>>,
    hourly: Vec<Option<Vec<u8>>>,
}

#[derive(Default)]
struct MergedRows<'a> {
    new: RowColumns<'a>,
    changed: RowColumns<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Table {
    Hours,
    Days,
}

/// Adds clicks to their subjects' rows. Days before `hourly_since_day` keep no breakdowns by the hour.
pub async fn add(
    connection: &mut Connection,
    partition: u8,
    clicks: &[SubjectClicks],
    hourly_since_day: i32,
) -> Result<(), StoreError> {
    let (today, mut hours, mut days) = (today(), Vec::new(), Vec::new());
    for SubjectClicks { subject, owner, periods } in clicks {
        for period in periods {
            let addition = Addition { subject, owner: *owner, period: period.day, counts: period.counts() };
            match period.counts().only_hour().filter(|_| period.day >= today) {
                Some(hour) => hours.push(Addition { period: period.day * 24 + i32::from(hour), ..addition }),
                None => days.push(addition),
            }
        }
    }

    for (table, mut additions) in [(Table::Hours, hours), (Table::Days, days)] {
        additions.sort_by_key(|addition| (addition.subject, addition.period));
        let by_row = Vec::from_iter(additions.chunk_by(|a, b| (a.subject, a.period) == (b.subject, b.period)));
        for by_row in by_row.chunks(WRITTEN_ROWS_MAX) {
            let stored = read(connection, table, partition, by_row).await?;
            let MergedRows { new, changed } = merge(table, by_row, &stored, hourly_since_day);
            write(connection, table, partition, &new, Write::Insert).await?;
            write(connection, table, partition, &changed, Write::Replace).await?;
        }
    }
    Ok(())
}

async fn read(
    connection: &mut Connection,
    table: Table,
    partition: u8,
    by_row: &[&[Addition<'_>]],
) -> Result<Vec<Row>, StoreError> {
    let (name, period, hourly) =
        if table == Table::Hours { ("click_hours", "hour", "NULL::bytea") } else { ("click_days", "day", "hourly") };
    // The last condition picks the rows from those that the index finds.
    let sql = format!(
        "SELECT subject, {period}, counts, {hourly} FROM {name}
         WHERE subject = ANY ($1) AND {period} BETWEEN $2 AND $3 AND partition = $4 AND subject || int4send({period}) = ANY ($5)"
    );
    let (subjects, periods) = (column(by_row, |row| row[0].subject), column(by_row, |row| row[0].period));
    let (first, last) = (periods.iter().min().copied(), periods.iter().max().copied());
    let wanted = column(by_row, |row| [row[0].subject, &row[0].period.to_be_bytes()].concat());
    connection.query(&sql, &[&subjects, &first, &last, &i16::from(partition), &column(&wanted, Vec::as_slice)]).await
}

fn merge<'a>(table: Table, by_row: &[&[Addition<'a>]], stored: &[Row], hourly_since_day: i32) -> MergedRows<'a> {
    let stored: HashMap<(&[u8], i32), &Row> = stored.iter().map(|row| ((row.get(0), row.get(1)), row)).collect();
    let (mut merged, mut sum) = (MergedRows::default(), ClickCounts::default());

    for &additions in by_row {
        let Addition { subject, owner, period, .. } = additions[0];
        let stored = stored.get(&(subject, period));
        let counts = match (stored, additions) {
            (None, [only]) => only.counts.0.to_vec(),
            _ => {
                stored.into_iter().for_each(|row| sum.add(EncodedCounts(row.get(2))));
                additions.iter().for_each(|addition| sum.add(addition.counts));
                sum.take_encoded()
            }
        };

        let mut hourly = None;
        if table == Table::Days && period >= hourly_since_day && EncodedCounts(&counts).only_hour().is_none() {
            let earlier = stored.map_or(Vec::new(), |row| decode_hourly(period, row.get(2), row.get(3)));
            let parts = earlier.iter().map(Period::counts).chain(additions.iter().map(|addition| addition.counts));
            let mut parts = Vec::from_iter(parts.map(|counts| (period, counts)));
            let hours = merge_by_hour(&mut parts, &mut ClickCounts::default());
            hourly = (hours.len() > 1).then(|| encode_hourly(&hours));
        }

        let rows = if stored.is_some() { &mut merged.changed } else { &mut merged.new };
        rows.subjects.push(subject);
        rows.owners.push(owner);
        rows.domains.push(Subject::from_key(subject).domain());
        rows.periods.push(period);
        rows.counts.push(counts);
        rows.hourly.push(hourly);
    }
    merged
}

async fn write(
    connection: &mut Connection,
    table: Table,
    partition: u8,
    rows: &RowColumns<'_>,
    write: Write,
) -> Result<(), StoreError> {
    let RowColumns { subjects, owners, domains, periods, counts, hourly } = rows;
    if subjects.is_empty() {
        return Ok(());
    }

    let (partition, counts) = (i16::from(partition), column(counts, Vec::as_slice));
    let written = if table == Table::Hours {
        let sql = format!(
            "INSERT INTO click_hours (partition, subject, owner_id, domain_id, hour, counts)
             SELECT $1, unnest($2), unnest($3), unnest($4), unnest($5), unnest($6) {}",
            write.on_conflict("subject, hour", &["counts"])
        );
        connection.query(&sql, &[&partition, subjects, owners, domains, periods, &counts]).await
    } else {
        let sql = format!(
            "INSERT INTO click_days (partition, subject, owner_id, domain_id, day, counts, hourly)
             SELECT $1, unnest($2), unnest($3), unnest($4), unnest($5), unnest($6), unnest($7) {}",
            write.on_conflict("subject, day", &["counts", "hourly"])
        );
        let hourly = column(hourly, Option::as_deref);
        connection.query(&sql, &[&partition, subjects, owners, domains, periods, &counts, &hourly]).await
    };
    written.map(drop)
}

/// Deletes these subjects' rows in `click_hours` from before an hour, and returns their clicks.
pub async fn take_hours(
    connection: &mut Connection,
    partition: u8,
    subjects: Vec<&[u8]>,
    before_hour: i32,
) -> Result<Vec<SubjectClicks>, StoreError> {
    let sql = "DELETE FROM click_hours WHERE subject = ANY ($1) AND hour < $2 AND partition = $3
               RETURNING subject, owner_id, hour / 24, counts, NULL::bytea";
    Ok(column(&connection.query(sql, &[&subjects, &before_hour, &i16::from(partition)]).await?, clicks_of))
}

/// Deletes all of these subjects' rows, and returns their clicks.
pub async fn take_all(
    connection: &mut Connection,
    partition: u8,
    subjects: Vec<&[u8]>,
) -> Result<Vec<SubjectClicks>, StoreError> {
    let mut clicks = take_hours(connection, partition, subjects.clone(), i32::MAX).await?;
    let sql = "DELETE FROM click_days WHERE subject = ANY ($1) AND partition = $2
               RETURNING subject, owner_id, day, counts, hourly";
    clicks.extend(connection.query(sql, &[&subjects, &i16::from(partition)]).await?.iter().map(clicks_of));
    Ok(clicks)
}

fn clicks_of(row: &Row) -> SubjectClicks {
    SubjectClicks { subject: row.get(0), owner: row.get(1), periods: decode_hourly(row.get(2), row.get(3), row.get(4)) }
}
