//! Moves the statistics that release 0.1.0 stored into today's tables, by way of the log.

use std::collections::BTreeMap;

use serde::Deserialize;
use tokio_postgres::Row;

use super::fold::FoldOptions;
use super::format::{
    ClickCounts, EncodedCounts, Entry, HourCount, LogKind, NO_DOMAIN, NO_HOUR, NameCount, Period, Subject,
    decode_hourly,
};
use super::log::LogWriter;
use crate::wire::clicks::partition_of;
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Connection, StoreError};
use crate::writer::store::rows::column;

const BATCH_ROWS: usize = 5000;
/// The log is folded after this many batches, which bounds its size.
const BATCHES_BETWEEN_FOLDS: usize = 100;

/// The `counts` of `old_click_periods`, up to the field that is not needed.
#[derive(Deserialize)]
struct OldCounts<'a> {
    clicks: u64,
    bot_clicks: u64,
    /// For each trait, each name with its clicks and its priority.
    #[serde(borrow)]
    traits: [Vec<(&'a str, u64, u64)>; 5],
}

/// Reads the columns `hour`, `hours` and `counts`.
fn old_period(row: &Row) -> Period {
    let old: OldCounts = postcard::from_bytes(row.get("counts")).expect("release 0.1.0 wrote it");
    let (first_hour, hours): (i32, i16) = (row.get("hour"), row.get("hours"));
    let hour = if hours == 1 { (first_hour % 24) as u8 } else { NO_HOUR };

    let mut counts = ClickCounts::default();
    counts.add_hour(HourCount { hour, clicks: old.clicks as i64, bots: old.bot_clicks as i64 });
    for (names, dimension) in old.traits.iter().zip(0..) {
        for &(name, clicks, priority) in names {
            counts.add_name(NameCount { dimension, name, clicks: clicks as i64, priority });
        }
    }
    Period { day: first_hour / 24, counts: counts.take_encoded() }
}

/// Ends by dropping the old tables. Each batch is a transaction, so the next start carries on after an
/// interruption. No writer may be storing clicks or doing the same meanwhile.
pub async fn move_old_clicks(store: &Store) -> Result<(), StoreError> {
    // A batch can also come back empty because the last commit of a writer that was killed has just taken its rows. So
    // only a look at the table ends a phase.
    let mut batches = 0;
    while has_rows(store, "old_click_totals").await? {
        let mut position = (String::new(), 0_i32);
        while let Some(last) = move_totals(begin(store).await?, &position).await? {
            position = last;
            count_batch(store, &mut batches).await?;
        }
    }
    while has_rows(store, "old_click_periods WHERE code <> ''").await? {
        let mut position = (String::new(), i64::MAX, 0_i32, 0_i16);
        while let Some(last) = move_link_periods(begin(store).await?, &position).await? {
            position = last;
            count_batch(store, &mut batches).await?;
        }
    }

    fold_all(store).await?;
    while has_rows(store, "old_click_periods").await? {
        let mut owner = i64::MIN;
        while let Some(next) = move_next_owner(begin(store).await?, owner).await? {
            owner = next;
        }
    }
    fold_all(store).await?;

    let mut connection = begin(store).await?;
    connection.commit("DROP TABLE old_click_totals, old_click_periods;").await
}

/// Begins a transaction that may take any length of time.
async fn begin(store: &Store) -> Result<Connection, StoreError> {
    let mut connection = store.jobs.get().await?;
    let timeouts = ["idle_in_transaction_session_timeout", "statement_timeout", "lock_timeout"];
    connection.begin(&timeouts.map(|name| format!("SET LOCAL {name} = 0;")).concat()).await?;
    connection.disable_timeout();
    Ok(connection)
}

async fn has_rows(store: &Store, rows: &str) -> Result<bool, StoreError> {
    let mut connection = begin(store).await?;
    let has_rows = connection.query(&format!("SELECT EXISTS (SELECT FROM {rows})"), &[]).await?[0].get(0);
    connection.roll_back().await.map(|()| has_rows)
}

async fn count_batch(store: &Store, batches: &mut usize) -> Result<(), StoreError> {
    *batches += 1;
    if batches.is_multiple_of(BATCHES_BETWEEN_FOLDS) {
        fold_all(store).await?;
        tracing::info!("upgrading the click statistics: about {} rows are done", *batches * BATCH_ROWS);
    }
    Ok(())
}

async fn fold_all(store: &Store) -> Result<(), StoreError> {
    // The hourly breakdowns of old days are kept for now, since `move_next_owner` compares them.
    while let Some(backlog) = store.click_backlog().await? {
        store.fold_clicks(&backlog, FoldOptions { hourly_since_day: 0, has_timeouts: false }).await?;
    }
    Ok(())
}

/// Moves the batch that follows a code and domain, and commits. Returns the last that it moved.
async fn move_totals(mut connection: Connection, after: &(String, i32)) -> Result<Option<(String, i32)>, StoreError> {
    let sql = format!(
        "WITH moved AS (DELETE FROM old_click_totals WHERE ctid = ANY (ARRAY(
             SELECT ctid FROM old_click_totals WHERE (code, domain_id) > ($1, $2) ORDER BY code, domain_id LIMIT {BATCH_ROWS}))
             RETURNING *)
         SELECT code, domain_id, clicks FROM moved ORDER BY code, domain_id"
    );
    let (rows, mut log) = (connection.query(&sql, &[&after.0, &after.1]).await?, LogWriter::new(LogKind::Totals));
    for row in &rows {
        let code: &str = row.get(0);
        let subject = &Subject::Link { domain: row.get(1), code }.key();
        log.push(partition_of(code.as_bytes()), Entry::Total { subject, clicks: row.get(2) });
    }
    log.append(&mut connection).await?;
    connection.commit("").await?;
    Ok(rows.last().map(|row| (row.get(0), row.get(1))))
}

