//! Reads the rows of some subjects in a range of hours, a group of partitions at a time.
//!
//! A statement reads its partitions' folded rows together with their log, so a fold cannot make it miss a click or see
//! one twice. Each partition is a random sample of the links, so the first tells how large the next group may be.

use std::ops::Range;
use std::time::{Duration, Instant};

use tokio_postgres::Row;

use crate::writer::store::clicks::format::{
    EncodedCounts, Entry, LogKind, Period, Subject, decode_hourly, decompress, entries,
};
use crate::writer::store::clicks::log::{LogPrefix, all_partitions, in_partitions};
use crate::writer::store::postgres::{Connection, Param, StoreError};

const PAGE_ROWS_MAX: usize = 200_000;
const PAGE_ROWS_TARGET: usize = 40_000;
const PAGE_BYTES_TARGET: usize = 8 << 20;
const PAGE_TIME_TARGET: Duration = Duration::from_millis(500);
/// A scan gives up after this long.
const SCAN_TIME_MAX: Duration = Duration::from_secs(20);
/// A group has at most this many times as many partitions as all before it.
const GROWTH_MAX: usize = 15;

/// Which subjects' rows to read.
pub enum Selection {
    /// The keys of links, in order.
    Links(Vec<Vec<u8>>),
    /// The links, and the deleted links, that are filed under an owner and a domain. `None` is any.
    Filed { owner: Option<i64>, domain: Option<i32> },
    /// The subjects in a range of keys, on one domain or on all.
    Keys { keys: Range<Vec<u8>>, domain: Option<i32> },
}

impl Selection {
    pub fn partitions(&self) -> Vec<u8> {
        let Self::Links(keys) = self else { return all_partitions() };
        let mut partitions = Vec::from_iter(keys.iter().filter_map(|key| Subject::from_key(key).link_partition()));
        partitions.dedup();
        partitions
    }

    /// Whether an entry of the log may be wanted. The log does not say who owns a link.
    fn may_have(&self, key: &[u8]) -> bool {
        let is_on = |domain: &Option<i32>| domain.is_none_or(|domain| domain == Subject::from_key(key).domain());
        match self {
            Self::Links(keys) => keys.binary_search_by(|wanted| wanted[..].cmp(key)).is_ok(),
            Self::Filed { domain, .. } => is_on(domain),
            Self::Keys { keys, domain } => (&keys.start[..]..&keys.end[..]).contains(&key) && is_on(domain),
        }
    }
}

/// The counts of one subject in one period, which may reach beyond the range.
#[derive(Clone, Copy)]
pub struct ScannedCounts<'a> {
    pub subject: &'a [u8],
    pub day: i32,
    pub counts: EncodedCounts<'a>,
}

#[derive(Default)]
pub struct Page {
    rows: Vec<Row>,
    /// The wanted entries of the log, and the hours of days that are only partly in the range.
    unpacked: Vec<(Vec<u8>, Period)>,
}

impl Page {
    pub fn counts(&self) -> impl Iterator<Item = ScannedCounts<'_>> {
        let stored = self.rows.iter().map(|row| ScannedCounts {
            subject: row.get(1),
            day: row.get(2),
            counts: EncodedCounts(row.get(3)),
        });
        let unpacked = self.unpacked.iter();
        stored.chain(unpacked.map(|(subject, period)| ScannedCounts {
            subject,
            day: period.day,
            counts: period.counts(),
        }))
    }
}

pub enum Step {
    Page(Page),
    Done,
    /// One partition alone has more rows than a page may hold, or the scan has taken too long.
    TooLarge,
}

pub struct Scan {
    selection: Selection,
    hours: Range<i32>,
    /// The kind of rows to read from the log, and how far.
    log: Option<(LogKind, LogPrefix)>,
    partitions: Vec<u8>,
    partitions_read: usize,
    group_len: usize,
    pub rows_read: usize,
    bytes_read: usize,
    time_taken: Duration,
}

impl Scan {
    pub fn new(selection: Selection, hours: Range<i32>, log: Option<(LogKind, LogPrefix)>) -> Self {
        let partitions = selection.partitions();
        Self {
            selection,
            hours,
            log,
            partitions,
            partitions_read: 0,
            group_len: 1,
            rows_read: 0,
            bytes_read: 0,
            time_taken: Duration::ZERO,
        }
    }

    pub fn skip_partitions_before(&mut self, first: u8) {
        self.partitions.retain(|&partition| partition >= first);
    }

    /// The partition that would be read next.
    pub fn next_partition(&self) -> Option<u8> {
        self.partitions.get(self.partitions_read).copied()
    }

    pub fn share_read(&self) -> f64 {
        self.partitions_read as f64 / self.partitions.len() as f64
    }

    pub async fn next(&mut self, connection: &mut Connection) -> Result<Step, StoreError> {
        let rows = loop {
            let left = &self.partitions[self.partitions_read..];
            self.group_len = self.group_len.min(left.len());
            if left.is_empty() {
                return Ok(Step::Done);
            }
            if self.time_taken > SCAN_TIME_MAX {
                return Ok(Step::TooLarge);
            }

            let started = Instant::now();
            let rows = self.read(connection, &left[..self.group_len]).await?;
            self.time_taken += started.elapsed();
            match (rows.len() > PAGE_ROWS_MAX, self.group_len) {
                (false, _) => break rows,
                (true, 1) => return Ok(Step::TooLarge),
                (true, len) => self.group_len = len.div_ceil(4),
            }
        };

        self.partitions_read += self.group_len;
        self.rows_read += rows.len();
        self.bytes_read += rows.iter().map(Row::raw_size_bytes).sum::<usize>();
        let room = (PAGE_ROWS_TARGET * self.partitions_read / self.rows_read.max(1))
            .min(PAGE_BYTES_TARGET * self.partitions_read / self.bytes_read.max(1))
            .min((PAGE_TIME_TARGET.div_duration_f64(self.time_taken) * self.partitions_read as f64) as usize);
        self.group_len = room.clamp(1, GROWTH_MAX * self.partitions_read);
        Ok(Step::Page(self.unpack(rows)))
    }

    /// The columns are the partition, the subject, the day, the counts, and the hourly breakdowns. A row of the log has
    /// no subject, and has its entries in place of the counts.
    async fn read(&self, connection: &mut Connection, group: &[u8]) -> Result<Vec<Row>, StoreError> {
        let in_group = in_partitions(group);
        // Where the subjects' keys say which rows to read, adding 0 keeps the planner from using the partition to find
        // them. A single partition is named plainly, so that Citus sends the statement to one shard.
        let filter_by_group = if group.len() == 1 { in_group.clone() } else { format!("0 + {in_group}") };
        let equals =
            |name: &str, value: Option<i64>| value.map_or(String::new(), |value| format!(" AND {name} = {value}"));

        let first_key = Subject::first_key_after_summaries();
        let (keys, wanted): (Vec<&[u8]>, String) = match &self.selection {
            Selection::Links(keys) => {
                let is_in_group = |key: &&Vec<u8>| {
                    Subject::from_key(key)
                        .link_partition()
                        .is_some_and(|partition| group.binary_search(&partition).is_ok())
                };
                let keys = keys.iter().filter(is_in_group).map(Vec::as_slice).collect();
                (keys, format!("subject = ANY ($1) AND {filter_by_group}"))
            }
            Selection::Filed { owner, domain } => {
                // The concatenation keeps the planner from using the primary key, which is no help here.
                let filed = equals("owner_id", *owner) + &equals("domain_id", domain.map(i64::from));
                (vec![&first_key], format!("{in_group}{filed} AND subject || '' >= ($1)[1]"))
            }
            Selection::Keys { keys, domain } => {
                let on_domain = equals("domain_id", domain.map(i64::from));
                let in_span = format!("partition BETWEEN {} AND {}", group[0], group[group.len() - 1]);
                let condition = format!("subject >= ($1)[1] AND subject < ($1)[2] AND {in_span}{on_domain}");
                (vec![&keys.start, &keys.end], condition)
            }
        };

        let Range { start, end } = self.hours;
        let (first_day, last_day) = (start / 24, (end - 1) / 24);
        let log = self.log.map_or(String::new(), |(kind, prefix)| {
            let (kind, has_id) = (kind as i16, prefix.has_id());
            format!("UNION ALL SELECT partition, NULL, 0, entries, NULL FROM click_log WHERE {in_group} AND kind = {kind} AND {has_id}")
        });
        let sql = format!(
            "SELECT * FROM (
                 SELECT partition, subject, hour / 24 AS day, counts, NULL::bytea AS hourly FROM click_hours
                 WHERE {wanted} AND hour >= {start} AND hour < {end}
                 UNION ALL
                 SELECT partition, subject, day, counts, CASE WHEN day * 24 < {start} OR day * 24 + 24 > {end} THEN hourly END
                 FROM click_days WHERE {wanted} AND day BETWEEN {first_day} AND {last_day}
                 {log}) AS stored
             LIMIT {PAGE_ROWS_MAX} + 1"
        );
        connection.query(&sql, &[&keys as &dyn Param]).await
    }

    fn unpack(&self, rows: Vec<Row>) -> Page {
        let (mut page, days) = (Page::default(), self.hours.start / 24..=(self.hours.end - 1) / 24);
        for row in rows {
            match (row.get::<_, Option<&[u8]>>(1), row.get::<_, Option<&[u8]>>(4)) {
                (Some(_), None) => page.rows.push(row),
                (Some(subject), hourly) => {
                    let hours = decode_hourly(row.get(2), row.get(3), hourly);
                    page.unpacked.extend(hours.into_iter().map(|period| (subject.to_vec(), period)));
                }
                (None, _) => {
                    for entry in entries(&decompress(row.get(3))) {
                        if let Entry::Counts { subject, day, counts } = entry
                            && days.contains(&day)
                            && self.selection.may_have(subject)
                        {
                            page.unpacked.push((subject.to_vec(), Period { day, counts: counts.to_vec() }));
                        }
                    }
                }
            }
        }
        page
    }
}