/// The primary key of `old_click_periods`: code, scope, hour and hours.
type OldPeriodKey = (String, i64, i32, i16);

/// Moves the batch that follows a key, and commits. Returns the last key that it moved.
async fn move_link_periods(
    mut connection: Connection,
    after: &OldPeriodKey,
) -> Result<Option<OldPeriodKey>, StoreError> {
    const KEY: &str = "code, scope, hour, hours";
    let sql = format!(
        "WITH moved AS (DELETE FROM old_click_periods WHERE ctid = ANY (ARRAY(
             SELECT ctid FROM old_click_periods WHERE ({KEY}) > ($1, $2, $3, $4) ORDER BY {KEY} LIMIT {BATCH_ROWS}))
             RETURNING *)
         SELECT {KEY}, counts FROM moved ORDER BY {KEY}"
    );
    let rows = connection.query(&sql, &[&after.0, &after.1, &after.2, &after.3]).await?;
    let mut log = LogWriter::new(LogKind::Details);
    for row in &rows {
        let (code, Period { day, counts }): (&str, _) = (row.get(0), old_period(row));
        let subject = &Subject::Link { domain: row.get::<_, i64>(1) as i32, code }.key();
        log.push(partition_of(code.as_bytes()), Entry::Counts { subject, day, counts: &counts });
    }
    log.append(&mut connection).await?;
    connection.commit("").await?;
    Ok(rows.last().map(|row| (row.get(0), row.get(1), row.get(2), row.get(3))))
}

/// An owner's old rows, which have an empty code, still count the links that were deleted. Whatever they have beyond
/// the new summaries becomes the clicks of the owner's deleted links. Commits, and returns the owner.
async fn move_next_owner(mut connection: Connection, after: i64) -> Result<Option<i64>, StoreError> {
    let sql = "DELETE FROM old_click_periods
               WHERE code = '' AND scope = (SELECT min(scope) FROM old_click_periods WHERE code = '' AND scope > $1)
               RETURNING scope, hour, hours, counts";
    let old_rows = connection.query(sql, &[&after]).await?;
    let Some(owner) = old_rows.first().map(|row| row.get(0)) else {
        return connection.roll_back().await.map(|()| None);
    };

    let sql = "SELECT hour / 24, counts, NULL FROM click_hours WHERE subject BETWEEN $1 AND $2
               UNION ALL SELECT day, counts, hourly FROM click_days WHERE subject BETWEEN $1 AND $2";
    let keys = Subject::summary_keys(owner);
    let mut kept = Vec::new();
    for row in connection.query(sql, &[&keys.start.as_slice(), &keys.end.as_slice()]).await? {
        kept.extend(decode_hourly(row.get(0), row.get(1), row.get(2)));
    }

    let mut log = LogWriter::new(LogKind::Details);
    let subject = &Subject::DeletedLinks { owner, domain: NO_DOMAIN }.key();
    for Period { day, counts } in surplus(&column(&old_rows, old_period), &kept) {
        log.push(day as u8, Entry::Counts { subject, day, counts: &counts });
    }
    log.append(&mut connection).await?;
    connection.commit("").await.map(|()| Some(owner))
}

/// What `all` has beyond `kept`. A day is compared hour by hour, unless either side has rolled it up.
fn surplus(all: &[Period], kept: &[Period]) -> Vec<Period> {
    let mut has_hours = BTreeMap::new();
    for period in all.iter().chain(kept) {
        *has_hours.entry(period.day).or_insert(true) &= period.counts().only_hour().is_some();
    }
    let place = |period: &Period| (period.day, period.counts().only_hour().filter(|_| has_hours[&period.day]));

    let mut differences: BTreeMap<_, ClickCounts> = BTreeMap::new();
    for period in all {
        differences.entry(place(period)).or_default().add(period.counts());
    }
    for period in kept {
        differences.entry(place(period)).or_default().subtract(period.counts());
    }

    let mut surplus = Vec::new();
    for ((day, hour), mut difference) in differences {
        let difference = difference.take_encoded();
        let difference = EncodedCounts(&difference);
        let clicks: i64 = difference.hours().map(|count| count.clicks).sum();
        if clicks > 0 {
            let bots = difference.hours().map(|count| count.bots).sum::<i64>().clamp(0, clicks);
            let mut counts = ClickCounts::default();
            counts.add_hour(HourCount { hour: hour.unwrap_or(NO_HOUR), clicks, bots });
            for count in difference.names().filter(|count| count.clicks > 0) {
                counts.add_name(NameCount::new(count.dimension, count.name, count.clicks));
            }
            surplus.push(Period { day, counts: counts.take_encoded() });
        }
    }
    surplus
}
